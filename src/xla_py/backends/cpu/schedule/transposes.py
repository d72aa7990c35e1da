"""The schedule of a transposition: square tiles, turned in registers."""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule.lanes import vector_lanes
from xla_py.backends.cpu.schedule.tiles import Span, Tile, tiled_loops
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.index import Axis
from xla_py.kernel.expr import (
    INSTRUCTIONS,
    Expr,
    Type,
    constant,
    fenced,
    index_value,
    primitive,
    shuffle,
)
from xla_py.kernel.llvm.addressing import CACHE_LINE
from xla_py.kernel.memory import Access
from xla_py.kernel.nest import Nest
from xla_py.kernel.program import Section, Statement, nested_loops
from xla_py.kernel.substitution import Substitution, from_data

_FENCED_SIDE = 16
"""From here on, LLVM would take as long to try merging shuffles as for all the rest."""

_WAYS, _WAY_BYTES = 8, 4096
"""The first cache holds about so many lines that are multiples of this distance apart."""


def transpose_tiles(nest: Nest, machine: Cpu) -> tuple[list[Section], list[Nest]]:
    """The whole tiles, if the nest is a transposition, and the nests that are left to do."""
    axes = _contiguous_axes(nest, machine)
    if axes is None:
        return [], [nest]
    read, written = axes
    shortest = min(read.extent, written.extent)
    side = min(
        machine.max_shuffled_lanes, vector_lanes(nest, machine), 1 << shortest.bit_length() - 1
    )
    read_end, written_end = (axis.extent // side * side for axis in axes)
    lane = Axis("lane", side)
    turned = [access for access in nest.reads if _is_turned(access, read, written, machine)]
    values = _values_to_turn(nest, turned, axes)

    def tile(tile: Tile) -> Sequence[Statement]:
        r, w = tile[read].start, tile[written].start
        columns = [Substitution({read: r + lane.index, written: w + i}) for i in range(side)]
        rows = {value: _transposed([column.expr(value) for column in columns]) for value in values}
        stores: list[Statement] = []
        for i in range(side):
            row = Substitution({read: r + i, written: w + lane.index})
            row.preset({value: vectors[i] for value, vectors in rows.items()})
            stores += map(row.store, nest.stores)
        return stores

    def whole_tiles(place: Tile) -> Sequence[Statement]:
        return tile(place) if place[read].length == place[written].length == side else ()

    order = _loop_order(nest, read, written, side, turned[0])
    edges = []
    if _may_repeat(nest, turned):
        loops = {axis: Axis(axis.name, -(-axis.extent // side)) for axis in axes}
        place = {axis: _overlapping(axis, loop, side) for axis, loop in loops.items()}
        body = nested_loops([loops.get(axis, axis) for axis in order], tile(place))
    else:
        body = tiled_loops(order, dict.fromkeys(axes, side), whole_tiles)
        if read_end < read.extent:
            edges.append(nest.restrict(read, read_end, read.extent))
        if written_end < written.extent:
            edge = nest.restrict(written, written_end, written.extent)
            edges.append(edge.restrict(read, 0, read_end))
    tiling = Option(f"{side} by {side}, turned in registers")
    decision = Decision("tile", tiling, reason="it reads along one axis and writes along another")
    return [Section(nest.block, nest.first_block, lane, body, (decision,))], edges


def _loop_order(nest: Nest, read: Axis, written: Axis, side: int, load: Access) -> list[Axis]:
    """Stores suffer most from many rows at once, but a line that is read should be read whole."""

    def step(access: Access, axis: Axis) -> int:
        return abs(access.offset.stride(axis) or 0) * access.buffer.type.bits // 8

    store, others = nest.writes[0], [axis for axis in nest.axes if axis not in (read, written)]
    is_partial = side * step(store, written) < CACHE_LINE
    conflicts = read.extent > _WAYS and step(store, read) % _WAY_BYTES == 0
    if is_partial and conflicts and step(load, written) < _WAY_BYTES:
        # Half-written lines would evict each other, so the rows of one tile are finished first.
        run = written.extent * step(store, written)
        along = [axis for axis in others if step(store, axis) == run < CACHE_LINE]
        return [*(axis for axis in others if axis not in along), read, *along, written]
    is_one_line = read.extent * step(load, read) <= CACHE_LINE
    return [*others, written, read] if is_one_line else [*others, read, written]


def _values_to_turn(nest: Nest, turned: Sequence[Access], axes: Sequence[Axis]) -> list[Expr]:
    """The loads; but what is computed from several of them, such as their sum, is turned once."""
    sources: dict[Expr, None] = {}
    for expr in nest.exprs:
        if expr.op == "load" and expr.detail in turned:
            sources[expr] = None
        elif expr.op in INSTRUCTIONS and expr.type is not Type.BOOL:
            varying = {arg for arg in expr.args if not arg.axes.isdisjoint(axes)}
            if varying and varying <= sources.keys():
                sources[expr] = None
    readers = (expr.args for expr in nest.exprs if expr not in sources)
    wanted = (*(store.values for store in nest.stores), *readers)
    ends = list(dict.fromkeys(x for values in wanted for x in values if x in sources))
    loads = [expr for expr in sources if expr.op == "load"]
    return min(loads, ends, key=len)


def _may_repeat(nest: Nest, turned: Sequence[Access]) -> bool:
    """Whether doing some points twice is harmless: no result can have overwritten an operand."""
    sizes = {write.buffer.size for write in nest.writes}
    return all(x in turned or x.buffer.size not in sizes for x in nest.reads)


def _overlapping(axis: Axis, loop: Axis, side: int) -> Span:
    """Whole tiles, of which the last moves back to end where the axis does."""
    start, last = loop.index * side, axis.extent - side
    if axis.extent % side:
        start = from_data(primitive("smin", index_value(start), constant(Type.I64, last)), 0, last)
    return Span(start, side)


def _contiguous_axes(nest: Nest, machine: Cpu) -> tuple[Axis, Axis] | None:
    """The axis that some loads follow, and the different one that the stores follow."""
    if nest.reduction or nest.ordered or len(nest.exprs) > machine.max_transposed_code:
        return None
    if nest.block.extent * nest.volume < 2 * machine.small_array:
        return None
    for written in nest.axes:
        if written.extent < machine.tiny_extent or any(
            w.guards or w.offset.stride(written) != 1 for w in nest.writes
        ):
            continue
        for read in nest.axes:
            is_far = all(
                (w.offset.stride(read) or 0) > machine.max_shuffled_stride for w in nest.writes
            )
            if (
                is_far
                and read.extent >= machine.tiny_extent
                and any(_is_turned(a, read, written, machine) for a in nest.reads)
            ):
                return read, written
    return None


def _is_turned(access: Access, read: Axis, written: Axis, machine: Cpu) -> bool:
    stride = access.offset.stride(written)
    return access.offset.stride(read) == 1 and abs(stride or 0) > machine.max_shuffled_stride


def _transposed(rows: list[Expr]) -> list[Expr]:
    """Small squares are turned inside each 128-bit part, and then the parts change places. Every
    CPU has an instruction for each of these shuffles, so LLVM need not search for one."""
    side = len(rows)
    run = min(side, 128 // rows[0].type.bits)

    def picked(first: Expr, second: Expr, picks: Sequence[int]) -> Expr:
        vector = shuffle(first, second, picks)
        return fenced(vector) if side >= _FENCED_SIDE else vector

    zipped = [i // run * run + i % run // 2 + i % 2 * side for i in range(side)]
    for _ in range(run.bit_length() - 1):
        rows = [
            picked(rows[i], rows[i + run // 2], [pick + half for pick in zipped])
            for first in range(0, side, run)
            for i in range(first, first + run // 2)
            for half in (0, run // 2)
        ]
    even_parts = [i // run * 2 * run + i % run for i in range(side)]
    for _ in range((side // run).bit_length() - 1):
        rows = [
            picked(rows[i], rows[i + run], [pick + odd for pick in even_parts])
            for odd in (0, run)
            for i in even_parts[: side // 2]
        ]
    return rows
