"""Finds the stage of a compiler at which a fault comes in."""

from __future__ import annotations

import bisect
import functools
from dataclasses import dataclass, replace
from typing import Any

from xla_py import client
from xla_py.debugging.cases import Case
from xla_py.debugging.isolation import Failure, attempt, isolated
from xla_py.debugging.judging import Judge
from xla_py.debugging.trials import BackendTrial, Trial, XlaTrial, fault_in
from xla_py.debugging.watching import Function, Watcher
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Blocks
from xla_py.passes import run_pipeline
from xla_py.passes.registry import name_of

_XLA_PASSES = ("algsimp", "constant_folding", "fusion", "cse", "simplify-while-loops")
"""Those that XLA:CPU can do without."""


@dataclass(frozen=True)
class Stage:
    name: str
    evidence: str


def blame(trial: Trial, case: Case) -> Stage | None:
    """`case` must be one that `trial` gets wrong. None if there is no telling."""
    judge = trial.judge(case)
    if isinstance(trial, XlaTrial):
        return _blame_xla(trial, case, judge)
    assert isinstance(trial, BackendTrial)

    @functools.cache
    def is_wrong_after(count: int) -> bool | None:
        result = isolated(lambda: _interpret_after(trial, count, case), trial.timeout)
        return None if result is None else bool(fault_in(result, judge))

    last = len(trial.pipeline)
    while last and is_wrong_after(last) is None:  # It has no definition of a GPU's libraries.
        last -= 1
    if is_wrong_after(last):
        count = bisect.bisect_left(range(last), True, 1, key=lambda n: bool(is_wrong_after(n)))
        evidence = f"pass {count} of {len(trial.pipeline)}; the module is right until then"
        return Stage(name_of(trial.pipeline[count - 1]), evidence)
    if last < len(trial.pipeline):
        name = f"{name_of(trial.pipeline[last])} or later"
        return Stage(name, "the module is right until then, and then beyond the interpreter")

    def run_kernels_apart() -> Any:
        return _KernelsApart(trial.name).run(_after(trial, last, case))

    if not isolated(lambda: _has_kernels(_after(trial, last, case).module), trial.timeout):
        return Stage("code generation", "every pass is right")
    if fault_in(isolated(run_kernels_apart, trial.timeout), judge):
        return Stage("code generation", "every pass is right, but a kernel on its own is wrong")
    return Stage("buffer assignment", "every pass is right, and so is each kernel on its own")


def _after(trial: BackendTrial, count: int, case: Case) -> Case:
    module = case.module.clone()
    module.entry_computation_layout = module.signature
    run_pipeline(module, trial.pipeline[:count], verify_all=True, machine=trial.backend.machine())
    return replace(case, module=module)


def _interpret_after(trial: BackendTrial, count: int, case: Case) -> Any:
    """None if the passes succeed, but leave something that only their backend can run."""
    after = _after(trial, count, case)
    if case.devices > 1:  # Once lowered, collectives are calls of a native communicator.
        return Watcher().run(after) if Grid.of(after.module).size > 1 else None
    executable = attempt(lambda: client.compile(after.module, "interpreter"))
    if isinstance(executable, Failure):
        return None if executable.kind == "refusal" else executable
    return executable(*after.arguments)


def _has_kernels(module: Module) -> bool:
    return any(isinstance(node, Blocks) for each in module.computations for node in each)


class _KernelsApart(Watcher):
    """Runs each kernel as a compiled module of its own, so that no two share a buffer."""

    def __init__(self, backend: str) -> None:
        super().__init__()
        self._compiled = functools.cache(functools.partial(_compile_alone, backend))

    def step(self, node: Instruction, function: Function, *operands: Any) -> Any:
        return (self._compiled(node) if isinstance(node, Blocks) else function)(*operands)


def _compile_alone(backend: str, kernel: Instruction) -> client.Executable:
    parameters = [ops.Parameter(number=i, shape=x.shape) for i, x in enumerate(kernel.operands)]
    module = Module("kernel", Computation("kernel", [*parameters, kernel.clone(parameters)]))
    return client.compile(module, backend, pipeline=[])


def _blame_xla(trial: XlaTrial, case: Case, judge: Judge) -> Stage | None:
    for name in _XLA_PASSES:
        if not fault_in(trial.oracle.run(case, trial.timeout, [name]), judge):
            return Stage(name, f"XLA is right with --xla_disable_hlo_passes={name}")
    return None
