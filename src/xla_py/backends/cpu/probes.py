"""Timers around fusions and calls, for the profiler."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xla_py.backends.cpu.bodies import CONSTANTS
from xla_py.backends.cpu.waves import Wave
from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import Array

_MAX_EVENTS = 1 << 16
"""For each worker. Totals go on counting after that."""
_FIRST_TOTAL = 1 + 3 * (_MAX_EVENTS + 1)
_LONGEST_GAP = 4096
"""In ticks, between blocks that a timeline shows as one stretch of work."""


class Probe(NamedTuple):
    node: Instruction
    """A fusion, a custom call, or a whole `blocks` kernel or `parts`."""
    kernel: Instruction | None
    """The `blocks` kernel that a fusion is part of. For one part, the `parts` again."""
    within: Instruction | None
    """The `parts` that runs it, on any of the workers."""


class Event(NamedTuple):
    probe: Probe
    worker: int
    start: int
    end: int


class Probes:
    """Each worker has a row of the log: a count, its events, then ticks and calls by probe."""

    def __init__(self, workers: int, is_for_sharing: bool = False) -> None:
        """To see how cores would share the work, it times moves and the library's forks too, and a
        part only as a whole."""
        self.is_for_sharing = is_for_sharing
        self.moves: dict[Instruction, int] = {}
        """A stand-in for each copy between buffers that threads share, and its blocks."""
        self.forks: dict[Instruction, Instruction] = {}
        """A stand-in for the forks of each call of the library, and that call."""
        self.probes: list[Probe] = []
        self.waves: list[Wave] = []
        """Their kernels run one by one under timers, but otherwise side by side."""
        self.log: Array = np.zeros((workers, 0), np.int64)

    def add(self, probe: Probe) -> int | None:
        """Its number, if it is wanted."""
        if probe.within and self.is_for_sharing:
            return None
        self.probes.append(probe)
        return len(self.probes) - 1

    def timing_pool(self, call: ops.CustomCall, log: int) -> tuple[str, str]:
        """The name and text of a `parallel_for` that times each block. `log` numbers a constant."""
        self.forks[fork := ops.Tuple(name=call.custom_call_target)] = call
        whole, block = self.add(Probe(fork, None, None)), self.add(Probe(fork, fork, None))
        text = f"""\
define internal void @pool{whole}(ptr %context, ptr %task, ptr %closure, i64 %blocks) #0 {{
entry:
%field = getelementptr i8, ptr %context, i64 {CONSTANTS}
%constants = load ptr, ptr %field
%constant = getelementptr ptr, ptr %constants, i64 {log}
%log = load ptr, ptr %constant
%start = call i64 @llvm.readcyclecounter()
br label %test
test:
%block = phi i64 [0, %entry], [%next, %run]
%more = icmp slt i64 %block, %blocks
br i1 %more, label %run, label %done
run:
%next = add i64 %block, 1
%begun = call i64 @llvm.readcyclecounter()
call void %task(ptr %closure, i64 %block, i64 %next, i64 0)
call void @record(ptr %log, i64 0, i64 {block}, i64 %begun)
br label %test
done:
call void @record(ptr %log, i64 0, i64 {whole}, i64 %start)
ret void
}}"""
        return f"@pool{whole}", text

    def finish(self) -> str:
        """Makes the log, and gives the LLVM function that writes to it."""
        row = -(-(_FIRST_TOTAL + 2 * len(self.probes)) // 16) * 16
        self.log = np.zeros((len(self.log), row), np.int64)
        return f"""\
declare i64 @llvm.readcyclecounter()
declare i64 @llvm.umin.i64(i64, i64)
define internal void @record(ptr %log, i64 %worker, i64 %probe, i64 %start) #0 {{
%end = call i64 @llvm.readcyclecounter()
%row = getelementptr [{row} x i64], ptr %log, i64 %worker
%count = load i64, ptr %row
%more = add i64 %count, 1
store i64 %more, ptr %row
%slot = call i64 @llvm.umin.i64(i64 %count, i64 {_MAX_EVENTS})
%event.probe = getelementptr [3 x i64], ptr %row, i64 %slot, i64 1
%event.start = getelementptr i64, ptr %event.probe, i64 1
%event.end = getelementptr i64, ptr %event.probe, i64 2
store i64 %probe, ptr %event.probe
store i64 %start, ptr %event.start
store i64 %end, ptr %event.end
%ticks.at = getelementptr [2 x i64], ptr %row, i64 %probe, i64 {_FIRST_TOTAL}
%calls.at = getelementptr i64, ptr %ticks.at, i64 1
%ticks = load i64, ptr %ticks.at
%calls = load i64, ptr %calls.at
%taken = sub i64 %end, %start
%ticks.new = add i64 %ticks, %taken
%calls.new = add i64 %calls, 1
store i64 %ticks.new, ptr %ticks.at
store i64 %calls.new, ptr %calls.at
ret void
}}"""

    def clear(self) -> None:
        """Leaves alone the events, most of whose memory may never have been touched."""
        self.log[:, 0] = self.log[:, _FIRST_TOTAL:] = 0

    def totals(self) -> Array:
        """For each probe, its ticks and its calls, over all workers."""
        totals = self.log[:, _FIRST_TOTAL : _FIRST_TOTAL + 2 * len(self.probes)]
        return np.asarray(totals.sum(0).reshape(-1, 2))

    def events(self) -> Iterator[Event]:
        for worker, row in enumerate(self.log):
            for probe, start, end in (
                row[1 : 1 + 3 * min(row[0], _MAX_EVENTS)].reshape(-1, 3).tolist()
            ):
                yield Event(self.probes[probe], worker, start, end)


class KernelProbes(Probes):
    """For a timeline of whole kernels. The host gives each call a log, with no totals in it.

    A kernel has one event on worker 0, and one on each other worker for each run of its blocks.
    """

    row_words = _FIRST_TOTAL

    def __init__(self) -> None:
        super().__init__(workers=0)

    def add(self, probe: Probe) -> int | None:
        """A kernel's fusions come right after it, and share the complement of its number."""
        if probe.kernel is None:
            return super().add(probe)
        return None if probe.within else ~(len(self.probes) - 1)

    def finish(self) -> str:
        return f"""\
declare i64 @llvm.readcyclecounter()
declare i64 @llvm.umin.i64(i64, i64)
define internal void @record(ptr %log, i64 %worker, i64 %probe, i64 %start) #0 {{
%is.part = icmp slt i64 %probe, 0
%is.caller = icmp eq i64 %worker, 0
%is.covered = and i1 %is.part, %is.caller
br i1 %is.covered, label %done, label %look
look:
%end = call i64 @llvm.readcyclecounter()
%row = getelementptr [{self.row_words} x i64], ptr %log, i64 %worker
%count = load i64, ptr %row
%slot = call i64 @llvm.umin.i64(i64 %count, i64 {_MAX_EVENTS})
%event = getelementptr [3 x i64], ptr %row, i64 %slot, i64 1
%has.last = icmp ne i64 %count, 0
%may.extend = and i1 %is.part, %has.last
br i1 %may.extend, label %compare, label %append
compare:
%last.probe.at = getelementptr i64, ptr %event, i64 -3
%last.end.at = getelementptr i64, ptr %event, i64 -1
%last.probe = load i64, ptr %last.probe.at
%last.end = load i64, ptr %last.end.at
%gap = sub i64 %start, %last.end
%is.same = icmp eq i64 %last.probe, %probe
%is.close = icmp ult i64 %gap, {_LONGEST_GAP}
%extends = and i1 %is.same, %is.close
br i1 %extends, label %extend, label %append
extend:
store i64 %end, ptr %last.end.at
br label %done
append:
%more = add i64 %count, 1
store i64 %more, ptr %row
%event.start = getelementptr i64, ptr %event, i64 1
%event.end = getelementptr i64, ptr %event, i64 2
store i64 %probe, ptr %event
store i64 %start, ptr %event.start
store i64 %end, ptr %event.end
br label %done
done:
ret void
}}"""
