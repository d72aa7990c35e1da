"""An interpreter that knows where it is, and lets a subclass see or change each step."""

from __future__ import annotations

import copy
import itertools
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from xla_py.backends.interpreter.driver import Interpreter, call_checked
from xla_py.backends.interpreter.replicas import Replica, on_each_device
from xla_py.backends.interpreter.values import as_result
from xla_py.debugging.cases import Case
from xla_py.hlo import ops
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Blocks
from xla_py.hlo.stacks import stacked

Function = Callable[..., Any]


class Frame(NamedTuple):
    """A call, fusion, conditional or loop that is running. Trips count from 0."""

    caller: Instruction
    trip: int | None = None


class Watcher(Interpreter):
    """It follows control flow. A scalar computation is part of the step that applies it."""

    def __init__(self, deadline: float = math.inf, most_trips: float = math.inf) -> None:
        """Loops raise `TimeoutError` past `deadline`, on the monotonic clock, or `most_trips`."""
        super().__init__()
        self.frames: list[Frame] = []
        self.plain = Interpreter()
        self.trips = 0
        """Of all loops together."""
        self._deadline, self._most_trips = deadline, most_trips

    def run(self, case: Case) -> Any:
        entry = case.module.entry

        def run(watcher: Watcher, arguments: Sequence[Any]) -> Any:
            result = call_checked(watcher, entry, arguments)
            return as_result(result, entry.root.shape.without_layouts())

        results = self.on_each_device(case, run)
        return stacked(results) if case.devices > 1 else results[0]

    def on_each_device(self, case: Case, run: Callable[[Self, Sequence[Any]], Any]) -> list[Any]:
        """Several devices have a shallow copy of this watcher each, so its lists are shared."""
        arguments, twins = case.arguments_by_device(), []
        if case.devices == 1:
            return [run(self, case.arguments)]

        def run_twin(replica: Replica) -> Any:
            twins.append(twin := copy.copy(self))
            Interpreter.__init__(twin, replica._cancellation)
            twin.plain, twin.frames = replica, []
            return run(twin, arguments[replica.device])

        results = on_each_device(Grid.of(case.module), run_twin)
        for twin in twins:
            self.absorb(twin)
        return results

    def absorb(self, twin: Self) -> None:
        self.trips = max(self.trips, twin.trips)

    def step(self, node: Instruction, function: Function, *operands: Any) -> Any:
        """The value of an instruction that is not control flow; `function` is its meaning."""
        return function(*operands)

    def _function_of(self, node: Instruction) -> Function:
        if isinstance(node, ops.While):
            return partial(self._loop, node)
        if isinstance(node, ops.Call | ops.Fusion | ops.Conditional) and type(node) is not Blocks:
            return partial(self._enter, node)
        return partial(self.step, node, self.plain._function_of(node))

    def _enter(self, node: ops.Caller, *operands: Any) -> Any:
        self.frames.append(Frame(node))
        result = node.evaluate_with(self, *operands)
        self.frames.pop()
        return result

    def _loop(self, node: ops.While, state: Any) -> Any:
        self.frames.append(Frame(node))
        for trip in itertools.count():
            if time.monotonic() > self._deadline or self.trips > self._most_trips:
                raise TimeoutError(f"{node.name} is still running after {trip} trips")
            self.frames[-1] = Frame(node, trip)
            if not self.call(node.condition, [state]):
                break
            state = self.call(node.body, [state])
            self.trips += 1
        self.frames.pop()
        return state


def values_of(case: Case, nodes: Sequence[Instruction], deadline: float = math.inf) -> Any:
    """What the interpreter gives for each of these instructions of the entry."""
    probe = case.draft()
    twins = dict(zip(case.module.entry, probe.module.entry, strict=True))
    probe.module.entry.root = ops.Tuple(*(twins[node] for node in nodes))
    return Watcher(deadline).run(probe)
