"""Runs a case on one backend, and says what went wrong."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from xla_py import client
from xla_py.backends import Backend
from xla_py.backends.per_device import per_device
from xla_py.debugging.cases import Case, leaves
from xla_py.debugging.isolation import Failure, isolated
from xla_py.debugging.judging import Difference, Judge, Tolerance
from xla_py.debugging.oracle import Oracle
from xla_py.hlo.stacks import stacked
from xla_py.passes import Pass
from xla_py.passes.runner import is_built_in

Fault = Failure | list[Difference]
"""An empty list is no fault."""


def kind_of(fault: Fault) -> str:
    return fault.kind if isinstance(fault, Failure) else "difference" if fault else ""


@dataclass
class Trial(ABC):
    name: str
    tolerance: Tolerance
    timeout: float

    @property
    @abstractmethod
    def is_loose(self) -> bool:
        """Our own passes and kernels promise that each of + - * / is rounded on its own."""

    @abstractmethod
    def run(self, case: Case) -> Any:
        """The result, or a `Failure`."""

    def close(self) -> None:  # noqa: B027
        """Ends whatever it keeps between runs."""

    def judge(self, case: Case, is_hasty: bool = False) -> Judge:
        """Raises `TimeoutError` if the interpreter does not finish."""
        return Judge(case, self.tolerance, self.is_loose, is_hasty, self.timeout)

    def fault(self, case: Case, is_hasty: bool = False) -> Fault:
        judge = self.judge(case, is_hasty)
        return fault_in(self.run(case), judge)


@dataclass
class XlaTrial(Trial):
    oracle: Oracle = field(default_factory=Oracle)

    @property
    def is_loose(self) -> bool:
        return True

    def run(self, case: Case) -> Any:
        return self.oracle.run(case, self.timeout)

    def close(self) -> None:
        self.oracle.close()


@dataclass
class BackendTrial(Trial):
    backend: Backend
    pipeline: Sequence[Pass]

    @property
    def is_loose(self) -> bool:
        return not all(map(is_built_in, (type(self.backend), *self.pipeline)))

    def run(self, case: Case) -> Any:
        return isolated(lambda: self._run_here(case), self.timeout)

    def _run_here(self, case: Case) -> Any:
        arguments = copy.deepcopy(case.arguments)
        if case.devices > 1:
            program = per_device(case.module, whole=False)
            together = program.compile(self.backend, (), self.pipeline)
            result = stacked(together.run_together(program.grid, program.distributed(arguments)))
        else:
            executable = client.compile(case.module, self.name, case.donate, self.pipeline)
            result = executable(*arguments)
        return overwrite(case, arguments) or leaves(result)


def overwrite(case: Case, arguments: Sequence[Any]) -> Failure | None:
    """Looks at the copies of a case's arguments that an executable was given."""
    for number, (after, before) in enumerate(zip(arguments, case.arguments, strict=True)):
        pairs = zip(leaves(after), leaves(before), strict=True)
        if number not in case.donate and any(x.tobytes() != y.tobytes() for x, y in pairs):
            return Failure("overwrite", f"parameter {number} was overwritten, but not donated")
    return None


def fault_in(result: Any, judge: Judge) -> Fault:
    return result if isinstance(result, Failure) else judge.differences(result)
