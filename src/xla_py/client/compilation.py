"""`xla_py.compile`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from xla_py.backends import Executable, lookup
from xla_py.backends.compiling import compile_in_place
from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module
from xla_py.hlo.sources import private_module
from xla_py.machine import Machine
from xla_py.runtime.environment import compiling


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
    with compiling():
        chosen, text = lookup(backend), module if isinstance(module, str) else None
        return compile_in_place(private_module(module), chosen, donate, pipeline, machine, text)
