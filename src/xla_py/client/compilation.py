"""`xla_py.compile`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from xla_py.client.executable import Executable
from xla_py.errors import ArgumentError, UnsupportedError
from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module
from xla_py.hlo.parser import parse_hlo
from xla_py.hlo.verifier import verify
from xla_py.machine import Machine
from xla_py.runtime.environment import compiling

BACKENDS = ("cpu", "interpreter", "cuda", "cuda-sim")


def compile(
    module: Module | Computation | str,
    backend: str = "cpu",
    donate: Iterable[int] = (),
    pipeline: Sequence[Any] | None = None,
    machine: Machine | None = None,
) -> Executable:
    """Compiles a module, or its HLO text, and leaves it unchanged.

    Calls may overwrite the arguments whose numbers are in `donate`. `pipeline` is a list of passes,
    or their names, to run in place of the backend's own. `machine` replaces its description of the
    hardware.
    """
    check_backend(backend)
    with compiling():
        text = module if isinstance(module, str) else None
        return compile_in_place(private_module(module), backend, donate, pipeline, text, machine)


@compiling()
def compile_in_place(
    module: Module,
    backend: str,
    donate: Iterable[int] = (),
    pipeline: Sequence[Any] | None = None,
    text: str | None = None,
    machine: Any = None,
) -> Executable:
    """`text`, if given, is what the module was parsed from; it saves printing it for the cache."""
    donated = parameter_numbers(donate, len(module.entry.parameters))
    if isinstance(pipeline, str) or callable(pipeline):
        raise ArgumentError("pipeline must be a list of passes", help="write [my_pass, *PIPELINE]")
    if machine is not None:
        _check_machine(machine, backend)
    if backend == "interpreter":
        from xla_py.client.interpreted import InterpretedExecutable

        return InterpretedExecutable(module, pipeline)
    from xla_py.client.dynamic import DynamicExecutable, has_dynamic_boundary

    if backend == "cuda":
        from xla_py.backends import cuda
        from xla_py.client.cuda_executable import CudaExecutable

        def on_gpu(static: Module) -> CudaExecutable:
            return CudaExecutable(
                static, lambda m, a: cuda.compile_module(m, donated, pipeline, a, machine)
            )

        return DynamicExecutable(module, on_gpu) if has_dynamic_boundary(module) else on_gpu(module)
    if backend == "cuda-sim":
        from xla_py.client.simulated import SimulatedExecutable

        simulated = partial(SimulatedExecutable, donate=donated, pipeline=pipeline, machine=machine)
        is_dynamic = has_dynamic_boundary(module)
        return DynamicExecutable(module, simulated) if is_dynamic else simulated(module)
    from xla_py.client.cache import compile_cached
    from xla_py.client.native import NativeExecutable

    def native(static: Module) -> NativeExecutable:
        return NativeExecutable(
            static, lambda m: compile_cached(m, donated, pipeline, text, machine)
        )

    return DynamicExecutable(module, native) if has_dynamic_boundary(module) else native(module)


def _check_machine(machine: Machine, backend: str) -> None:
    from xla_py.backends import cpu, cuda

    kind = {"cpu": cpu.Cpu, "interpreter": Machine}.get(backend, cuda.Gpu)
    if not isinstance(machine, kind):
        raise ArgumentError(f"the {backend} backend needs a {kind.__name__} as its machine")
    if isinstance(machine, cpu.Cpu):
        machine.target.check_runnable()


def private_module(source: Module | Computation | str) -> Module:
    """A verified module that nobody else holds."""
    if isinstance(source, str):
        return parse_hlo(source)
    if isinstance(source, Computation):
        source = Module(source.name, source)
    if not isinstance(source, Module):
        raise ArgumentError(
            f"expected a module or HLO text, but got a {type(source).__name__}",
            help="read a file with xla_py.load(path), and finish a builder with build()",
        )
    verify(source)
    return source.clone()


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise UnsupportedError(
            f"there is no backend {backend!r}", help=f"use one of: {', '.join(BACKENDS)}"
        )


def parameter_numbers(donate: Iterable[int], count: int) -> tuple[int, ...]:
    numbers = list(donate) if isinstance(donate, Iterable) else [donate]
    for number in numbers:
        if number not in range(count):
            raise ArgumentError(f"cannot donate parameter {number!r} of a module that has {count}")
    return tuple(sorted(set(map(int, numbers))))
