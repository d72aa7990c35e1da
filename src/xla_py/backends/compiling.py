"""What surrounds any backend's compiler: checking options, and dynamic sizes at the boundary."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from xla_py.backends.dynamic import DynamicExecutable, has_dynamic_boundary
from xla_py.backends.executable import Executable
from xla_py.backends.interface import Backend, Options
from xla_py.errors import ArgumentError
from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes import Pass, run_pipeline
from xla_py.passes.devices import passes_for_devices
from xla_py.passes.expand.dynamic import remove_dynamic_dimensions
from xla_py.runtime.environment import compiling


@compiling()
def compile_in_place(
    module: Module,
    backend: Backend,
    donate: Iterable[int] = (),
    pipeline: Sequence[Pass | str] | None = None,
    machine: Machine | None = None,
    text: str | None = None,
) -> Executable:
    """As `xla_py.compile`, but it takes the module over."""
    options = _options(module, backend, donate, pipeline, machine, text)

    def compile_static(static: Module) -> Executable:
        executable = backend.compile(static, options)
        if not isinstance(executable, Executable):
            raise ArgumentError(
                f"the {backend.name} backend compiled to a {type(executable).__name__}",
                help="return an Executable, such as PythonExecutable(module, function)",
            )
        executable.backend = backend.name
        return executable

    if needs_padding(module, backend):
        return DynamicExecutable(module, compile_static)
    return compile_static(module)


@compiling()
def lower_in_place(module: Module, backend: Backend, donate: Iterable[int] = ()) -> Any:
    """`Backend.lower` of the program that each of the module's devices would run."""
    options = _options(module, backend, donate)
    run_pipeline(module, passes_for_devices(module), machine=options.machine)
    if needs_padding(module, backend):
        remove_dynamic_dimensions(module)
    return backend.lower(module, options)


def needs_padding(module: Module, backend: Backend) -> bool:
    return not backend.takes_dynamic_shapes and has_dynamic_boundary(module)


def _options(
    module: Module,
    backend: Backend,
    donate: Iterable[int],
    pipeline: Sequence[Pass | str] | None = None,
    machine: Machine | None = None,
    text: str | None = None,
) -> Options:
    donated = parameter_numbers(donate, len(module.entry.parameters))
    if isinstance(pipeline, str) or callable(pipeline):
        raise ArgumentError("pipeline must be a list of passes", help="write [my_pass, *PIPELINE]")
    if machine is not None:
        backend.check_machine(machine)
    passes = backend.pipeline if pipeline is None else pipeline
    return Options(passes, machine or backend.machine(), donated, text)


def parameter_numbers(donate: Iterable[int], count: int) -> tuple[int, ...]:
    numbers = list(donate) if isinstance(donate, Iterable) else [donate]
    for number in numbers:
        if number not in range(count):
            raise ArgumentError(f"cannot donate parameter {number!r} of a module that has {count}")
    return tuple(sorted(set(map(int, numbers))))
