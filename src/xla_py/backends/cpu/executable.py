"""A module that runs as native code on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from xla_py.backends.binding import bind_custom_call, spec_of
from xla_py.backends.cpu.artifact import Artifact
from xla_py.backends.cpu.machine import current_cpu
from xla_py.backends.executable import Executable
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.module import Module
from xla_py.runtime import get_num_threads
from xla_py.runtime.loading.program import LoadedProgram, NativeCode

_BRIEF_WORK = 32768
"""Work on so few bytes takes microseconds, so the call may as well keep the GIL."""

_LINEAR_OPS = (
    ops.Elementwise,
    ops.Movement,
    ops.Parameter,
    ops.Constant,
    ops.Iota,
    ops.Tuple,
    ops.GetTupleElement,
    ops.Concatenate,
    ops.Reduce,
    ops.Call,
    ops.Fusion,
)


class NativeExecutable(LoadedProgram, Executable):
    """The program comes first, so that a call goes straight to C."""

    def __init__(self, module: Module, compiler: Callable[[Module], Artifact]) -> None:
        Executable.__init__(self, module)
        computations = module.computations
        is_brief = _work(computations) <= _BRIEF_WORK
        self.has_loops = any(isinstance(node, ops.While) for each in computations for node in each)
        self.artifact = artifact = compiler(module)
        sites = [bind_custom_call(node) for node in artifact.call_sites]
        names = (node.custom_call_target for node in artifact.call_sites)
        native = NativeCode(
            artifact.objects,
            artifact.constants,
            [(name, site.description) for name, site in zip(names, sites, strict=True)],
            self._parameter_specs,
            spec_of(self.signature.result),
            artifact.arena_bytes,
            artifact.worker_bytes,
            artifact.donations,
            artifact.packings,
            self.has_loops,
            current_cpu().vector_bytes,
        )
        LoadedProgram.__init__(self, native, sites, is_brief)

    def run_together(self, grid: Grid, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        from xla_py.backends.cpu.replicas.threads import run_together

        return run_together(self.run_at, grid, arguments, self.has_loops)

    def _temp_bytes(self) -> int:
        return self.artifact.arena_bytes + get_num_threads() * self.artifact.worker_bytes


def _work(computations: list[Computation]) -> float:
    """A bound on the bytes that the last computation works on, or infinity if it is not small."""
    totals: dict[Computation, float] = {}
    for computation in computations:
        total = 0.0
        for node in computation:
            cost = max(value.shape.nbytes for value in (node, *node.operands))
            if isinstance(node, ops.Dot):
                cost += node.operands[0].shape.size * node.operands[1].shape.size
            elif not isinstance(node, _LINEAR_OPS):
                return math.inf
            total += cost * (1 + sum(totals[callee] for callee in node.callees))
            if total > _BRIEF_WORK:
                return math.inf
        totals[computation] = total
    return totals[computations[-1]]
