"""Reductions in which each lane keeps its own total: column sums, pooling, matrix products.

Totals stay in registers, as a *tile* of some rows by some vectors:

    for each tile of the result:
        totals = identities
        for each step of the sum:
            for each vector of the tile:            (unrolled)
                totals[vector] += its input at this step
        store the totals

An addition takes several cycles, so a tile with few vectors would wait for its own totals. Such a
tile takes several steps at once, each into a total of its own, a *chain*, and merges them last.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule.bands import in_bands, next_band, next_group, totals_so_far
from xla_py.backends.cpu.schedule.dealing import Hands, dealt
from xla_py.backends.cpu.schedule.prefetching import (
    in_routine,
    next_panel,
    next_strip,
    panel_to_pack,
)
from xla_py.backends.cpu.schedule.register_tiles import RegisterTile
from xla_py.backends.cpu.schedule.routines import Outline, count_calls, is_outlinable, with_repeats
from xla_py.backends.cpu.schedule.scales import with_scale_apart
from xla_py.backends.cpu.schedule.tiles import Span, Tile, tiled_loops, unrolled, vectors
from xla_py.backends.cpu.schedule.unrolling import (
    copies_within_budget,
    fold_sets,
    reused_across,
    streams,
)
from xla_py.hlo.index import ZERO, Axis, Index
from xla_py.kernel.expr import Type, constant
from xla_py.kernel.math.basics import fma
from xla_py.kernel.nest import Nest
from xla_py.kernel.program import Call, Prefetch, Statement
from xla_py.kernel.substitution import from_data
from xla_py.kernel.totals import Totals, merge_all, output_stores, reduction_of


class _Steps(NamedTuple):
    """The steps of the sum that one trip of its loop takes."""

    unrolled: Axis | None = None
    chains: int = 1

    def of(self, vector: Nest) -> list[Nest]:
        axis = self.unrolled
        return unrolled(vector, axis, Span(ZERO, axis.extent)) if axis else [vector]


def reduce_within_lanes(
    nest: Nest, axis: Axis | None, lane: Axis, shape: RegisterTile, machine: Cpu
) -> Sequence[Statement]:
    """`axis` is the one that runs across the lanes, or None for scalar code."""
    bands = in_bands(nest, axis, shape.width * lane.extent, machine) if axis else None
    unscaled = None  # More rows share each scaled weight, and would each scale their own sums.
    if axis and bands:
        unscaled = with_scale_apart(bands.nest, axis) if shape.height <= 2 else None
        nest, steps = unscaled or bands.nest, _Steps()
    else:
        nest, steps = _unroll_steps(nest, shape.height * shape.width, machine)
    sizes = {shape.rows: shape.height} if shape.rows else {}
    sizes |= {axis: shape.width * lane.extent} if axis else {}

    order = _loop_order(nest, axis, shape.rows, machine)
    if bands:
        order.sort(key=lambda a: (reused_across(nest, a, axis) and a not in bands.axes, a is axis))

    def ahead_of(tile: Tile) -> list[Prefetch]:
        if not axis or not (bands or (reduction_of(nest).is_product and not steps.unrolled)):
            return []
        first = nest.substitute({shape.rows: tile[shape.rows].start}) if shape.rows else nest
        if bands:
            return list(next_band(first, axis, tile[axis], sizes[axis]) if bands.prefetches else ())
        if shape.rows and tile[shape.rows].length < shape.height:
            return []  # The whole tiles have asked for it all.
        prefetches = list(next_strip(first, axis, tile[axis], machine))
        if shape.rows:
            number, tiles = _place_among_tiles(order, nest, axis, shape, tile)
            if ahead := list(panel_to_pack(first, axis, number, tiles, machine)):
                prefetches += ahead
            elif tiles >= 4:
                prefetches += next_panel(nest, axis, shape.rows, number, machine)
        return prefetches

    def one_tile(tile: Tile) -> Sequence[Statement]:
        rows = unrolled(nest, shape.rows, tile[shape.rows]) if shape.rows else [nest]
        strip = tile[axis] if axis else None
        in_tile = [vector.nest for vector in vectors(rows, axis, strip, lane)]
        if not (axis and strip and bands):
            return _sum_and_store(in_tile, steps, ahead_of(tile))
        # More rows share each widening, and would each put their own sums in order.
        hands = dealt(rows[0], axis, strip, lane) if len(rows) == 1 else None
        body = _sum_and_store(in_tile, steps, ahead_of(tile), bands.number, bool(unscaled), hands)
        return [*next_group(bands, axis, tile, sizes[axis]), *body]

    def one_call(tile: Tile) -> Sequence[Statement]:
        assert axis
        return [_tile_call(nest, axis, lane, tile, steps, ahead_of(tile))]

    def has_registers_for_numbers() -> bool:
        first = {tiled: Span(ZERO, size) for tiled, size in sizes.items()}
        return shape.height <= machine.max_prefetching_routine_rows or not ahead_of(first)

    work = nest.volume // lane.extent
    is_worth_calls = not bands and work >= machine.min_routine_work
    if axis and is_worth_calls and _is_plain(nest, axis, sizes) and has_registers_for_numbers():
        calls = with_repeats(tiled_loops(order, sizes, one_call))
        if work >= machine.min_routine_work * count_calls(calls):
            return calls
    return tiled_loops(order, sizes, one_tile)


def _is_plain(nest: Nest, axis: Axis, tiled: Iterable[Axis]) -> bool:
    """Whether it is a product whose tile a routine can do."""
    if not reduction_of(nest).is_product or nest.stores:
        return False
    nest = _without_hints(nest)
    is_dense = all(access.offset.stride(axis) in (0, 1) for access in nest.reads + nest.writes)
    return is_dense and is_outlinable(nest, (*tiled, *nest.reduced_axes))


def _without_hints(nest: Nest) -> Nest:
    reduction = reduction_of(nest)
    inputs = tuple(x.like(0) if x.op == "upcoming" else x for x in reduction.inputs)
    return replace(nest, reduction=replace(reduction, inputs=inputs))


def _tile_call(
    nest: Nest, axis: Axis, lane: Axis, tile: Tile, steps: _Steps, ahead: Sequence[Prefetch]
) -> Call:
    """`_sum_and_store`, in a routine."""
    spare = -tile[axis].length % lane.extent
    parts = {a: Axis(a.name, span.length + spare * (a is axis)) for a, span in tile.items()}
    nest = _without_hints(nest).substitute({a: tile[a].start + x.index for a, x in parts.items()})
    columns = parts.pop(axis)
    looped = [a for a in nest.reduced_axes if a is not steps.unrolled]
    short = [steps.unrolled] if steps.unrolled else []
    outline = Outline((*parts.values(), *short, columns), looped, (columns, *short))
    own, axes = outline.nest(nest), outline.axes
    prefetches, last_lane = list(in_routine(ahead, looped, outline)), None
    if spare:
        number = outline.number(constant(Type.I64, lane.extent - 1 - spare))
        last_lane = from_data(number, 0, lane.extent - 1)

    def body() -> list[Statement]:
        rows = [own]
        for part in parts.values():
            rows = unrolled(own, axes[part], Span(ZERO, part.extent))
        in_tile = vectors(rows, axes[columns], Span(ZERO, columns.extent), lane, last_lane)
        own_steps = _Steps(steps.unrolled and axes[steps.unrolled], steps.chains)
        return _sum_and_store([x.nest for x in in_tile], own_steps, prefetches)

    reduction = reduction_of(own)
    stored = reduction.encode(reduction.step(reduction.identities, reduction.inputs))
    places = *reduction.outputs, *(prefetch.access for prefetch in prefetches)
    return outline.call("tile", lane, (*stored, *places, len(short), steps.chains, spare > 0), body)


def _place_among_tiles(
    order: Sequence[Axis], nest: Nest, axis: Axis, shape: RegisterTile, tile: Tile
) -> tuple[Index, int]:
    """A tile's number among those that read the same columns in turn, and how many they are."""
    assert shape.rows
    number, tiles = tile[shape.rows].start // shape.height, shape.rows.extent // shape.height
    for outer in reversed(order[: order.index(shape.rows)]):
        if outer is axis or not reused_across(nest, outer, axis):
            break
        number, tiles = outer.index * tiles + number, outer.extent * tiles
    return number, tiles


def _sum_and_store(
    tile: Sequence[Nest],
    steps: _Steps,
    prefetches: Sequence[Statement],
    band: Index = ZERO,
    is_scaled: bool = False,
    hands: Hands | None = None,
) -> list[Statement]:
    """The code for one tile, given as a nest for each of its vectors."""
    reduction, chains = reduction_of(tile[0]), steps.chains
    by_step = list(zip(*map(steps.of, hands.vectors if hands else tile), strict=True))

    def one_trip(before: list[Totals]) -> tuple[list[Statement], list[Totals]]:
        body, totals = list(prefetches), list(before)
        for step, points in enumerate(by_step):
            for vector, point in enumerate(points):
                own = vector * chains + step % chains
                totals[own] = reduction.step(totals[own], reduction_of(point).inputs)
                body += point.stores
                if reduction.is_running:
                    body += output_stores(point, totals[own])
        return body, totals

    looped = [axis for axis in reduction.axes if axis is not steps.unrolled]
    start: list[Totals] = [reduction.identities] * (len(tile) * chains)
    if band.terms:
        start = [totals_so_far(vector, band) for vector in tile]
    if is_scaled or hands:
        body, sets = fold_sets(looped, [reduction.identities] * len(tile), one_trip)
        sums = [total for (total,) in sets]
        parts = zip(tile, hands.in_order(sums) if hands else sums, start, strict=True)
        totals: list[Totals] = [
            [fma(total, reduction_of(vector).inputs[-1], before) if is_scaled else total + before]
            for vector, total, (before,) in parts
        ]
    else:
        body, totals = fold_sets(looped, start, one_trip)
    if not reduction.is_running:
        for i, vector in enumerate(tile):
            body += output_stores(
                vector, merge_all(totals[i * chains : (i + 1) * chains], reduction)
            )
    return body


def _unroll_steps(nest: Nest, tile_vectors: int, machine: Cpu) -> tuple[Nest, _Steps]:
    reduction = reduction_of(nest)
    if not reduction.axes:
        return nest, _Steps()
    last = reduction.axes[-1]
    if last.extent < machine.tiny_extent and 2 * len(nest.exprs) <= machine.short_body:
        return nest, _Steps(last)  # Such as a convolution's three taps.
    wanted = min(machine.chains, copies_within_budget(nest, machine)) // tile_vectors
    chains = next((n for n in (4, 3, 2) if n <= wanted and last.extent % n == 0), 1)
    # Merging the chains must be small beside the sum.
    if chains == 1 or reduction.is_running or last.extent < machine.chains * chains:
        return nest, _Steps()
    nest, _, inner = nest.split(last, chains)
    return nest, _Steps(inner, chains)


def _loop_order(nest: Nest, axis: Axis | None, rows: Axis | None, machine: Cpu) -> list[Axis]:
    """Loops that reuse the vector operand go inside, so that it stays in cache while they run."""
    order = list(nest.axes)
    if math.prod(a.extent for a in nest.reduced_axes) > machine.short_sum:
        order.sort(key=lambda a: (reused_across(nest, a, axis), a is rows))
    # A short row, such as a packed panel's, is finished before the next one starts. So is any row
    # if nothing is reused along it.
    if axis and (axis.extent <= machine.min_run or all(axis in s.axes for s in streams(nest))):
        order.sort(key=lambda a: a is axis)
    return order
