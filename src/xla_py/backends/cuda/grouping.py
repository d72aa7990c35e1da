"""Row fusion on a GPU: a thread block runs several fusions on its rows, through shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xla_py.backends.cuda.machine import Gpu
from xla_py.hlo import ops
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.iteration import HEROES
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Contract
from xla_py.passes.for_machine import for_machine
from xla_py.passes.fusion.blocking import Grain
from xla_py.passes.fusion.rows import Edge, Grouping, RowKernel, group_fusions
from xla_py.passes.registry import register


@register("gpu-fuse-rows")
@for_machine(Gpu)
def fuse_rows(module: Module, machine: Gpu) -> bool:
    """Wraps every fusion, alone or with others, in a `blocks` kernel for a GPU."""
    return group_fusions(module, _InSharedMemory(machine))


class _InSharedMemory(Grouping):
    machine: Gpu

    def kept_apart(self, edges: Sequence[Edge]) -> Iterator[Edge]:
        return iter(())

    def obstacle(self, producer: RowKernel, reader: RowKernel, rows: int, widest: int) -> str:
        machine, grains = self.machine, producer.grains + reader.grains
        points = _row_points(grains, rows)
        has_many = rows >= machine.enough_blocks // 4 and points <= machine.max_block_points
        if points > machine.block_points and not has_many:
            return "too few blocks would be left for the multiprocessors"
        members = {*producer.fusions, *reader.fusions}
        writers = {edge.producer for edge in producer.incoming + reader.incoming} & members
        if sum(writer.shape.nbytes // rows for writer in writers) > machine.slab_bytes:
            return "a row would not fit in shared memory"
        if not all(_runs_in_a_block(grain, machine) for grain in grains):
            return "one of them needs a grid of its own"
        return ""

    def block_rows(self, grains: list[Grain], rows: int) -> int:
        if len(grains) == 1:
            return rows  # Its schedule chooses the grid.
        outputs = (output for grain in grains for output in grain.accesses.outputs)
        # Results count too, which leaves room for several blocks on a multiprocessor.
        row_bytes = max(1, sum(output.shape.nbytes for output in outputs) // rows)
        by_work = self.machine.block_points // _row_points(grains, rows)
        most = min(by_work, self.machine.slab_bytes // row_bytes)
        if most >= rows:
            return rows
        most = 1 << max(1, most).bit_length() - 1
        # A last, shorter block needs code of its own.
        return next((n for n in range(most, most // 4, -1) if rows % n == 0), most)

    def explain(self, grains: list[Grain], rows: int, size: int) -> Decision:
        if len(grains) == 1:
            return Decision("rows", Option("a grid of its own"), reason="it is the only fusion")
        blocks = Option(f"{-(-rows // size)} blocks of {size}")
        return Decision("rows", blocks, reason="the work and the shared memory of a block")


def _row_points(grains: Sequence[Grain], rows: int) -> int:
    return max(grain.accesses.loops.volume for grain in grains) // rows


def _runs_in_a_block(grain: Grain, machine: Gpu) -> bool:
    """Updates, scans, and large products and transpositions, have grids of their own."""
    loops = grain.accesses.loops
    if isinstance(loops.leader, Contract):
        return loops.volume <= machine.block_points
    if isinstance(loops.leader, HEROES):
        return isinstance(loops.leader, ops.Reduce)
    minor = next((axis for axis in reversed(loops.axes) if axis.extent > 1), None)
    if minor is None or loops.volume <= machine.block_points:
        return True
    offsets = (offset for offsets in grain.accesses.read for offset in offsets)
    return all(abs(offset.stride(minor) or 0) < machine.sector for offset in offsets)
