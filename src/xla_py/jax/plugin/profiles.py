"""What `jax.profiler` shows of us: each call and each kernel, on the threads that ran them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xla_py.backends import Options
from xla_py.backends.cpu import Lowered
from xla_py.backends.cpu.backend import WeightKeepingBackend
from xla_py.backends.cpu.executable import NativeExecutable
from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.probes import KernelProbes
from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.metadata import Origins
from xla_py.hlo.module import Module
from xla_py.jax.plugin.describing import name_as_xla_would
from xla_py.jax.protos import message

_MOST_NAMES = 8
_PLUMBING = (ops.Parameter, ops.Constant, ops.Tuple, ops.GetTupleElement, ops.Broadcast)
_STATS = ("hlo_module", "hlo_op", "tf_op", "source", "shape", "device_ordinal")
_FIRST_LINE = 0x786C6100
"""Far from the ids of the threads that the profiler has lines for."""


class Label(NamedTuple):
    name: str
    stats: tuple[str, ...]
    """All but the last of `_STATS`."""


class Timers(NamedTuple):
    """`runtime/_pjrt.cc` reads the first."""

    row_words: int
    labels: Sequence[Label]
    """By probe. The first is for the whole call."""


class TimingBackend(WeightKeepingBackend):
    """Compiles one module as the CPU's backend does, but with a timer round each kernel."""

    timers: Timers

    def compile(self, module: Module, options: Options) -> NativeExecutable:
        probes, machine = KernelProbes(), options.machine or self.machine()
        assert isinstance(machine, Cpu)
        executable = NativeExecutable(
            module, lambda m: Lowered(m, options.donate, None, machine, probes).artifact()
        )
        name_as_xla_would(module)
        origins = Origins(module)
        labels = [Label(module.name, (module.name,))]
        labels += (_label(probe.node, module.name, origins) for probe in probes.probes[1:])
        self.timers = Timers(probes.row_words, labels)
        return executable


def _label(kernel: Instruction, module_name: str, origins: Origins) -> Label:
    """Its name is like `jit(loss)/dense/dot_general, add, tanh`: a scope shows where it changes."""
    nodes = [node for node in _parts(kernel) if origins.op_name(node)]
    op_names = list(dict.fromkeys(map(origins.op_name, nodes)))
    names, last_scope = [], None
    for op_name in op_names[:_MOST_NAMES]:
        scope, _, primitive = op_name.rpartition("/")
        names.append(primitive if scope == last_scope else op_name)
        last_scope = scope
    name = ", ".join(names + ["..."] * (len(op_names) > _MOST_NAMES)) or kernel.name
    source = origins.program_line(nodes[-1] if nodes else kernel)
    return Label(name, (module_name, kernel.name, ";".join(op_names), source, str(kernel.shape)))


def _parts(node: Instruction) -> Iterator[Instruction]:
    if isinstance(node, ops.Fusion):
        for inner in node.calls:
            yield from _parts(inner)
    elif not isinstance(node, _PLUMBING):
        yield node


def write_profile(calls: Iterable[tuple[Timers, int, int, int, int, Sequence[bytes]]]) -> bytes:
    """An XSpace, given the fields of each `TracedCall` of `csrc/pjrt/profiler.h`."""
    calls = list(calls)
    origin = min(call[3] for call in calls)
    numbers: dict[Label, int] = {}
    described: dict[tuple[Label, int], bytes] = {}
    threads: dict[int, int] = {}
    lines: dict[str, list[bytes]] = defaultdict(list)
    for timers, thread, device, start, end, logs in calls:
        rows = [np.frombuffer(log, np.int64).reshape(-1, 3).tolist() for log in logs]
        _, first, last = rows[0][-1]  # The whole call, in ticks.
        picoseconds = 1000 * (end - start) / max(last - first, 1)
        caller = f"xla_py/device {device}/thread {threads.setdefault(thread, len(threads))}"
        for worker, row in enumerate(rows):
            for probe, begins, ends in sorted(row, key=lambda event: event[1]):
                label = timers.labels[max(probe, ~probe)]
                if (label, device) not in described:
                    number = numbers.setdefault(label, len(numbers) + 1)
                    described[label, device] = message({1: number, 4: _stats(label, device)})
                offset = 1000 * (start - origin) + max(0, round((begins - first) * picoseconds))
                times = message({2: offset, 3: max(0, round((ends - begins) * picoseconds))})
                line = f"xla_py/worker {worker}" if worker else caller
                lines[line].append(described[label, device] + times)
    plane = {
        2: "/host:CPU",
        3: [
            message({1: number, 2: name, 3: origin, 4: events})
            for number, (name, events) in enumerate(sorted(lines.items()), _FIRST_LINE)
        ],
        4: _table(label.name for label in numbers),
        5: _table(_STATS),
    }
    return message({1: message(plane)})


def _stats(label: Label, device: int) -> list[bytes]:
    texts = [message({1: key, 5: text}) for key, text in enumerate(label.stats, 1) if text]
    return [*texts, message({1: len(_STATS), 4: device})]


def _table(names: Iterable[str]) -> list[bytes]:
    """A map from each number, counting from 1, to a message of that number and its name."""
    return [message({1: i, 2: message({1: i, 2: name})}) for i, name in enumerate(names, 1)]
