"""How much compile time each kernel deserves.

Most of a program's kernels take next to none of its time: they work on a few elements, or outside
the loop that matters. The briefest get cheaper code, for as long as the sum of what that adds to
the run time stays unnoticed. No result depends on the choice.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xla_py.backends.cpu.kernels import Spec
from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.iteration import HEROES, UPDATES, loops_of
from xla_py.hlo.ops.internal import Contract, Transform
from xla_py.machine import costs
from xla_py.passes.planning.plan import Conditional, Launch, Parts, Step, While

UNNOTICED_SHARE = 0.005
"""Of the time of a module, a loop's trip or a branch: what each of the cheap efforts may add."""

_FEW_TRIPS = 4
_TILE_SIZES: dict[type, int] = {Transform: 60, Contract: 40, ops.Reduce: 10}


class Effort(enum.Enum):
    SCALAR = "plain loops, from LLVM's quick generator"
    QUICK = "from LLVM's quick generator"
    THOROUGH = "from LLVM's thorough generator"
    CALLS = "calls of routines"
    INLINED = "inlined"

    @property
    def is_quick(self) -> bool:
        return self is not Effort.THOROUGH and self is not Effort.INLINED


class _Estimate(NamedTuple):
    """For a whole fusion on one core, in nanoseconds."""

    usual: float
    added: Mapping[Effort, float]


def choose_efforts(
    steps: Sequence[Step], specs: Mapping[ops.Fusion, Spec], machine: Cpu
) -> dict[Spec, Effort]:
    """For the kernels that are not inlined, which `specs` lists."""
    estimates = {fused: _estimate(fused, machine) for fused in {s.fused for s in specs.values()}}
    efforts = dict.fromkeys(specs.values(), Effort.SCALAR)

    def visit(steps: Sequence[Step], allowance: float) -> float:
        """Gives a low estimate of their time. A loop may make a million trips, so has its own."""
        runs: dict[Spec, float] = {}
        total = 0.0
        for step in steps:
            if isinstance(step, While):
                total += _FEW_TRIPS * visit([*step.condition, *step.body], 0)
            elif isinstance(step, Conditional):
                total += min([visit(branch, 0) for branch in step.branches])
            elif isinstance(step, Parts):
                total += -(-step.node.count // machine.cores) * visit(step.plan.steps, 0)
            elif isinstance(step, Launch):
                for spec in filter(None, map(specs.get, step.kernel.fusions)):
                    share = 1 / min(step.kernel.blocks, machine.cores)
                    runs[spec] = runs.get(spec, 0) + share
                    total += share * estimates[spec.fused].usual
        budget = allowance + UNNOTICED_SHARE * total
        for effort, better in ((Effort.SCALAR, Effort.QUICK), (Effort.QUICK, Effort.THOROUGH)):
            added = {s: n * estimates[s.fused].added[effort] for s, n in runs.items()}
            runs = {spec: runs[spec] for spec in _beyond(added, budget)}
            efforts.update((spec, better) for spec in runs if efforts[spec] is effort)
        return total

    visit(steps, machine.launch_ns)  # A call from Python takes many times as long.
    return efforts


def code_size(fused: Computation, machine: Cpu) -> float:
    """A rough guess, in instructions. A hero's tile repeats its body."""
    body = sum(costs.price(machine, node) for node in fused)
    return body + _TILE_SIZES.get(type(loops_of(fused).leader), 0)


def _beyond(added: Mapping[Spec, float], budget: float) -> Iterator[Spec]:
    for spec in sorted(added, key=added.__getitem__):
        budget -= added[spec]
        if budget < 0:
            yield spec


def _estimate(fused: Computation, machine: Cpu) -> _Estimate:
    """Rough and cheap: it takes every op to run at every point of the loops."""
    loops, nodes = loops_of(fused), fused.instructions
    arrays = [node.shape for node in (*fused.parameters, fused.root)]
    nbytes = sum(min(shape.nbytes, 4 * loops.volume) for shape in arrays)
    # Views cost little in good code, but plain loops divide for them.
    work = loops.volume * (sum(max(1, costs.price(machine, node)) for node in nodes) + 1)
    is_hero = isinstance(loops.leader, HEROES)
    least = costs.computing_ns(machine, loops.volume if is_hero else work / 2)
    least = max(least, costs.moving_ns(machine, nbytes))
    # Scalar sums would be taken in another order.
    is_sum = is_hero and not isinstance(loops.leader, UPDATES)
    scalar = float("inf") if is_sum else 2 * costs.instructions_ns(machine, work)
    quick = 2 * costs.computing_ns(machine, work)
    return _Estimate(machine.launch_ns + least, {Effort.SCALAR: scalar, Effort.QUICK: quick})
