"""A prediction of a module's speed on more cores than there are, from each block's measured time.

It knows how unevenly work is cut, what stays serial, and what a fork costs. It does not know that
cores share caches and memory, so it flatters a kernel that waits for memory.
"""

from __future__ import annotations

import contextlib
import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xla_py.backends.callbacks import stand_in_for_callbacks
from xla_py.backends.compiling import compile_in_place
from xla_py.backends.cpu import current_cpu
from xla_py.backends.cpu.backend import BACKEND
from xla_py.backends.cpu.machine import with_cores
from xla_py.backends.cpu.probes import Probes
from xla_py.backends.cpu.profiling.probed import Probed
from xla_py.backends.cpu.waves import Wave
from xla_py.errors import UnsupportedError
from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Blocks, Parts
from xla_py.hlo.sources import private_module
from xla_py.machine import Machine
from xla_py.passes.stages import announce
from xla_py.runtime import get_num_threads, set_num_threads

_MAX_PIECES = 16
"""The pool hands each thread's share out in so many runs of blocks."""
_MIN_RUNS = 3


@dataclass
class Work:
    """A kernel, a wave of them, a loop in parts, a copy or a custom call, as it ran on one core."""

    name: str
    launches: float
    blocks: Sequence[float]
    """The seconds of each, in one launch. A user's custom call counts as one block."""

    def seconds_on(self, cores: int, machine: Machine) -> float:
        """For all its launches. Each piece goes to the core that is free first."""
        workers = min(cores, len(self.blocks))
        if workers == 1:
            return self.launches * sum(self.blocks)
        ends = [0.0] * workers
        for piece in np.array_split(self.blocks, min(len(self.blocks), _MAX_PIECES * workers)):
            heapq.heapreplace(ends, ends[0] + float(piece.sum()) + machine.block_ns / 1e9)
        return self.launches * (max(ends) + machine.fork_ns / 1e9)


@dataclass
class Prediction:
    kernels: list[Work]
    between: float
    """The seconds of a run outside its kernels, which are taken to be serial."""
    machine: Machine
    measured: dict[int, float]
    """The seconds of a real run, without timers, by the number of threads."""

    def seconds_on(self, cores: int) -> float:
        return self.between + sum(each.seconds_on(cores, self.machine) for each in self.kernels)

    def efficiency_on(self, cores: int) -> float:
        return self.work / (cores * self.seconds_on(cores))

    def ceiling_on(self, cores: int) -> float:
        """The efficiency if its forks were its only loss."""
        forks = sum(each.launches for each in self.kernels if len(each.blocks) > 1) * (cores > 1)
        return self.work / (self.work + cores * forks * self.machine.fork_ns / 1e9)

    @property
    def work(self) -> float:
        return self.seconds_on(1)

    @property
    def span(self) -> float:
        """With a core for every block."""
        return self.seconds_on(max((len(each.blocks) for each in self.kernels), default=1))


def predict(
    module: Module | str, arguments: Sequence[Any], cores: int, seconds: float = 0.5
) -> Prediction:
    """Plans for so many cores. Times whole runs on one thread and on all, then blocks on one."""
    module, machine = private_module(module), with_cores(current_cpu(), cores)
    stand_in_for_callbacks(module, with_zeros=True)
    with _threads(1):
        probed = Probed(module.clone(), arguments, None, machine, is_for_sharing=True)
    if probed.devices > 1:
        raise UnsupportedError("a prediction is for a module that one device runs")
    probed.module.name_uniquely()
    executable, measured = compile_in_place(module, BACKEND, machine=machine), {}
    announce("running")
    for count in sorted({1, get_num_threads()}):
        with _threads(count):
            measured[count] = min(_timed_runs(lambda: executable(*arguments), seconds))
    with _threads(1):
        return Prediction(*_measured_work(probed, seconds, measured[1]), machine, measured)


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    before = get_num_threads()
    set_num_threads(count)
    try:
        yield
    finally:
        set_num_threads(before)


def _timed_runs(run: Callable[[], object], seconds: float) -> Iterator[float]:
    run()
    runs, end = 0, time.perf_counter() + seconds
    while (runs := runs + 1) <= _MIN_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        yield time.perf_counter() - start


def _measured_work(probed: Probed, seconds: float, untimed: float) -> tuple[list[Work], float]:
    """The kernels of the fastest run, and the time between them. What that run took beyond an
    `untimed` one is charged to its timers, and taken off."""
    probes, runs = probed.probes, []
    samples: dict[Instruction, list[list[int]]] = defaultdict(list)

    def run() -> None:
        probed.clear()
        probed.run()

    for elapsed in _timed_runs(run, seconds):
        runs.append((elapsed, probes.totals().tolist()))
        for kernel, blocks in _launches(probes) if len(runs) <= _MIN_RUNS else ():
            samples[kernel].append(blocks)
    elapsed, (entry, *totals) = min(runs)
    tick = elapsed / entry[0]
    timer = max(elapsed - untimed, 0) / max(sum(calls for _, calls in totals), 1)
    spent: dict[Instruction, float] = defaultdict(float)
    launches, inner = Counter[Instruction](), Counter[Instruction]()
    for (node, owner, _), (ticks, calls) in zip(probes.probes[1:], totals, strict=True):
        if owner is None:  # Half of its own timer lies outside it.
            spent[node] += ticks * tick - calls * timer / 2
            launches[node] += calls
        else:
            spent[owner] -= calls * timer
            inner[owner] += calls
    works, counts = {}, dict(probes.moves)
    for fork, call in probes.forks.items():  # Its blocks are taken to be alike.
        spent[call] -= spent[fork] + (inner[fork] + launches[fork]) * timer
        counts[fork] = max(1, inner[fork] // max(1, launches[fork]))
    for node, count in (+launches).items():
        # An interruption only ever adds, so a block's least time is its own.
        weights = np.ones(_blocks(node) or counts.get(node, 1))
        weights += np.min(samples[node], 0) if samples[node] else 0
        name = node.custom_call_target if isinstance(node, ops.CustomCall) else node.name
        each = weights / weights.sum() * max(spent[node], 0) / count
        works[node] = Work(name, count, each.tolist())
    kernels = _in_waves(works, probes.waves)
    inside = sum(each.launches * sum(each.blocks) for each in kernels)
    return kernels, max(min(elapsed, untimed) - inside, 0)


def _in_waves(works: dict[Instruction, Work], waves: Sequence[Wave]) -> list[Work]:
    """Kernels that run side by side count as one, whose blocks are the wave's slices."""
    joined = []
    for wave in waves:
        if all(launch.kernel in works for launch in wave.launches):
            members, slices = [works.pop(x.kernel) for x in wave.launches], np.zeros(wave.slices)
            for number, member in enumerate(members):
                scaled = np.arange(wave.slices + 1) * len(member.blocks) + wave.phase(number)
                slices += np.diff(np.cumsum([0, *member.blocks])[scaled // wave.slices])
            name = " + ".join(member.name for member in members)
            joined.append(Work(name, members[0].launches, slices.tolist()))
    return [*works.values(), *joined]


def _launches(probes: Probes) -> Iterator[tuple[Instruction, list[int]]]:
    """The ticks of each block, for the launches that the log had room for."""
    fusions: list[int] = []
    for (node, kernel, _), _, start, end in probes.events():
        if kernel is not None:
            fusions.append(end - start)
            continue
        each = len(node.fusions) if isinstance(node, Blocks) else 1
        if fusions and len(fusions) == _blocks(node) * each:
            yield node, np.reshape(fusions, (-1, each)).sum(1).tolist()
        fusions = []


def _blocks(node: Instruction) -> int:
    return node.count if isinstance(node, Parts) else node.blocks if isinstance(node, Blocks) else 0
