"""Reads a plan as a story: which instruction's array is in which buffer at each step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import outputs_of
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Blocks
from xla_py.hlo.shape import Shape, ShapeIndex
from xla_py.passes.fusion.wrapping import result_of
from xla_py.passes.planning.plan import (
    Buffer,
    Call,
    Conditional,
    Launch,
    LiveArray,
    Move,
    Parts,
    Plan,
    Space,
    Step,
    While,
)


class Content(NamedTuple):
    """One array of an instruction's result."""

    node: Instruction
    path: ShapeIndex
    shape: Shape
    is_copy: bool = False

    @property
    def name(self) -> str:
        element = f"{{{','.join(map(str, self.path))}}}" if self.path else ""
        return "copy of " * self.is_copy + self.node.name + element


class Moment(NamedTuple):
    """A step that does work."""

    time: int
    step: Launch | Call | Parts | Move
    inside: tuple[str, ...]
    """The loops and branches around it, outermost first."""


class Usage:
    def __init__(self, module: Module, plan: Plan) -> None:
        module.name_uniquely()
        self.plan = plan
        self.arguments = [leaf for node in module.entry.parameters for leaf in _contents(node)]
        self.arena = [buffer for buffer in plan.buffers if buffer.place.space is Space.ARENA]
        self.moments: list[Moment] = []
        self._contents: dict[LiveArray, Content] = {}
        self._buffers = {value: buffer for buffer in plan.buffers for value in buffer.values}
        for buffer in plan.buffers:
            if buffer.place.space is Space.ARGUMENT:
                first = min(buffer.values, key=lambda value: value.born)
                self._contents[first] = self.arguments[buffer.place.number]
        self._follow(plan.steps, ())

    def arena_bytes(self) -> list[int]:
        """For each moment, the bytes of the arena that are spoken for."""
        changes = [0] * (max((buffer.end for buffer in self.plan.buffers), default=0) + 2)
        for buffer in self.arena:
            changes[buffer.start] += buffer.nbytes
            changes[buffer.end + 1] -= buffer.nbytes
        totals = list(accumulate(changes))
        return [totals[min(moment.time, len(totals) - 1)] for moment in self.moments]

    def content(self, buffer: Buffer, time: int) -> Content | None:
        """What was last put in a buffer by then, or else what first will be. Not for constants."""
        known = [value for value in buffer.values if value in self._contents]
        nearest = min(known, key=lambda v: (v.born > time, abs(v.born - time)), default=None)
        return self._contents[nearest] if nearest else None

    def name(self, moment: Moment) -> str:
        if node := instruction_of(moment.step):
            return node.name
        assert isinstance(moment.step, Move)
        copied = self._contents.get(moment.step.target)
        return copied.name if copied else "copy of a constant"

    def _follow(self, steps: Sequence[Step], inside: tuple[str, ...]) -> None:
        for step in steps:
            match step:
                case Launch() | Call() | Parts():
                    self._run(step, inside)
                case Move(source, target):
                    content = self._contents.get(source)
                    if content := content or self.content(self._buffers[source], target.born):
                        is_copy = content.is_copy or source.place != target.place
                        self._contents[target] = content._replace(is_copy=is_copy)
                    if not step.is_void:
                        self.moments.append(Moment(target.born, step, inside))
                case While(condition, _, body):
                    self._follow(condition, (*inside, "loop condition"))
                    self._follow(body, (*inside, "loop body"))
                case Conditional(_, _, branches):
                    for number, branch in enumerate(branches):
                        self._follow(branch, (*inside, f"branch {number}"))

    def _run(self, step: Launch | Call | Parts, inside: tuple[str, ...]) -> None:
        node, operands, results = _parts(step)
        self._contents.update(zip(results, _contents(node), strict=True))
        # An array that is updated in place was handed over just before the step.
        times = [value.born + 1 for value in operands] + [value.born for value in results]
        previous = self.moments[-1].time if self.moments else 0
        self.moments.append(Moment(max(previous + 1, *times, 0), step, inside))


def instruction_of(step: Launch | Call | Parts | Move) -> Instruction | None:
    return None if isinstance(step, Move) else _parts(step)[0]


def _parts(
    step: Launch | Call | Parts,
) -> tuple[Instruction, Sequence[LiveArray], Sequence[LiveArray]]:
    if isinstance(step, Launch):
        return step
    if isinstance(step, Parts):
        return step.node, step.operands, step.results
    node, buffers = step
    inputs = len(buffers) - len(_contents(node))
    return node, buffers[:inputs], buffers[inputs:]


def _contents(node: Instruction) -> list[Content]:
    if isinstance(node, Blocks):  # The fusion that writes an array says more than its kernel does.
        outputs = [(*result_of(output), output.shape) for output in outputs_of(node.calls)]
        return [Content(n, (i,) * n.shape.is_tuple, shape) for n, i, shape in outputs]
    return [Content(node, path, leaf) for path, leaf in node.shape.leaves()]


def print_plan(module: Module, plan: Plan) -> str:
    """The steps, with the places that each reads and writes, and then the arena's buffers."""
    usage = Usage(module, plan)
    lines = [f"arena: {plan.arena_bytes} bytes"]
    lines += (f"result[{r}] takes argument[{a}]" for r, a in sorted(plan.donations.items()))
    times = {id(moment.step): moment.time for moment in usage.moments}
    lines += ("", "  time  step", *_step_lines(plan.steps, times, ""))
    lines += ("", "      offset        bytes   from     to  first holds")
    for buffer in sorted(usage.arena, key=lambda buffer: (buffer.start, buffer.place.number)):
        content = usage.content(buffer, buffer.start)
        holds = f"{content.name} {content.shape}" if content else "a constant"
        lines.append(
            f"{buffer.place.number:12} {buffer.nbytes:12} {buffer.start:6} {buffer.end:6}  {holds}"
        )
    return "\n".join(lines) + "\n"


def _step_lines(steps: Sequence[Step], times: dict[int, int], indent: str) -> Iterator[str]:
    def places(values: Sequence[LiveArray]) -> str:
        return ", ".join(str(value.place) for value in values)

    for step in steps:
        margin, deeper = f"{times.get(id(step), ''):6}  {indent}", indent + "  "
        match step:
            case Launch() | Call() | Parts():
                node, operands, results = _parts(step)
                yield f"{margin}{places(results)} = {node.opcode} {node.name}({places(operands)})"
                if isinstance(step, Parts):
                    each = (
                        f"each of {step.node.count}, in an arena of {step.plan.arena_bytes} bytes"
                    )
                    yield f"{'':6}  {deeper}{each}:"
                    yield from _step_lines(step.plan.steps, times, deeper + "  ")
            case Move(source, target) if not step.is_void:
                yield f"{margin}{target.place} = copy({source.place}), {source.nbytes} bytes"
            case While(condition, predicate, body):
                yield f"{margin}loop:"
                yield from _step_lines(condition, times, deeper)
                yield f"{margin}  leave unless {predicate.place}"
                yield from _step_lines(body, times, deeper)
            case Conditional(selector, _, branches):
                for number, branch in enumerate(branches):
                    yield f"{margin}branch {number} on {selector.place}:"
                    yield from _step_lines(branch, times, deeper)
