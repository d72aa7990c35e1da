"""Timers around fusions and calls, for the profiler."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import Array

_MAX_EVENTS = 1 << 16
"""For each worker. Totals go on counting after that."""
_FIRST_TOTAL = 1 + 3 * (_MAX_EVENTS + 1)


class Probe(NamedTuple):
    node: Instruction
    """A fusion, a custom call, or a whole `blocks` kernel."""
    kernel: Instruction | None
    """The `blocks` kernel that a fusion is part of."""


class Event(NamedTuple):
    probe: Probe
    worker: int
    start: int
    end: int


class Probes:
    """Each worker has a row of the log: a count, its events, then ticks and calls by probe."""

    def __init__(self, workers: int) -> None:
        self.probes: list[Probe] = []
        self.log: Array = np.zeros((workers, 0), np.int64)

    def add(self, node: Instruction, kernel: Instruction | None = None) -> int:
        self.probes.append(Probe(node, kernel))
        return len(self.probes) - 1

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
