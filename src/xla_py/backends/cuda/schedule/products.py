"""The schedule of a matrix product: a block stages tiles of both factors in shared memory.

Rows, columns and the sum may each be several axes, so a convolution is an implicit product.
"""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.backends.cuda.program import Barrier, Body, Let, shared_bytes
from xla_py.backends.cuda.schedule.team import (
    Part,
    Team,
    contiguous_axis,
    guarded,
    locate,
    power_of_two_above,
    volume,
    with_last,
)
from xla_py.hlo.computation import post_order
from xla_py.hlo.index import Axis, Index
from xla_py.kernel.expr import Expr, Type, holds, select
from xla_py.kernel.memory import Access, Buffer, Store, load
from xla_py.kernel.nest import Nest
from xla_py.kernel.substitution import Substitution
from xla_py.kernel.totals import fold, output_stores, reduction_of

_THREADS_ACROSS = _DEPTH = 16
"""A block is a square of threads, and each has a square of totals: 4 by 4 in the largest tile.
Each stages one vector of each factor, so a step of the sum is as deep."""

_PADDING = 4
"""After each line of a staged tile: lines stay aligned, and a column spreads over the banks."""


def tile_product(nest: Nest, team: Team) -> Part | None:
    reduction = reduction_of(nest)
    machine, is_square = team.machine, team.is_grid and team.threads == _THREADS_ACROSS**2
    if not reduction.is_product or nest.stores or not is_square:
        return None
    left, right = reduction.inputs
    minor = contiguous_axis(reduction.outputs, nest.axes)
    if minor in left.axes:
        left, right = right, left
    rows = [axis for axis in nest.axes if axis not in right.axes]
    columns = with_last([a for a in nest.axes if a in right.axes and a not in left.axes], minor)
    if min(volume(rows), volume(columns)) < machine.min_product_side or left.type is Type.BOOL:
        return None
    side = min(machine.product_side, power_of_two_above(min(volume(rows), volume(columns))))
    if volume(nest.axes) < machine.device_threads * 2:  # Smaller tiles keep more of the GPU busy.
        side = min(side, machine.product_side // 2)
    side = max(side, _THREADS_ACROSS)
    lanes, pitch = side // _THREADS_ACROSS, side + _PADDING
    if 2 * shared_bytes(left.type, _DEPTH * pitch) > team.free_bytes:
        return None
    summed = with_last(reduction.axes, contiguous_axis(nest.reads, reduction.axes))
    batch = [axis for axis in nest.axes if axis not in rows and axis not in columns]
    tiles = [Axis("tile", -(-volume(axes) // side)) for axes in (rows, columns)]
    turn, lane = Axis("turn", volume([*batch, *tiles])), Axis("lane", lanes)
    place = locate([*batch, *tiles], turn.index).values
    first_row, first_column = (place[tile] * side for tile in tiles)
    loop, thread = Axis("step", -(-volume(summed) // _DEPTH)), team.thread.index

    def stage(factor: Expr, free: Sequence[Axis], first: Index) -> tuple[Buffer, Store]:
        """Each thread copies one vector, along whichever way the factor lies in memory."""
        loads = [e.detail for e in post_order([factor], lambda e: e.args) if e.op == "load"]
        if contiguous_axis(loads, [*summed, *free]) in summed:
            across, deep = _divide(thread, _DEPTH, lane)
        else:
            deep, across = _divide(thread, side, lane)
        line, term = locate(free, first + across), locate(summed, loop.index * _DEPTH + deep)
        value = Substitution(place | line.values | term.values, line.masks | term.masks).expr(
            factor
        )
        tile = team.allocate(factor.type, _DEPTH * pitch)
        value = select(holds(term.guard), value, 0)
        return tile, Store(Access(tile, deep * pitch + across), (value,))

    left_tile, fill_left = stage(left, rows, first_row)
    right_tile, fill_right = stage(right, columns, first_column)
    row, column = _divide(thread, side, lane)

    def step(totals: Sequence[Expr]) -> tuple[Body, Sequence[Expr]]:
        for deep in range(_DEPTH):
            ys = load(Access(right_tile, column + deep * pitch))
            xs = (load(Access(left_tile, row * lanes + deep * pitch + i)) for i in range(lanes))
            totals = [reduction.step([t], [x, ys])[0] for t, x in zip(totals, xs, strict=True)]
        return [fill_left, fill_right, Barrier(), Let(totals), Barrier()], totals

    body, totals = fold([loop], reduction.identities * lanes, step)
    across = locate(columns, first_column + column)
    for i, total in enumerate(totals):
        down = locate(rows, first_row + row * lanes + i)
        substitution = Substitution(place | down.values | across.values)
        outputs = [substitution.access(access) for access in reduction.outputs]
        (store,) = output_stores(nest, [total])
        body += guarded([store._replace(access=outputs[0])], down.guard, across.guard)
    return Part(turn, lane, body)


def _divide(thread: Index, length: int, lane: Axis) -> tuple[Index, Index]:
    """The line of this length that a thread's vector lies in, and its lanes' places there."""
    per_line = length // lane.extent
    return thread // per_line, thread % per_line * lane.extent + lane.index
