"""Orders instructions so that arrays can be overwritten in place."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.passes.fusion.outlining import control_flow_computations
from xla_py.passes.planning.aliases import producer_of, unaliased
from xla_py.passes.planning.freeing import freeing_early
from xla_py.passes.registry import register

_MAX_READERS = 64


@register("order-steps")
def order_steps(module: Module) -> bool:
    """Runs early what frees memory, and an array's readers before whatever overwrites it."""
    computations = control_flow_computations(module)
    bodies = {node.body for c in computations for node in c if isinstance(node, ops.While)}
    changed = False
    for computation in computations:
        before = computation.instructions
        order = _ordered(
            freeing_early(computation), before_overwrites(computation, computation in bodies)
        )
        computation.reorder(order)
        changed |= order != before
    return changed


def before_overwrites(
    computation: Computation, is_body: bool
) -> Iterator[tuple[Instruction, Instruction]]:
    """Pairs that had better run in this order."""
    overwrites = [(node, array) for node in computation for array in _overwritten_by(node)]
    if is_body and isinstance(computation.root, ops.Tuple):
        for carried in computation.parameters[0].users:
            if isinstance(carried, ops.GetTupleElement):
                overwrites.append((producer_of(computation.root.operands[carried.index]), carried))
    for writer, array in overwrites:
        names = [unaliased(array)]
        readers: list[Instruction] = []
        for name in names:
            for user in name.users if len(name.users) <= _MAX_READERS else ():
                (names if isinstance(user, ops.Bitcast) else readers).append(user)
        for reader in readers:
            if reader is not writer and reader.operands and not isinstance(reader, ops.Tuple):
                yield reader, writer


def _overwritten_by(node: Instruction) -> Iterator[Instruction]:
    if isinstance(node, ops.Fusion | ops.CustomCall):
        yield from (node.operands[alias.operand] for alias in node.output_to_operand_aliasing)
    elif isinstance(node, ops.While) and isinstance(node.operand, ops.Tuple):
        yield from (x for i, x in enumerate(node.operand.operands) if not _is_passed_on(node, i))
    elif isinstance(node, ops.While):
        yield node.operand


def _is_passed_on(loop: ops.While, index: int) -> bool:
    root = loop.body.root
    last = root.operands[index] if isinstance(root, ops.Tuple) else root
    is_element = isinstance(last, ops.GetTupleElement) and last.index == index
    return is_element and isinstance(last.operands[0], ops.Parameter)


def _ordered(
    order: list[Instruction], preferences: Iterator[tuple[Instruction, Instruction]]
) -> list[Instruction]:
    """A topological order that breaks a preference only when nothing else can run."""
    position = {node: i for i, node in enumerate(order)}
    required = [(operand, node) for node in order for operand in node.operands]
    required += pairwise(node for node in order if node.has_side_effect)
    preferred = [pair for pair in preferences if not isinstance(pair[1], ops.Parameter)]
    if all(position[first] < position[second] for first, second in preferred):
        return order

    waiting = [[0, 0] for _ in order]
    """For each instruction, how many others it must, and would rather, wait for."""
    followers: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for kind, pairs in enumerate((required, preferred)):
        for first, second in pairs:
            followers[position[first]].append((position[second], kind))
            waiting[position[second]][kind] += 1
    ready = [(rather > 0, i) for i, (must, rather) in enumerate(waiting) if not must]
    heapq.heapify(ready)
    done: dict[int, None] = {}
    while ready:
        _, i = heapq.heappop(ready)
        if i in done:
            continue
        done[i] = None
        for follower, kind in followers[i]:
            counts = waiting[follower]
            counts[kind] -= 1
            if not counts[0] and not counts[kind]:
                heapq.heappush(ready, (counts[1] > 0, follower))
    return [order[i] for i in done]
