"""Passes whose decisions depend on the hardware."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Generic, TypeVar

from xla_py.hlo.module import Module
from xla_py.machine import Machine

AnyMachine = TypeVar("AnyMachine", bound=Machine)


class MachinePass(Generic[AnyMachine]):
    """A pipeline hands it the machine that is being compiled for."""

    def __init__(
        self, function: Callable[[Module, AnyMachine], bool], default: Callable[[], AnyMachine]
    ) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._default = functools.cache(default) if isinstance(default, type) else default

    def __call__(self, module: Module, machine: Machine | None = None) -> bool:
        default = self._default()
        return self._function(module, machine if isinstance(machine, type(default)) else default)


def for_machine(
    default: Callable[[], AnyMachine],
) -> Callable[[Callable[[Module, AnyMachine], bool]], MachinePass[AnyMachine]]:
    """Makes a pass of a function of a module and a machine.

    `default` gives the machine when the pass is run without one, or with one of another kind.
    """
    return lambda function: MachinePass(function, default)
