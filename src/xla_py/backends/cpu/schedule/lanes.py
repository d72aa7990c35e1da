"""Choosing the axis that runs across vector lanes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.index import Axis
from xla_py.kernel.expr import Expr
from xla_py.kernel.llvm.x86 import table_width
from xla_py.kernel.memory import Access
from xla_py.kernel.nest import Nest
from xla_py.machine import costs


def vector_lanes(nest: Nest, machine: Cpu) -> int:
    """How many of the nest's widest elements fill a register."""
    arrays = [read for read in nest.reads if read.axes] + list(nest.writes)
    stored = max(access.buffer.type.bits for access in arrays)
    # Wider values inside, such as indices, are few; they take two registers.
    computed = min(32, max((expr.type.bits for expr in nest.exprs if expr.axes), default=8))
    return machine.vector_bytes * 8 // max(stored, computed)


def choose_lane(nest: Nest, machine: Cpu) -> tuple[Axis | None, Axis, Decision]:
    """The axis to vectorise, if any pays, and a lane axis of the width to use."""
    widest, accesses = vector_lanes(nest, machine), nest.reads + nest.writes
    operations = sum(expr.op not in ("constant", "load") for expr in nest.exprs)
    operations += len(nest.reduction.identities) if nest.reduction else 0
    innermost = frozenset(nest.all_axes[-1:])
    divisions = {d for index in nest.indices for d in index.divisions() if d.axes & innermost}
    # Scalar code pays more than this for masks and conversions, so ties go to vectors.
    scalar = 1.1 * nest.volume * (operations + len(accesses) + 2 * len(divisions))
    ways = [_Way(scalar, None, 1)]
    for axis in _candidates(nest, widest):
        if axis not in nest.ordered:
            width = min(widest, 1 << (axis.extent - 1).bit_length())
            if axis in nest.reduced_axes or not _is_dense(accesses, axis):
                width = min(width, machine.max_shuffled_lanes)
            ways.append(_Way(_cost(nest, axis, width, operations, machine), axis, width))
    ways.reverse()  # Of equals, the innermost wins.
    best, *others = sorted(ways, key=lambda way: way.cost)
    if best.axis and best.width == widest and operations >= machine.long_body:
        factor = _interleaving(nest, best.axis, widest, operations, machine)
        best = best._replace(width=widest * factor)
    rival = others[0].as_option(nest, machine) if others else None
    return (
        best.axis,
        Axis("lane", best.width),
        Decision("loops", best.as_option(nest, machine), rival),
    )


class _Way(NamedTuple):
    cost: float
    """In instructions, for one block."""
    axis: Axis | None
    width: int

    def as_option(self, nest: Nest, machine: Cpu) -> Option:
        axis = self.axis
        action = f"{self.width} lanes along {axis}, of {axis.extent}" if axis else "scalar"
        return Option(action, costs.instructions_ns(machine, self.cost * nest.block.extent))


def _is_dense(accesses: Sequence[Access], axis: Axis) -> bool:
    return all(access.offset.stride(axis) in (0, 1) for access in accesses)


def _candidates(nest: Nest, width: int) -> tuple[Axis, ...]:
    """A product's operands were laid out for lanes along its result's rows, or along its sum."""
    if nest.reduction and nest.reduction.is_product:
        for axis in nest.axes:
            is_dense = _is_dense(nest.reads, axis)
            if is_dense and axis.extent >= width and nest.writes[0].offset.stride(axis) == 1:
                return (axis, *nest.reduced_axes)
    return nest.all_axes


def _interleaving(nest: Nest, axis: Axis, width: int, operations: int, machine: Cpu) -> int:
    """How many registers wide to make each value, so that a long body has work while it waits."""
    reduction = nest.reduction
    is_plain = not reduction or not (reduction.is_running or reduction.is_product)
    if not is_plain or not _is_dense(nest.reads + nest.writes, axis):
        return 1
    if reduction and any(total.type.bits < 32 for total in reduction.identities):
        return 1
    if operations >= machine.chains * (depth := longest_chain(nest)):
        return 1  # It has enough independent work, and no registers to spare.
    is_chain = not reduction and operations < 2 * depth and machine.registers >= 32
    for factor in (4, 2) if is_chain else (2,):
        lanes = width * factor
        # A tail, and the longer start of the loop, must be small beside the whole.
        is_filled = axis.extent % lanes == 0 or axis.extent >= 8 * lanes
        code = factor * operations
        is_affordable = lanes <= machine.max_lanes and code <= machine.max_interleaved_code
        if is_filled and is_affordable and nest.block.extent * nest.volume >= 16 * lanes:
            return factor
    return 1


def longest_chain(nest: Nest) -> int:
    """Of expressions that each wait for the one before."""
    depths: dict[Expr, int] = {}
    for expr in nest.exprs:
        depths[expr] = max((depths[arg] + 1 for arg in expr.args), default=0)
    return max(depths.values())


def _access(access: Access, axis: Axis, width: int, machine: Cpu) -> float:
    if (stride := access.offset.stride(axis)) is None and not access.buffer.is_output:
        picks = access.part_along(axis)
        entries = picks.high - picks.low + 1
        if each := table_width(machine, access.buffer.type, entries, width):
            return 3 * -(-entries // each)  # A load, a permutation and a select.
    return costs.access(machine, stride, width)


def _cost(nest: Nest, axis: Axis, width: int, operations: int, machine: Cpu) -> float:
    def price(accesses: Iterable[Access]) -> float:
        return sum(_access(access, axis, width, machine) for access in accesses)

    runs = nest.volume / axis.extent
    vectors = runs * -(-axis.extent // width)
    divisions = sum(axis in d.axes for index in nest.indices for d in index.divisions())
    each = operations + price(nest.reads) + price(store.access for store in nest.stores)
    cost = vectors * (each + machine.index_division * divisions) + runs * machine.loop_entry
    if nest.ordered and axis.extent < width:
        # The next update may load what this one stores, and a masked store is never forwarded.
        cost += vectors * machine.stalled_load
    if reduction := nest.reduction:
        totals = len(reduction.outputs)
        outputs = price(reduction.outputs)
        steps = 1.0 if reduction.is_running else 1 / math.prod(a.extent for a in reduction.axes)
        if axis not in reduction.axes:
            cost += vectors * steps * outputs
        elif reduction.is_running:
            cost += vectors * (outputs + 2 * totals * width.bit_length())
        else:
            cost += nest.volume * steps * 2 * totals * width.bit_length()
    return cost
