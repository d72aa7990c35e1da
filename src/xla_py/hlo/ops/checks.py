"""Checks and small shape helpers that the ops' shape inference shares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xla_py.hlo.attributes import WindowDim
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.reference.windows import places_along
from xla_py.hlo.shape import UNBOUNDED, Shape, ShapeIndex
from xla_py.hlo.types import ElementType, Kind

Extent = tuple[int, bool]
"""A dimension's size or bound, and whether it is dynamic."""

_KIND_NAMES = {
    Kind.PRED: "pred",
    Kind.SIGNED: "signed integer",
    Kind.UNSIGNED: "unsigned integer",
    Kind.FLOAT: "floating-point",
    Kind.COMPLEX: "complex",
}


def braces(numbers: Iterable[object]) -> str:
    return f"{{{','.join(map(str, numbers))}}}"


def describe(operand: Instruction) -> str:
    return f"{operand.name} is {operand.shape.without_layouts()}"


def other_dims(rank: int, taken: Sequence[int]) -> tuple[int, ...]:
    return tuple(d for d in range(rank) if d not in taken)


def extents(shape: Shape, dims: Iterable[int] | None = None) -> list[Extent]:
    chosen = range(shape.rank) if dims is None else dims
    return [(shape.dims[d], d in shape.dynamic) for d in chosen]


def shape_of(element_type: ElementType, parts: Sequence[Extent]) -> Shape:
    dynamic = tuple([d for d, part in enumerate(parts) if part[1]])
    return Shape(element_type, [part[0] for part in parts], None, dynamic)


def retyped(shape: Shape, element_type: ElementType) -> Shape:
    return Shape(element_type, shape.dims, None, shape.dynamic)


def one_or_tuple(shapes: Sequence[Shape]) -> Shape:
    return shapes[0] if len(shapes) == 1 else Shape.tuple_of(shapes)


def part_at(shape: Shape, path: ShapeIndex) -> Shape | None:
    """The part of `shape` at `path`, if there is one."""
    for i in path:
        if not 0 <= i < len(shape.elements):
            return None
        shape = shape.elements[i]
    return shape


def stated_shape(node: Instruction) -> Shape | None:
    """The shape that `node` was given; None while its constructor is inferring one."""
    return getattr(node, "shape", None)


def same_size(a: int, b: int) -> bool:
    return a == b or UNBOUNDED in (a, b)


def same_dims(a: Sequence[int], b: Sequence[int]) -> bool:
    return a == b or (len(a) == len(b) and all(map(same_size, a, b)))


def compatible(a: Shape, b: Shape) -> bool:
    """Equal but for layouts and for which dimensions are dynamic, as XLA compares shapes."""
    if a is b:
        return True
    if a.element_type is not b.element_type or len(a.elements) != len(b.elements):
        return False
    return all(map(compatible, a.elements, b.elements)) if a.elements else same_dims(a.dims, b.dims)


def array(node: Instruction, operand: Instruction, kinds: Kind = Kind.ANY) -> Shape:
    """The shape of `operand`, which must be an array of one of these kinds."""
    shape = operand.shape
    if not shape.is_array:
        hint = "take an element with get-tuple-element" if shape.is_tuple else ""
        node.fail(f"needs an array, but {describe(operand)}", hint)
    if shape.element_type.kind not in kinds:
        wanted = " or ".join(name for kind, name in _KIND_NAMES.items() if kind in kinds)
        node.fail(f"needs {wanted} elements, but {describe(operand)}", "convert the operand first")
    return shape


def array_result(node: Instruction) -> Shape:
    if not node.shape.is_array:
        node.fail(f"gives an array, but its shape is written {node.shape}")
    return node.shape


def operand_is(node: Instruction, role: str, operand: Instruction, expected: Shape) -> None:
    if not compatible(operand.shape, expected):
        node.fail(f"{role} must be {expected.without_layouts()}, but {describe(operand)}")


def at_least(node: Instruction, count: int) -> None:
    if len(node.operands) < count:
        plural = "" if count == 1 else "s"
        node.fail(f"takes at least {count} operand{plural}, but has {len(node.operands)}")


def common_dims(node: Instruction, operands: Sequence[Instruction]) -> Shape:
    """The first operand's type with the dimensions that all the operands must share."""
    shape = array(node, operands[0])
    for operand in operands[1:]:
        other = array(node, operand)
        if other.dims == shape.dims and other.dynamic == shape.dynamic:
            continue
        if not same_dims(shape.dims, other.dims):
            node.fail(
                f"operands must have equal dimensions, but {describe(operands[0])} "
                f"and {describe(operand)}",
                "HLO never broadcasts implicitly; use broadcast",
            )
        # An unbounded size is below every other, and a dynamic bound above the same static size.
        shape = shape_of(shape.element_type, list(map(max, extents(shape), extents(other))))
    return shape.without_layouts()


def same_type(node: Instruction, a: Instruction, b: Instruction) -> None:
    if a.shape.element_type is not b.shape.element_type:
        node.fail(
            f"operands must have one element type, but {describe(a)} and {describe(b)}",
            "HLO never converts implicitly; use convert",
        )


def dimensions(node: Instruction, key: str, dims: Sequence[int], of: Instruction | int) -> None:
    """`dims` must be distinct dimension numbers of an array, or of anything of a given rank."""
    rank = of if isinstance(of, int) else len(of.shape.dims)
    for d in dims:
        if not 0 <= d < rank:
            owner = f"rank {rank}" if isinstance(of, int) else f"{of.name}, which is {of.shape}"
            node.fail(f"dimension {d} in {key} is out of range for {owner}")
    if len(set(dims)) != len(dims):
        node.fail(f"a dimension is repeated in {key}: {braces(dims)}")


def sorted_dimensions(
    node: Instruction, key: str, dims: Sequence[int], of: Instruction | int
) -> None:
    dimensions(node, key, dims, of)
    if list(dims) != sorted(dims):
        node.fail(f"{key} must be in increasing order, but is {braces(dims)}")


def one_dimension(node: Instruction, dims: Sequence[int], of: Instruction) -> int:
    if len(dims) != 1:
        node.fail(f"dimensions must name one dimension, but is {braces(dims)}")
    dimensions(node, "dimensions", dims, of)
    return dims[0]


def one_per_dimension(
    node: Instruction, key: str, entries: Sequence[object], operand: Instruction
) -> None:
    if len(entries) != array(node, operand).rank:
        node.fail(
            f"{key} needs one entry per dimension, but has {len(entries)} and {describe(operand)}"
        )


def signature(
    node: Instruction, callee: Computation, parameters: Sequence[Shape], result: Shape | None = None
) -> Shape:
    """Checks what `callee` takes and, if `result` is given, gives. Returns what it gives."""
    declared = callee.parameters
    if len(declared) != len(parameters):
        node.fail(
            f"passes {len(parameters)} arguments to {callee.name}, which takes {len(declared)}",
            f"it is passed {Shape.tuple_of(parameters).without_layouts()}",
        )
    for parameter, passed in zip(declared, parameters, strict=True):
        if not compatible(parameter.shape, passed):
            node.fail(
                f"passes {passed.without_layouts()} as parameter {parameter.number} of "
                f"{callee.name}, but {describe(parameter)}"
            )
    if result is not None and not compatible(callee.root.shape, result):
        node.fail(
            f"{callee.name} must give {result.without_layouts()}, "
            f"but its root {describe(callee.root)}"
        )
    return callee.root.shape


def combiner(node: Instruction, callee: Computation, inputs: Sequence[Instruction]) -> None:
    """`callee` must merge two elements of each input into one."""
    scalars = [Shape(array(node, operand).element_type) for operand in inputs]
    # XLA lets a lone result come in a tuple.
    result = Shape.tuple_of(scalars) if callee.root.shape.is_tuple else one_or_tuple(scalars)
    signature(node, callee, scalars * 2, result)


def windowed(
    node: Instruction, base: Sequence[Extent], window: Sequence[WindowDim]
) -> list[Extent]:
    """The number of places that the window takes along each dimension."""
    if len(window) != len(base):
        node.fail(f"the window must have {len(base)} dimensions, but has {len(window)}")
    places = []
    for d, ((size, dynamic), w) in enumerate(zip(base, window, strict=True)):
        if min(w.size, w.stride, w.base_dilation, w.window_dilation) < 1:
            node.fail(f"window dimension {d} needs a positive size, stride and dilations")
        places.append((UNBOUNDED if size == UNBOUNDED else places_along(size, w), dynamic))
    return places
