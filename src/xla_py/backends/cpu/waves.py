"""Kernels that touch no memory in common run side by side, under one fork.

Each is spread evenly over the wave's slices, so a core meets the same part of an array as it does
in the kernels before and after.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo.iteration import loops_of
from xla_py.passes.planning.plan import Launch, LiveArray, Place, Plan, Space, Step


class Wave(NamedTuple):
    launches: Sequence[Launch]

    @property
    def slices(self) -> int:
        return sum(launch.kernel.blocks for launch in self.launches)

    def phase(self, member: int) -> int:
        """Slice s starts at the block `(s * blocks + phase) // slices` of a member. Phases differ,
        so that few blocks meet in one slice."""
        return member * self.slices // len(self.launches)


@dataclass
class _Level:
    """Launches that may run in any order. Its masks have a bit for each piece of memory."""

    launches: list[Launch] = field(default_factory=list)
    read: int = 0
    written: int = 0
    nbytes: int = 0


class Waves:
    def __init__(self, plan: Plan, machine: Cpu) -> None:
        self._plan, self._machine = plan, machine
        spans = [(b.place.number, b.nbytes) for b in plan.buffers if b.place.space is Space.ARENA]
        edges = sorted({edge for start, size in spans for edge in (start, start + size)})
        bit = {edge: 1 << i for i, edge in enumerate(edges)}
        self._masks: dict[LiveArray | Place, int] = {
            value: bit[buffer.place.number + buffer.nbytes] - bit[buffer.place.number]
            for buffer in plan.buffers
            if buffer.place.space is Space.ARENA
            for value in buffer.values
        }
        self._bits = len(edges)

    def of(
        self, steps: Iterable[Step], may_join: Callable[[Launch], bool]
    ) -> Iterator[Step | Wave]:
        """The steps in an order that gives the same results."""
        levels: list[_Level] = []
        for step in steps:
            if isinstance(step, Launch):
                self._add(step, levels)
            else:
                yield from self._emitted(levels, may_join)
                yield step
                levels = []
        yield from self._emitted(levels, may_join)

    def _add(self, launch: Launch, levels: list[_Level]) -> None:
        machine, nbytes = self._machine, _bytes_of(launch)
        read, written = self._mask(launch.operands), self._mask(launch.results)
        home = None
        for level in reversed(levels[-machine.wave_reach :]):
            if written & (level.read | level.written) or read & level.written:
                break
            if level.nbytes + nbytes <= machine.wave_bytes:
                home = level
        if home is None:
            levels.append(home := _Level())
        home.launches.append(launch)
        home.read, home.written = home.read | read, home.written | written
        home.nbytes += nbytes

    def _mask(self, arrays: Iterable[LiveArray]) -> int:
        mask = 0
        for array in arrays:
            if (own := self._masks.get(array)) is None:
                place = self._plan.memory_of(array)
                if place not in self._masks:
                    self._masks[place], self._bits = 1 << self._bits, self._bits + 1
                own = self._masks[place]
            mask |= own
        return mask

    def _emitted(
        self, levels: Sequence[_Level], may_join: Callable[[Launch], bool]
    ) -> Iterator[Step | Wave]:
        """A kernel that is too brief to repay moving its data stays with the caller."""
        least = self._machine.min_wave_member_bytes
        for level in levels:
            members: list[Launch] = []
            for launch in level.launches:
                if may_join(launch) and (launch.kernel.blocks > 1 or _bytes_of(launch) >= least):
                    members.append(launch)
                else:
                    yield launch
            forks = any(x.kernel.blocks > 1 for x in members) or level.nbytes >= 16 * least
            yield from [Wave(members)] if forks and len(members) > 1 else members


def _bytes_of(launch: Launch) -> int:
    """A brief kernel may touch only one row of a scan's stack."""
    sizes = [array.nbytes for array in (*launch.operands, *launch.results)]
    if launch.kernel.blocks > 1:
        return sum(sizes)
    most = 8 * max(loops_of(fusion.calls).volume for fusion in launch.kernel.fusions)
    return sum(min(size, most) for size in sizes)
