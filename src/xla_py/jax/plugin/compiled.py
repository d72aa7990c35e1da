"""What the plugin is asked for, and what it answers. Making either needs no compiler."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from xla_py.jax.plugin import PLATFORM
from xla_py.jax.plugin.placement import Placement, placement_of
from xla_py.jax.plugin.targets import Targets

if TYPE_CHECKING:
    from xla_py.backends import Backend
    from xla_py.hlo.module import Module
    from xla_py.jax.plugin.processes.exchanges import Peers
    from xla_py.jax.plugin.processes.transport import Job
    from xla_py.jax.plugin.runners import Runner


class Request(NamedTuple):
    platform: str
    known_as: str
    """JAX's name for the platform."""
    program: bytes
    """StableHLO."""
    options: bytes
    """A CompileOptionsProto."""
    job: Job | None = None
    """If there are other processes."""

    @property
    def backend(self) -> Backend:
        from xla_py.jax.plugin.platforms import backend_of

        return backend_of(self.platform)

    @property
    def placement(self) -> Placement:
        return placement_of(self.options)

    @property
    def own_places(self) -> list[int]:
        """Which of the program's devices are not another process's."""
        job, ids = self.job, self.placement.device_ids
        if job is None:
            return list(range(len(ids)))
        processes = (job.device_processes.get(device, job.process) for device in ids)
        return [place for place, process in enumerate(processes) if process == job.process]

    @property
    def spans_processes(self) -> bool:
        return len(self.own_places) < len(self.placement.device_ids)

    def targets(self) -> Targets:
        hardware = "cpu" if self.platform == PLATFORM else self.backend.platform.name
        return Targets(self.platform, hardware, self.known_as == "cpu")


class Port(NamedTuple):
    """A parameter or a result, as one device sees it."""

    element: int
    dims: tuple[int, ...]
    minor_to_major: tuple[int, ...]
    memory_kind: str
    sharding: bytes | None


class Description(NamedTuple):
    name: str
    parameters: list[Port]
    results: list[Port]
    donated: list[int]
    """The parameters that a call deletes."""
    has_effects: bool
    has_collectives: bool


@dataclass(frozen=True)
class Compiled:
    """`runtime/_pjrt.cc` reads this."""

    request: Request
    description: Description
    runner: Runner
    is_portable: bool
    """Whether it is code for the CPU, and calls no function that only this process has."""

    @property
    def peers(self) -> Peers | None:
        job, ids = self.request.job, self.request.placement.device_ids
        if job is None or not self.description.has_collectives or not self.request.spans_processes:
            return None
        from xla_py.jax.plugin.processes.exchanges import Peers

        return Peers(job, ids)

    def hlo(self) -> bytes:
        from xla_py.jax.plugin.compiler import grid_of
        from xla_py.jax.plugin.describing import proto_with_config

        return proto_with_config(self.optimized, grid_of(self.request))

    def costs(self) -> dict[str, float]:
        from xla_py.jax.plugin.costs import estimate_costs

        return estimate_costs(self.optimized)

    @functools.cached_property
    def optimized(self) -> Module:
        """A compile keeps no module, and may have come from a cache. So the passes run again."""
        from xla_py.jax.plugin.compiler import after_passes

        return after_passes(self)

    def with_timers(self) -> Compiled | None:
        from xla_py.jax.plugin.compiler import with_timers

        return with_timers(self) if self.request.platform == PLATFORM else None

    def serialize(self) -> bytes:
        from xla_py.jax.plugin import reuse, saved

        return saved.write(
            saved.Saved(self.request.program, self.request.options, reuse.files(self))
        )
