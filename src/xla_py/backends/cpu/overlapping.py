"""Lets a collective between processes travel while the steps that do not need it run.

Within a process the same cores would do the copying, so nothing is gained there.
"""

from __future__ import annotations

from collections import defaultdict, deque
from itertools import pairwise
from typing import NamedTuple, TypeGuard

from xla_py.backends.cpu.machine import Cpu, current_cpu
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Blocks, Parts
from xla_py.passes.devices.collectives import COLLECTIVE_TARGET, in_background
from xla_py.passes.for_machine import for_machine
from xla_py.passes.fusion.outlining import ALIASES, control_flow_computations
from xla_py.passes.planning.aliases import producer_of
from xla_py.passes.planning.explaining import estimated_ns
from xla_py.passes.planning.ordering import before_overwrites
from xla_py.passes.registry import register

_MAX_HELD = 256
"""Steps that wait for a collective. Each may be looked at again, so this keeps the pass linear."""
_MAX_GROWING = 2
"""Of those that take more memory, as a gathered weight does: so many may start ahead of turn."""


class _Journey(NamedTuple):
    node: ops.CustomCall
    start: float
    end: float
    """Both by the estimated time of the steps so far."""


@register("cpu-overlap-collectives")
@for_machine(current_cpu)
def overlap_collectives(module: Module, machine: Cpu) -> bool:
    """Puts other steps between a collective and a wait for it. No pass may reorder them later."""
    if not machine.spans_processes:
        return False
    computations = control_flow_computations(module)
    bodies = {node.body for each in computations for node in each if isinstance(node, ops.While)}
    changed = False
    for computation in computations:
        if any(_may_travel(node, machine) for node in computation):
            _Scheduler(computation, computation in bodies, machine).run()
            changed = True
    return changed


def _may_travel(node: Instruction, machine: Cpu) -> TypeGuard[ops.CustomCall]:
    """A shorter result may be in registers, which no other thread can write."""
    is_collective = (
        isinstance(node, ops.CustomCall) and node.custom_call_target == COLLECTIVE_TARGET
    )
    arrays = node, *node.operands
    return is_collective and all(x.shape.nbytes > machine.register_array_bytes for x in arrays)


def _takes_memory(call: ops.CustomCall) -> bool:
    """Whether its result is more than a replacement for its operand."""
    source = producer_of(call.operand)
    stays = len(call.operand.users) > 1 or isinstance(source, ops.Parameter | ops.Constant)
    return stays or call.shape.nbytes > call.operand.shape.nbytes


class _Scheduler:
    """Keeps the order, but starts a collective once it can, and holds back what needs its result
    until that has likely come."""

    def __init__(self, computation: Computation, is_body: bool, machine: Cpu) -> None:
        self._computation, self._machine = computation, machine
        self._after: dict[Instruction, list[Instruction]] = defaultdict(list)
        effects = pairwise(node for node in computation if node.has_side_effect)
        for first, second in (*effects, *before_overwrites(computation, is_body)):
            self._after[second].append(first)
        self._next = deque(self._with_early_starts())
        self._order: list[Instruction] = []
        self._journeys: deque[_Journey] = deque()
        self._held: dict[Instruction, None] = {}
        self._now = 0.0

    def run(self) -> None:
        self._computation.root = self._computation.root  # Or a wait would become the root.
        while self._next or self._journeys:
            is_stuck = not self._next or len(self._held) >= _MAX_HELD
            if self._journeys and (is_stuck or self._journeys[0].end <= self._now):
                self._finish(self._journeys.popleft())
            elif self._must_wait(node := self._next.popleft()):
                self._held[node] = None
            else:
                self._take(node)
        self._computation.reorder(self._order)

    def _with_early_starts(self) -> list[Instruction]:
        turns: dict[Instruction, int] = {}
        growing = [0] * _MAX_GROWING
        for turn, node in enumerate(self._computation):
            if isinstance(node, ALIASES) or _may_travel(node, self._machine):
                inputs = (*node.operands, *self._after[node])
                earliest = max((turns.get(other, 0) for other in inputs), default=0)
                if _may_travel(node, self._machine) and _takes_memory(node):
                    earliest = max(earliest, growing[-_MAX_GROWING] + 1)
                    growing.append(turn)
                turn = min(turn, earliest)
            turns[node] = turn if node.operands or node.has_side_effect else 0
        return sorted(turns, key=turns.__getitem__)

    def _must_wait(self, node: Instruction) -> bool:
        if any(other in self._held for other in (*node.operands, *self._after[node])):
            return True
        under_way = [journey.node for journey in self._journeys]
        if not _may_travel(node, self._machine):
            # A side effect may count on all devices having come this far.
            needed = under_way if node.has_side_effect else (*node.operands, *self._after[node])
            return any(other in under_way for other in needed)
        is_full = _takes_memory(node) and sum(map(_takes_memory, under_way)) >= _MAX_GROWING
        return is_full or node.operand in under_way

    def _take(self, node: Instruction) -> None:
        machine = self._machine
        self._order.append(node)
        if _may_travel(node, machine):
            free = max(self._now, self._journeys[-1].end) if self._journeys else self._now
            nbytes = max(node.shape.nbytes, node.operand.shape.nbytes)
            taken = machine.network_ns + nbytes / machine.network_bytes_per_ns
            self._journeys.append(_Journey(node, self._now, free + taken))
        elif isinstance(node, Blocks):
            self._now += estimated_ns(node, machine, machine.cores)
        elif isinstance(node, ops.While | ops.Conditional | ops.CustomCall | Parts):
            self._now += machine.network_ns

    def _finish(self, journey: _Journey) -> None:
        if self._now - journey.start >= self._machine.hand_over_ns:
            self._order.append(self._computation.add(in_background(journey.node)))
        self._next.extendleft(reversed(self._held))
        self._held.clear()
