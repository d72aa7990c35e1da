"""How a nest's loops run on a CPU: which axis fills the vector lanes, and what is unrolled."""

from __future__ import annotations

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule.across_lanes import choose_row_tile, reduce_across_lanes
from xla_py.backends.cpu.schedule.lanes import choose_lane
from xla_py.backends.cpu.schedule.maps import schedule_map
from xla_py.backends.cpu.schedule.register_tiles import choose_register_tile
from xla_py.backends.cpu.schedule.transforms import transform_by_routine
from xla_py.backends.cpu.schedule.transposes import transpose_tiles
from xla_py.backends.cpu.schedule.unpacking import by_whole_words
from xla_py.backends.cpu.schedule.within_lanes import reduce_within_lanes
from xla_py.hlo.decisions import Decision, Option
from xla_py.kernel.loops import simplify_loops
from xla_py.kernel.nest import Nest
from xla_py.kernel.program import Section
from xla_py.kernel.transforms import written_out


def schedule(nest: Nest, machine: Cpu) -> list[Section]:
    if section := transform_by_routine(nest, machine):
        return [section]
    sections = []
    for piece in simplify_loops(written_out(nest), machine):
        tiled, edges = transpose_tiles(by_whole_words(piece, machine), machine)
        sections += tiled + [_vectorize(edge, machine) for edge in edges]
    return sections


def _vectorize(nest: Nest, machine: Cpu) -> Section:
    axis, lane, decision = choose_lane(nest, machine)
    if nest.reduction is None:
        body = schedule_map(nest, axis, lane, machine)
        return Section(nest.block, nest.first_block, lane, body, (decision,))
    if axis in nest.reduction.axes:
        row_tile = choose_row_tile(nest, axis, lane, machine)
        body = reduce_across_lanes(nest, axis, lane, row_tile, machine)
        tile = f"{_tile_text(row_tile.rows, row_tile.chains)}, summed across lanes"
    else:
        shape = choose_register_tile(nest, axis, lane, machine)
        body = reduce_within_lanes(nest, axis, lane, shape, machine)
        tile = _tile_text(shape.height, shape.width)
    tiling = Decision("tile", Option(tile), reason="what registers and code have room for")
    return Section(nest.block, nest.first_block, lane, body, (decision, tiling))


def _tile_text(rows: int, vectors: int) -> str:
    return f"{rows} row{'s' * (rows > 1)} by {vectors} vector{'s' * (vectors > 1)}"
