"""Steps that call custom targets, and those targets.

A target that is not promised its operand's buffer spoils its results before it reads anything, so
that a buffer that is wrongly shared shows.
"""

import ctypes

import numpy as np
from fuzz_scope import T, moved, require

import xla_py
from xla_py.hlo import ops
from xla_py.hlo.attributes import OperandAlias
from xla_py.hlo.shape import Shape
from xla_py.passes.constants import constant

RECORDED = []
"""What the target with a side effect has been given."""

_POINTERS = ctypes.POINTER(ctypes.c_void_p)


def _memory(address, count, width):
    array = (ctypes.c_uint8 * (count * width)).from_address(address or 1)
    return np.frombuffer(array, np.uint8).reshape(count, width)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, _POINTERS)
def _rotate_memory(out, operands):
    """Moves each element to the next address, so the result depends on both layouts."""
    count, width, is_in_place = (ctypes.c_int64.from_address(operands[i]).value for i in (1, 2, 3))
    result = _memory(out, count, width)
    if not is_in_place:
        result[...] = 0x55
    result[...] = np.roll(result if is_in_place else _memory(operands[0], count, width), 1, 0)


def _arrays(value):
    return [x for part in value for x in _arrays(part)] if isinstance(value, tuple) else [value]


def _flip_each(out, *operands, in_place):
    """The results are the operands' arrays, last first, and each flipped."""
    pairs = list(enumerate(zip(_arrays(out), reversed(_arrays(operands)), strict=True)))
    for i, (result, _) in pairs:
        if not int(in_place) >> i & 1:
            result[...] = 1
    for i, (result, operand) in pairs:
        result[...] = np.flip(result if int(in_place) >> i & 1 else operand).copy()


def _record(out, x):
    RECORDED.append(x.tobytes())
    for result in _arrays(out):
        result[...] = x


xla_py.register_custom_call_target("fuzz_rotate_memory", _rotate_memory)
xla_py.register_custom_call_target("fuzz_flip_each", _flip_each)
xla_py.register_custom_call_target("fuzz_record", _record)


def native_call(scope):
    x = scope.pick()
    require(x.type.bits >= 8)
    in_place, shape = scope.chance(0.5), Shape(x.type, x.dims)
    numbers = [constant(n, T.S64) for n in (x.size, x.type.itemsize, in_place)]
    attributes = {"output_to_operand_aliasing": [OperandAlias((), 0)] * in_place}
    if scope.chance(0.7):
        given = scope.with_random_layout(shape)
        shape = given if in_place else scope.with_random_layout(shape)
        attributes["operand_layout_constraints"] = [given, *(n.shape for n in numbers)]
    node = ops.CustomCall(
        x.node, *numbers, shape=shape, custom_call_target="fuzz_rotate_memory", **attributes
    )
    return moved(node, x)


def _nested(scope, items, join):
    """Some neighbours are perhaps joined. Gives the list, and the path to each item."""
    start = scope.rng.randint(0, len(items))
    end = scope.rng.randint(start, len(items))
    if start == end:
        return items, [(i,) for i in range(len(items))]
    nested = [*items[:start], join(items[start:end]), *items[end:]]
    paths = [(i,) for i in range(len(nested))]
    paths[start : start + 1] = [(start, i) for i in range(end - start)]
    return nested, paths


def python_call(scope):
    """Several arrays, perhaps one twice, in nested tuples, and some of them overwritten."""
    xs = [scope.pick() for _ in range(scope.rng.randint(1, 3))]
    has_layouts = scope.chance(0.5)
    shapes = [Shape(x.type, x.dims) for x in xs]
    shapes = list(map(scope.with_random_layout, shapes)) if has_layouts else shapes
    pairs, sources = _nested(
        scope,
        [(x.node, shape) for x, shape in zip(xs, shapes, strict=True)],
        lambda part: (ops.Tuple(*(x for x, _ in part)), Shape.tuple_of(s for _, s in part)),
    )
    results, paths = _nested(scope, shapes[::-1], Shape.tuple_of)
    aliased = [i for i in range(len(xs)) if scope.chance(0.4)]
    node = ops.CustomCall(
        *(operand for operand, _ in pairs),
        shape=Shape.tuple_of(results),
        custom_call_target="fuzz_flip_each",
        api_version="API_VERSION_TYPED_FFI",
        backend_config=f"{{in_place = {sum(1 << i for i in aliased)} : i64}}",
        operand_layout_constraints=[shape for _, shape in pairs] if has_layouts else None,
        output_to_operand_aliasing=[
            OperandAlias(paths[i], sources[~i][0], sources[~i][1:]) for i in aliased
        ],
    )
    values = []
    for path, x in zip(paths, reversed(xs), strict=True):
        part = node
        for index in path:
            part = ops.GetTupleElement(part, index=index)
        values.append(moved(part, x))
    return scope.offer(values)


def side_effect(scope):
    """It must run as often as the interpreter runs it, whether or not its result is used."""
    original = scope.pick()
    x, is_used = scope.converted(original, T.S32), scope.chance(0.4)
    node = ops.CustomCall(
        x.node,
        shape=Shape(T.S32, x.dims) if is_used else Shape.tuple_of([]),
        custom_call_target="fuzz_record",
        custom_call_has_side_effect=True,
    )
    scope.effects += [node, node.clone()] if scope.chance(0.2) else [node]
    return moved(node, x) if is_used else original


STEPS = {native_call: 1.5, python_call: 1.5, side_effect: 1}
