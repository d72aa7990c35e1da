"""Ways to make a case smaller. Each leaves the case that it is given as it was."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from xla_py.debugging.cases import Case, outputs_of
from xla_py.debugging.watching import Watcher, values_of
from xla_py.errors import UnsupportedError
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.literal import Literal
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType
from xla_py.passes.constants import constant
from xla_py.passes.devices import needs_devices
from xla_py.passes.editing import element, make_tuple
from xla_py.passes.fusion.outlining import control_flow_computations
from xla_py.passes.inline_calls import inline_calls

AnyCase = TypeVar("AnyCase", bound=Case)

_PLUMBING = (ops.Tuple, ops.GetTupleElement)


def work(case: Case) -> list[Instruction]:
    """The entry's instructions, in order, but for those that only hold or pass on a value."""
    return [
        node
        for node in case.module.entry
        if not isinstance(node, (*_PLUMBING, ops.Parameter, ops.Constant, ops.AfterAll))
    ]


def _draft(case: AnyCase) -> tuple[AnyCase, dict[Instruction, Instruction]]:
    """A draft, and its twin of each instruction."""
    draft = case.draft()
    pairs = zip(case.module.computations, draft.module.computations, strict=True)
    return draft, {old: new for pair in pairs for old, new in zip(*pair, strict=True)}


def with_results(case: AnyCase, nodes: Sequence[Instruction]) -> AnyCase:
    draft, twins = _draft(case)
    results = [twins[node] for node in nodes]
    draft.module.entry.root = results[0] if len(results) == 1 else make_tuple(results)
    return draft.tidied()


def stopped_after(case: AnyCase, last: Instruction) -> AnyCase:
    """Gives what is needed after `last`. No other value is exposed, so most fusions stay."""
    nodes, root = work(case), case.module.entry.root
    done = dict.fromkeys(nodes[: nodes.index(last) + 1])
    for node in case.module.entry:
        if isinstance(node, ops.GetTupleElement) and node.operand in done:
            done[node] = None
    needed = {root}
    for node in reversed(case.module.entry.instructions):
        if node in needed and node not in done:
            needed.update(node.operands)
    return with_results(case, [node for node in done if node in needed] or [last])


def with_inputs(case: AnyCase, values: Mapping[Instruction, Any]) -> AnyCase:
    """Has parameters, which are given these values, in place of these instructions."""
    draft, twins = _draft(case)
    for node, value in values.items():
        if twins[node].parent:
            draft.module.entry.replace(twins[node], draft.given(value, node.shape, node.name))
    return draft.tidied()


def on_one_device(case: AnyCase, device: int) -> AnyCase:
    """Only for a case whose collectives have all been cut away."""
    if needs_devices(case.module):
        raise UnsupportedError("the devices still depend on each other")
    return replace(case, arguments=list(case.arguments_by_device()[device]), devices=1).draft()


def inlined(case: AnyCase) -> AnyCase:
    draft = case.draft()
    inline_calls(draft.module)
    return draft.tidied()


def entered(case: AnyCase, node: Instruction) -> AnyCase:
    """Is only what a call or a fusion runs, or the branch that a conditional takes."""
    operands, callees = values_of(case, node.operands), list(node.callees)
    if not isinstance(node, ops.Conditional):
        return _only(case, callees[0], operands)
    chosen = int(not operands[0]) if operands[0].dtype == np.bool_ else int(operands[0])
    chosen = chosen if 0 <= chosen < len(callees) else len(callees) - 1
    return _only(case, callees[chosen], [operands[chosen + 1]])


def states(case: Case, loop: ops.While, deadline: float = math.inf) -> Iterator[Any]:
    """The state before each trip, and the last one. It stops early at the deadline."""
    watcher, (state,) = Watcher(), values_of(case, loop.operands)
    while time.monotonic() < deadline:
        yield state
        with np.errstate(all="ignore"):
            if not watcher.call(loop.condition, [state]):
                return
            state = watcher.call(loop.body, [state])


def one_trip(case: AnyCase, loop: ops.While, part: Computation, trip: int) -> AnyCase:
    """Is only the loop's body or its condition, on the state before this trip."""
    return _only(case, part, [next(itertools.islice(states(case, loop), trip, None))])


def _only(case: AnyCase, callee: Computation, values: Sequence[Any]) -> AnyCase:
    draft, twins = _draft(case)
    pairs = zip(values, callee.parameters, strict=True)
    operands = [draft.given(value, parameter.shape, parameter.name) for value, parameter in pairs]
    twin = twins[callee.root].parent
    draft.module.entry.root = ops.Call(*operands, to_apply=twin, shape=callee.root.shape)
    return inlined(draft.tidied())


def with_trips(case: AnyCase, loop: ops.While, count: int) -> AnyCase:
    """Gives the state of `loop` after `count` trips."""
    draft, twins = _draft(case)
    twin = twins[loop]
    assert isinstance(twin, ops.While)
    start = make_tuple([constant(0, ElementType.S64), twin.operand])
    before, state = (ops.Parameter(number=0, shape=start.shape) for _ in range(2))
    test = ops.Compare(element(before, 0), constant(count, ElementType.S64), direction="LT")
    counter = ops.Add(element(state, 0), constant(1, ElementType.S64))
    trip = ops.Call(element(state, 1), to_apply=twin.body, shape=twin.shape)
    condition = Computation("counted_condition", [test])
    body = Computation("counted_body", [make_tuple([counter, trip])])
    draft.module.entry.root = element(ops.While(start, condition=condition, body=body), 1)
    return draft.tidied()


def bypassable(case: Case) -> list[Instruction]:
    """The instructions of loop bodies and branches for which an earlier value could stand."""
    return [
        node
        for computation in control_flow_computations(case.module)
        if computation is not case.module.entry
        for node in computation
        if not isinstance(node, _PLUMBING) and _stand_in(node)
    ]


def _stand_in(node: Instruction) -> Instruction | None:
    """An operand of its shape, or for a loop's next state, the present one."""
    assert node.parent is not None
    root, parameters = node.parent.root, node.parent.parameters
    is_body = isinstance(root, ops.Tuple) and [root.shape] == [p.shape for p in parameters]
    if is_body and node in root.operands:
        return element(parameters[0], root.operands.index(node))
    return next((x for x in node.operands if x.shape.identical(node.shape)), None)


def bypassed(case: AnyCase, nodes: Sequence[Instruction]) -> AnyCase:
    draft, twins = _draft(case)
    for node in (twins[node] for node in nodes):
        if node.parent and (stand_in := _stand_in(node)):
            node.parent.replace(node, stand_in)
    return draft.tidied()


def sizes(case: Case) -> set[int]:
    shapes = (leaf for node in case.module.entry for _, leaf in node.shape.leaves())
    return {size for shape in shapes for size in shape.dims}


def resized(case: AnyCase, size: int, kept: range) -> AnyCase:
    """Keeps a part of every dimension of this size. Where an op objects, it will not verify."""

    def shape_of(shape: Shape) -> Shape:
        if shape.is_tuple:
            return Shape.tuple_of(map(shape_of, shape.elements))
        dims = [len(kept) if n == size else n for n in shape.dims]
        return Shape(shape.element_type, dims, shape.layout, shape.dynamic)

    def value_of(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(value_of, value))
        if value is None or size not in np.shape(value):
            return value
        part = slice(kept.start, kept.stop)
        return value[tuple(part if n == size else slice(None) for n in value.shape)].copy()

    draft = case.draft()
    draft.arguments = list(value_of(case.arguments))
    for computation in draft.module.computations:
        for node in computation:
            shape = shape_of(node.shape)
            if isinstance(node, ops.CustomCall) and shape != node.shape:
                raise UnsupportedError("a custom call may rely on its sizes")
            node.shape = shape
            if isinstance(node, ops.Constant):
                node.literal = Literal(value_of(node.value), shape)
    return draft


def maker_of(case: Case, array: str = "") -> Instruction:
    """The instruction that makes the result array of this name, or else the last one."""
    node = case.module.entry.root
    for index in array.split(".")[1:]:
        node = node.operands[int(index)] if isinstance(node, ops.Tuple) else node
    node = outputs_of(node)[-1] if outputs_of(node) else node
    while isinstance(node, ops.GetTupleElement):
        node = node.operand
    return node
