"""How a nest's loops run on a GPU: what each block, thread and lane takes."""

from __future__ import annotations

from xla_py.backends.cuda.schedule.maps import schedule_map
from xla_py.backends.cuda.schedule.products import tile_product
from xla_py.backends.cuda.schedule.reductions import schedule_reduction
from xla_py.backends.cuda.schedule.scans import schedule_scan
from xla_py.backends.cuda.schedule.scatters import schedule_scatter
from xla_py.backends.cuda.schedule.team import Part, Team
from xla_py.backends.cuda.schedule.transposes import tile_transpose
from xla_py.kernel.loops import simplify_loops
from xla_py.kernel.nest import Nest


def schedule(nest: Nest, team: Team) -> list[tuple[Nest, Part]]:
    """The pieces of the nest, which are independent, and the code of each."""
    if nest.ordered:
        return [(nest, schedule_scatter(nest, team))]
    pieces = simplify_loops(nest, team.machine)
    return [(piece, _schedule(piece, team)) for piece in pieces if piece.writes]


def _schedule(nest: Nest, team: Team) -> Part:
    if nest.reduction is None:
        return tile_transpose(nest, team) or schedule_map(nest, team)
    if nest.reduction.is_running:
        return schedule_scan(nest, team)
    return tile_product(nest, team) or schedule_reduction(nest, team)
