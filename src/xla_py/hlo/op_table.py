"""A table from ops to the functions that compute them, which those functions join themselves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from xla_py.hlo.instruction import Instruction

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


class OpTable(dict[type[Instruction], Callable[..., Result]]):
    def computes(self, op: type[Instruction]) -> Callable[[Function], Function]:
        """A decorator that makes a function the entry of `op`."""

        def enter(function: Function) -> Function:
            self[op] = function
            return function

        return enter
