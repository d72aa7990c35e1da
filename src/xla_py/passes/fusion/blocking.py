"""How many rows make a block.

The fusions of a kernel all split into the same `rows`, and a thread runs them on one block of rows
at a time. The choice has two steps:

1. `_ideal_blocks` says how many blocks there would be if any size would do: enough that a block
   stays in cache and every core has work, but not so many that tiles go short.
2. `choose_block_rows` takes the size nearest to that which cuts every fusion's loops cleanly.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.index import Axis, Division, Index
from xla_py.hlo.iteration import scatters_columns, separate_dims
from xla_py.hlo.ops.internal import Contract, Transform
from xla_py.machine import Machine, costs
from xla_py.passes.fusion.accesses import Accesses

_LINE_BYTES = 64


class Wish(NamedTuple):
    """How many of a fusion's parallel iterations a block should have."""

    least: int
    """With fewer, its vectors or tiles would be partly empty."""
    best: int


class Grain:
    """What one fusion costs, and what it asks of a block."""

    def __init__(self, accesses: Accesses, machine: Machine) -> None:
        self.accesses, self._machine = accesses, machine
        self.points = accesses.points
        self.dims = accesses.merged_dims()
        self.bytes = accesses.bytes
        self.nanoseconds = costs.computing_ns(machine, accesses.work(machine))
        self.nanoseconds += costs.moving_ns(machine, self.bytes)

    @cached_property
    def wish(self) -> Wish:
        return Wish(*(min(self.points, n) for n in _wish(self.accesses, self._machine)))


def _wish(accesses: Accesses, machine: Machine) -> Wish:
    """It follows from the shape of loop that the fusion will get in `backends/cpu/schedule/`."""
    loops, tile, run = accesses.loops, machine.tile_rows, machine.min_run
    axes = [axis for axis in loops.parallel_axes if axis.extent > 1]
    if not axes:
        return Wish(1, 1)
    *outer, last = axes
    offsets = [offset for offsets in accesses.read for offset in offsets]
    inside = {axis: math.prod(a.extent for a in axes[i + 1 :]) for i, axis in enumerate(axes)}

    if isinstance(loops.leader, Contract):
        # Rows of the result share the other operand; the more of them, the less it is read.
        for rows in reversed(outer):
            if any(last in offset.axes and rows not in offset.axes for offset in offsets):
                return Wish(min(rows.extent, tile) * inside[rows], 4 * tile * inside[rows])
    if isinstance(loops.leader, Transform):
        tile = math.prod(loops.dims[d] for d in loops.leader.dimensions)
        after = loops.dims[max(loops.leader.dimensions) + 1 :]
        return Wish(tile * math.prod(after[-1:]), tile * min(math.prod(after), machine.long_run))
    if isinstance(loops.leader, ops.Scatter):
        # Every block reads all the indices, so it should take a good piece of each window.
        shared = set(loops.leader.update_window_dims).intersection(separate_dims(loops.leader))
        if (window := math.prod(loops.dims[d] for d in shared)) > 1:
            updates = accesses.points // accesses.independent_rows
            is_column = scatters_columns(loops.leader) and loops.leader.operand.dims[-1] >= 4 * run
            # The elements of a column share no cache line.
            least, best = (1, run // 8 + 1) if is_column else (-(-run // 2), 4 * run)
            line = _LINE_BYTES // loops.leader.operand.element_type.itemsize
            if not is_column and window % line == 0 and least * 2 <= window < least * machine.cores:
                least = min(least, line)  # Twice the work, but for cores that would have none.
            if not is_column and any(o.is_linear and {*outer, last} <= o.axes for o in offsets):
                # Updates that are read in order come faster in long runs.
                least = max(least, min(best, window // (2 * machine.cores)) // run * run)
            return Wish(min(window, least) * updates, min(window, best) * updates)
    if not loops.reduced_axes:
        # A transposition wants whole square tiles, and any other map a run of vectors.
        far = [o for o in offsets if _usual_step(o, last) > machine.max_shuffled_stride]
        turned = next((axis for axis in outer if any(o.stride(axis) == 1 for o in far)), None)
        points = min(turned.extent, tile) * inside[turned] if turned else run
        return Wish(points, points)
    if any(offset.stride(last) == 1 for offset in offsets if not offset.axes <= set(axes)):
        if isinstance(loops.leader, Contract) and accesses.points >= machine.cores * last.extent:
            return Wish(last.extent, last.extent)  # Whole rows make one stream through memory.
        # Sums of columns read a strip of each row, and long strips are best.
        return Wish(min(last.extent, run), min(last.extent, machine.long_run))
    if loops.volume // accesses.points <= 4 * run:
        return Wish(tile, tile)  # Short rows share the final combination of their lanes.
    # Long rows need no company, but those of a product share its other operand.
    return Wish(1, -(-tile // 2) if isinstance(loops.leader, Contract) else 1)


def _usual_step(offset: Index, axis: Axis) -> int:
    """Its stride; or, where a reshape cuts the axis into runs, the stride within a run."""
    within_runs = (
        factor
        for atom, factor in offset.terms.items()
        if isinstance(atom, Division) and atom.is_remainder and atom.dividend.stride(axis) == 1
    )
    return offset.stride(axis) or min(within_runs, default=0)


def nanoseconds_of(grains: Sequence[Grain]) -> float:
    return sum(grain.nanoseconds for grain in grains)


def _significant(grains: Sequence[Grain]) -> list[Grain]:
    """Those whose wishes count: the others take less than 3% of the time between them."""
    least = nanoseconds_of(grains) / 32 / len(grains)
    return [grain for grain in grains if grain.nanoseconds >= least]


def most_blocks(grains: Sequence[Grain], rows: int) -> int:
    """With more, some fusion would get less than the least that it asks for."""
    return min(rows, *(grain.points // grain.wish.least for grain in _significant(grains)))


def blocks_needed(grains: Sequence[Grain], machine: Machine) -> int:
    """One for each core that the work repays waking."""
    return min(machine.cores, int(nanoseconds_of(grains) / machine.fork_ns))


def _idle_share(blocks: int, cores: int) -> float:
    """The time that cores wait during the last turn of blocks, over the time that they work."""
    return -blocks % cores / blocks


def ends_unevenly(grains: Sequence[Grain], blocks: int, machine: Machine) -> bool:
    """Whether many cores would wait for an eighth of the time, beyond what two more forks cost."""
    waiting = (_idle_share(blocks, machine.cores) - 1 / 8) * nanoseconds_of(grains) / machine.cores
    return 2 < machine.cores < blocks and waiting > 2 * machine.fork_ns


def _ideal_blocks(grains: Sequence[Grain], rows: int, machine: Machine) -> float:
    nanoseconds = nanoseconds_of(grains)
    for_the_cache = min(
        max(grain.bytes for grain in grains) / machine.block_bytes,
        nanoseconds / (4 * machine.block_ns),  # Or handing them out would show.
        *(grain.points / grain.wish.best for grain in _significant(grains)),
    )
    for_the_cores = min(
        machine.shared_blocks, nanoseconds / machine.fork_ns, most_blocks(grains, rows)
    )
    return max(for_the_cache, for_the_cores, 1)


def choose_block_rows(grains: Sequence[Grain], rows: int, machine: Machine) -> int:
    # On two cores, a fork must save more than it costs.
    if rows == 1 or nanoseconds_of(grains) < 2 * machine.fork_ns:
        return rows
    ideal = max(1.0, rows / _ideal_blocks(grains, rows, machine))
    sizes = {rows, *(size for grain in grains for size in _clean_sizes(grain, rows, ideal))}
    weighty, nanoseconds = _significant(grains), nanoseconds_of(grains)
    needed = max(2, min(machine.cores, int(nanoseconds / (2 * machine.fork_ns))))
    for grain in weighty:
        if isinstance(grain.accesses.loops.leader, ops.Scatter):
            # Cores that shared a narrow window would fight for its cache line at every update.
            sizes = {size for size in sizes if grain.points // rows * size >= grain.wish.least}

    def badness(size: int) -> float:
        """One point is as bad as being twice, or half, the ideal size."""
        blocks = -(-rows // size)
        shares = [(grain.points // rows * size, grain.wish.least) for grain in weighty]
        distance = abs(math.log2(size / ideal))
        short_last_block = rows % size != 0  # It needs code of its own.
        broken_tiles = max(2 * (share < least) + (share % least != 0) for share, least in shares)
        cores = machine.cores if blocks > machine.cores else needed
        last_turn = 4 * min(_idle_share(blocks, cores), 1)
        mostly_overhead = 2 * (nanoseconds / blocks < machine.block_ns)
        return distance + short_last_block + broken_tiles + last_turn + mostly_overhead

    return next(
        size
        for size in sorted(sizes, key=lambda size: (badness(size), size))
        if all(_is_box(grain.points // rows * size, grain.dims) for grain in grains)
    )


def explain_blocks(grains: Sequence[Grain], rows: int, size: int, machine: Machine) -> Decision:
    nanoseconds, blocks = nanoseconds_of(grains), -(-rows // size)
    whole = Option("one block", nanoseconds)
    if rows == 1:
        return Decision("rows", whole, reason="the work does not split")
    if blocks == 1:
        return Decision(
            "rows", whole, Option("2 blocks", costs.shared_ns(machine, nanoseconds, 2, 2))
        )
    action = f"{blocks} blocks of {size}, on up to {machine.cores} cores"
    estimate = costs.shared_ns(machine, nanoseconds, blocks, machine.cores)
    return Decision("rows", Option(action, estimate), whole)


def _clean_sizes(grain: Grain, rows: int, ideal: float) -> Iterator[int]:
    """Block sizes that take some steps of one of the fusion's loops, and all those inside it."""
    per_row, inner = grain.points // rows, 1
    for extent in reversed(grain.dims):
        wanted = max(1, round(ideal * per_row / inner))
        tile = grain.wish.least // math.gcd(grain.wish.least, inner)
        near = _round_numbers(wanted, extent, tile) if wanted < 4 * extent else ()
        for steps in (1, extent, *near):
            if 0 < steps <= extent and steps * inner % per_row == 0:
                yield steps * inner // per_row
        inner *= extent


def _round_numbers(wanted: int, extent: int, tile: int) -> Iterator[int]:
    """Numbers of steps that may do for `wanted`, in a loop of this extent."""
    power = 1 << wanted.bit_length()
    yield from (wanted, power // 2, power, -(-wanted // tile) * tile)
    parts = extent // wanted
    yield from (extent // n for n in range(max(1, parts - 8), parts + 8))  # Nearly equal parts.
    for n in range(1, min(math.isqrt(extent), 1024) + 1):  # Equal parts; a bounded search.
        if extent % n == 0:
            yield from (n, extent // n)


def _is_box(points: int, dims: Sequence[int]) -> bool:
    """Whether each run of so many iterations is a box, so that its loops need no division."""
    for size in reversed(dims[1:]):
        if points % size:
            return size % points == 0
        points //= size
    return True
