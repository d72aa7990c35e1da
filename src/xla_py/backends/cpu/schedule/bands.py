"""A wide matrix that is read once and comes from memory: times a few rows, or summed by columns.

Summing one strip of columns to the end would take a few bytes from each of many pages. So the
matrix is taken a *band* of rows at a time, and the totals wait in the result between bands:

    for each band:
        for each tile of the result:
            add the band's part of the sum, and prefetch as much of the next band

The prefetches walk that band in the order of memory, whatever order the tiles read it in. A
quantised matrix has a row of scales for each *group* of bands, which is prefetched a group ahead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule.tiles import Span, Tile
from xla_py.backends.cpu.schedule.unrolling import reused_across, streams
from xla_py.hlo.index import Axis, Index, flatten
from xla_py.kernel.expr import Expr, Type, holds, select
from xla_py.kernel.llvm.addressing import CACHE_LINE
from xla_py.kernel.memory import Access, load
from xla_py.kernel.nest import Nest, Reduction
from xla_py.kernel.program import Prefetch
from xla_py.kernel.substitution import Substitution
from xla_py.kernel.totals import reduction_of


class Bands(NamedTuple):
    nest: Nest
    """It sums one band, and has the loops over bands among its own."""
    axes: tuple[Axis, ...]
    prefetches: bool

    @property
    def number(self) -> Index:
        return flatten([axis.index for axis in self.axes], [axis.extent for axis in self.axes])


def in_bands(nest: Nest, axis: Axis, strip: int, machine: Cpu) -> Bands | None:
    """For a reduction with its lanes along `axis`, and tiles of `strip` columns."""
    reduction = reduction_of(nest)
    pairs = zip(reduction.identities, reduction.encode(reduction.identities), strict=True)
    can_wait = all(total is stored or total.type is Type.BOOL for total, stored in pairs)
    if reduction.is_running or not reduction.axes or not can_wait:
        return None
    reads, step = _matrix_reads(nest, axis), reduction.axes[-1]
    rows = math.prod(a.extent for a in nest.axes if reused_across(nest, a, axis))
    if not reads or rows > machine.max_banded_rows or axis.extent < 2 * strip:
        return None
    pitch = max(_bytes(read, read.offset.stride(step) or 0) for read in reads)
    if reduction.is_product:
        least = machine.min_banded_bytes
    else:  # In the last cache, only rows that are pages apart are slow.
        is_far = pitch >= 4 * machine.far_row_bytes
        least = machine.prefetched_bytes if is_far else machine.uncached_bytes
    if max(_bytes(read, read.buffer.size) for read in reads) < least:
        return None
    if reduction.outputs[0].offset.stride(axis) != 1:
        return None
    is_plain = rows <= 2 and all(factor.op == "load" for factor in reduction.inputs)
    prefetches = not (is_plain and machine.outruns_prefetches)
    # More rows have more totals to load and store for each band.
    most = max(machine.band_rows * (1 if rows <= 4 else 2) // len(reads), machine.band_rows // 2)
    if prefetches and reduction.is_product and rows <= 4:
        row_bytes = sum(_bytes(read, axis.extent) for read in reads)
        most = min(most, max(2, _prefetched_depth(reduction, rows, row_bytes, machine)))
    depth = max(n for n in range(1, most + 1) if step.extent % n == 0)
    if depth < step.extent <= 2 * most and 2 * depth < most:
        depth = step.extent
    if 1 < depth < step.extent:
        nest = nest.split(step, depth)[0]
    *outer, inner = nest.reduced_axes
    summed = replace(reduction_of(nest), axes=(inner,))
    banded = replace(nest, axes=(*nest.axes, *outer), reduction=summed)
    return Bands(banded, tuple(outer), prefetches)


def _prefetched_depth(product: Reduction, rows: int, row_bytes: int, machine: Cpu) -> int:
    """A short band stays in the first cache, but its totals are updated and scaled more often."""
    if (weights_a_step := len(product.inputs) // 2) > 1:
        return 2 * machine.band_rows // weights_a_step
    is_scaled = any(factor.op == "fmul" for factor in product.inputs)
    return machine.band_rows if is_scaled or rows > 1 else machine.l1_bytes // 3 // row_bytes


def totals_so_far(nest: Nest, band: Index) -> list[Expr]:
    """What the bands before this one have left in the result."""
    reduction, totals = reduction_of(nest), []
    for output, identity in zip(reduction.outputs, reduction.identities, strict=True):
        stored = load(output).ne(0) if identity.type is Type.BOOL else load(output)
        totals.append(select(holds(band - 1), stored, identity))
    return totals


def next_band(nest: Nest, axis: Axis, strip: Span, width: int) -> Iterator[Prefetch]:
    """At each step of the sum, as many lines as the step reads. Whole strips have this `width`."""
    (step,), strips = nest.reduced_axes, -(-axis.extent // width)
    turn = strip.start // width * step.extent + step.index
    ahead = Substitution({step: turn // strips + step.extent, axis: turn % strips * width})
    for read in _matrix_reads(nest, axis):
        yield from _lines(read, ahead, width)


def next_group(bands: Bands, axis: Axis, tile: Tile, width: int) -> Iterator[Prefetch]:
    """For each tile, its share of the next group's scales and zero points."""
    nest, strips, strip = bands.nest, -(-axis.extent // width), tile[axis]
    corner = {tiled: span.start for tiled, span in tile.items()}
    for read in dict.fromkeys(Access(x.buffer, x.offset) for x in nest.reads):
        if read.offset.stride(axis) != 1 or not read.axes.isdisjoint(nest.reduced_axes):
            continue
        # A group may be all that a block sums.
        loops = (nest.block, *bands.axes)
        last = max((i for i, loop in enumerate(loops) if loop in read.axes), default=None)
        if last is None:
            continue
        group, within = loops[last], bands._replace(axes=loops[last + 1 :])
        turn = within.number * strips + strip.start // width
        share = -(-width // math.prod(loop.extent for loop in within.axes))
        place = corner | {group: group.index + 1, axis: turn * share}
        yield from _lines(read, Substitution(place), share)


def _lines(read: Access, place: Substitution, elements: int) -> Iterator[Prefetch]:
    start = place.index(read.offset)
    for i in range(0, elements, CACHE_LINE // _bytes(read, 1)):
        yield Prefetch(Access(read.buffer, start + i))


def _matrix_reads(nest: Nest, axis: Axis) -> list[Access]:
    """Those that take a new row at each step, and no part of one twice."""
    step = nest.reduced_axes[-1]
    found = (
        Access(read.buffer, read.offset)
        for read in streams(nest)
        if read.offset.stride(axis) == 1 and (read.offset.stride(step) or 0) >= axis.extent
    )
    return list(dict.fromkeys(found))


def _bytes(read: Access, elements: int) -> int:
    return elements * read.buffer.type.bits // 8
