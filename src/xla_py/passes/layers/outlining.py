"""Replaces equal layers with calls of one computation, if that costs next to no run time.

A layer and its gradient are fused together, though all later layers run between them. So a call
has *stages*. In the computation, a barrier makes each stage's inputs wait for the results before.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation, post_order
from xla_py.hlo.indexing import VIEWS
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import UPDATES, Loops
from xla_py.hlo.ops.internal import Contract, Layer
from xla_py.hlo.shape import Shape
from xla_py.machine import Machine, costs
from xla_py.passes.dce import remove_dead
from xla_py.passes.editing import element, make_tuple
from xla_py.passes.fusion.outlining import is_literal
from xla_py.passes.layers.matching import Role, Stack, are_alike, is_fusible

_MAX_COPIED_DEPTH = 6


def outline(computation: Computation, stack: Stack, machine: Machine) -> bool:
    layers = _Layers(computation, stack)
    return layers.is_cheap_to_cut(machine) and layers.replace()


class _Layers:
    def __init__(self, computation: Computation, stack: Stack) -> None:
        self._computation, self._stack = computation, stack
        self._operands: dict[Role, list[Role]] = {}
        """For each role that the body computes, operands first."""
        self._inputs: dict[Role, None] = {}
        members = set(stack)
        for role in stack:
            self._include(role, members)
        self._number_of = {node: i for role in stack for i, node in enumerate(role)}
        self._outputs = self._find_outputs()

    def _include(self, role: Role, members: set[Role]) -> None:
        operands: list[Role] = list(zip(*[node.operands for node in role], strict=True))
        for operand in operands:
            if operand in self._operands or operand in self._inputs:
                continue
            if operand not in members and _is_worth_copying(operand):
                self._include(operand, members)
            else:
                self._inputs[operand] = None
        self._operands[role] = operands

    def _find_outputs(self) -> list[Role]:
        passed = {node for role in self._inputs for node in role}
        passed.add(self._computation.root)
        number_of = self._number_of
        return [
            role
            for role in self._stack
            if any(
                node in passed or any(user not in number_of for user in node.users) for node in role
            )
        ]

    def is_cheap_to_cut(self, machine: Machine) -> bool:
        if not all(role[0].shape.is_array for role in (*self._inputs, *self._outputs)):
            return False
        seams = dict.fromkeys(role[-1] for role in self._inputs if role[0] is not role[1])
        seams.update(dict.fromkeys(role[0] for role in self._outputs))
        added = machine.fork_ns + sum(_storing_ns(node, machine) for node in seams)
        work = sum(_multiplications(role[0]) for role in self._stack)
        read = sum(role[0].shape.nbytes for role in self._inputs if not is_fusible(role[0]))
        usual = costs.computing_ns(machine, work) + read / machine.memory_bytes_per_ns
        return added <= machine.max_seam_share * usual

    def replace(self) -> bool:
        """False, with nothing changed, if some layer's stages would wait for one another."""
        order = self._computation.instructions
        inputs, outputs = self._stages(order)
        body = self._body(inputs, outputs)
        calls: list[Layer] = []
        results: dict[Instruction, Instruction] = {}
        for number in range(len(self._stack[0])):
            operands: list[Instruction] = []
            first = 0
            for given, made in zip(inputs, outputs, strict=True):
                operands += [role[number] for role in given]
                shape = Shape.tuple_of(role[0].shape for role in made)
                call = Layer(*operands, shape=shape, body=body, number=number, first=first)
                call.originals, first = self._stack, first + len(made)
                calls.append(call)
                results.update((role[number], element(call, i)) for i, role in enumerate(made))
        return _substitute(self._computation, order, self._number_of.keys(), results)

    def _stages(self, order: Sequence[Instruction]) -> tuple[list[list[Role]], list[list[Role]]]:
        """The inputs and the outputs of each, as a layer in the middle has them."""
        number = len(self._stack[0]) // 2
        own = {role[number]: role for role in self._stack}
        stage_of: dict[Role, int] = {}
        earliest: dict[Instruction, int] = {}
        """The first stage that can be given the value, unless that is 0."""

        def stage(role: Role) -> int:
            if role not in stage_of:
                operands = self._operands.get(role)
                stages = (
                    [earliest.get(role[number], 0)] if operands is None else map(stage, operands)
                )
                stage_of[role] = max(stages, default=0)
            return stage_of[role]

        latest = 0
        for node in order:
            if node in own:  # What could run sooner does not: its result would wait in memory.
                latest = stage_of[own[node]] = max(latest, stage(own[node]))
                earliest[node] = latest + 1
            elif waits := [earliest[x] for x in node.operands if x in earliest]:
                earliest[node] = max(waits)
        inputs: list[list[Role]] = [[] for _ in range(latest + 1)]
        outputs: list[list[Role]] = [[] for _ in inputs]
        for role in self._inputs:
            inputs[stage(role)].append(role)
        awaited = {node for role in self._inputs for node in role}
        for role in self._outputs:
            is_final = awaited.isdisjoint(role) and all(map(self._is_only_returned, role))
            outputs[-1 if is_final else stage(role)].append(role)
        return inputs, outputs

    def _is_only_returned(self, node: Instruction) -> bool:
        root = self._computation.root
        return all(user is root or user in self._number_of for user in node.users)

    def _body(self, inputs: Sequence[list[Role]], outputs: Sequence[list[Role]]) -> Computation:
        given = [role for stage in inputs for role in stage]
        parameters = {
            role: ops.Parameter(number=i, shape=role[0].shape, name=role[0].name)
            for i, role in enumerate(given)
        }
        body = Computation("layer", parameters.values())
        copies: dict[Role, Instruction] = {role: parameters[role] for role in inputs[0]}
        ends = {made[-1]: i for i, made in enumerate(outputs[:-1]) if made}

        def needs(role: Role) -> list[Role]:
            return self._operands.get(role) or [*chain(*outputs[: stage_of.get(role, 0)])]

        stage_of = {role: i for i, stage in enumerate(inputs) for role in stage}
        starts = [
            each
            for role in self._operands
            for each in (role, *(inputs[ends[role] + 1] if role in ends else ()))
        ]
        for role in post_order(starts, needs):
            if role in self._operands:
                copies[role] = body.add(role[0].clone([copies[x] for x in self._operands[role]]))
            elif role not in copies:
                waiting = inputs[stage_of[role]]
                both = make_tuple(
                    [*map(parameters.__getitem__, waiting), *map(copies.__getitem__, needs(role))]
                )
                barrier = ops.OptBarrier(both, shape=both.shape)
                copies.update((x, body.add(element(barrier, i))) for i, x in enumerate(waiting))
        body.root = make_tuple([copies[role] for stage in outputs for role in stage])
        return body


def _is_worth_copying(role: Role, depth: int = 0) -> bool:
    """Whether fusion would compute it where it is read, as it does a broadcast or a mask."""
    node = role[0]
    if not all(other is node or are_alike(node, other) for other in role):
        return False
    if is_literal(node) or isinstance(node, ops.Broadcast | ops.Iota):
        return True
    is_cheap = isinstance(node, ops.Reshape | ops.Compare | ops.Select | ops.Convert | ops.Add)
    if depth == _MAX_COPIED_DEPTH or not (is_cheap or isinstance(node, ops.And | ops.Or | ops.Not)):
        return False
    operands = zip(*[each.operands for each in role], strict=True)
    return all(_is_worth_copying(operand, depth + 1) for operand in operands)


def _storing_ns(node: Instruction, machine: Machine) -> float:
    is_stored = isinstance(node, UPDATES) or not all(map(is_fusible, (node, *node.users)))
    passes = 3 if isinstance(node, VIEWS) and not is_fusible(node.operands[0]) else 1  # A copy.
    return 0 if is_stored else passes * costs.moving_ns(machine, node.shape.nbytes)


def _multiplications(node: Instruction) -> int:
    if isinstance(node, Contract):
        return Loops(node).volume
    return costs.multiplications(node) if isinstance(node, ops.Dot | ops.Convolution) else 0


def _substitute(
    computation: Computation,
    order: Sequence[Instruction],
    replaced: Iterable[Instruction],
    results: dict[Instruction, Instruction],
) -> bool:
    """Puts the results in the place of the replaced instructions, unless that makes a cycle."""

    def operands(node: Instruction) -> list[Instruction]:
        return [results.get(x, x) for x in node.operands]

    gone = set(replaced)
    starts = [results.get(node, node) for node in order if node in results or node not in gone]
    new_order = post_order(starts, operands)
    seen: set[Instruction] = set()
    for node in new_order:
        if not seen.issuperset(operands(node)):
            return False
        seen.add(node)
    root = computation.root
    for node in new_order:
        if node.parent is None:
            node.operands = tuple(operands(node))
            computation.add(node)
        elif not gone.isdisjoint(node.operands):
            computation.set_operands(node, operands(node))
    computation.root = results.get(root, root)
    remove_dead(computation)
    computation.reorder([node for node in new_order if node.parent is computation])
    return True
