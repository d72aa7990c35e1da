"""Runs a case on one backend, and says what went wrong."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from xla_py import client
from xla_py.client.replicated import ReplicatedExecutable, per_device
from xla_py.debugging.cases import Case, leaves
from xla_py.debugging.isolation import Failure, isolated
from xla_py.debugging.judging import Difference, Judge, Tolerance
from xla_py.debugging.oracle import Oracle
from xla_py.hlo.stacks import stacked
from xla_py.passes import Pass
from xla_py.passes.runner import is_built_in

Fault = Failure | list[Difference]
"""An empty list is no fault."""


def pipeline_of(backend: str) -> list[Pass]:
    if backend in ("interpreter", "xla"):
        return []
    return list(importlib.import_module(f"xla_py.backends.{backend.removesuffix('-sim')}").PIPELINE)


def kind_of(fault: Fault) -> str:
    return fault.kind if isinstance(fault, Failure) else "difference" if fault else ""


@dataclass
class Trial:
    backend: str
    pipeline: Sequence[Pass]
    tolerance: Tolerance
    timeout: float
    oracle: Oracle = field(default_factory=Oracle)

    def judge(self, case: Case, is_hasty: bool = False) -> Judge:
        """Raises `TimeoutError` if the interpreter does not finish."""
        # Our own passes and kernels promise that each of + - * / is rounded on its own.
        is_loose = self.backend == "xla" or not all(map(is_built_in, self.pipeline))
        return Judge(case, self.tolerance, is_loose, is_hasty, self.timeout)

    def run(self, case: Case) -> Any:
        """The result, or a `Failure`."""
        if self.backend == "xla":
            return self.oracle.run(case, self.timeout)
        return isolated(lambda: self._run_here(case), self.timeout)

    def fault(self, case: Case, is_hasty: bool = False) -> Fault:
        judge = self.judge(case, is_hasty)
        return fault_in(self.run(case), judge)

    def _run_here(self, case: Case) -> Any:
        arguments = copy.deepcopy(case.arguments)
        if case.devices > 1:
            program = per_device(case.module, whole=False)
            together = ReplicatedExecutable(program, self.backend, self.pipeline)
            result = stacked(together.run(program.distributed(arguments)))
        else:
            executable = client.compile(case.module, self.backend, case.donate, self.pipeline)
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
