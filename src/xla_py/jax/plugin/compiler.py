"""Compiles for the plugin. `runtime/_pjrt.cc` reads the result's fields."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from xla_py.backends import Backend, Executable
from xla_py.backends.compiling import compile_in_place
from xla_py.errors import UnsupportedError
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.jax import private
from xla_py.jax.conversion import module_of_stablehlo
from xla_py.jax.plugin import PLATFORM, saved
from xla_py.jax.plugin.flags import check_option_names, dump_flags
from xla_py.jax.plugin.placement import Placement, placement_of
from xla_py.jax.plugin.reading import read, results_of
from xla_py.jax.plugin.runners import Code, Runner, runner_for
from xla_py.jax.plugin.targets import Targets, custom_calls_in
from xla_py.runtime.environment import compiling

if TYPE_CHECKING:
    from xla_py.jax.plugin.processes.exchanges import Peers
    from xla_py.jax.plugin.processes.transport import Job

_PJRT_ORDER = """pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 bf16 c64 c128 f8e5m2 f8e4m3fn
    f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s4 u4 token s2 u2 f8e4m3 f8e3m4 f8e8m0fnu f4e2m1fn s1 u1
    f6e2m3fn f6e3m2fn f8e5m3fnu"""
_PJRT_TYPES = {name: number for number, name in enumerate(_PJRT_ORDER.split(), start=1)}


class Request(NamedTuple):
    platform: str
    known_as: str
    """JAX's name for the platform."""
    backend: Backend
    program: bytes
    """StableHLO."""
    options: bytes
    """A CompileOptionsProto."""
    job: Job | None = None
    """If there are other processes."""

    @property
    def grid(self) -> Grid:
        return Grid(*placement_of(self.options)[:2])

    def targets(self) -> Targets:
        return Targets(self.platform, self.backend.platform.name, self.known_as == "cpu")


class Traits(NamedTuple):
    """What a program says of itself, besides what its executable knows."""

    donated: list[int]
    has_effects: bool
    memory_kinds: list[str]
    has_collectives: bool
    shardings: list[str]
    """Of the parameters, and then of the results; none unless it is partitioned."""


class Port(NamedTuple):
    """A parameter or a result, as one device sees it."""

    element: int
    dims: tuple[int, ...]
    minor_to_major: tuple[int, ...]
    memory_kind: str
    sharding: bytes | None


@dataclass(frozen=True)
class Compiled:
    name: str
    program: bytes
    options: bytes
    placement: Placement
    parameters: list[Port]
    results: list[Port]
    donated: list[int]
    has_effects: bool
    runner: Runner
    request: Request
    traits: Traits
    executable: Executable
    numbers_callbacks: bool
    """Then its code calls functions that only this process has."""

    @property
    def own_places(self) -> list[int]:
        """Which of the program's devices are not another process's."""
        job, ids = self.request.job, self.placement.device_ids
        if job is None:
            return list(range(len(ids)))
        processes = (job.device_processes.get(device, job.process) for device in ids)
        return [place for place, process in enumerate(processes) if process == job.process]

    @property
    def peers(self) -> Peers | None:
        job, ids = self.request.job, self.placement.device_ids
        if job is None or not self.traits.has_collectives or len(self.own_places) == len(ids):
            return None
        from xla_py.jax.plugin.processes.exchanges import Peers

        return Peers(job, ids)

    def hlo(self) -> bytes:
        from xla_py.jax.plugin.describing import proto_with_config

        return proto_with_config(self.optimized, self.request.grid)

    def costs(self) -> dict[str, float]:
        from xla_py.jax.plugin.costs import estimate_costs

        return estimate_costs(self.optimized)

    @functools.cached_property
    def optimized(self) -> Module:
        """A compile keeps no module, and may have come from a cache. So the passes run again."""
        from xla_py.jax.plugin.describing import PassesOnly

        backend = PassesOnly(self.request.backend)
        with compiling():
            _compile(_with_sources(self.program), backend, self.request.grid, self.donated)
        return backend.module

    def with_timers(self) -> Compiled | None:
        if self.request.platform != PLATFORM:
            return None
        from xla_py.jax.plugin.profiles import TimingBackend

        backend, module = TimingBackend(), _with_sources(self.program)
        with compiling(), self.request.targets().providing(custom_calls_in(module)):
            executable, *_ = _compile(module, backend, self.request.grid, self.donated)
        timed = _assemble(self.request, self.traits, executable)
        assert isinstance(timed.runner, Code)
        timed.runner.timers = backend.timers
        return timed

    def serialize(self) -> bytes:
        from xla_py.backends.cpu import saving
        from xla_py.backends.cpu.executable import NativeExecutable

        code = {}
        if self.request.platform == PLATFORM and not self.numbers_callbacks:
            assert isinstance(self.executable, NativeExecutable)
            code = saving.save(self.executable)
        if code:
            code["traits"] = json.dumps(self.traits).encode()
        return saved.write(saved.Saved(self.program, self.options, code))


def compile_program(request: Request) -> Compiled:
    check_option_names(request.options)
    backend, grid = request.backend, request.grid
    if grid.size > 1 and backend.collective_passes is None:
        raise UnsupportedError(
            f"{request.platform} runs a program on one device, but this one is sharded or mapped "
            f"over {grid.size}: the backend {backend.name!r} has no collectives",
            help="put its arguments on one device, with jax.device_put(x, device)",
        )
    with compiling():
        module, text, memory_kinds = read(request.program)
        calls, donated = custom_calls_in(module), _donated(module)
        has_effects = any(call.custom_call_has_side_effect for call in calls)
        with request.targets().providing(calls) as numbered:
            executable, has_collectives, shardings = _compile(
                module, backend, grid, donated, None if numbered else text
            )
        traits = Traits(donated, has_effects, memory_kinds, has_collectives, shardings)
        compiled = _assemble(request, traits, executable, bool(numbered))
    return _dumped(compiled)


def restore(request: Request, contents: saved.Saved) -> Compiled | None:
    """None unless the saved code fits this process and these options."""
    if request.platform != PLATFORM or not contents.code:
        return None
    from xla_py.backends.cpu import saving

    if not saving.fits(contents.code) or placement_of(contents.options)[:2] != request.grid:
        return None
    with compiling():
        executable = saving.load(contents.code, request.targets().providing)
        compiled = _assemble(request, Traits(*json.loads(contents.code["traits"])), executable)
    return _dumped(compiled)


def _dumped(compiled: Compiled) -> Compiled:
    if (flags := dump_flags(compiled.options)).selects(compiled.name):
        before = _with_sources(compiled.program)
        flags.write(before, compiled.optimized, compiled.request.backend.name)
    return compiled


def _compile(
    module: Module, backend: Backend, grid: Grid, donated: Sequence[int], text: str | None = None
) -> tuple[Executable, bool, list[str]]:
    """It gives the last two of the `Traits` too."""
    if grid.size == 1:
        return compile_in_place(module, backend, donated, text=text), False, []
    from xla_py.backends.per_device import per_device

    is_whole = grid.partitions > 1
    # JAX states the sharding of every argument that has one, and asks us where to put the others.
    module.annotations["allow_spmd_sharding_propagation_to_parameters"] = "{true}"
    each = per_device(module, *grid, is_whole)
    stated = (*each.parameter_shardings, *each.result_shardings) if is_whole else ()
    return each.compile(backend, donated), bool(each.groups()), list(map(str, stated))


def _assemble(
    request: Request, traits: Traits, executable: Executable, numbers_callbacks: bool = False
) -> Compiled:
    placement, (parameters, result) = placement_of(request.options), executable.signature
    shapes, count = [*parameters, *results_of(result)], len(parameters)
    shardings: list[bytes | None] = list(map(private.sharding_proto, traits.shardings))
    ports = list(map(_port, shapes, traits.memory_kinds, shardings or [None] * len(shapes)))
    # As on XLA, an argument that no result could take over is not deleted.
    sizes = {shape.nbytes for shape in shapes[count:]}
    return Compiled(
        executable.name,
        request.program,
        request.options,
        placement,
        ports[:count],
        ports[count:],
        [number for number in traits.donated if parameters[number].nbytes in sizes],
        traits.has_effects,
        runner_for(executable, request.grid, next(iter(placement.device_ids), 0)),
        request,
        traits,
        executable,
        numbers_callbacks,
    )


def _with_sources(program: bytes) -> Module:
    """The same module with JAX's names and source lines, which a compile does without."""
    module = module_of_stablehlo(program, "<jax>")
    module.entry_computation_layout = read(program).module.signature
    return module


def _donated(module: Module) -> list[int]:
    """JAX pairs a donated parameter with a result, or else leaves the pairing to the compiler."""
    unpaired = re.findall(r"\((\d+),", module.annotations.get("buffer_donor", ""))
    return sorted({*map(int, unpaired), *(alias.operand for alias in module.input_output_alias)})


def _port(shape: Shape, memory_kind: str, sharding: bytes | None) -> Port:
    element = _PJRT_TYPES[str(shape.element_type)]
    return Port(element, shape.dims, shape.minor_to_major, memory_kind, sharding)
