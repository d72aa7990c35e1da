"""XLA's client model: put data on devices, run computations on it, and fetch the results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from xla_py.backends import lookup
from xla_py.backends.compiling import compile_in_place
from xla_py.backends.devices import Device, DeviceBuffer, devices_of, laid_out
from xla_py.backends.executable import Executable
from xla_py.client import compilation
from xla_py.errors import ArgumentError, ExecutionError
from xla_py.hlo.computation import Computation
from xla_py.hlo.literal import LayoutSpec, Literal
from xla_py.hlo.module import Module, Signature
from xla_py.hlo.sources import private_module
from xla_py.runtime._collectives import run_interruptibly
from xla_py.runtime._native import Cancellation

if TYPE_CHECKING:
    from xla_py.client.replicated import ReplicatedExecutable

Runnable = Executable | Module | Computation | str
Instance = tuple[Runnable, Sequence[Any], Device | None]


class ParallelError(ExecutionError):
    """Some instances of `execute_parallel` failed. The others ran to their end."""

    def __init__(self, results: list[DeviceBuffer | None], errors: dict[int, Exception]) -> None:
        details = "".join(f"\ninstance {i}: {error}" for i, error in errors.items())
        super().__init__(f"{len(errors)} of {len(results)} instances failed{details}")
        self.results = results
        """One for each instance; None where it failed."""
        self.errors = errors
        """By the instance's position."""


class Client:
    """Owns `device_count` devices: by default `XLA_PY_CPU_DEVICES` of them, or else one.

    For the backend "cuda", the default is every GPU.
    """

    def __init__(self, backend: str = "cpu", device_count: int | None = None) -> None:
        self._backend = lookup(backend)
        self._platform = self._backend.platform
        device_count = self._platform.device_count(device_count)
        if device_count < 1:
            raise ArgumentError(f"a client needs at least one device, not {device_count}")
        self.backend = backend
        self.devices = tuple(Device(self._platform.name, number) for number in range(device_count))

    def transfer_to_device(
        self, value: Any, device: Device | None = None, layout: LayoutSpec = None
    ) -> DeviceBuffer:
        """Copies a literal, an array or a tuple of them; by default to the first device."""
        return self._platform.put(value, self._device(device), layout)

    def transfer_from_device(self, buffer: DeviceBuffer, layout: LayoutSpec = None) -> Literal:
        """A copy in `layout`, which for a tuple has an entry for each element."""
        if not isinstance(buffer, DeviceBuffer):
            raise ArgumentError(f"expected a DeviceBuffer, but got a {type(buffer).__name__}")
        return buffer.to_literal(layout)

    def compile(
        self, computation: Module | Computation | str, result_layout: LayoutSpec = None
    ) -> Executable:
        """An executable that writes its result in `result_layout`, or else as the module says."""
        if result_layout is None:
            return compilation.compile(computation, self.backend)
        module = private_module(computation)
        parameters, result = module.signature
        module.entry_computation_layout = Signature(parameters, laid_out(result, result_layout))
        return compile_in_place(module, self._backend)

    def execute(
        self,
        computation: Runnable,
        arguments: Sequence[Any] = (),
        device: Device | None = None,
        result_layout: LayoutSpec = None,
    ) -> DeviceBuffer:
        """Runs on `device`, or else where the arguments are. Host arrays are accepted too."""
        if not isinstance(computation, Executable):
            computation = self.compile(computation, result_layout)
        elif result_layout is not None:
            raise ArgumentError(
                "an executable's result layout is fixed", help="pass it to Client.compile"
            )
        return self._run(computation, arguments, device, None)

    def execute_parallel(self, instances: Iterable[Instance]) -> list[DeviceBuffer]:
        """Runs (computation, arguments, device) instances at once, each on a thread of its own.

        On a GPU, they also take turns among its streams.
        If any fails, the `ParallelError` that this raises holds the results of the others.
        """
        results: dict[int, DeviceBuffer] = {}
        errors: dict[int, Exception] = {}
        cancellation = Cancellation()
        jobs: list[tuple[int, Executable, Any, Device | None]] = []

        def run(job: int, _: int) -> bool:
            number, executable, arguments, device = jobs[job]
            try:
                results[number] = self._run(executable, arguments, device, cancellation, number)
            except Exception as error:
                errors[number] = error
            return True

        # All compile before any starts, so that they really run together.
        instances = list(instances)
        compiled: dict[Runnable, Executable] = {}
        for number, (computation, arguments, device) in enumerate(instances):
            try:
                if not isinstance(computation, Executable):
                    if computation not in compiled:
                        compiled[computation] = self.compile(computation)
                    computation = compiled[computation]
            except Exception as error:
                errors[number] = error
                continue
            jobs.append((number, computation, arguments, device))
        if jobs:
            run_interruptibly(len(jobs), run, cancellation.cancel)
        numbers = range(len(instances))
        if errors:
            raise ParallelError(list(map(results.get, numbers)), dict(sorted(errors.items())))
        return [results[number] for number in numbers]

    def execute_replicated(
        self,
        computation: ReplicatedExecutable | Module | Computation | str,
        arguments: Sequence[Sequence[Any]],
    ) -> list[DeviceBuffer]:
        """Runs a module with collectives on the first devices, each with arguments of its own."""
        from xla_py.client import replicated

        if not isinstance(computation, replicated.ReplicatedExecutable):
            computation = replicated.compile_replicated(computation, self.backend)
        if (count := computation.device_count) > len(self.devices):
            raise ArgumentError(
                f"the module needs {count} devices, but this client has {len(self.devices)}",
                help=f"use Client(device_count={count}), or set XLA_PY_CPU_DEVICES",
            )
        homes = list(map(self._home, arguments, self.devices))
        results, shape = computation.run(arguments), computation.signature.result
        return [self._platform.adopt(x, shape, on) for x, on in zip(results, homes, strict=True)]

    def _run(
        self,
        executable: Executable,
        arguments: Sequence[Any],
        device: Device | None,
        cancellation: Cancellation | None,
        queue: int = 0,
    ) -> DeviceBuffer:
        device = self._home(arguments, device)
        return self._platform.execute(executable, arguments, device, cancellation, queue)

    def _home(self, arguments: Sequence[Any], device: Device | None) -> Device:
        """Where a call runs: on `device`, or else where all its arguments are."""
        if not isinstance(arguments, tuple | list):
            raise ArgumentError(f"arguments must be a list, not a {type(arguments).__name__}")
        for number, argument in enumerate(arguments):
            for home in devices_of(argument):
                device = device or home
                if home != device:
                    raise ArgumentError(
                        f"argument {number} is on {home}, but the computation runs on {device}",
                        help="move it with transfer_to_device",
                    )
        return self._device(device)

    def _device(self, device: Device | None) -> Device:
        if device is None:
            return self.devices[0]
        if device not in self.devices:
            raise ArgumentError(
                f"{device} is not one of this client's {len(self.devices)} devices",
                help="take one from client.devices; Client(device_count=n) has more",
            )
        return device
