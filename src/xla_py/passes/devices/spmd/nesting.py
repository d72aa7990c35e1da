"""Between tuples and the arrays in them."""

from __future__ import annotations

from collections.abc import Iterator

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.passes.editing import element, make_tuple, same_layout


def leaves_of(node: Instruction) -> Iterator[Instruction]:
    if not node.shape.is_tuple:
        yield node
    for i in range(len(node.shape.elements)):
        yield from leaves_of(element(node, i))


def nested_like(model: Shape, leaves: Iterator[Instruction]) -> Instruction:
    """The leaves, in the tuples and the layouts of `model`."""
    if not model.is_tuple:
        leaf = next(leaves)
        if leaf.shape.rank != model.rank or same_layout(leaf.shape, model):
            return leaf
        return ops.Copy(leaf, shape=leaf.shape.with_layout(model.layout))
    parts = [nested_like(each, leaves) for each in model.elements]
    source = parts[0].operands[0] if parts and isinstance(parts[0], ops.GetTupleElement) else None
    is_all = source is not None and len(source.shape.elements) == len(parts)
    if source and is_all and all(_is_element(part, source, i) for i, part in enumerate(parts)):
        return source  # The op that ends an asynchronous one must be given that op itself.
    return make_tuple(parts)


def _is_element(part: Instruction, source: Instruction, index: int) -> bool:
    return isinstance(part, ops.GetTupleElement) and (part.operand, part.index) == (source, index)
