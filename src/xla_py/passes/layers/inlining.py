"""Copies the steps of the layers' computation to each of its calls, stage by stage."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping, Sequence

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Blocks, Layer
from xla_py.passes.dce import remove_dead
from xla_py.passes.editing import element
from xla_py.passes.fusion.outlining import metadata_of
from xla_py.passes.inline_calls import CONTROL_FLOW

_Origins = Mapping[Hashable, Sequence[Instruction]]
"""For each place in the first layer's source, the instruction that every layer had there."""


def without_layers(computation: Computation) -> Computation:
    order = computation.instructions
    stacks = {node.body: node.originals for node in order if isinstance(node, Layer)}
    if not stacks:
        return computation
    origins = {body: {_origin(role[0]): role for role in stack} for body, stack in stacks.items()}
    result = Computation(computation.name)
    calls: dict[tuple[Computation, int], _Call] = {}
    copies: dict[Instruction, Instruction] = {}
    for node in order:
        if isinstance(node, Layer):
            if (key := (node.body, node.number)) not in calls:
                calls[key] = _Call(node, origins[node.body], result)
            copies[node] = calls[key].run(node, [copies[x] for x in node.operands])
        else:
            copies[node] = result.add(_copy(node, copies))
    result.root = copies[computation.root]
    remove_dead(result)
    return result


class _Call:
    def __init__(self, stage: Layer, origins: _Origins, target: Computation) -> None:
        self._number, self._origins, self._target = stage.number, origins, target
        self._parameters, self._root = stage.body.parameters, stage.body.root
        self._steps = deque(
            x for x in stage.body if x is not self._root and not isinstance(x, ops.Parameter)
        )
        self._copies: dict[Instruction, Instruction] = {}

    def run(self, stage: Layer, operands: Sequence[Instruction]) -> Instruction:
        """Adds the steps up to the barrier of a later stage, and gives this one's results."""
        copies, steps = self._copies, self._steps
        copies.update(zip(self._parameters, operands, strict=False))
        while steps and all(operand in copies for operand in steps[0].operands):
            step = steps.popleft()
            if isinstance(step, ops.OptBarrier):
                copies[step] = copies[step.operand]
            else:
                copies[step] = self._target.add(_copy(step, copies))
                if not isinstance(step, ops.GetTupleElement):
                    self._make_own(copies[step])
        results = self._root.operands[stage.first :][: len(stage.shape.elements)]
        return ops.Tuple(*(copies[x] for x in results), shape=stage.shape)

    def _make_own(self, node: Instruction) -> None:
        """Planning tells kernels apart by their instructions, and a profile by their names."""
        if role := self._origins.get(_origin(node)):
            own = role[self._number]
            node.location, node.annotations = own.location, metadata_of(own)
            if node.name == role[0].name:
                node.name = own.name
        if isinstance(node, (Blocks, *CONTROL_FLOW)):
            node.retarget({callee: callee.clone() for callee in node.callees})
            for callee in node.callees:
                for inner in callee:
                    if inner._callee_attributes:
                        self._make_own(inner)


def _copy(node: Instruction, copies: Mapping[Instruction, Instruction]) -> Instruction:
    if isinstance(node, ops.GetTupleElement):
        return element(copies[node.operand], node.index)
    return node.clone([copies[operand] for operand in node.operands])


def _origin(node: Instruction) -> Hashable:
    return node.location, metadata_of(node)
