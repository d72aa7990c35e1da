"""A plan's kernels, with the decisions that made each what it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from xla_py.hlo import ops
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import HEROES
from xla_py.hlo.ops.internal import Blocks
from xla_py.machine import Machine, costs
from xla_py.passes.fusion.accesses import Accesses
from xla_py.passes.fusion.blocking import Grain, nanoseconds_of
from xla_py.passes.planning.plan import Launch, Parts, Plan, launches_in, steps_in
from xla_py.support.units import duration

_WORK = (ops.Elementwise, ops.Transpose, ops.Gather, ops.Pad, ops.Concatenate, ops.Copy, *HEROES)


def estimated_ns(kernel: Blocks, machine: Machine, cores: int) -> float:
    """For one launch."""
    grains = [Grain(Accesses(fusion.calls), machine) for fusion in kernel.fusions]
    starting = machine.launch_ns * len(grains)
    return starting + costs.shared_ns(machine, nanoseconds_of(grains), kernel.blocks, cores)


def describe(fusion: Instruction) -> str:
    assert isinstance(fusion, ops.Fusion)
    opcodes = dict.fromkeys(node.opcode for node in fusion.calls if isinstance(node, _WORK))
    return f"{fusion.shape.without_layouts()} {' '.join(opcodes)}"


def print_decisions(
    plan: Plan, machine: Machine, later: Callable[[Launch, ops.Fusion], Iterable[Decision]]
) -> str:
    lines = ["Times are estimates for one core, unless they name more."]
    for step in steps_in(plan.steps):
        if isinstance(step, Parts):
            lines += ("", f"loop {step.node.name}")
            lines += (f"  {_line(decision)}" for decision in step.node.decisions)
    for kernel, launch in {launch.kernel: launch for launch, _ in launches_in(plan.steps)}.items():
        estimate = duration(estimated_ns(kernel, machine, 1) / 1e9)
        lines += ("", f"kernel {kernel.name}: {estimate}")
        lines += (f"  {_line(decision)}" for decision in kernel.decisions)
        for fusion in kernel.fusions:
            lines.append(f"  fusion {fusion.name}: {describe(fusion)}")
            decisions = (*fusion.decisions, *later(launch, fusion))
            lines += dict.fromkeys(f"    {_line(decision)}" for decision in decisions)
    return "\n".join(lines) + "\n"


def _line(decision: Decision) -> str:
    rival = f", rather than {_option(decision.rejected)}" if decision.rejected else ""
    reason = f": {decision.reason}" if decision.reason else ""
    return f"{decision.subject}: {_option(decision.chosen)}{rival}{reason}"


def _option(option: Option) -> str:
    action, nanoseconds = option
    return action if nanoseconds is None else f"{action} ({duration(nanoseconds / 1e9)})"
