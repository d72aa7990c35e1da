"""Reductions whose lanes share one total: row sums, dot products, scans."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule.prefetching import Lead, later_rows, rows_ahead
from xla_py.backends.cpu.schedule.scales import with_scale_once
from xla_py.backends.cpu.schedule.tiles import (
    Span,
    Tile,
    Vector,
    spans,
    tiled_loops,
    unrolled,
    vectors,
)
from xla_py.backends.cpu.schedule.unrolling import (
    Step,
    copies_within_budget,
    fold_sets,
    reused_across,
    tile_size,
)
from xla_py.hlo.index import Axis
from xla_py.kernel.expr import holds, select, shuffle
from xla_py.kernel.memory import Buffer, Store
from xla_py.kernel.nest import Nest, Reduction
from xla_py.kernel.program import Statement
from xla_py.kernel.substitution import Substitution
from xla_py.kernel.totals import Totals, merge_all, output_stores, reduction_of


class RowTile(NamedTuple):
    sizes: dict[Axis, int]
    """How many rows to reduce at once, along each of up to two axes."""
    chains: int
    """How many partial totals each row keeps."""

    @property
    def rows(self) -> int:
        return math.prod(self.sizes.values())


def reduce_across_lanes(
    nest: Nest, axis: Axis, lane: Axis, shape: RowTile, machine: Cpu
) -> Sequence[Statement]:
    reduction = reduction_of(nest)
    if reduction.is_running:
        return tiled_loops(nest.axes, {}, lambda _: _scan(nest, axis, lane))
    sizes, chains = shape
    if len(sizes) <= 1:
        nest = with_scale_once(nest, axis) or nest
    leads = rows_ahead(nest, axis, sizes, machine)

    def tile(tile: Tile) -> Sequence[Statement]:
        groups = [nest]
        tiled = [a for a in nest.axes if a in sizes]
        inner = tiled[-1] if tiled else None
        for rows in tiled[:-1]:
            groups = [row for group in groups for row in unrolled(group, rows, tile[rows])]
        grid = [unrolled(group, inner, tile[inner]) if inner else [group] for group in groups]
        body, sets = _sum_rows([row for rows in grid for row in rows], axis, lane, chains, leads)
        height = len(grid[0])
        for i, group in enumerate(groups):
            totals = _combine_lanes(sets[i * height : (i + 1) * height], reduction, lane)
            if inner and height > 1:
                mask = {inner: height - 1 - lane.index}
                place = Substitution({inner: tile[inner].start + lane.index}, mask)
                outputs = map(place.access, reduction_of(group).outputs)
                values = reduction.encode(totals)
                body += [Store(a, (v,)) for a, v in zip(outputs, values, strict=True)]
            else:
                body += output_stores(grid[i][0], totals)
        return body

    return tiled_loops(nest.axes, sizes, tile)


def choose_row_tile(nest: Nest, axis: Axis, lane: Axis, machine: Cpu) -> RowTile:
    reduction, chains = reduction_of(nest), machine.chains
    if reduction.is_running:
        return RowTile({}, 1)
    room = max(1, machine.registers // 2 // len(reduction.outputs))
    room = min(room, copies_within_budget(nest, machine))
    length = -(-axis.extent // lane.extent)
    sizes: dict[Axis, int] = {}
    reusing = [a for a in nest.axes if reused_across(nest, a, axis)]
    if reduction.is_product and len(reusing) >= 2:
        (outer, inner), side = reusing[-2:], machine.tiny_extent
        sizes = {
            outer: tile_size(outer.extent, room // side or 1),
            inner: tile_size(inner.extent, side),
        }
    elif reusing and reusing[-1].extent <= machine.tiny_extent:
        sizes = {reusing[-1]: reusing[-1].extent}  # The copies share most of their work.
    elif nest.axes and length <= 2 * chains:
        # Short rows: the final combination dominates, and several rows can share it.
        if length == 1 and len(nest.exprs) <= machine.short_body:
            room = chains
        elif (
            length <= machine.tiny_extent and nest.block.extent * nest.volume >= machine.many_steps
        ):
            is_brief = len(reduction.outputs) > 1 and len(nest.exprs) < machine.large_body
            room = max(room, is_brief * chains // 2)  # As an argmax, whose combination is long.
        sizes = {nest.axes[-1]: min(nest.axes[-1].extent, 1 << min(room, chains).bit_length() - 1)}
    elif reusing:
        sizes = {reusing[-1]: tile_size(reusing[-1].extent, min(chains, room, lane.extent))}
    sizes = {a: min(size, lane.extent) for a, size in sizes.items()}
    spare = min(room, chains) // math.prod(sizes.values())
    return RowTile(sizes, max(1, min(chains // 2, length // 2, spare)))


def _sum_rows(
    rows: Sequence[Nest], axis: Axis, lane: Axis, chains: int, leads: Mapping[Buffer, Lead]
) -> tuple[list[Statement], list[Totals]]:
    """Loops that leave one vector of partial totals for each row."""
    reduction = reduction_of(rows[0])

    def step_over(span: Span) -> Step:
        def step(sets: list[Totals]) -> tuple[list[Statement], list[Totals]]:
            stores: list[Statement] = []
            sets = list(sets)
            for r, row in enumerate(rows):
                for i, vector in enumerate(vectors([row], axis, span, lane), r * chains):
                    new = reduction.step(sets[i], reduction_of(vector.nest).inputs)
                    sets[i] = vector.masked(new, sets[i])
                    stores += vector.nest.stores
            if leads:
                stores += dict.fromkeys(later_rows(rows, axis, span, leads))
            return stores, sets

        return step

    def along_axis(sets: list[Totals]) -> tuple[list[Statement], list[Totals]]:
        body: list[Statement] = []
        for loop, span in spans(axis, chains * lane.extent):
            statements, sets = fold_sets([loop], sets, step_over(span))
            body += statements
        return body, sets

    start: list[Totals] = [reduction.identities] * (len(rows) * chains)
    body, sets = fold_sets([a for a in reduction.axes if a is not axis], start, along_axis)
    return body, [merge_all(sets[i : i + chains], reduction) for i in range(0, len(sets), chains)]


def _combine_lanes(sets: list[Totals], reduction: Reduction, lane: Axis) -> Totals:
    """Lane i of the result is the total over all lanes of `sets[i]`."""
    width = lane.extent
    if len(sets) == 1:
        (totals,) = sets
        while width := width // 2:
            swapped = [i ^ width for i in range(lane.extent)]
            totals = reduction.merge(totals, [shuffle(total, total, swapped) for total in totals])
        return totals
    evens, odds = range(0, 2 * width, 2), range(1, 2 * width, 2)
    for _ in range(width.bit_length() - 1):
        sets = [
            reduction.merge(
                [shuffle(a, b, evens) for a, b in zip(first, second, strict=True)],
                [shuffle(a, b, odds) for a, b in zip(first, second, strict=True)],
            )
            for first, second in zip(sets[::2], [*sets[1::2], sets[-1]], strict=False)
        ]
    return sets[0]


def _scan(nest: Nest, axis: Axis, lane: Axis) -> list[Statement]:
    """Prefix totals within each vector by doubling, then those of the vectors before it."""
    reduction, width = reduction_of(nest), lane.extent

    def step_over(vector: Vector) -> Step:
        def step(sets: list[Totals]) -> tuple[list[Statement], list[Totals]]:
            totals: Totals = reduction_of(vector.nest).inputs
            for distance in (1 << i for i in range(width.bit_length() - 1)):
                # A rotation and a select: LLVM would make a shift the far slower `vexpand`.
                picks = [(i - distance) % width for i in range(width)]
                merged = reduction.merge([shuffle(total, total, picks) for total in totals], totals)
                has_earlier = holds(lane.index - distance)
                totals = [select(has_earlier, *pair) for pair in zip(merged, totals, strict=True)]
            last = [shuffle(total, total, [width - 1] * width) for total in totals]
            stores = output_stores(vector.nest, reduction.merge(sets[0], totals))
            return [*vector.nest.stores, *stores], [reduction.merge(sets[0], last)]

        return step

    body: list[Statement] = []
    sets: list[Totals] = [reduction.identities]
    for loop, span in spans(axis, width):
        statements, sets = fold_sets([loop], sets, step_over(*vectors([nest], axis, span, lane)))
        body += statements
    return body
