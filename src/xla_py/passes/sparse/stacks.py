"""A small update to one row of a stack is made in the stack, without taking the row out.

A decoder keeps its layers' caches so. Each layer would copy its whole cache out and back, for the
sake of one token.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, arrays
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import ElementType
from xla_py.machine import Machine
from xla_py.passes.constants import constant, integer_limits, uniform_number
from xla_py.passes.loops.overwriting import overwritten_rows
from xla_py.passes.loops.state import Loop, read_index
from xla_py.passes.sparse.places import Window, history


class _Row(NamedTuple):
    """A row of a stack, taken out and updated."""

    taken: ops.Slice | ops.DynamicSlice
    dimension: int
    number: Instruction
    updates: Sequence[Instruction]
    """Earliest first."""

    @property
    def stack(self) -> Instruction:
        return self.taken.operands[0]

    def read_from(self, stack: Instruction) -> Instruction:
        taken = self.taken.clone([stack, *self.taken.operands[1:]])
        return Value(taken).reshape(self.updates[0].dims).node

    def is_at(self, start: Instruction) -> bool:
        known = uniform_number(start)
        return start is self.number or (known is not None and known == uniform_number(self.number))


def scan_in_place(loop: Loop, machine: Machine) -> bool:
    """A scan's stacked result starts as the stack that its rows are updates of."""
    changed = False
    for carry, write in enumerate(loop.nexts):
        row = _row_written_by(write, machine)
        source = row and read_index(row.stack, loop.states[1])
        if row and source in loop.invariant_carries() and overwritten_rows(loop, carry):
            loop.set_init(carry, loop.inits[source])
            loop.body.set_operands(row.taken, [write.operands[0], *row.taken.operands[1:]])
            changed = True
    return changed


def update_in_stacks(computation: Computation, machine: Machine) -> bool:
    changed = False
    for node in computation:
        if node.parent is None:
            continue
        if (row := _row_written_by(node, machine)) and row.stack is node.operands[0]:
            rows = [row]
        else:
            rows = _rows_joined_by(node, machine)
        if rows:
            _rewrite(node, rows, computation)
            changed = True
    return changed


def _row_written_by(node: Instruction, machine: Machine) -> _Row | None:
    if type(node) is not ops.DynamicUpdateSlice or node.has_start_vector:
        return None
    row = _row_behind(node.update, machine)
    return (
        row
        if row and row.stack.dims == node.dims and row.is_at(node.starts[row.dimension])
        else None
    )


def _rows_joined_by(node: Instruction, machine: Machine) -> list[_Row]:
    """If it stacks all the rows of one stack again, each in its place."""
    rows: list[_Row] = []
    for number, piece in enumerate(node.operands if type(node) is ops.Concatenate else ()):
        row = _row_behind(piece, machine)
        if not row or row.stack.dims != node.dims or uniform_number(row.number) != number:
            return []
        rows.append(row)
    return rows if len({row.stack for row in rows}) == 1 else []


def _row_behind(piece: Instruction, machine: Machine) -> _Row | None:
    *past, (base, _) = history(piece.operand if type(piece) is ops.Reshape else piece, machine)
    taken = base.operand if type(base) is ops.Reshape else base
    if not past or not isinstance(taken, ops.Slice | ops.DynamicSlice) or taken.dims != piece.dims:
        return None
    partial = [d for d, size in enumerate(taken.operand.dims) if taken.dims[d] != size]
    if len(partial) != 1 or taken.dims[d := partial[0]] != 1:
        return None
    updates = [update for update, _ in reversed(past)]
    is_squeezed = base.dims == (*taken.dims[:d], *taken.dims[d + 1 :])
    if not is_squeezed or not all(_can_move(update, taken.operand.dims[d]) for update in updates):
        return None
    if isinstance(taken, ops.Slice):
        return _Row(taken, d, constant(taken.slice[d].start, ElementType.S32), updates)
    return None if taken.has_start_vector else _Row(taken, d, taken.starts[d], updates)


def _can_move(update: Instruction, rows: int) -> bool:
    if isinstance(update, ops.Scatter):
        return rows <= integer_limits(update.indices.element_type)[1]
    return isinstance(update, ops.DynamicUpdateSlice) and not update.has_start_vector


def _rewrite(node: Instruction, rows: Sequence[_Row], computation: Computation) -> None:
    # What one update writes may follow from an earlier row.
    places = {each: place for place, each in enumerate(computation)} if len(rows) > 1 else {}
    stack, last = rows[0].stack, None
    for row in sorted(rows, key=lambda row: places.get(row.updates[-1], 0)):
        before = row.updates[0].operands[0]
        if last is not None and all(places.get(user, -1) > last for user in before.users):
            computation.replace(before, row.read_from(stack))  # Or the first stack would be kept.
        for update in row.updates:
            stack = _in_stack(update, stack, row)
            computation.replace(update, row.read_from(stack))
        last = places.get(row.updates[-1])
    computation.replace(node, stack)


def _in_stack(update: Instruction, stack: Instruction, row: _Row) -> Instruction:
    d = row.dimension
    if isinstance(update, ops.DynamicUpdateSlice):
        starts = (*update.starts[:d], row.number, *update.starts[d:])
        place = Window(starts, (*update.update.dims[:d], 1, *update.update.dims[d:]))
        if len({start.element_type for start in starts}) > 1:
            clamped = (place.start(i, size).node for i, size in enumerate(stack.dims))
            place = place._replace(indices=tuple(clamped))
        return place.write(stack, Value(update.update).reshape(place.sizes).node)
    assert isinstance(update, ops.Scatter)
    indices, along = Value(update.indices), update.index_vector_dim
    if along == indices.rank:
        indices = indices.reshape(*indices.dims, 1)
    number = Window((row.number,), (1,)).start(0, stack.dims[d]).astype(indices.element_type)
    numbers = number.broadcast_to((*indices.dims[:along], 1, *indices.dims[along + 1 :]))

    def shifted(dims: Iterable[int]) -> tuple[int, ...]:
        return tuple(each + (each >= d) for each in dims)

    return update.clone(
        [stack, arrays.concatenate([numbers, indices], along).node, *update.updates],
        stack.shape,
        inserted_window_dims=tuple(sorted((d, *shifted(update.inserted_window_dims)))),
        scatter_dims_to_operand_dims=(d, *shifted(update.scatter_dims_to_operand_dims)),
        input_batching_dims=shifted(update.input_batching_dims),
    )
