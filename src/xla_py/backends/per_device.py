"""The one program that every device of a module runs, and where each argument and result lies.

    program = per_device(text, replicas=1, partitions=4, whole=True)
    executable = program.compile(lookup("cpu"), donate)
    program.parameter_shardings, program.result_shardings  # str() of each is XLA's notation.

A native host then runs the code through `RunOnThreads` of `csrc/collectives/threads.h`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xla_py.backends.binding import spec_of
from xla_py.backends.compiling import compile_in_place
from xla_py.backends.dynamic import has_dynamic_boundary
from xla_py.backends.executable import Executable
from xla_py.backends.interface import Backend
from xla_py.errors import ArgumentError, UnsupportedError
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.device_groups import Grid, Groups, device_groups
from xla_py.hlo.mesh import MAX_DEVICES
from xla_py.hlo.module import Module, Signature
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding import Placement
from xla_py.hlo.sources import private_module
from xla_py.hlo.stacks import is_stacked, stacked, unstacked
from xla_py.passes import Pass, run_pipeline
from xla_py.passes.devices import is_whole_program, needs_devices, partition
from xla_py.passes.devices.transfers import pair_transfers
from xla_py.runtime.specs import check_count


@dataclass(frozen=True)
class PerDevice:
    """What each device runs. Device `replica * partitions + partition` holds that partition."""

    module: Module
    """Its signature has the shapes of shards."""
    grid: Grid
    whole_signature: Signature
    parameter_shardings: tuple[Placement, ...]
    """For each leaf, depth first. A module that was per-device already has none."""
    result_shardings: tuple[Placement, ...]

    def groups(self) -> list[Groups]:
        """Every way in which a collective groups the devices."""
        nodes = (node for computation in self.module.computations for node in computation)
        collectives = (node for node in nodes if isinstance(node, ops.Collective))
        return sorted({device_groups(node, self.grid) for node in collectives})

    def require_static(self) -> None:
        if has_dynamic_boundary(self.module):
            raise UnsupportedError("several devices need parameters and results of static shapes")

    def compile(
        self,
        backend: Backend,
        donate: Iterable[int] = (),
        pipeline: Sequence[Pass] | None = None,
        spans_processes: bool = False,
    ) -> Executable:
        """A `pipeline` takes the place of the backend's collective passes too."""
        if backend.collective_passes is None:
            raise UnsupportedError(
                f"the backend {backend.name!r} has no collectives",
                help="use 'cpu' or 'interpreter'",
            )
        self.groups()  # Their faults are reported now, whichever the backend.
        if not backend.takes_dynamic_shapes:
            self.require_static()
        module = self.module.clone()
        if pipeline is None and backend.collective_passes:
            run_pipeline(module, backend.collective_passes, machine=backend.machine())
        machine = backend.machine() if spans_processes else None
        machine = machine and replace(machine, spans_processes=True)
        return compile_in_place(module, backend, donate, pipeline, machine=machine)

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
    module = private_module(module)
    module.embedded = []
    for key, count in (("replica_count", replicas), ("num_partitions", partitions)):
        if count is not None:
            if not isinstance(count, int) or count < 1:
                raise ArgumentError(f"{key} must be a positive integer, not {count!r}")
            module.annotations[key] = str(count)
    grid, signature = Grid.of(module), module.signature
    if grid.size > MAX_DEVICES:
        raise UnsupportedError(f"the module needs {grid.size} devices; {MAX_DEVICES} is the most")
    if grid.size > 1:
        pair_transfers(module)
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


def _shards(value: Any, shardings: Iterator[Placement], partition: int) -> Any:
    if isinstance(value, tuple):
        return tuple([_shards(element, shardings, partition) for element in value])
    sharding = next(shardings)
    return None if value is None else sharding.shard(value, partition)


def _assembled(shards: Sequence[Any], shape: Shape, shardings: Iterator[Placement]) -> Any:
    if not shape.is_tuple:
        return next(shardings).assemble(shards, shape.dims)
    parts = zip(zip(*shards, strict=True), shape.elements, strict=True)
    return tuple([_assembled(*part, shardings) for part in parts])
