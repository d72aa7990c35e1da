"""The schedule of a transposition: a block turns a square tile in shared memory."""

from __future__ import annotations

from xla_py.backends.cuda.program import WARP, Barrier, shared_bytes
from xla_py.backends.cuda.schedule.team import Part, Team, guarded, locate, volume
from xla_py.hlo.index import Axis, Index
from xla_py.kernel.expr import Expr
from xla_py.kernel.memory import Access, Store, load
from xla_py.kernel.nest import Nest
from xla_py.kernel.substitution import Substitution

_SIDE = WARP
_PITCH = _SIDE + 1
"""An odd pitch puts the elements of a column in different banks."""


def tile_transpose(nest: Nest, team: Team) -> Part | None:
    machine = team.machine
    is_full = team.is_grid and team.threads == machine.block_threads
    found = is_full and _turned_loads(nest, machine.sector)
    if not found or len(nest.exprs) > machine.max_transposed_code:
        return None
    read, written, loads = found
    tiles = {axis: Axis(axis.name, -(-axis.extent // _SIDE)) for axis in (written, read)}
    outer = [*(axis for axis in nest.axes if axis not in tiles), *tiles.values()]
    turn, lane = Axis("turn", volume(outer)), Axis("lane", _SIDE * _SIDE // team.threads)
    place = locate(outer, turn.index).values
    row = team.thread.index // (_SIDE // lane.extent)
    column = team.thread.index % (_SIDE // lane.extent) * lane.extent + lane.index

    def at(within: dict[Axis, Index]) -> tuple[Substitution, list[Index]]:
        values = {axis: place[tiles[axis]] * _SIDE + index for axis, index in within.items()}
        masks = {axis: axis.extent - 1 - index for axis, index in values.items()}
        return Substitution(place | values, masks), list(masks.values())

    reading, _ = at({written: row, read: column})
    writing, guards = at({read: row, written: column})
    fills = []
    for expr in loads:
        if shared_bytes(expr.type, _SIDE * _PITCH) <= team.free_bytes:
            tile = team.allocate(expr.type, _SIDE * _PITCH)
            fills.append(Store(Access(tile, row * _PITCH + column), (reading.expr(expr),)))
            writing.preset({expr: load(Access(tile, column * _PITCH + row))})
    stores = guarded([writing.store(store) for store in nest.stores], *guards)
    return Part(turn, lane, [*fills, Barrier(), *stores])


def _turned_loads(nest: Nest, sector: int) -> tuple[Axis, Axis, list[Expr]] | None:
    """The axis that some loads follow, the different one that the stores follow, and the loads."""
    axes = [axis for axis in nest.axes if axis.extent >= sector]
    inputs = [e for e in nest.exprs if e.op == "load" and not e.detail.buffer.is_output]
    for written in axes:
        if all(access.offset.stride(written) == 1 for access in nest.writes):
            far = [e for e in inputs if abs(e.detail.offset.stride(written) or 0) >= sector]
            for read in axes:
                if loads := [e for e in far if e.detail.offset.stride(read) == 1]:
                    return read, written, loads
    return None
