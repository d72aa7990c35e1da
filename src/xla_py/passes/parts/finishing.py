"""Recognises a batched `while`, whose finished problems stand still until the last has finished."""

from __future__ import annotations

import operator
from collections.abc import Hashable

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.machine import Machine
from xla_py.passes.combiners import operator_of
from xla_py.passes.constants import uniform_number
from xla_py.passes.fusion.outlining import signature_of
from xla_py.passes.loops.state import read_index
from xla_py.passes.sparse.places import place_of

_MOVES = (ops.Broadcast, ops.DynamicSlice, ops.Gather, ops.Reshape, ops.Slice, ops.Transpose)

_Known = Instruction | bool
"""What a value equals: another, or one truth in all its elements."""


def waits_for_the_last(loop: ops.While, machine: Machine) -> bool:
    """Whether it runs while any of some flags is set, and a trip with none changes nothing."""
    test, body = loop.condition.root, loop.body
    if not isinstance(test, ops.Reduce) or operator_of(test.to_apply) is not ops.Or:
        return False
    if uniform_number(test.inits[0]) is not False or not isinstance(body.root, ops.Tuple):
        return False
    keys: dict[Hashable, int] = {}
    flags, numbers = _numbered(loop.condition, keys)[test.operand], _numbered(body, keys)
    known: dict[Instruction, _Known] = {}
    for node in body:
        if numbers[node] == flags:
            known[node] = False
        elif _writes_back(node, known, machine):
            known[node] = known[node.operands[0]]
        else:
            known[node] = _simplified(node, [known[operand] for operand in node.operands])
    (state,) = body.parameters

    def stands_still(index: int, value: _Known) -> bool:
        if isinstance(value, bool):  # The flags themselves may be carried.
            return not value and keys.get((ops.Parameter, index)) == flags
        return read_index(value, state) == index

    return all(stands_still(i, known[value]) for i, value in enumerate(body.root.operands))


def _numbered(computation: Computation, keys: dict[Hashable, int]) -> dict[Instruction, int]:
    """Values that are computed alike from the state get one number."""
    (state,), numbers = computation.parameters, dict[Instruction, int]()
    for node in computation:
        key: Hashable = ops.Parameter, read_index(node, state)
        if read_index(node, state) is None:
            key = signature_of(node), *[numbers[operand] for operand in node.operands]
        numbers[node] = keys.setdefault(key, len(keys))
    return numbers


def _writes_back(node: Instruction, known: dict[Instruction, _Known], machine: Machine) -> bool:
    """Whether it updates an array with what that has there already."""
    if isinstance(node, ops.Scatter) and node.to_apply.root is node.to_apply.parameters[1]:
        values = known[node.updates[0]]
    elif isinstance(node, ops.DynamicUpdateSlice):
        values = known[node.update]
    else:
        return False
    if isinstance(values, bool) or not (place := place_of(node, machine)):
        return False
    there = place.read(node.operands[0])
    sources = ([known[operand] for operand in each.operands] for each in (values, there))
    return signature_of(values) == signature_of(there) and operator.eq(*sources)


def _simplified(node: Instruction, operands: list[_Known]) -> _Known:
    match node, *operands:
        case ops.Select(), bool(holds), if_true, if_false:
            return if_true if holds else if_false
        case ops.Not(), bool(holds):
            return not holds
        case (ops.And() | ops.Or(), bool(holds), other) | (
            ops.And() | ops.Or(),
            other,
            bool(holds),
        ):
            return other if holds == isinstance(node, ops.And) else holds
        case _, bool(holds), *_ if isinstance(node, _MOVES):
            return holds
    return node
