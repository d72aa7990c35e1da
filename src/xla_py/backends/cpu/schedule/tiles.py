"""Tiled loops, and the unrolled copies of a nest that fill one tile."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from xla_py.hlo.index import Axis, Index
from xla_py.kernel.expr import Expr, holds, select
from xla_py.kernel.memory import Store
from xla_py.kernel.nest import Nest
from xla_py.kernel.program import Loop, Statement


class Span(NamedTuple):
    """The part of an axis that one tile covers."""

    start: Index
    length: int


Tile = Mapping[Axis, Span]


class Vector(NamedTuple):
    """A nest at one vector's worth of points."""

    nest: Nest
    mask: Index | None
    """At least 0 in the lanes that are on; None if all are."""

    def masked(self, new: Iterable[Expr], old: Iterable[Expr]) -> list[Expr]:
        """`new`, but `old` in the lanes that are off."""
        if self.mask is None:
            return list(new)
        return [select(holds(self.mask), n, o) for n, o in zip(new, old, strict=True)]


def spans(axis: Axis, size: int) -> list[tuple[Axis, Span]]:
    """A loop over the whole tiles of an axis, and a one-trip loop for what is left."""
    whole, rest = divmod(axis.extent, size)
    loop = Axis(axis.name, whole)
    found = [(loop, Span(loop.index * size, size))] if whole else []
    if rest:
        found.append((Axis(axis.name, 1), Span(Index.of(whole * size), rest)))
    return found


def tiled_loops(
    axes: Sequence[Axis],
    sizes: Mapping[Axis, int],
    body: Callable[[Tile], Sequence[Statement]],
    tile: Tile | None = None,
) -> list[Statement]:
    """Loops over `axes` in order, stepping by `sizes`, around the code for each kind of tile."""
    if not axes:
        return list(body(tile or {}))
    axis, inner = axes[0], axes[1:]
    if axis not in sizes:
        return [Loop(axis, tiled_loops(inner, sizes, body, tile))]
    statements: list[Statement] = []
    for loop, span in spans(axis, sizes[axis]):
        inside = tiled_loops(inner, sizes, body, {**(tile or {}), axis: span})
        statements += [Loop(loop, inside)] if loop.extent > 1 else inside
    return statements


def unrolled(nest: Nest, axis: Axis, span: Span) -> list[Nest]:
    return [nest.substitute({axis: span.start + i}) for i in range(span.length)]


def vectors(
    rows: Sequence[Nest],
    axis: Axis | None,
    span: Span | None,
    lane: Axis,
    last_lane: Index | None = None,
) -> list[Vector]:
    """The copies that cover a span of the lane's axis, row by row. A routine is told the
    `last_lane` that is on in its last vector."""
    if axis is None or span is None:
        return [Vector(row, None) for row in rows]
    columns = []
    for first in range(0, span.length, lane.extent):
        left = span.length - first
        mask = left - 1 - lane.index if left < lane.extent else None
        if last_lane and left <= lane.extent:
            mask = last_lane - lane.index
        position = {axis: span.start + first + lane.index}
        columns.append((rows[0].substitution(position, {axis: mask} if mask else None), mask))
    return [Vector(row.after(column), mask) for row in rows for column, mask in columns]


def vector(nest: Nest, axis: Axis, position: Index, mask: Index | None) -> Vector:
    masks = None if mask is None else {axis: mask}
    return Vector(nest.substitute({axis: position}, masks=masks), mask)


def interleaved(stores: Sequence[Store], lane: Axis) -> list[Store]:
    """Joins strided stores that together fill consecutive elements."""
    joined: list[Store] = []
    by_place = {(store.access.buffer, store.access.offset): store for store in stores}
    in_order = sorted(by_place, key=lambda place: place[1].constant)
    for buffer, offset in in_order if len(stores) > 1 else by_place:
        if (buffer, offset) not in by_place:
            continue
        first = by_place[buffer, offset]
        stride = offset.stride(lane) or 1
        places = [(buffer, offset + i) for i in range(stride if 0 < stride <= len(stores) else 1)]
        run = [by_place.get(place) for place in places]
        if not all(store and store.access.guards == first.access.guards for store in run):
            places = places[:1]
        joined.append(Store(first.access, tuple(by_place[place].values[0] for place in places)))
        for place in places[1:]:
            del by_place[place]
    return joined
