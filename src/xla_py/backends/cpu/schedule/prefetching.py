"""Prefetches for the large operand of a product, where the hardware would not be early enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule.routines import Outline
from xla_py.backends.cpu.schedule.tiles import Span
from xla_py.backends.cpu.schedule.unrolling import streams
from xla_py.hlo.index import ZERO, Axis, Index
from xla_py.kernel.expr import Expr, index_value, select
from xla_py.kernel.llvm.addressing import CACHE_LINE
from xla_py.kernel.memory import Access, Buffer, are_one
from xla_py.kernel.nest import Nest
from xla_py.kernel.program import Prefetch
from xla_py.kernel.substitution import Substitution, from_data, pitched


class Lead(NamedTuple):
    elements: int
    """How far ahead to prefetch."""
    rows: int
    """A tile's, if they make one run of memory, which is then prefetched in order. Else 0."""


def next_strip(nest: Nest, axis: Axis, strip: Span, machine: Cpu) -> Iterator[Prefetch]:
    """At each step of the sum, the lines that the next strip of columns will read at that step."""
    for read in nest.reads:
        size = read.buffer.type.bits // 8
        is_wide = read.offset.stride(axis) == 1 and axis.extent >= 4 * strip.length
        has_far_rows = any(
            row.extent > machine.followed_rows
            and (read.offset.stride(row) or 0) * size >= machine.far_row_bytes
            for row in nest.reduced_axes[-1:]
        )
        if is_wide and has_far_rows and read.buffer.size * size >= machine.prefetched_bytes:
            start = Substitution({axis: strip.start + strip.length}).index(read.offset)
            for i in range(0, strip.length, CACHE_LINE // size):
                yield Prefetch(Access(read.buffer, start + i))


def rows_ahead(
    nest: Nest, axis: Axis, tile: Mapping[Axis, int], machine: Cpu
) -> dict[Buffer, Lead]:
    """For a product of rows with rows: how to prefetch its large matrices, and their scales."""
    leads = {}
    for matrix in nest.reads if nest.reduction and nest.reduction.is_product else ():
        size = matrix.buffer.type.bits // 8
        if matrix.offset.stride(axis) != 1 or matrix.buffer.size * size < machine.min_banded_bytes:
            continue
        steps = {a: abs(matrix.offset.stride(a) or 0) * tile.get(a, 1) for a in nest.axes}
        if not (rows := min(filter(steps.get, steps), key=steps.__getitem__, default=None)):
            continue
        height, tiles = tile.get(rows, 1), -(-machine.prefetch_lead_bytes // (steps[rows] * size))
        for read in streams(nest):
            if pitch := abs(read.offset.stride(rows) or 0):
                along = sum((read.part_along(a) for a in nest.reduced_axes), ZERO)
                is_run = read.offset.is_linear and (along.low, along.high) == (0, pitch - 1)
                is_run &= read.axes.isdisjoint(tile.keys() - {rows})
                if is_run:  # Its last row is wanted at once, but is prefetched last.
                    leads[read.buffer] = Lead((tiles * height + height - 1) * pitch, height)
                elif read is matrix:
                    leads[read.buffer] = Lead(tiles * height * pitch, 0)
    return leads


def later_rows(
    rows: Sequence[Nest], axis: Axis, span: Span, leads: Mapping[Buffer, Lead]
) -> Iterator[Prefetch]:
    """As many lines as a tile reads at this step, of those that a later tile will read."""
    for row in rows:
        for read in row.reads:
            lead, line = leads.get(read.buffer), CACHE_LINE * 8 // read.buffer.type.bits
            if not lead or (row is not rows[0] if lead.rows else read.offset.stride(axis) != 1):
                continue
            offset, count = read.offset, span.length if axis in read.axes else 1
            if lead.rows:
                along = sum((read.part_along(a) for a in row.reduced_axes), ZERO)
                offset, count = offset + along * (lead.rows - 1), count * lead.rows
            start = Substitution({axis: span.start}).index(offset) + lead.elements
            yield from (Prefetch(Access(read.buffer, start + i)) for i in range(0, count, line))


def panel_to_pack(
    nest: Nest, axis: Axis, tile_number: Index, tiles: int, machine: Cpu
) -> Iterator[Prefetch]:
    """The lines from which the next panel will be packed, spread over this one's tiles of rows.
    Where the panels are kept, they stand in for their source too."""
    panels = next((read for read in nest.reads if read.offset.stride(axis) == 1), None)
    for hint in nest.exprs if nest.reduced_axes else ():
        if hint.op == "upcoming" and hint.args[0].op == "index":
            step, line = nest.reduced_axes[-1], CACHE_LINE * 8 // hint.detail.type.bits
            lines = -(-axis.extent // line)
            turns = 1 << max(1, tiles // lines).bit_length() - 1
            row = tile_number // lines % turns * -(-step.extent // turns) + step.index // turns
            for first in range(0, lines, tiles):
                column = (tile_number + first) % lines * line
                source = hint.args[0].detail.substitute({axis: column, step: row})
                kept = None
                if machine.keeps_weights and panels and panels.offset.is_linear:
                    kept = _line_of_next(panels, nest, axis, tile_number + first, turns)
                yield Prefetch(Access(hint.detail, source), kept)


def _line_of_next(panels: Access, nest: Nest, axis: Axis, turn: Index, steps: int) -> Access:
    """Walks the next panel in the order of memory, a line for every so many steps of each turn."""
    step, line = nest.reduced_axes[-1], CACHE_LINE * 8 // panels.buffer.type.bits
    number = turn % (-(-axis.extent // line) * steps) * -(-step.extent // steps)
    size = axis.extent * math.prod(each.extent for each in nest.reduced_axes)
    start = panels.offset.substitute({axis: ZERO, step: ZERO}) + size
    return Access(panels.buffer, start + (number + step.index // steps) * line)


def next_panel(
    nest: Nest, axis: Axis, rows: Axis, tile_number: Index, machine: Cpu
) -> Iterator[Prefetch]:
    """At each step, a line of the next packed panel. The tiles of rows share out its lines."""
    for read in nest.reads if len(nest.reduced_axes) == 1 else ():
        size, (step,) = read.buffer.type.bits // 8, nest.reduced_axes
        panel = step.extent * axis.extent
        is_packed = read.offset.stride(axis) == 1 and read.offset.stride(step) == axis.extent
        has_next = rows not in read.axes and panel in map(read.offset.stride, nest.axes)
        is_large = read.buffer.size * size >= machine.prefetched_bytes
        if is_packed and has_next and is_large and read.offset.is_linear:
            yield Prefetch(_line_of_next(read, nest, axis, tile_number, 1))


def in_routine(
    prefetches: Sequence[Prefetch], summed: Sequence[Axis], outline: Outline
) -> Iterator[Prefetch]:
    """Each walks on by some stride along each axis of the sum, but may skip steps of the last."""
    walks: dict[Hashable, Access] = {}
    for access, instead in prefetches:
        if (key := (access.stream, instead)) not in walks:
            buffer, offset, _ = _walk(access, instead, summed, outline)
            walks[key] = Access(buffer, offset - access.offset.constant)
        yield Prefetch(Access(walks[key].buffer, walks[key].offset + access.offset.constant))


def _walk(
    usual: Access, instead: Access | None, summed: Sequence[Axis], outline: Outline
) -> Access:
    def either(value: Callable[[Access], Index]) -> Expr:
        if not instead:
            return index_value(value(usual))
        is_kept = are_one(usual.buffer, instead.buffer)
        return select(is_kept, index_value(value(instead)), index_value(value(usual)))

    def start(access: Access) -> Index:
        return access.offset.substitute(dict.fromkeys(summed, ZERO))

    def stride(axis: Axis, access: Access) -> Index:
        return Index.of(sum(access.part_along(axis).terms.values()))

    def shift(access: Access) -> Index:
        divisions = access.part_along(summed[-1]).divisions()
        return Index.of(sum(each.divisor.bit_length() - 1 for each in divisions))

    first = from_data(either(start), -(1 << 62), 1 << 62) if instead else start(usual)
    buffer, offset, _ = outline.start(Access(usual.buffer, first))
    for axis in summed:
        steps = index_value(outline.axes[axis].index)
        if axis is summed[-1]:
            steps >>= outline.number(either(shift))
        offset += pitched(steps, outline.number(either(partial(stride, axis))))
    return Access(buffer, offset)
