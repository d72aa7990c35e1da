"""Whether a loop gains from being split, and into parts of what size."""

from __future__ import annotations

import abc
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.indexing import VIEWS
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import HEROES, UPDATES
from xla_py.machine import Machine, costs
from xla_py.passes.loops.induction import trip_count
from xla_py.passes.loops.state import reads
from xla_py.passes.parts.batches import Array, Batch, Flow

_AT_PLACES = (ops.DynamicSlice, ops.DynamicUpdateSlice, ops.Gather, ops.Scatter)
"""These touch only some of their first operand."""
_ENDING_KERNELS = (*HEROES, ops.Dot, ops.Convolution, ops.ReduceWindow, ops.CustomCall)
_LIVE_ARRAYS = 4
"""A guess at how many of its largest arrays a trip holds at once."""


class Split(NamedTuple):
    total: int
    size: int
    """Of a part. If it does not divide the total, the last part overlaps the one before."""
    decision: Decision

    @property
    def parts(self) -> int:
        return -(-self.total // self.size)

    @property
    def nanoseconds(self) -> float:
        return self.decision.chosen.nanoseconds or 0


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
    largest_bytes: list[int] = field(default_factory=lambda: [0, 0])
    """Of the arrays that it makes anew: without the batch, and with it."""


def for_batch(flow: Flow, batch: Batch, sizes: Collection[int]) -> Split | None:
    """Of one of `sizes`, if there are any."""
    if len(batch.dimensions) * flow.machine.split_minority < len(flow.results):
        return None
    return _BatchPrices(flow, batch).cheapest("batch", sizes)


def for_trips(flow: Flow, outputs: Mapping[int, int]) -> Split | None:
    """`outputs` has the dimension along which the trips fill each of those carries."""
    return _TripPrices(flow, outputs).cheapest("trips", ())


def _sizes(total: int, machine: Machine) -> Iterator[int]:
    """For two parts, four, and so on: whole vectors, and a divisor, where those are near."""
    for power in range(1, total.bit_length()):
        size = -(-total >> power)
        if size >= 4 * machine.lanes:
            size += -size % machine.lanes
            near = range(size, size + min(size // 8, 1024) + 1, machine.lanes)
            size = next((n for n in near if total % n == 0), size)
        yield size


class _Prices(abc.ABC):
    def __init__(self, flow: Flow, batch: Batch) -> None:
        self._flow, self._batch, self._machine = flow, batch, flow.machine
        self._trip, self._trips = _Trip(), _likely_trips(flow.loop.node)
        self._whole_reads: set[Array] = set()
        for computation in flow.loop.node.callees:
            self._count(computation, 1)
        self._state_bytes = _bytes(self._whole_reads.intersection(flow.state, batch.dimensions))

    @abc.abstractmethod
    def _split_ns(self, size: int, cores: int) -> float: ...

    @abc.abstractmethod
    def _extra_bytes(self, size: int) -> float: ...

    def cheapest(self, subject: str, sizes: Collection[int]) -> Split | None:
        machine, total, cores = self._machine, self._batch.size, self._machine.cores
        # A process may have fewer threads than the machine has cores.
        longest = machine.split_extra_work * self._whole_ns(1)
        times = {
            size: self._split_ns(size, cores)
            for size in sizes or _sizes(total, machine)
            if self._split_ns(size, 1) < longest and self._extra_bytes(size) <= machine.split_bytes
        }
        size, whole = min(times, key=times.__getitem__, default=0), self._whole_ns(cores)
        if not size or times[size] >= machine.split_margin * whole:
            return None
        chosen = Option(f"in parts of {size} of {total}, on up to {cores} cores", times[size])
        return Split(total, size, Decision(subject, chosen, Option("all together", whole)))

    def _whole_ns(self, cores: int) -> float:
        trip, trips = self._trip, self._trips * self._waiting(self._batch.size)
        alone, each = (self._part_ns(1 / n, reading_share=1 / n) for n in (1, cores))
        if alone < 2 * self._machine.fork_ns * trip.kernels:
            return trips * alone
        # In a loop the cores are awake, and a few of them are quick to meet.
        forks = trip.kernels * self._machine.fork_ns * math.log2(2 * cores) / 6
        return trips * min(alone, each - trip.common_ns * (1 - 1 / cores) + forks)

    def _in_turns_ns(self, part_ns: float, moving_ns: float, size: int, cores: int) -> float:
        machine, parts = self._machine, -(-self._batch.size // size)
        if cores == 1:
            return parts * (part_ns + machine.block_ns) + moving_ns
        turns = -(-parts // cores) + machine.late_core_share
        waking = 6 * machine.fork_ns  # One fork alone may well find the others asleep.
        return waking + turns * (part_ns + machine.block_ns) + moving_ns / min(cores, parts)

    def _part_ns(self, share: float, reading_share: float) -> float:
        """Of one trip, for this share of the batch."""
        trip = self._trip
        state = 2 * _rereading_ns(self._machine, self._state_bytes * share)
        own = max(trip.own_ns * share, state, trip.common_reading_ns * reading_share)
        return own + trip.common_ns + trip.latency_ns

    def _waiting(self, size: int) -> float:
        """The more problems, the longer the last of them takes."""
        return 1 + math.log2(size) / 8 if self._batch.stops_early else 1

    def _joined_bytes(self, dimensions: Mapping[Array, int], size: int) -> int:
        """Of the results whose parts, one after the other, are not yet the whole."""
        return _bytes([x for x, d in dimensions.items() if d or self._batch.size % size])

    def _joining_ns(self, dimensions: Mapping[Array, int], size: int) -> float:
        """Short runs take several times as long as a plain copy, and so do uneven ones."""
        machine, total, nanoseconds = self._machine, self._batch.size, 0.0
        for array, d in dimensions.items():
            is_short = math.prod(array.shape.dims[d:]) * size < machine.lanes * total
            slowness = 1 + 7 * is_short + 2 * bool(total % size) if d else 1
            nanoseconds += slowness * costs.moving_ns(
                machine, 2 * self._joined_bytes({array: d}, size)
            )
        return nanoseconds

    def _count(self, computation: Computation, times: float) -> None:
        for node in computation:
            if isinstance(node, ops.While):
                for callee in node.callees:
                    self._count(callee, times * _likely_trips(node))
            elif isinstance(node, ops.Conditional):
                for callee in node.callees:
                    self._count(callee, times / len(node.branch_operands))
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
        if isinstance(node, _ENDING_KERNELS) and price * elements > machine.lanes:  # Or inlined.
            trip.kernels += times / 2  # Many share their rows with a neighbour.
            trip.latency_ns += times * machine.launch_ns
        if isinstance(node, _AT_PLACES):  # Such as a scan's rows, which pass through once.
            nanoseconds += times * costs.moving_ns(machine, 4 * elements)
        is_own = any(array in cut for array in (*read, *self._flow.results[node]))
        if not isinstance(node, (*VIEWS, *UPDATES)):
            trip.largest_bytes[is_own] = max(trip.largest_bytes[is_own], node.shape.nbytes)
        if not isinstance(node, VIEWS):
            common = _bytes([array for array in read if array not in cut])
            trip.common_reading_ns += times * _rereading_ns(machine, common)
        trip.own_ns += nanoseconds * is_own
        trip.common_ns += nanoseconds * (not is_own)


class _BatchPrices(_Prices):
    def __init__(self, flow: Flow, batch: Batch) -> None:
        super().__init__(flow, batch)
        own = {x: batch.dimensions[x] for x in flow.state if x in batch.dimensions}
        changing, handed_on = set(flow.changing(flow.loop.node)), set(_only_for_loops(flow))
        pairs = zip(flow.state, flow.loop.inits, strict=True)
        given = {x for x, init in pairs if x in own and not isinstance(init, ops.Broadcast)}
        self._in_place = {x for x in given - changing if x.is_read_in_windows}
        self._copied = given - self._in_place
        self._results = {x: d for x, d in own.items() if x in changing}
        self._joined = {x: d for x, d in self._results.items() if x not in handed_on}
        self._common_results = changing.difference(own)
        matrices = (x.shape for x in self._copied - changing if 0 < own[x] == x.shape.rank - 1)
        widest = max((shape.dims[-1] for shape in matrices), default=0)
        self._least_share = min(1, flow.machine.min_run / widest) if widest else 0
        """Fewer of a matrix's columns take no less time, since they fill no tile."""

    def _split_ns(self, size: int, cores: int) -> float:
        share = max(size / self._batch.size, self._least_share)
        part = self._trips * self._waiting(size) * self._part_ns(share, reading_share=1)
        nbytes = 2 * (
            _bytes(self._copied) + _bytes(self._common_results) * self._batch.size // size
        )
        nbytes += _bytes(self._in_place) * (cores > 1)  # They may be in another core's cache.
        moving = costs.moving_ns(self._machine, nbytes) + self._joining_ns(self._joined, size)
        return self._in_turns_ns(part, moving, size, cores)

    def _extra_bytes(self, size: int) -> float:
        share, (common, own) = size / self._batch.size, self._trip.largest_bytes
        each = share * (_LIVE_ARRAYS * own + _bytes(self._copied)) + _LIVE_ARRAYS * common
        stacks = self._joined_bytes(self._results, size) + _bytes(self._common_results) / share
        # The whole loop might have updated these in place.
        return (
            self._machine.cores * each + stacks + _bytes(self._copied.intersection(self._results))
        )


class _TripPrices(_Prices):
    def __init__(self, flow: Flow, outputs: Mapping[int, int]) -> None:
        super().__init__(flow, Batch({}, _likely_trips(flow.loop.node), stops_early=False))
        self._results = {flow.state[carry]: d for carry, d in outputs.items()}

    def _split_ns(self, size: int, cores: int) -> float:
        crossing = _bytes(self._results) / self._machine.memory_bytes_per_ns * (cores > 1)
        moving = crossing + self._joining_ns(self._results, size)  # Another core reads them next.
        return self._in_turns_ns(size * self._part_ns(1, 1), moving, size, cores)

    def _extra_bytes(self, size: int) -> float:
        """A user may have written the loop to save just the arrays that each thread now has."""
        each = _LIVE_ARRAYS * max(self._trip.largest_bytes)
        return self._machine.cores * each + self._joined_bytes(self._results, size)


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
            price *= max(1, len(node.to_apply) - node.to_apply.parameter_count)
        case ops.ReduceWindow():
            count *= math.prod(each.size for each in node.window)
        case ops.DynamicUpdateSlice():
            count = node.update.shape.size
        case ops.Scatter():
            price, count = machine.scalar_penalty, node.operands[-1].shape.size
        case ops.CustomCall():
            price, count = machine.library_element, max(count, first.size)
    return price, count * max(1, array.element_type.itemsize / 4)
