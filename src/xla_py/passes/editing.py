"""What a replacement must preserve besides values: layouts, and the order of side effects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation, post_order
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape

Item = TypeVar("Item")

# The layout of these is a fact about something else, so it cannot simply be assigned.
_BOUND_LAYOUT = frozenset(
    ("bitcast", "call", "conditional", "custom-call", "fusion", "get-tuple-element", "while")
) | {"constant", "opt-barrier"}


def same_layout(a: Shape, b: Shape) -> bool:
    """Whether two equal shapes order their dimensions alike."""
    if a.elements:
        return a is b or all(map(same_layout, a.elements, b.elements))
    if a.layout is b.layout or len(a.dims) < 2:
        return True
    return a.minor_to_major == b.minor_to_major


def laid_out_as(node: Instruction, shape: Shape) -> Instruction:
    """The value of `node` in the layouts of `shape`, which a bitcast or a caller may rely on."""
    if same_layout(node.shape, shape):
        return node
    if shape.is_tuple:
        parts = (element(node, i) for i in range(len(shape.elements)))
        return make_tuple(list(map(laid_out_as, parts, shape.elements)))
    if node.parent is None and node.opcode not in _BOUND_LAYOUT:
        return node.clone(shape=shape)
    return ops.Copy(node, shape=shape)


def element(node: Instruction, index: int) -> Instruction:
    """One element of a tuple-shaped value, in its own layout."""
    if isinstance(node, ops.Tuple):
        return node.operands[index]
    return ops.GetTupleElement(node, index=index, shape=node.shape.elements[index])


def arrays_of(node: Instruction) -> list[Instruction]:
    """The elements of a flat tuple, or an array by itself."""
    return [element(node, i) for i in range(len(node.shape.elements))] or [node]


def make_tuple(elements: Sequence[Instruction]) -> Instruction:
    """A tuple that keeps the layouts of its elements."""
    return ops.Tuple(*elements, shape=Shape.tuple_of(node.shape for node in elements))


def with_leaves(model: Shape, leaves: Iterator[Shape]) -> Shape:
    if model.is_tuple:
        return Shape.tuple_of([with_leaves(each, leaves) for each in model.elements])
    return next(leaves)


def split_as(shapes: Iterable[Shape], leaves: Iterable[Item]) -> list[list[Item]]:
    """The leaves of several values, value by value."""
    rest = iter(leaves)
    return [[next(rest) for _ in shape.leaves()] for shape in shapes]


def restore_order(
    computation: Computation,
    order: Sequence[Instruction],
    stand_ins: Mapping[Instruction, Sequence[Instruction]],
) -> None:
    """Puts each instruction of `stand_ins[old]` where `old` stood in `order`.

    Side effects happen in the order of the instructions, and a new instruction is added last.
    """
    placed: dict[Instruction, None] = {}
    stack = list(reversed(order))
    expanded: set[Instruction] = set()
    while stack:
        node = stack.pop()
        if node in stand_ins and node not in expanded:
            expanded.add(node)
            stack += (node, *reversed(stand_ins[node]))
        elif node.parent is computation:
            placed[node] = None
    placed.update(dict.fromkeys(computation.instructions))
    computation.reorder(post_order(placed, lambda node: node.operands))


def parallel_places(node: Instruction, number: int, dimension: int) -> list[int | None]:
    """Where each operand, and then the result, has this dimension of one of them. Nothing, unless
    the op treats its positions apart, and none of the arrays joins it with another."""
    arrays, rule = (*node.operands, node), node.dimension_rule()
    size = arrays[number].dims[dimension]
    if size < 2 or not rule or not (found := rule.cut(number, dimension)):
        return []
    factor, places = found
    sizes = {array.dims[d] for array, d in zip(arrays, places, strict=True) if d is not None}
    is_kept = factor.role.is_parallel and places[-1] is not None
    return places if is_kept and sizes == {factor.size} else []
