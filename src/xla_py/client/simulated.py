"""A module compiled for a GPU, and run on the CPU by `cuda-sim`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xla_py.backends import cuda
from xla_py.backends.binding import bind_custom_call, spec_of
from xla_py.backends.cuda import library
from xla_py.backends.cuda.simulator import PlanRunner, SimulatedKernels
from xla_py.client.executable import Executable
from xla_py.errors import ExecutionError
from xla_py.hlo.module import Module
from xla_py.runtime._native import Cancellation, Program


class SimulatedExecutable(Executable):
    backend = "cuda-sim"

    def __init__(
        self,
        module: Module,
        donate: Sequence[int] = (),
        pipeline: Sequence[Any] | None = None,
        machine: cuda.Gpu | None = None,
    ) -> None:
        super().__init__(module)
        lowered = cuda.Lowered(module, donate, pipeline, machine=machine)
        self._runner = PlanRunner(lowered.steps, SimulatedKernels(lowered.llvm()))
        for node in self._runner.call_sites:
            library.prepare(node.custom_call_target)
        self._arena_bytes = lowered.plan.arena_bytes
        self._program = Program(
            self._runner.entry_address,
            self._parameter_specs,
            spec_of(self.signature.result),
            constants=lowered.constants,
            call_sites=[bind_custom_call(node) for node in self._runner.call_sites],
            arena_bytes=self._arena_bytes,
            donations=lowered.plan.donations,
        )

    def run(
        self, args: Sequence[Any], device_ordinal: int = 0, cancellation: Cancellation | None = None
    ) -> Any:
        try:
            return self._program.run(args, device_ordinal, cancellation)
        except ExecutionError:
            if error := self._runner.take_error():
                raise error from None
            raise

    def _temp_bytes(self) -> int:
        return self._arena_bytes
