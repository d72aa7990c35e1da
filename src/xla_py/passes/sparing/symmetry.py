"""The product of a matrix with itself is symmetric, so the blocks below its diagonal are copies."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, arrays
from xla_py.hlo.instruction import Instruction
from xla_py.machine import Machine, costs
from xla_py.passes.scores.sides import Side, product_of, sides_of


def in_mirrored_blocks(node: ops.Dot, machine: Machine) -> Instruction | None:
    """In two halves. The two blocks on the diagonal are symmetric in turn."""
    batch = list(range(len(node.lhs_batch_dims)))
    if node.lhs is not node.rhs or node.shape.rank != len(batch) + 2:
        return None
    left, right = sides_of(node)
    d, side = left.names.index(len(batch)), node.dims[-1]
    if right.names != [name + (i == d) for i, name in enumerate(left.names)]:
        return None
    # A larger result is better used up row by row, and never stored.
    is_deep = node.lhs.shape.size >= node.shape.size
    is_large = costs.multiplications(node) >= 16 * machine.min_spared_multiplications
    if not (is_deep and is_large and side >= 2 * machine.min_mirrored_side) or _is_eighth(node.lhs):
        return None
    unit = machine.min_mirrored_side
    cut, whole = round(side / 2 / unit) * unit, Value(node.lhs)
    first, second = (whole.slice_along(d, *ends).node for ends in ((0, cut), (cut, side)))

    def block(rows: Instruction, columns: Instruction) -> Value:
        sides = Side(rows, left.names), Side(columns, right.names)
        return Value(product_of(node, *sides, batch).array)

    corner = block(first, second)
    mirrored = corner.transpose(*batch, len(batch) + 1, len(batch))
    halves = [block(first, first), corner], [mirrored, block(second, second)]
    return arrays.concatenate([arrays.concatenate(half, -1) for half in halves], -2).node


def _is_eighth(operand: Instruction) -> bool:
    """Whether it was halved three times. A fourth would spare little, in eight more products."""
    for _ in range(3):
        if not isinstance(operand, ops.Slice):
            return False
        operand = operand.operand
    return True
