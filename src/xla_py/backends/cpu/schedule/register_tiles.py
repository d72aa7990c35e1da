"""How many totals a reduction within lanes keeps in registers at once."""

from __future__ import annotations

from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule.lanes import longest_chain, vector_lanes
from xla_py.backends.cpu.schedule.unrolling import copies_within_budget, reused_across, tile_size
from xla_py.hlo.index import Axis
from xla_py.kernel.nest import Nest
from xla_py.kernel.totals import reduction_of


class RegisterTile(NamedTuple):
    width: int = 1
    """In vectors, along the lanes' axis."""
    rows: Axis | None = None
    """A second axis to unroll, and `height` how far."""
    height: int = 1


def choose_register_tile(nest: Nest, axis: Axis | None, lane: Axis, machine: Cpu) -> RegisterTile:
    if axis is None:
        return RegisterTile()
    room, vectors = _room(nest, machine), -(-axis.extent // lane.extent)
    if room == 1 and _waits_for_itself(nest, lane, machine):
        room = 2
    others = [a for a in nest.axes if a is not axis]
    reusing = [a for a in others if reused_across(nest, a, axis)]
    if reusing and reduction_of(nest).is_product:
        # The innermost loop that is long enough for the usual tile, or else the longest.
        rows = max(reversed(reusing), key=lambda a: min(a.extent, machine.max_tile_rows // 2))
        if _computes_columns(nest, rows, axis):
            return _tall_tile(rows, vectors, room, machine)
        if _computes_each(nest, rows, axis):
            room = min(room, machine.chains)
        return _product_tile(rows, vectors, room, machine)
    for rows in others:
        if room < rows.extent <= machine.tiny_extent and _shares_most_work(nest, rows):
            return RegisterTile(1, rows, rows.extent)  # Its copies cost less than `room` counts.

    fits_whole = vectors * len(reduction_of(nest).outputs) <= machine.registers // 2
    if not reusing and fits_whole and vectors <= 4 * room:
        room = max(room, vectors)  # Whole rows make one stream through memory.
    else:
        room = min(room, machine.chains)  # More would be no faster.
    if reduction_of(nest).is_product:
        room = max(room, machine.chains // 2)  # With fewer, it would wait for its totals.
    width = tile_size(vectors, room)
    if not others or room < 2 * width:
        return RegisterTile(width)
    rows = (reusing or others)[-1]
    return RegisterTile(
        width, rows, tile_size(rows.extent, min(machine.tiny_extent, room // width))
    )


def _room(nest: Nest, machine: Cpu) -> int:
    """The most vectors in a tile: by the size of the code, and by the registers."""
    totals, copies = len(reduction_of(nest).outputs), copies_within_budget(nest, machine)
    if totals > 1 and len(nest.exprs) <= machine.short_body and nest.volume >= machine.many_steps:
        # Each step of an argmax waits for a long chain of selects.
        copies = max(copies, machine.chains // 2)
    return min(copies, max(1, machine.registers * 7 // 8 // totals))


def _waits_for_itself(nest: Nest, lane: Axis, machine: Cpu) -> bool:
    """Whether it has much to do, by one long chain of instructions on single registers."""
    if nest.block.extent * nest.volume < machine.many_steps * lane.extent:
        return False
    size, is_single = len(nest.exprs), lane.extent <= vector_lanes(nest, machine)
    return is_single and 2 * size <= machine.max_interleaved_code and size < 3 * longest_chain(nest)


def _product_tile(rows: Axis, vectors: int, room: int, machine: Cpu) -> RegisterTile:
    """Each step loads `width` vectors and `height` scalars, for width x height multiply-adds."""
    registers = machine.registers
    # An eighth of the registers wide, or wider if there are too few rows to fill the chains.
    width = tile_size(vectors, max(registers // 8, 1, min(machine.chains, room // rows.extent)))
    # Beside the totals, registers hold one step's vectors and one scalar.
    tallest = max(1, min(machine.max_tile_rows, room // width, (registers - width - 1) // width))
    if rows.extent == tallest + 1 and width == 4:
        return RegisterTile(width // 2, rows, rows.extent)  # Two low tiles would wait for loads.
    even = tile_size(rows.extent, tallest)
    # A height that divides the rows needs no second tile for the rest, but may be too low.
    waits_for_loads = even * width < registers * 5 // 8 and rows.extent >= 4 * tallest
    waits_for_totals = even * width <= machine.chains and rows.extent > tallest
    return RegisterTile(width, rows, tallest if waits_for_loads or waits_for_totals else even)


def _computes_columns(nest: Nest, rows: Axis, axis: Axis) -> bool:
    return any(
        axis in factor.axes and rows not in factor.axes and factor.op not in ("load", "upcoming")
        for factor in reduction_of(nest).inputs
    )


def _computes_each(nest: Nest, rows: Axis, axis: Axis) -> bool:
    """Whether every total has a factor of its own to compute, so that a large tile saves little."""
    factors = reduction_of(nest).inputs[:2]
    return any(factor.op != "load" and factor.axes >= {rows, axis} for factor in factors)


def _tall_tile(rows: Axis, vectors: int, room: int, machine: Cpu) -> RegisterTile:
    """As many rows as can share each vector that is converted or dequantised."""
    height = tile_size(rows.extent, machine.sharing_rows)
    fitting = machine.registers * 7 // 8 // (height + 1)
    affordable = max(room, 2, machine.chains // 2 // height)
    width = tile_size(vectors, max(1, min(fitting, affordable, machine.chains)))
    return RegisterTile(width, rows, height)


def _shares_most_work(nest: Nest, axis: Axis) -> bool:
    repeated = [expr for expr in nest.exprs if not expr.axes.isdisjoint(nest.reduced_axes)]
    return 2 * sum(axis in expr.axes for expr in repeated) < len(repeated)
