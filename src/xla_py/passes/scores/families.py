"""The arrays that follow from wide products, up to the next small ones."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.computation import post_order
from xla_py.hlo.instruction import Instruction

LIGHT = ops.Elementwise, ops.Broadcast, ops.Reshape, ops.Transpose
"""These cost little to compute again."""


class Family(NamedTuple):
    members: dict[Instruction, None]
    """Operands first: products, the wide arrays made of them, and small ones between those, such
    as the rows' maxima."""
    wide: set[Instruction]


def families(order: Sequence[Instruction], products: Collection[Instruction]) -> Iterator[Family]:
    widths: dict[Instruction, int] = {}
    for node in order if products else ():
        if node in products:
            widths[node] = node.shape.size
        elif isinstance(node, (*LIGHT, ops.Reduce)) and node.shape.is_array:
            for operand in filter(widths.__contains__, node.operands):
                widths[node] = widths[operand]
    wide = {node for node, width in widths.items() if node.shape.size >= width}
    places = {node: place for place, node in enumerate(widths)}

    def derived_operands(node: Instruction) -> list[Instruction]:
        return [] if node in products else [x for x in node.operands if x in widths]

    def neighbours(node: Instruction) -> list[Instruction]:
        return [x for x in (*node.operands, *node.users) if x in inside]

    inside, seen = set(post_order(wide, derived_operands)), set[Instruction]()
    for product in products:
        if product not in seen:
            seen.update(
                members := sorted(post_order([product], neighbours), key=places.__getitem__)
            )
            yield Family(dict.fromkeys(members), wide.intersection(members))
