"""Compiles for the plugin."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from xla_py.backends import Backend, Executable
from xla_py.backends.compiling import compile_in_place
from xla_py.errors import UnsupportedError
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.jax import partitioners, private
from xla_py.jax.conversion import module_of_stablehlo
from xla_py.jax.plugin import PLATFORM
from xla_py.jax.plugin.compiled import Compiled, Description, Port, Request
from xla_py.jax.plugin.other_runners import runner_for
from xla_py.jax.plugin.reading import read, results_of
from xla_py.jax.plugin.runners import Code
from xla_py.jax.plugin.targets import custom_calls_in
from xla_py.passes.devices.spmd.custom import PARTITIONERS
from xla_py.runtime.environment import compiling

_PJRT_ORDER = """pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 bf16 c64 c128 f8e5m2 f8e4m3fn
    f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s4 u4 token s2 u2 f8e4m3 f8e3m4 f8e8m0fnu f4e2m1fn s1 u1
    f6e2m3fn f6e3m2fn f8e5m3fnu"""
_PJRT_TYPES = {name: number for number, name in enumerate(_PJRT_ORDER.split(), start=1)}


def grid_of(request: Request) -> Grid:
    return Grid(*request.placement[:2])


def compile_program(request: Request) -> tuple[Compiled, bool]:
    """It also says whether the same request would always get the same code."""
    backend, grid = request.backend, grid_of(request)
    if grid.size > 1 and backend.collective_passes is None:
        raise UnsupportedError(
            f"{request.platform} runs a program on one device, but this one is sharded or mapped "
            f"over {grid.size}: the backend {backend.name!r} has no collectives",
            help="put its arguments on one device, with jax.device_put(x, device)",
        )
    module, text, memory_kinds = read(request.program, grid.size)
    calls, offered = custom_calls_in(module), _donated(module)
    has_effects = any(call.custom_call_has_side_effect for call in calls)
    targets = {call.custom_call_target for call in calls}
    with request.targets().providing(calls) as numbered:
        executable, has_collectives, shardings = _compile(
            module, backend, request, offered, None if numbered else text
        )
    parameters, result = executable.signature
    shapes, count = [*parameters, *results_of(result)], len(parameters)
    protos: list[bytes | None] = list(map(private.sharding_proto, shardings))
    ports = list(map(_port, shapes, memory_kinds, protos or [None] * len(shapes)))
    # As on XLA, an argument that no result could take over is not deleted.
    sizes = {shape.nbytes for shape in shapes[count:]}
    donated = [number for number in offered if parameters[number].nbytes in sizes]
    description = Description(
        executable.name, ports[:count], ports[count:], donated, has_effects, has_collectives
    )
    runner = runner_for(executable, grid, next(iter(request.placement.device_ids), 0))
    compiled = Compiled(request, description, runner, request.platform == PLATFORM and not numbered)
    return compiled, targets.isdisjoint(PARTITIONERS)  # Those run the user's Python.


@compiling()
def after_passes(compiled: Compiled) -> Module:
    from xla_py.jax.plugin.describing import PassesOnly

    request, backend = compiled.request, PassesOnly(compiled.request.backend)
    _compile(with_sources(request.program), backend, request, compiled.description.donated)
    return backend.module


@compiling()
def with_timers(compiled: Compiled) -> Compiled:
    from xla_py.jax.plugin.profiles import TimingBackend

    request, backend = compiled.request, TimingBackend()
    module, grid = with_sources(request.program), grid_of(request)
    with request.targets().providing(custom_calls_in(module)):
        executable, *_ = _compile(module, backend, request, compiled.description.donated)
    runner = runner_for(executable, grid, 0)
    assert isinstance(runner, Code)
    runner.timers = backend.timers
    return replace(compiled, runner=runner, is_portable=False)


def _compile(
    module: Module,
    backend: Backend,
    request: Request,
    donated: Sequence[int],
    text: str | None = None,
) -> tuple[Executable, bool, list[str]]:
    """It says whether there are collectives, and gives the shardings of parameters and results."""
    if (grid := grid_of(request)).size == 1:
        return compile_in_place(module, backend, donated, text=text), False, []
    from xla_py.backends.per_device import per_device

    if is_whole := grid.partitions > 1:
        partitioners.register()
    # JAX states the sharding of every argument that has one, and asks us where to put the others.
    module.annotations["allow_spmd_sharding_propagation_to_parameters"] = "{true}"
    each = per_device(module, *grid, is_whole)
    stated = (*each.parameter_shardings, *each.result_shardings) if is_whole else ()
    executable = each.compile(backend, donated, spans_processes=request.spans_processes)
    return executable, bool(each.groups()), list(map(str, stated))


def with_sources(program: bytes) -> Module:
    """The same module with JAX's names and source lines, which a compile does without."""
    module = module_of_stablehlo(program, "<jax>")
    module.entry_computation_layout = read(program, devices=1).module.signature
    return module


def _donated(module: Module) -> list[int]:
    """JAX pairs a donated parameter with a result, or else leaves the pairing to the compiler."""
    unpaired = re.findall(r"\((\d+),", module.annotations.get("buffer_donor", ""))
    return sorted({*map(int, unpaired), *(alias.operand for alias in module.input_output_alias)})


def _port(shape: Shape, memory_kind: str, sharding: bytes | None) -> Port:
    element = _PJRT_TYPES[str(shape.element_type)]
    return Port(element, shape.dims, shape.minor_to_major, memory_kind, sharding)
