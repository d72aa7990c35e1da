"""Replaces calls, fusions and composites with the instructions that they call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Parts
from xla_py.passes.dce import drop_uncalled_computations
from xla_py.passes.editing import laid_out_as
from xla_py.passes.registry import register

_INLINED = (ops.Call, ops.Fusion)
CONTROL_FLOW = (ops.While, ops.Conditional, Parts)


@register("inline-calls")
def inline_calls(module: Module) -> bool:
    """Leaves no call or fusion, and gives each while and conditional computations of its own."""
    changed = drop_uncalled_computations(module)
    owners = _Owners(module.entry)
    for computation in owners.queue:
        changed |= inline_into(computation)
        changed |= owners.claim_callees(computation)
    return changed


def unshare_control_flow(module: Module) -> bool:
    """Copies computations until a while or conditional can change its own and affect no other."""
    owners = _Owners(module.entry)
    changed = False
    for computation in owners.queue:
        changed |= owners.claim_callees(computation)
    return changed


class _Owners:
    """Visits computations from the entry down, and copies those that may not be shared."""

    def __init__(self, entry: Computation) -> None:
        self.queue = [entry]
        self._is_private = {entry: True}

    def claim_callees(self, computation: Computation) -> bool:
        copied = False
        for node in computation:
            for key in node._callee_attributes:
                old = getattr(node, key)
                private = isinstance(node, CONTROL_FLOW)
                if isinstance(old, tuple):
                    setattr(node, key, tuple(self._claim(callee, private) for callee in old))
                elif old is not None:
                    setattr(node, key, self._claim(old, private))
                copied |= getattr(node, key) != old
        return copied

    def _claim(self, callee: Computation, private: bool) -> Computation:
        if callee in self._is_private:
            if not (private or self._is_private[callee]):
                return callee
            callee = callee.clone()
        self._is_private[callee] = private
        self.queue.append(callee)
        return callee


def inline_into(computation: Computation) -> bool:
    nodes = computation.instructions
    if not any(isinstance(node, _INLINED) for node in nodes):
        return False
    computation.root = computation.root  # Or the last instruction added would become the root.
    order: list[Instruction] = []
    for node in nodes:
        if isinstance(node, _INLINED):
            (callee,) = node.callees
            result = _copy_body(callee, node.operands, computation, order)
            computation.replace(node, _add(laid_out_as(result, node.shape), computation, order))
        else:
            order.append(node)
    computation.reorder([node for node in order if node.parent is computation])
    return True


def _copy_body(
    callee: Computation,
    arguments: Sequence[Instruction],
    target: Computation,
    order: list[Instruction],
) -> Instruction:
    """Copies from the outermost call inwards, so each instruction is copied once at any depth."""

    def enter(body: Computation, values: Sequence[Instruction]) -> _Frame:
        bound: dict[Instruction, Instruction] = {
            parameter: _add(laid_out_as(value, parameter.shape), target, order)
            for parameter, value in zip(body.parameters, values, strict=True)
        }
        return body, iter(body), bound

    frames = [enter(callee, arguments)]
    calls: list[Instruction] = []
    while True:
        body, nodes, copies = frames[-1]
        for node in nodes:
            if node in copies:
                continue
            operands = [copies[operand] for operand in node.operands]
            if isinstance(node, _INLINED):
                calls.append(node)
                frames.append(enter(next(node.callees), operands))
                break
            copies[node] = target.add(node.clone(operands))
            order.append(copies[node])
        else:
            frames.pop()
            if not frames:
                return copies[body.root]
            call = calls.pop()
            frames[-1][2][call] = _add(laid_out_as(copies[body.root], call.shape), target, order)


_Frame = tuple[Computation, Iterator[Instruction], dict[Instruction, Instruction]]
"""A computation being copied, the instructions still to copy, and the copies so far."""


def _add(node: Instruction, target: Computation, order: list[Instruction]) -> Instruction:
    if node.parent is None:
        order += target._adopt(node)
    return node


def applied(callee: Computation, arguments: Sequence[Instruction]) -> Instruction:
    """The result of `callee`, as unattached instructions for a rule to return.

    A side effect need not lead to the root, so a callee that has one stays a call.
    """
    if callee.has_side_effect:
        return ops.Call(*arguments, to_apply=callee, shape=callee.root.shape)
    copies: dict[Instruction, Instruction] = {
        parameter: laid_out_as(argument, parameter.shape)
        for parameter, argument in zip(callee.parameters, arguments, strict=True)
    }
    for node in callee:
        if node not in copies:
            copies[node] = node.clone([copies[operand] for operand in node.operands])
    return copies[callee.root]
