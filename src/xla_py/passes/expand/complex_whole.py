"""Ops that treat a complex array's two parts alike run on it as it lies in memory: as a real array
with a last dimension of 2. Nothing is then taken apart or put together.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xla_py.hlo import ops
from xla_py.hlo.attributes import SliceDim
from xla_py.hlo.builder.value import combiner
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.reduction import is_sum
from xla_py.hlo.shape import Shape
from xla_py.passes.constants import constant, uniform_number

_UNCHANGED = (ops.Add, ops.Subtract, ops.Negate, ops.Concatenate, ops.Reshape, ops.Reverse)


def on_both_parts(node: Instruction, operands: Sequence[Instruction]) -> Instruction | None:
    """`operands` have the last dimension of 2 where they were complex."""
    rank, real = node.shape.rank, node.element_type.component
    changes: dict[str, Any] = {}
    if isinstance(node, ops.Slice):
        changes = {"slice": (*node.slice, SliceDim(0, 2))}
    elif isinstance(node, ops.Gather):
        changes = {"offset_dims": (*node.offset_dims, rank), "slice_sizes": (*node.slice_sizes, 2)}
    elif isinstance(node, ops.Transpose) and node.dimensions[-1:] == (rank - 1,):
        changes = {"dimensions": (*node.dimensions, rank)}
    elif _sums_columns(node):
        operands, changes = [operands[0], constant(0, real)], {"to_apply": combiner(ops.Add, real)}
    elif not isinstance(node, _UNCHANGED):
        return None
    return node.clone(operands, Shape(real, (*node.dims, 2)), **changes)


def _sums_columns(node: Instruction) -> bool:
    if not isinstance(node, ops.Reduce) or node.operand.shape.rank - 1 in node.dimensions:
        return False
    return is_sum(node.to_apply) and uniform_number(node.inits[0]) == 0
