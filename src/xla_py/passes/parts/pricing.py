"""Whether a loop gains from being split, and into parts of what size."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import HEROES
from xla_py.machine import Machine, costs
from xla_py.passes.loops.induction import trip_count
from xla_py.passes.loops.state import reads
from xla_py.passes.parts.batches import Array, Batch, Flow

_AT_PLACES = (ops.DynamicSlice, ops.DynamicUpdateSlice, ops.Gather, ops.Scatter)
"""These touch only some of their first operand."""
_ENDING_KERNELS = (*HEROES, ops.Dot, ops.Convolution, ops.ReduceWindow, ops.CustomCall)


class Split(NamedTuple):
    batch: Batch
    size: int
    """Of a part. If it does not divide the batch, the last part overlaps the one before."""
    decision: Decision

    @property
    def parts(self) -> int:
        return -(-self.batch.size // self.size)


@dataclass
class _Trip:
    """Times are for one core."""

    own_ns: float = 0
    """Of the work that parts divide between them."""
    common_ns: float = 0
    """Of the work that each part repeats."""
    latency_ns: float = 0
    """What its ops take however few elements they have."""
    common_reading_ns: float = 0
    """For each part to read what they all share, such as weights."""
    kernels: float = 1


def best_split(flow: Flow, sizes_before: Collection[tuple[int, int]]) -> Split | None:
    """An earlier loop may have left some of the inputs in parts of `sizes_before`."""
    best: Split | None = None
    machine = flow.machine
    for batch in flow.batches():
        if len(batch.dimensions) * machine.split_minority < len(flow.results):
            continue
        prices = _Prices(flow, batch, machine)
        whole = Option("all together", prices.whole_ns(machine.cores))
        limit = machine.split_margin * prices.whole_ns(machine.cores)
        # A process may have fewer threads than the machine has cores.
        most = machine.split_extra_work * prices.whole_ns(1)
        sizes = [size for total, size in sorted(sizes_before) if total == batch.size]
        for size in sizes or _sizes(batch.size, machine):
            nanoseconds = prices.split_ns(size, machine.cores)
            is_best = not best or nanoseconds < (best.decision.chosen.nanoseconds or 0)
            if is_best and nanoseconds < limit and prices.split_ns(size, 1) < most:
                action = f"in parts of {size} of {batch.size}, on up to {machine.cores} cores"
                best = Split(batch, size, Decision("batch", Option(action, nanoseconds), whole))
    return best


def _sizes(total: int, machine: Machine) -> Iterator[int]:
    """For two parts, four, and so on: whole vectors, and a divisor, where those are near."""
    for power in range(1, total.bit_length()):
        size = -(-total >> power)
        if size >= 4 * machine.lanes:
            size += -size % machine.lanes
            near = range(size, size + min(size // 8, 1024) + 1, machine.lanes)
            size = next((n for n in near if total % n == 0), size)
        yield size


class _Prices:
    def __init__(self, flow: Flow, batch: Batch, machine: Machine) -> None:
        self._flow, self._batch, self._machine = flow, batch, machine
        self._trip, self._trips = _Trip(), _likely_trips(flow.loop.node)
        self._whole_reads: set[Array] = set()
        for computation in flow.loop.node.callees:
            self._count(computation, 1)
        own = {array for array in flow.state if array in batch.dimensions}
        copied = own.intersection([*self._whole_reads, *flow.changing(flow.loop.node)])
        self._state_bytes = _bytes(own & self._whole_reads)
        self._streaming_ns = costs.moving_ns(machine, _bytes(own - self._whole_reads))
        """Of a scan's inputs and outputs, which its trips go through once."""
        self._copying_ns = 2 * costs.moving_ns(machine, _bytes(copied - {*_only_for_loops(flow)}))
        self._fetching_ns = costs.moving_ns(machine, _bytes(own - copied))
        """These are read where they lie, which may be in another core's cache."""

    def whole_ns(self, cores: int) -> float:
        trip, trips = self._trip, self._trips * self._waiting(self._batch.size)
        alone, each = (self._part_ns(1 / n, reading_share=1 / n) for n in (1, cores))
        shared = each - trip.common_ns * (1 - 1 / cores) + trip.kernels * self._machine.fork_ns
        return min(trips * alone + self._streaming_ns, trips * shared + self._streaming_ns / cores)

    def split_ns(self, size: int, cores: int) -> float:
        machine, total = self._machine, self._batch.size
        part = self._trips * self._waiting(size) * self._part_ns(size / total, reading_share=1)
        turns, moving = -(-total // (size * cores)), self._streaming_ns + self._copying_ns
        if cores == 1:
            return turns * (part + machine.block_ns) + moving
        working = (turns + machine.late_core_share) * (part + machine.block_ns)
        waking = 3 * machine.fork_ns  # One fork alone may well find the others asleep.
        return waking + working + (moving + self._fetching_ns) / min(cores, total / size)

    def _part_ns(self, share: float, reading_share: float) -> float:
        """Of one trip, for this share of the batch."""
        trip = self._trip
        own = trip.own_ns * share + 2 * _rereading_ns(self._machine, self._state_bytes * share)
        return max(own, trip.common_reading_ns * reading_share) + trip.common_ns + trip.latency_ns

    def _waiting(self, size: int) -> float:
        """The more problems, the longer the last of them takes."""
        return 1 + math.log2(size) / 8 if self._batch.stops_early else 1

    def _count(self, computation: Computation, times: float) -> None:
        for node in computation:
            if isinstance(node, ops.While | ops.Conditional):
                each = (
                    _likely_trips(node)
                    if isinstance(node, ops.While)
                    else 1 / len(node.operands[1:])
                )
                for callee in node.callees:
                    self._count(callee, times * each)
            elif node.operands and not isinstance(node, ops.Tuple | ops.GetTupleElement):
                self._count_op(node, times)

    def _count_op(self, node: Instruction, times: float) -> None:
        trip, machine, cut = self._trip, self._machine, self._batch.dimensions
        operands = node.operands[isinstance(node, _AT_PLACES) :]
        read = [array for operand in operands for array in self._flow.results[operand]]
        self._whole_reads.update(read)
        price, elements = _work(node, machine)
        nanoseconds = times * costs.computing_ns(machine, price * elements)
        trip.latency_ns += times * costs.instructions_ns(machine, 2 * price)
        if isinstance(node, _ENDING_KERNELS):
            trip.kernels += times / 2  # Many share their rows with a neighbour.
            trip.latency_ns += times * machine.launch_ns
        if not any(array in cut for array in (*read, *self._flow.results[node])):
            trip.common_ns += nanoseconds
            return
        trip.own_ns += nanoseconds
        common = sum(array.shape.nbytes for array in read if array not in cut)
        trip.common_reading_ns += times * _rereading_ns(machine, common)


def _bytes(arrays: Collection[Array]) -> int:
    return sum(array.shape.nbytes for array in arrays)


def _only_for_loops(flow: Flow) -> Iterator[Array]:
    """Results such as a gradient's residuals, which the next loop's parts can take as they are."""
    for read in reads(flow.loop.node):
        takers = [taker for user in read.users for taker in user.users or (user,)]
        if takers and all(isinstance(taker, ops.While) for taker in takers):
            yield flow.state[read.index]


def _likely_trips(loop: ops.While) -> int:
    count = trip_count(loop)
    return costs.LIKELY_TRIPS if count is None else count


def _rereading_ns(machine: Machine, nbytes: float) -> float:
    """For what one core reads on every trip. The first cache keeps up with the arithmetic."""
    if nbytes <= machine.block_bytes:
        return 0
    return costs.moving_ns(machine, nbytes) / (2 if nbytes <= machine.l2_bytes / 2 else 1)


def _work(node: Instruction, machine: Machine) -> tuple[float, float]:
    """Roughly, since ops are not yet lowered: a price, and how many elements of 32 bits pay it."""
    first = node.operands[0].shape
    price = costs.price(machine, node) / 2  # Fused, or in a register tile, it hardly waits.
    array = node.shape.elements[0] if node.shape.elements else node.shape
    count = array.size
    match node:
        case ops.Dot() | ops.Convolution():
            count = costs.multiplications(node)
        case ops.Reduce():
            array, count = first, first.size
        case ops.ReduceWindow():
            count *= math.prod(each.size for each in node.window)
        case ops.DynamicUpdateSlice():
            count = node.update.shape.size
        case ops.Scatter():
            price, count = machine.scalar_penalty, node.operands[-1].shape.size
        case ops.CustomCall():
            price, count = machine.library_element, max(count, first.size)
    return price, count * max(1, array.element_type.itemsize / 4)
