"""`xla_py.compile_replicated`: a module that several devices of this process run together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xla_py.backends import lookup
from xla_py.backends.per_device import PerDevice, per_device
from xla_py.errors import ArgumentError
from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module
from xla_py.passes import Pass


class ReplicatedExecutable:
    """A module on all its devices, each of which has a thread for the length of a call.

    Devices may be given the same arrays, so no argument is ever overwritten.
    """

    def __init__(
        self, program: PerDevice, backend: str, pipeline: Sequence[Pass] | None = None
    ) -> None:
        self._executable = program.compile(lookup(backend), (), pipeline)
        self.program = program
        self.device_count = program.grid.size
        self.signature = program.module.signature
        """Of one device."""

    @property
    def temp_bytes(self) -> int:
        """The planned scratch of all the devices."""
        return self._executable.memory.temp_bytes * self.device_count

    def run(self, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Takes a list of arguments for each device, and gives each device's result."""
        is_nested = all(isinstance(each, tuple | list) for each in arguments)
        if len(arguments) != self.device_count or not is_nested:
            raise ArgumentError(
                f"expected a list of arguments for each of {self.device_count} devices"
            )
        return self._executable.run_together(self.program.grid, arguments)

    def __call__(self, *arguments: Any) -> Any:
        """Takes and gives whole arrays, which it cuts and joins as the shardings say."""
        program = self.program
        if program.grid.replicas > 1 or not (program.result_shardings or self.device_count == 1):
            raise ArgumentError(
                "each device of this module has arguments of its own",
                help="call run() with a list of arguments for each device",
            )
        if self.device_count == 1:
            return self.run([arguments])[0]
        return program.collected(self.run(program.distributed(arguments)))


def compile_replicated(
    module: Module | Computation | str,
    backend: str = "cpu",
    *,
    replicas: int | None = None,
    partitions: int | None = None,
    whole: bool | None = None,
) -> ReplicatedExecutable:
    """Compiles a module for several devices of this process. See `per_device` for the keywords."""
    return ReplicatedExecutable(per_device(module, replicas, partitions, whole), backend)
