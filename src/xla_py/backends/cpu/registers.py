"""Finds the small loop state that can live in registers instead of in the arena."""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo.iteration import outputs_of
from xla_py.passes.fusion.wrapping import Result, result_of, results_of
from xla_py.passes.planning.arena import ALIGNMENT
from xla_py.passes.planning.plan import (
    Call,
    Conditional,
    Launch,
    LiveArray,
    Move,
    Parts,
    Space,
    Step,
    While,
    without_void_moves,
)

Slot = tuple[int, int]
"""An offset in the arena and a size."""


def slot_of(value: LiveArray, machine: Cpu) -> Slot | None:
    assert value.place is not None
    is_small = 0 < value.nbytes <= machine.register_array_bytes
    is_ours = value.place.space is Space.ARENA
    return (value.place.number, value.nbytes) if is_small and is_ours else None


def is_tiny(launch: Launch, machine: Cpu) -> bool:
    """Whether a kernel is so brief that calling it and passing through memory would show."""
    kernel = launch.kernel
    updated = {alias.output_path for alias in kernel.output_to_operand_aliasing}
    written = (leaf.nbytes for path, leaf in kernel.shape.leaves() if path not in updated)
    return kernel.blocks == 1 and max(written, default=0) <= machine.register_array_bytes


def spare_bytes(launch: Launch, machine: Cpu) -> dict[Result, int]:
    """The padding after each short array of our own. A load waits long for a masked store, so a
    loop's state is moved by whole vectors."""
    kernel = launch.kernel
    if kernel.blocks > 1:
        return {}
    sizes = {
        result: shape.nbytes
        for fusion in kernel.fusions
        for result, (_, shape) in zip(results_of(fusion), fusion.shape.leaves(), strict=True)
    }
    results = map(result_of, (*kernel.calls.parameters, *outputs_of(kernel.calls)))
    for result, value in zip(results, (*launch.operands, *launch.results), strict=True):
        assert value.place is not None
        sizes[result] = value.nbytes if value.place.space is Space.ARENA else 0
    short = {result: n for result, n in sizes.items() if n <= machine.register_array_bytes}
    return {result: padding_of(n) for result, n in short.items() if padding_of(n)}


def padding_of(nbytes: int) -> int:
    """A power of two is whole vectors already."""
    return -nbytes % ALIGNMENT if nbytes & nbytes - 1 else 0


def private_slots(loop: While, machine: Cpu) -> set[Slot]:
    """The slots that a loop's tiny kernels use, but for those of steps in other functions."""
    wanted: set[Slot | None] = set()
    shared: set[Slot | None] = {None}

    def visit(steps: Sequence[Step], is_here: bool) -> None:
        steps = without_void_moves(steps)
        is_here = is_here and len(steps) <= machine.max_steps
        for step in steps:
            values: Sequence[LiveArray] = ()
            match step:
                case Launch():
                    values = (*step.operands, *step.results)
                    if is_tiny(step, machine):
                        wanted.update(slot_of(value, machine) for value in values)
                case Call():
                    values = step.buffers
                case Parts():
                    values = (*step.operands, *step.results)
                case Move():
                    values = step
                case While():
                    values = [step.predicate]
                    visit(step.condition, is_here)
                    visit(step.body, is_here)
                case Conditional():
                    values = [step.selector]
                    for branch in step.branches:
                        visit(branch, is_here)
            if not is_here:
                shared.update(slot_of(value, machine) for value in values)

    visit([loop], True)
    return {slot for slot in wanted - shared if slot}
