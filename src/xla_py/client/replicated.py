"""Modules that several devices of this process run together.

`per_device` gives the one program that every device runs, and where each argument and result lies:

    program = per_device(text, replicas=1, partitions=4, whole=True)
    artifact = compile_cached(program.lowered(), donate, None, None)
    program.parameter_shardings, program.result_shardings  # str() of each is XLA's notation.

A native host then runs the artifact through `RunOnThreads` of `csrc/collectives/threads.h`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xla_py.backends.binding import spec_of
from xla_py.client import compilation
from xla_py.client.dynamic import has_dynamic_boundary
from xla_py.client.native import NativeExecutable
from xla_py.errors import ArgumentError, UnsupportedError
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.device_groups import MAX_DEVICES, Grid, Groups, device_groups
from xla_py.hlo.module import Module, Signature
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding import Sharding
from xla_py.hlo.stacks import is_stacked, stacked, unstacked
from xla_py.passes import Pass, run_pipeline
from xla_py.passes.devices import is_whole_program, lower_collectives, needs_devices, partition
from xla_py.runtime._collectives import run_interruptibly, run_on_threads
from xla_py.runtime._native import Cancellation
from xla_py.runtime.call_site import CallSite
from xla_py.runtime.seat import new_seats
from xla_py.runtime.specs import check_count


@dataclass(frozen=True)
class PerDevice:
    """What each device runs. Device `replica * partitions + partition` holds that partition."""

    module: Module
    """Its signature has the shapes of shards."""
    grid: Grid
    whole_signature: Signature
    parameter_shardings: tuple[Sharding, ...]
    """For each leaf, depth first. A module that was per-device already has none."""
    result_shardings: tuple[Sharding, ...]

    def groups(self) -> list[Groups]:
        """Every way in which a collective groups the devices."""
        nodes = (node for computation in self.module.computations for node in computation)
        collectives = (node for node in nodes if isinstance(node, ops.Collective))
        return sorted({device_groups(node, self.grid) for node in collectives})

    def lowered(self) -> Module:
        """A copy that the CPU backend compiles as it does any module."""
        module = self.module.clone()
        lower_collectives(module)
        return module

    def require_static(self) -> None:
        if has_dynamic_boundary(self.module):
            raise UnsupportedError("several devices need parameters and results of static shapes")

    def native(
        self, donate: Iterable[int] = (), pipeline: Sequence[Pass] | None = None
    ) -> NativeExecutable:
        """A `pipeline` must lower the collectives itself."""
        self.require_static()
        module = self.lowered() if pipeline is None else self.module.clone()
        executable = compilation.compile_in_place(module, "cpu", donate, pipeline)
        assert isinstance(executable, NativeExecutable)
        return executable

    @property
    def copies(self) -> int:
        """How many sets of arguments a run takes: one a device, or one a replica if sharded."""
        return self.grid.replicas if self.result_shardings else self.grid.size

    def distributed(self, arguments: Sequence[Any]) -> list[Sequence[Any]]:
        """Each device's arguments. Every array is for all the copies, or a stack of one each."""
        parameters = self.whole_signature.parameters
        specs = [spec_of(shape, f"parameter {i}") for i, shape in enumerate(parameters)]
        check_count(specs, arguments)
        sets = [
            tuple(spec.accept(value) for spec, value in zip(specs, each, strict=True))
            for each in (
                unstacked(arguments, Shape.tuple_of(parameters), self.copies)
                if self.copies > 1
                else [arguments]
            )
        ]
        if not self.result_shardings:
            return list(sets)
        return [
            _shards(whole, iter(self.parameter_shardings), partition)
            for whole in sets
            for partition in range(self.grid.partitions)
        ]

    def collected(self, results: Sequence[Any]) -> Any:
        """The devices' results as one: shards are joined, and several copies are stacked."""
        if self.result_shardings:
            size, shape = self.grid.partitions, self.whole_signature.result
            results = [
                _assembled(results[start : start + size], shape, iter(self.result_shardings))
                for start in range(0, len(results), size)
            ]
        return stacked(results) if self.copies > 1 else results[0]


def per_device(
    module: Module | Computation | str,
    replicas: int | None = None,
    partitions: int | None = None,
    whole: bool | None = None,
) -> PerDevice:
    """The counts replace the module's own. `whole` says whether its shapes are those of whole
    arrays, which must be partitioned, or of shards; by default the module's annotations decide.
    """
    module = compilation.private_module(module)
    module.embedded = []
    for key, count in (("replica_count", replicas), ("num_partitions", partitions)):
        if count is not None:
            if not isinstance(count, int) or count < 1:
                raise ArgumentError(f"{key} must be a positive integer, not {count!r}")
            module.annotations[key] = str(count)
    grid, signature = Grid.of(module), module.signature
    if grid.size > MAX_DEVICES:
        raise UnsupportedError(f"the module needs {grid.size} devices; {MAX_DEVICES} is the most")
    if is_whole_program(module) if whole is None else whole:
        return PerDevice(module, grid, signature, *partition(module))
    return PerDevice(module, grid, signature, (), ())


def copies_of(module: Module) -> int:
    """As `PerDevice.copies`, without the work of partitioning."""
    grid = Grid.of(module)
    return grid.replicas if grid.partitions > 1 and is_whole_program(module) else grid.size


def per_device_if_needed(module: Module, arguments: Sequence[Any]) -> PerDevice | None:
    """None if one device would give the same result as those that the module states."""
    copies, parameters = copies_of(module), Shape.tuple_of(module.signature.parameters)
    has_stacks = copies > 1 and is_stacked(arguments, parameters, copies)
    return per_device(module) if has_stacks or needs_devices(module) else None


class ReplicatedExecutable:
    """A module on all its devices, each of which has a thread for the length of a call.

    Devices may be given the same arrays, so no argument is ever overwritten.
    """

    def __init__(
        self, program: PerDevice, backend: str, pipeline: Sequence[Pass] | None = None
    ) -> None:
        if backend not in ("cpu", "interpreter"):
            raise UnsupportedError(
                f"the backend {backend!r} has no collectives", help="use 'cpu' or 'interpreter'"
            )
        self.program = program
        self.device_count = program.grid.size
        self.signature = program.module.signature
        """Of one device."""
        program.groups()  # Their faults are reported now, whichever the backend.
        self._loops = has_loops(program.module)
        self._sites: dict[ops.CustomCall, CallSite] = {}  # The interpreter's.
        self._native = program.native((), pipeline) if backend == "cpu" else None
        if self._native is None and pipeline:
            run_pipeline(program.module, pipeline)

    @property
    def temp_bytes(self) -> int:
        """The planned scratch of all the devices."""
        return self._native.memory.temp_bytes * self.device_count if self._native else 0

    def run(self, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Takes a list of arguments for each device, and gives each device's result."""
        is_nested = all(isinstance(each, tuple | list) for each in arguments)
        if len(arguments) != self.device_count or not is_nested:
            raise ArgumentError(
                f"expected a list of arguments for each of {self.device_count} devices"
            )
        if self._native is not None:
            return run_together(self._native.run_at, self.program.grid, arguments, self._loops)
        from xla_py.backends.interpreter.replicas import run_replicas

        return run_replicas(self.program.module, arguments, self._sites)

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


def has_loops(module: Module) -> bool:
    return any(isinstance(node, ops.While) for each in module.computations for node in each)


def run_together(
    run_at: Callable[..., Any], grid: Grid, arguments: Sequence[Any], loops: bool
) -> list[Any]:
    """Calls `run_at`, which is as a native executable's, on a thread for each device."""
    count, seats = grid.size, new_seats(*grid)
    results: list[Any] = [None] * count
    errors: dict[int, BaseException] = {}
    cancellation = Cancellation()

    def work(device: int, communicator: int) -> bool:
        try:
            results[device] = run_at(
                seats[device], arguments[device], device, cancellation, communicator
            )
        except BaseException as error:
            errors[device] = error
            cancellation.cancel()
        return device not in errors

    if loops:  # Any device's may be endless, so this thread stays free for Ctrl-C.
        run_interruptibly(count, work, cancellation.cancel)
    else:
        run_on_threads(count, work)
    for device, error in errors.items():  # The first is the cause of the others.
        error.add_note(f"on device {device} of {count}")
        raise error
    return results


def _shards(value: Any, shardings: Iterator[Sharding], partition: int) -> Any:
    if isinstance(value, tuple):
        return tuple([_shards(element, shardings, partition) for element in value])
    sharding = next(shardings)
    return None if value is None else sharding.shard(value, partition)


def _assembled(shards: Sequence[Any], shape: Shape, shardings: Iterator[Sharding]) -> Any:
    if not shape.is_tuple:
        return next(shardings).assemble(shards, shape.dims)
    parts = zip(zip(*shards, strict=True), shape.elements, strict=True)
    return tuple([_assembled(*part, shardings) for part in parts])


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
