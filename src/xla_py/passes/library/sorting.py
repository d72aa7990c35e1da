"""Turns sort and top-k into calls of `xla_py.sort`, which takes arrays of keys."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, compare, full, select
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.editing import make_tuple
from xla_py.passes.library.calls import call
from xla_py.passes.library.comparators import Key, lexicographic_keys, on_arrays
from xla_py.passes.library.sorting_network import sort_by_network
from xla_py.passes.rules import RuleSet

RULES = RuleSet("sorting")

_TARGET = "xla_py.sort"
_LONGEST_ROW = 2**31 - 1


@RULES.rule(ops.Sort)
def lower_sort(node: ops.Sort) -> Instruction:
    """Every sort is stable, whether or not it asks to be."""
    results = [Value(operand) for operand in node.operands]
    if node.operand.shape.size and node.operand.dims[node.dimension] > 1:
        _check_row_length(node, node.operand.dims[node.dimension])
        keys = lexicographic_keys(node.to_apply)
        if keys is None:
            results = sort_by_network(results, node.dimension, node.to_apply)
        elif keys := _without_position(keys, node):
            results = _sort_by_keys(node, keys)
    return make_tuple([r.node for r in results]) if node.shape.is_tuple else results[0].node


@RULES.rule(ops.Topk)
def lower_top_k(node: ops.Topk) -> Instruction:
    return _top_k(node, node.largest)


@RULES.rule(ops.CustomCall)
def lower_top_k_call(node: ops.CustomCall) -> Instruction | None:
    """XLA's optimiser writes `topk` as this call, and ignores its comparator."""
    if node.custom_call_target != "TopK":
        return None
    return _top_k(node, largest=True)


def _top_k(node: Instruction, largest: bool) -> Instruction:
    x, shapes = Value(node.operands[0]), node.shape.elements
    if not shapes[0].size:
        return make_tuple([full(shape.without_layouts(), 0).node for shape in shapes])
    _check_row_length(node, x.dims[-1])
    results = call(_TARGET, [_native_key(x, True), x], shapes, order=">" if largest else "<")
    return make_tuple([result.node for result in results])


def _check_row_length(node: Instruction, length: int) -> None:
    if length > _LONGEST_ROW:
        node.unsupported(f"sorts at most {_LONGEST_ROW} elements at a time, but has {length}")


def _sort_by_keys(node: ops.Sort, keys: Sequence[Key]) -> list[Value]:
    """Computes only what is read: the rest of each result is filled with zeros."""
    dimension, dims = node.dimension, node.operand.dims
    order = [*(d for d in range(len(dims)) if d != dimension), dimension]
    rows = [Value(operand).transpose(order) for operand in node.operands]
    lengths = _lengths_read(node)
    k = max(lengths, default=0)
    results = [full(operand.shape.without_layouts(), 0) for operand in node.operands]
    if not k:
        return results

    used = [i for i, length in enumerate(lengths) if length]
    counters = [i for i in used if _counts_along(node.operands[i], dimension)]
    payloads = [i for i in used if i not in counters]
    types = [rows[i].element_type for i in payloads] + [ElementType.S32] * bool(counters)
    arrays = [row.node for row in rows]
    outputs = call(
        _TARGET,
        [_native_key(Value(on_arrays(key.expression, arrays)), key.total_order) for key in keys]
        + [rows[i] for i in payloads],
        [Shape(element_type, (*rows[0].dims[:-1], k)) for element_type in types],
        order="".join(">" if key.descending else "<" for key in keys),
    )
    found = dict(zip(payloads, outputs, strict=False))
    found |= {i: outputs[-1].astype(rows[i].element_type) for i in counters}
    for i, row in found.items():
        if k < dims[dimension]:
            row = row.pad([(0, 0)] * (len(dims) - 1) + [(0, dims[dimension] - k)])
        results[i] = row.transpose(order.index(d) for d in range(len(dims)))
    return results


def _lengths_read(node: ops.Sort) -> list[int]:
    """How far along the sorted dimension each result is read. A sort that is sliced is a top-k."""
    whole = node.operand.dims[node.dimension]

    def is_result(value: Instruction) -> bool:
        return value.parent is not None and value.parent.root is value

    def length(array: Instruction) -> int:
        limits = (
            user.slice[node.dimension].limit if isinstance(user, ops.Slice) else whole
            for user in array.users
        )
        return whole if is_result(array) else max(limits, default=0)

    if not node.shape.is_tuple:
        return [length(node)]
    lengths = [0] * len(node.operands)
    for user in node.users:
        if not isinstance(user, ops.GetTupleElement):
            return [whole] * len(lengths)
        lengths[user.index] = max(lengths[user.index], length(user))
    return [whole] * len(lengths) if is_result(node) else lengths


def _counts_along(node: Instruction, dimension: int) -> bool:
    """Whether each element is its own position along a dimension, exactly."""
    if node.element_type.kind not in Kind.INTEGER or node.element_type.bits < 32:
        return False
    if isinstance(node, ops.Broadcast) and dimension in node.dimensions:
        size, dimension = node.dims[dimension], node.dimensions.index(dimension)
        node = node.operand
        if node.dims[dimension] != size:
            return False
    return isinstance(node, ops.Iota) and node.iota_dimension == dimension


def _without_position(keys: list[Key], node: ops.Sort) -> list[Key]:
    """A stable sort breaks ties by position anyway, and after that none are left."""
    for i, (expression, _, descending) in enumerate(keys):
        if descending or not isinstance(expression, ops.Parameter):
            continue
        if _counts_along(node.operands[expression.number // 2], node.dimension):
            return keys[:i]
    return keys


def _native_key(x: Value, total_order: bool) -> Value:
    """A key of the same order among those that the library knows: integers of whole bytes, and
    floats of 16 bits or more in their total order."""
    element_type = x.element_type
    if element_type.kind is not Kind.FLOAT:
        is_whole = element_type.bits >= 8 and element_type is not ElementType.PRED
        return x if is_whole else x.astype(ElementType.S8)
    if total_order and element_type.is_unsigned_float:
        return x.view(ElementType.U8)
    if total_order and element_type.bits == 8:
        bits = x.view(ElementType.S8)
        return select(bits < 0, bits ^ 0x7F, bits)
    if element_type.bits < 16:
        x = x.astype(ElementType.F32)
    if total_order:
        return x
    # The zeros tie. NaN has no place in a partial order; it counts as the greatest value.
    return select(compare(x, x, "EQ"), select(compare(x, 0, "EQ"), 0, x), math.nan)
