"""A module compiled with timers, and bound to its arguments, on one device or on several."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from xla_py.backends import cpu
from xla_py.backends.cpu.artifact import Artifact
from xla_py.backends.cpu.executable import NativeExecutable
from xla_py.backends.cpu.probes import Probes
from xla_py.backends.cpu.replicas.threads import run_together
from xla_py.backends.dynamic import DynamicExecutable, has_dynamic_boundary
from xla_py.backends.per_device import per_device_if_needed
from xla_py.hlo.module import Module
from xla_py.passes import Pass
from xla_py.passes.devices import lower_collectives
from xla_py.runtime import get_num_threads
from xla_py.runtime.seat import Seat


class Probed:
    """It takes the module over. Each device logs to rows of its own, one for each thread."""

    def __init__(
        self,
        module: Module,
        arguments: Sequence[Any],
        pipeline: Sequence[Pass | str] | None,
        machine: cpu.Cpu | None = None,
        is_for_sharing: bool = False,
    ) -> None:
        self._machine = machine
        program = per_device_if_needed(module, arguments)
        self.module = program.module if program else module
        self.devices = program.grid.size if program else 1
        self.probes = Probes(self.devices * get_num_threads(), is_for_sharing)
        self._pipeline = pipeline
        self._busy = [0.0] * self.devices
        if program is None:
            native = partial(NativeExecutable, compiler=self._compile)
            is_dynamic = has_dynamic_boundary(module)
            executable = DynamicExecutable(module, native) if is_dynamic else native(module)
            self.run: partial[Any] = partial(executable, *arguments)
            return
        program.require_static()
        self._pipeline = [lower_collectives, *cpu.PIPELINE] if pipeline is None else pipeline
        each_own = program.distributed(arguments)
        artifact = self._compile(self.module)
        self._executables = [
            NativeExecutable(self.module, partial(self._logging_to, artifact, rows))
            for rows in np.split(self.probes.log, self.devices)
        ]
        loops = self._executables[0].has_loops
        self.run = partial(run_together, self._run_device, program.grid, each_own, loops)

    def clear(self) -> None:
        self.probes.clear()
        self._busy = [0.0] * self.devices

    def busy_seconds(self, elapsed: float) -> float:
        """What a device has spent in the module, on average: its thread takes time to start."""
        return sum(self._busy) / self.devices if self.devices > 1 else elapsed

    def _compile(self, module: Module) -> Artifact:
        return cpu.Lowered(module, (), self._pipeline, self._machine, self.probes).artifact()

    def _logging_to(self, artifact: Artifact, rows: Any, _: Module) -> Artifact:
        constants = tuple(rows if x is self.probes.log else x for x in artifact.constants)
        return dataclasses.replace(artifact, constants=constants)

    def _run_device(self, seat: Seat, arguments: Any, *more: Any) -> Any:
        start = time.perf_counter()
        result = self._executables[seat.device].run_at(seat, arguments, *more)
        self._busy[seat.device] += time.perf_counter() - start
        return result
