"""Work outside a loop that could be done inside it, on one row of each array for each trip."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, arrays
from xla_py.hlo.computation import post_order
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import ElementType, Kind
from xla_py.machine import Machine, costs
from xla_py.passes.combiners import identity_of, operator_of
from xla_py.passes.constants import constant
from xla_py.passes.editing import parallel_places
from xla_py.passes.loops.state import Loop

_VIEWS = (ops.Broadcast, ops.Reshape, ops.Slice, ops.Transpose)
_MOVABLE = (*_VIEWS, ops.Elementwise, ops.Concatenate, ops.Dot, ops.Reduce)
_MAX_MOVED, _FETCHED_BYTES = 64, 128


class Rows(NamedTuple):
    """An array, and the dimension along which it has a row for each trip, if any."""

    node: Instruction
    dimension: int | None

    @property
    def row_dims(self) -> list[int]:
        return [1 if d == self.dimension else size for d, size in enumerate(self.node.dims)]

    @property
    def wasted_bytes(self) -> float:
        """A row that lies in short runs takes a pair of cache lines for each."""
        node, d = self
        if d is None or math.prod(node.dims[:d]) == 1 or not node.shape.size:
            return 0
        run = math.prod(node.dims[d + 1 :]) * node.element_type.itemsize
        return node.shape.nbytes * max(0, _FETCHED_BYTES / run - 1)

    def starts(self, place: Instruction) -> list[Value]:
        index, zero = Value(place), Value(place).full_like(0)
        return [index if d == self.dimension else zero for d in range(self.node.shape.rank)]


class Work(dict[Rows, Sequence[Rows]]):
    """The ops round one large stack, each with its operands."""

    def __init__(self, stack: Rows) -> None:
        super().__init__()
        self.stack = stack
        self.totals: dict[Instruction, ops.Reduce] = {}
        """By a new reduction of each row, the one of all rows that it is a part of."""

    def is_result(self, node: Instruction) -> bool:
        """Whether it follows from the stack, and leaves the loop in its place."""
        return node in self.totals or 2 * node.shape.nbytes <= self.stack.node.shape.nbytes

    def add_readers(self) -> bool:
        """What follows from the stack, up to its results. False unless all of that can move."""
        pending = [self.stack]
        for source in pending:
            node, d = source
            if (node.parent and node is node.parent.root) or len(self) > _MAX_MOVED:
                return False
            for user in list(node.users):
                if isinstance(user, ops.Reduce) and d in user.dimensions:
                    user = self._for_each_row(user, source)
                if not (parts := _cut(user, user.operands.index(node), d)):
                    return False
                *operands, result = parts
                if result not in self and not self.is_result(user):
                    pending.append(result)
                self[result] = operands
        return True

    def _for_each_row(self, total: ops.Reduce, source: Rows) -> Instruction:
        type, operator = source.node.element_type, operator_of(total.to_apply)
        if (identity := identity_of(operator, type)) is None or not running_type(total):
            return total
        others = tuple(d for d in total.dimensions if d != source.dimension)
        start = constant(identity, type)
        part = ops.Reduce(source.node, start, dimensions=others, to_apply=total.to_apply)
        self.totals[part] = total
        return part

    def add_sources(self, wanted: Iterable[Rows]) -> list[Rows]:
        """What expands other arrays to the stack's size. Gives those that it starts from."""
        given, pending = [], list(dict.fromkeys(wanted))
        for rows in (each for each in pending if each not in self):
            node, d = rows
            is_own = isinstance(node, _VIEWS) or len(node.users) == 1
            is_large = 2 * node.shape.size > self.stack.node.shape.size
            may_move = is_own and is_large and len(self) < _MAX_MOVED
            if may_move and (parts := _cut(node, len(node.operands), d)):
                self[rows] = parts[:-1]
                pending += [x for x in dict.fromkeys(self[rows]) if x not in pending]
            else:
                given.append(rows)
        return given

    def keeps_apart(self, batch: Rows) -> bool:
        """Whether no reader mixes the stack's elements along this other dimension."""
        pending, moved = [batch], {rows.node for rows in self}
        for node, d in pending:
            for user in (x for x in moved if node in x.operands):
                if not (parts := _cut(user, user.operands.index(node), d)):
                    return False
                pending += [x for x in parts[-1:] if x not in pending]
        return True

    def repays(self, sources: Iterable[Rows], machine: Machine) -> bool:
        """One core may now do what all would have shared. That must not dwarf the stack's cost."""
        stack, row = self.stack.node.shape, math.prod(self.stack.row_dims)
        if row < 4 * machine.min_run or any(_has_short_columns(x.node, machine) for x in self):
            return False
        added = costs.computing_ns(machine, sum(_price(x.node, machine) for x in self))
        added += sum(costs.moving_ns(machine, x.wasted_bytes) for x in sources)
        for factor in (x for rows in self if isinstance(rows.node, ops.Dot) for x in self[rows]):
            if factor.dimension is None:  # One product would have read it once.
                added += stack.size // row * costs.moving_ns(machine, factor.node.shape.nbytes)
        stored_and_loaded = 2 * costs.moving_ns(machine, stack.nbytes)
        return added <= 2 * stored_and_loaded

    def in_body(
        self,
        loop: Loop,
        wanted: Sequence[Rows],
        place: Instruction,
        written: Mapping[Rows, Instruction],
    ) -> list[Instruction]:
        """The row of each at this place. `written` has those that the body makes already."""
        made = dict(written)
        for rows in post_order(wanted, lambda rows: self.get(rows, ())):
            if rows in made:
                continue
            node, dims = rows.node, rows.row_dims
            if rows in self:
                made[rows] = node.on_parts(
                    [made[x] for x in self[rows]], node.shape.with_dims(dims)
                )
            elif isinstance(node, ops.Constant) and not dims:
                made[rows] = node.clone()
            elif rows.dimension is None:
                made[rows] = loop.add_carry(node)
            else:
                whole = Value(loop.add_carry(node))
                made[rows] = arrays.dynamic_slice(whole, rows.starts(place), dims).node
        return [made[rows] for rows in wanted]


def running_type(total: ops.Reduce) -> ElementType | None:
    """One in which a total that takes a row at a time is as close as the reduction would be."""
    type = total.operand.element_type
    if type.kind not in Kind.INEXACT or operator_of(total.to_apply) in (ops.Maximum, ops.Minimum):
        return type
    is_sum = operator_of(total.to_apply) is ops.Add
    return ElementType.F64 if is_sum and type is ElementType.F32 else None


def _cut(node: Instruction, number: int, dimension: int | None) -> list[Rows]:
    """Its operands and its result, if a row of one of them needs only rows of the others."""
    if dimension is None or not isinstance(node, _MOVABLE) or node.shape.is_tuple:
        return []
    return list(map(Rows, (*node.operands, node), parallel_places(node, number, dimension)))


def _has_short_columns(node: Instruction, machine: Machine) -> bool:
    """Such a reduction fills vectors badly, as would the rest of a trip that fused with it."""
    if not isinstance(node, ops.Reduce) or not node.dimensions:
        return False
    columns = math.prod(node.operand.dims[max(node.dimensions) + 1 :])
    return 1 < columns < 2 * machine.lanes and columns != machine.lanes


def _price(node: Instruction, machine: Machine) -> float:
    if isinstance(node, ops.Dot):
        return costs.multiplications(node)
    return costs.price(machine, node) * max(node.shape.size, node.operands[0].shape.size)
