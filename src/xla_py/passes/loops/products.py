"""Moves a scan's thin products out of it, where each becomes one large product.

A product of a few rows does little with each weight that it loads. An input's projection can be
made for all trips before the loop, and a weight's gradient summed over all trips after it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, arrays
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.types import ElementType, Kind
from xla_py.machine import Machine
from xla_py.passes.constants import constant
from xla_py.passes.editing import element, laid_out_as
from xla_py.passes.expand.idioms import slice_at, update_at
from xla_py.passes.for_machine import for_machine
from xla_py.passes.inline_calls import unshare_control_flow
from xla_py.passes.loops.hoisting import before_loop, invariants_of
from xla_py.passes.loops.induction import progression, trip_count
from xla_py.passes.loops.state import Loop, loops_in, read_index, reads
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet
from xla_py.passes.simplify.plumbing import forward_element

_FEWEST_TRIPS = 4
_SMALLEST_WEIGHT = 4096
"""In elements. A smaller one stays in the first cache, or in registers."""

_FORWARDING = RuleSet()
"""An inlined call leaves the tuple of its results between a total and its carry."""
_FORWARDING.rule(ops.GetTupleElement)(forward_element)


@register("batch-loop-products")
@for_machine(Machine)
def batch_loop_products(module: Module, machine: Machine) -> bool:
    """Projects a scan's inputs before it, and sums its weights' gradients after it."""
    if not any(isinstance(node, ops.Dot) for body in _bodies(module) for node in body):
        return False
    changed, bodies = unshare_control_flow(module), _bodies(module)
    for computation in module.computations:
        changed |= computation in bodies and _FORWARDING.apply_to(computation)
        for loop in loops_in(computation):
            changed |= loop.was_flattened
            if (trips := trip_count(loop.node) or 0) >= _FEWEST_TRIPS:
                changed |= _Mover(loop, trips, machine).move()
    return changed


def _bodies(module: Module) -> set[Computation]:
    return {node.body for c in module.computations for node in c if isinstance(node, ops.While)}


class _Mover:
    def __init__(self, loop: Loop, trips: int, machine: Machine) -> None:
        self._loop, self._trips, self._machine = loop, trips, machine
        self._state, self._invariants = loop.states[1], invariants_of(loop)
        # People scan to save memory, too.
        self._room = max(sum(init.shape.nbytes for init in loop.inits), machine.l3_bytes)
        self._stacks: dict[Instruction, Value] = {}
        self._place: Value | None = None

    def move(self) -> bool:
        moved = [self._sum_afterwards(carry) for carry in range(len(self._loop.inits))]
        for node in self._loop.body.instructions:
            if isinstance(node, ops.Dot) and node.parent is not None:
                moved.append(any(self._project_first(node, side) for side in (0, 1)))
        return any(moved)

    def _is_thin(self, rows: int, weight: Instruction) -> bool:
        is_cached = 2 * weight.shape.nbytes <= self._machine.l2_bytes
        few = self._machine.few_product_rows // (4 if is_cached else 1)
        return rows <= few and weight.shape.size >= _SMALLEST_WEIGHT

    def _has_room_for(self, values: Sequence[Instruction]) -> bool:
        needed = self._trips * sum(value.shape.nbytes for value in values)
        if needed > self._room:
            return False
        self._room -= needed
        return True

    def _row_behind(self, x: Instruction) -> ops.DynamicSlice | None:
        """If `x` is one row of an array that has as many rows as there are trips."""
        while isinstance(x, ops.Reshape):
            x = x.operand
        if not (isinstance(x, ops.DynamicSlice) and x.operand in self._invariants):
            return None
        return x if x.dims[:1] == (1,) and x.operand.dims == (self._trips, *x.dims[1:]) else None

    def _project_first(self, dot: ops.Dot, side: int) -> bool:
        x, weight = dot.operands[side], dot.operands[1 - side]
        free = (dot.lhs_free_dims, dot.rhs_free_dims)[side]
        rows = math.prod(x.dims[d] for d in free)
        if not (self._is_thin(rows, weight) and weight in self._invariants):
            return False
        row = self._row_behind(x.operand if isinstance(x, ops.Convert) else x)
        if row is None or not self._has_room_for([dot]):
            return False
        outside = before_loop(self._loop, self._loop.body, [row.operand, weight])
        operands = [Value(outside[weight])] * 2
        inputs = Value(outside[row.operand]).astype(x.element_type)
        operands[side] = inputs.reshape(self._trips, *x.dims)
        product = _dot_like(dot, operands, [side], is_summed=False)
        at = len(dot.lhs_batch_dims) + side * len(dot.lhs_free_dims)
        product = product.transpose(at, *(d for d in range(product.rank) if d != at))
        stacked = Value(self._loop.add_carry(product.node))
        self._loop.body.replace(
            dot, laid_out_as(slice_at(stacked, Value(row.starts[0])).node, dot.shape)
        )
        return True

    def _sum_afterwards(self, carry: int) -> bool:
        loop, total = self._loop, self._loop.nexts[carry]
        if not (isinstance(total, ops.Add) and total.element_type.kind in Kind.INEXACT):
            return False
        seen = [x for state in loop.states[1:] for x in reads(state) if x.index == carry]
        seen = [x for x in seen if x.users or x is loop.condition.root]
        before, term = sorted(total.operands, key=lambda x: read_index(x, self._state) != carry)
        dot = term.operand if isinstance(term, ops.Transpose) else term
        is_private = all(len(x.users) == 1 for x in (before, term, dot, total))
        if not (isinstance(dot, ops.Dot) and seen == [before] and is_private):
            return False
        depth = math.prod(dot.lhs.dims[d] for d in dot.lhs_contracting_dims)
        is_thin = self._is_thin(depth, dot)
        # Stacking the factors must move less than adding to the total does.
        saves = sum(x.shape.nbytes for x in dot.operands) <= dot.shape.nbytes
        new = [x for x in dict.fromkeys(dot.operands) if self._stack_at_hand(x) is None]
        if not (is_thin and saves and loop.nexts.count(total) == 1 and self._has_room_for(new)):
            return False
        after = [x for x in reads(loop.node) if x.index == carry]
        product = _dot_like(dot, list(map(self._stacked, dot.operands)), [0, 1], is_summed=True)
        if isinstance(term, ops.Transpose):
            product = product.transpose(term.dimensions)
        for read in after:
            loop.outer.replace(
                read, laid_out_as(ops.Add(loop.inits[carry], product.node), read.shape)
            )
        loop.body.replace(total, laid_out_as(before, total.shape))
        return True

    def _stack_at_hand(self, value: Instruction) -> Value | None:
        """A residual that the forward pass saved is stacked already."""
        row = self._row_behind(value)
        if row and progression(row.starts[0], self._loop.node) == range(self._trips)[::-1]:
            stack = before_loop(self._loop, self._loop.body, [row.operand])[row.operand]
            return Value(stack).reshape(self._trips, *value.dims)
        return self._stacks.get(value)

    def _stacked(self, value: Instruction) -> Value:
        """What it was on each trip, last trip first, as the code after the loop sees that."""
        loop = self._loop
        if (stack := self._stack_at_hand(value)) is not None:
            return stack
        if self._place is None:
            self._place = Value(loop.add_carry(constant(self._trips - 1, ElementType.S32)))
            loop.set_next(len(loop.inits) - 1, (self._place - 1).node)
        blank = arrays.full(value.shape.with_dims((self._trips, *value.dims)), 0)
        stack, carry = Value(loop.add_carry(blank.node)), len(loop.inits) - 1
        loop.set_next(carry, update_at(stack, self._place, Value(value)).node)
        self._stacks[value] = Value(element(loop.node, carry))
        return self._stacks[value]


def _dot_like(
    dot: ops.Dot, operands: Sequence[Value], stacked: Sequence[int], is_summed: bool
) -> Value:
    """The same product, of operands of which those in `stacked` have a new first dimension."""
    sides = (
        (dot.lhs_contracting_dims, dot.lhs_batch_dims),
        (dot.rhs_contracting_dims, dot.rhs_batch_dims),
    )
    (lhs_summed, lhs_batch), (rhs_summed, rhs_batch) = (
        [[d + (side in stacked) for d in dims] for dims in groups]
        for side, groups in enumerate(sides)
    )
    trips = [0] if is_summed else []
    summed = (trips + lhs_summed, trips + rhs_summed)
    product = arrays.dot(operands[0], operands[1], summed, (lhs_batch, rhs_batch), dot.element_type)
    return Value(
        product.node.clone(operand_precision=dot.operand_precision, algorithm=dot.algorithm)
    )
