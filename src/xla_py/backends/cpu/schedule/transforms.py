"""The schedule of a `transform`: a routine that does one tile for a row of vectors."""

from __future__ import annotations

from dataclasses import replace

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule.routines import Outline, is_outlinable, with_repeats
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.index import Axis
from xla_py.kernel.expr import Expr
from xla_py.kernel.loops import simplify_loops
from xla_py.kernel.memory import Store
from xla_py.kernel.nest import Nest
from xla_py.kernel.program import Section, nested_loops
from xla_py.kernel.transforms import tiling_of, written_out


def transform_by_routine(whole: Nest, machine: Cpu) -> Section | None:
    """If it is a transform of whole vectors that lie side by side."""
    if not (tiling := tiling_of(whole)) or whole.conditions:
        return None
    (nest, *others), in_tile = simplify_loops(whole, machine), tiling.read + tiling.written
    lanes = machine.vector_bytes * 8 // nest.writes[0].buffer.type.bits
    if others or not nest.axes or (row := nest.axes[-1]).extent % lanes:
        return None
    is_dense = all(access.offset.stride(row) == 1 for access in nest.reads + nest.writes)
    if not is_dense or not is_outlinable(nest, (*in_tile, row)):
        return None
    outer = nest.axes[:-1]
    nest, vector, lane = nest.split(row, lanes)
    counted = [vector] if vector.extent > 1 else []
    outline = Outline((*in_tile, lane), counted, (lane, *counted))
    tile = outline.nest(nest)
    ((place, (value,)),) = tile.stores
    read, written = (
        tuple(outline.axes[axis] for axis in side) for side in (tiling.read, tiling.written)
    )
    value = Expr(value.op, value.type, value.args, tiling._replace(read=read, written=written))
    tile = replace(tile, stores=(Store(place, (value,)),))
    call = outline.call(
        "transform",
        outline.axes[lane],
        (place, value),
        lambda: nested_loops(tile.axes[:-1], written_out(tile).stores),
    )
    body = with_repeats(nested_loops(outer, [call]))
    loops = Option(f"{lanes} lanes along {row}, of {row.extent}")
    decision = Decision("loops", loops, reason="its vectors lie side by side")
    return Section(nest.block, nest.first_block, Axis("lane", 1), body, (decision,))
