"""The schedule of a nest without a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule.tiles import (
    Tile,
    Vector,
    interleaved,
    tiled_loops,
    vector,
    vectors,
)
from xla_py.backends.cpu.schedule.windows import later_windows
from xla_py.hlo.index import ZERO, Axis
from xla_py.kernel.borders import border_of, inside_and_outside
from xla_py.kernel.expr import Type, cast
from xla_py.kernel.memory import STATE, Store, load
from xla_py.kernel.nest import Nest
from xla_py.kernel.program import Loop, Statement, When, nested_loops
from xla_py.kernel.substitution import Substitution, from_data


def schedule_map(nest: Nest, axis: Axis | None, lane: Axis, machine: Cpu) -> Sequence[Statement]:
    if (border := border_of(nest, machine)) and axis is nest.axes[-1]:
        test = from_data(cast("zext", border.is_inside, Type.I64), 0, 1)
        sides = zip((test - 1, test * -1), inside_and_outside(nest, border), strict=True)
        pixels = ((guard, replace(side, axes=(axis,))) for guard, side in sides)
        return nested_loops(
            nest.axes[:-1], [When([g], _loops(x, axis, lane, machine)) for g, x in pixels]
        )
    guards = nest.stores[0].access.guards
    tested = {a for guard in guards for a in guard.axes}
    if not guards or axis in tested:
        return _loops(nest, axis, lane, machine)
    # A scatter's bounds test is the same for all lanes, so it is a branch around the window.
    outer = [a for a in nest.axes if a in tested | nest.ordered]
    inner = tuple(a for a in nest.axes if a not in outer)
    window = replace(nest, axes=inner, stores=_unguarded(nest))
    if axis is None and len(inner) == 1 and inner[0].extent <= machine.tiny_extent:
        window = window.unroll(inner[0])
    prefetches = later_windows(nest, outer[-1], inner, machine) if outer else ()
    return nested_loops(outer, [*prefetches, When(guards, _loops(window, axis, lane, machine))])


def _unguarded(nest: Nest) -> tuple[Store, ...]:
    """The stores without their guards, which the loads of what they replace have too."""
    places = {access: access._replace(guards=()) for access in nest.writes}
    loads = (expr for expr in nest.exprs if expr.op == "load" and expr.detail in places)
    substitution = Substitution({STATE: ZERO})
    substitution.preset({expr: load(places[expr.detail]) for expr in loads})
    return tuple(
        Store(places[s.access], tuple(map(substitution.expr, s.values))) for s in nest.stores
    )


def _unroll_inside(nest: Nest, axis: Axis, machine: Cpu) -> Nest:
    """Unrolls the short loops inside the vector loop, whose strided stores can then be joined."""
    for inner in nest.axes[nest.axes.index(axis) + 1 :]:
        if (
            inner.extent <= machine.max_shuffled_stride
            and inner not in nest.ordered
            and inner.extent * len(nest.exprs) <= machine.max_unrolled_code // 4
        ):
            nest = nest.unroll(inner)
    return nest


def _loops(nest: Nest, axis: Axis | None, lane: Axis, machine: Cpu) -> Sequence[Statement]:
    if axis is None:
        return nested_loops(nest.axes, nest.stores)
    nest = _unroll_inside(nest, axis, machine)
    position = nest.axes.index(axis)
    outer, inner = nest.axes[:position], nest.axes[position + 1 :]

    def stores(copies: Sequence[Vector]) -> Sequence[Statement]:
        return nested_loops(inner, interleaved([s for c in copies for s in c.nest.stores], lane))

    def tile(tile: Tile) -> Sequence[Statement]:
        return stores(vectors([nest], axis, tile[axis], lane))

    width = lane.extent
    is_large = len(nest.exprs) >= machine.large_body
    # A strided access has to spread its mask.
    is_dense = all(x.offset.stride(axis) in (0, 1, None) for x in nest.reads + nest.writes)
    if (
        is_large
        and is_dense
        and machine.has_cheap_masks
        and axis.extent > width
        and axis.extent % width
    ):
        loop = Axis(axis.name, -(-axis.extent // width))
        index = loop.index * width + lane.index
        body = stores([vector(nest, axis, index, axis.extent - 1 - index)])
        return nested_loops(outer, [Loop(loop, body)])
    # A few vectors in a row need no loop at all.
    is_short = not is_large and axis.extent <= machine.tiny_extent * width
    return tiled_loops([*outer, axis], {axis: axis.extent if is_short else width}, tile)
