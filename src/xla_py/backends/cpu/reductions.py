"""Where the CPU splits long reductions, scans and scatters."""

from __future__ import annotations

import math

from xla_py.backends.cpu.machine import Cpu, current_cpu
from xla_py.hlo import ops
from xla_py.hlo.builder.value import Value
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Prefix
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.combiners import operator_of
from xla_py.passes.constants import uniform_number
from xla_py.passes.editing import arrays_of
from xla_py.passes.for_machine import for_machine
from xla_py.passes.lowering import reductions
from xla_py.passes.lowering.scatters import split_scatter
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet

RULES = RuleSet().include(reductions.RULES)


@register("cpu-lower-reductions")
@for_machine(current_cpu)
def lower_reductions(module: Module, machine: Cpu) -> bool:
    """Turns windows into views and prefix scans, unrolls tiny reductions and splits long ones."""
    return RULES.on(machine).apply(module)


@RULES.rule(ops.Reduce)
def count_in_32_bits(node: ops.Reduce) -> Instruction | None:
    """A vector then holds twice as many counts."""
    flags, type = node.operand, node.operand.element_type
    if not isinstance(flags, ops.Convert) or flags.operand.element_type is not ElementType.PRED:
        return None
    is_count = operator_of(node.to_apply) is ops.Add and uniform_number(node.inits[0]) == 0
    if not is_count or type.kind not in Kind.INTEGER or type.bits < 64 or flags.shape.size >> 31:
        return None
    return Value(flags.operand).astype(ElementType.S32).sum(node.dimensions).astype(type).node


@RULES.rule(ops.Reduce, takes_machine=True)
def columns_before_short_rows(node: ops.Reduce, machine: Cpu) -> Instruction | None:
    """As in a group norm: rows too short for a vector are left until little of them remains."""
    dims = node.operand.dims
    last_kept = max((d for d in node.kept_dims if dims[d] > 1), default=-1)
    outer = tuple(d for d in node.dimensions if d < last_kept)
    row, height = math.prod(dims[last_kept + 1 :]), math.prod(dims[d] for d in outer)
    if not 1 < row < machine.tile_rows <= height:
        return None
    columns = ops.Reduce(*node.operands, dimensions=outer, to_apply=node.to_apply)
    rows = tuple(d - len(outer) for d in node.dimensions if d > last_kept)
    return ops.Reduce(*arrays_of(columns), *node.inits, dimensions=rows, to_apply=node.to_apply)


@RULES.rule(ops.Reduce, takes_machine=True)
def split_long(node: ops.Reduce, machine: Cpu) -> Instruction | None:
    limit = machine.row_run if reductions.reduces_rows(node) else machine.column_run
    return reductions.split_reduce(node, limit)


@RULES.rule(Prefix, takes_machine=True)
def split_long_prefix(node: Prefix, machine: Cpu) -> Instruction | None:
    is_row = math.prod(node.operand.dims[node.dimension + 1 :]) == 1
    return reductions.split_prefix(node, machine.row_run if is_row else 4 * machine.column_run)


@RULES.rule(ops.Scatter, takes_machine=True)
def split_long_scatter(node: ops.Scatter, machine: Cpu) -> Instruction | None:
    updates = node.updates[0]
    window = math.prod(updates.dims[d] for d in node.update_window_dims)
    if node.operand.element_type.bits < 32:
        return None
    if window >= machine.min_run:
        # Cores can share out a wide window instead, but then none reads its updates in order.
        most = updates.shape.size // (4 * max(node.operand.shape.size, machine.row_run // 4))
        short_sums = -(-updates.shape.size // (window * 2 * machine.column_run))
        pieces = min(most, max(machine.cores, short_sums))
        is_small = node.operand.shape.nbytes <= 2 * machine.l1_bytes and not node.unique_indices
        return split_scatter(node, pieces) if pieces >= 4 and is_small else None
    # Each piece has a whole array to fill and to read back, at a vector's pace.
    steps = updates.shape.size // min(window, -(-machine.tile_rows // 2))
    size = node.operand.shape.size
    pieces = min(machine.shared_blocks, steps // max(machine.row_run, 2 * size))
    if pieces >= 2:  # Some more of that is better than idle cores.
        pieces = max(pieces, min(machine.cores, steps // max(machine.row_run, size // 2)))
    return split_scatter(node, 1 << pieces.bit_length() - 1) if pieces >= 2 else None
