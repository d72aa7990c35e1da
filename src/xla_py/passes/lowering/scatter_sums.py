"""Scatters that add floats round as little as sums do.

Which updates meet shows only at run time, and a running total in the array's own type would stall
or drift. So either the whole array is kept in more precision while the updates come, or, where
that would cost more, only its *crowded* rows are: those that get too many updates.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.builder import arrays
from xla_py.hlo.builder.tracing import trace
from xla_py.hlo.builder.value import Value, combiner
from xla_py.hlo.computation import Computation
from xla_py.hlo.decisions import Option, cheapest
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import colliding_dims
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Prefix, Uninitialized
from xla_py.hlo.ops.reduction import is_sum
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.machine import Machine, costs
from xla_py.passes.constants import constant
from xla_py.passes.editing import arrays_of
from xla_py.passes.for_machine import for_machine
from xla_py.passes.registry import register

_F32_RUN = 1 << 13
"""A running total of so many terms in f32 is still closer than an f16 can show."""

_ROUTING_KERNELS = 8

_S32, _S64, _F32, _F64 = ElementType.S32, ElementType.S64, ElementType.F32, ElementType.F64

_Apply = Callable[[Sequence[Value], Sequence[Value], Computation], list[Value]]
"""Scatters updates into arrays, at places that it knows, with a combiner."""


@register("accumulate-scatters")
@for_machine(Machine)
def accumulate_scatters(module: Module, machine: Machine) -> bool:
    """Keeps the totals of scatters that add floats in more precision."""
    changed = False
    for computation in module.computations:
        for node in computation:  # Not a rule, which would meet its own scatters again.
            if isinstance(node, ops.Scatter) and (new := _accumulated(node, machine)):
                computation.replace(node, new)
                changed = True
    return changed


def _accumulated(node: ops.Scatter, machine: Machine) -> Instruction | None:
    type = node.operand.element_type
    if type.kind is not Kind.FLOAT or not is_sum(node.to_apply) or node.unique_indices:
        return None
    terms = math.prod(node.updates[0].dims[d] for d in colliding_dims(node))
    run = {32: 2 * machine.column_run, 64: machine.f64_run}.get(type.bits, 1)
    if terms <= run or not node.updates[0].shape.size:
        return None
    wide = _F32 if type.bits < 32 and terms <= _F32_RUN else _F64

    def apply(xs: Sequence[Value], ys: Sequence[Value], combine: Computation) -> list[Value]:
        operands = [*(x.node for x in xs), node.indices, *(y.node for y in ys)]
        attributes: dict[str, Any] = node.attribute_values | {"to_apply": combine}
        return list(map(Value, arrays_of(ops.Scatter(*operands, **attributes))))

    whole, apart = _options(node, run, wide, machine)
    decision = cheapest(node.name, [whole, apart] if node.scatter_dims_to_operand_dims else [whole])
    if decision.chosen is whole:
        result = _totals(Value(node.operand), Value(node.updates[0]), wide, apply).node
    else:
        result = _crowded_rows_apart(node, run, wide).node
    result.decisions = (decision,)
    return result


def _options(
    node: ops.Scatter, run: int, wide: ElementType, machine: Machine
) -> tuple[Option, Option]:
    """What each way adds to the time of a plain scatter."""
    updates = node.updates[0]
    count = math.prod(updates.dims[d] for d in node.update_scatter_dims)
    itemsize = wide.itemsize * (2 if node.element_type is wide else 1)

    def widening(elements: float) -> float:
        return costs.moving_ns(machine, 2 * elements * itemsize)

    # Updates to a wide array that has left the second cache wait twice as long for their lines.
    misses = updates.shape.nbytes * (2 if node.shape.size * itemsize > machine.l2_bytes else 0.5)
    whole = widening(node.shape.size) + misses / machine.cache_bytes_per_ns
    apart = count * machine.routing_ns + widening(min(node.shape.size, updates.shape.size / run))
    apart += _ROUTING_KERNELS * machine.fork_ns
    if isinstance(updates, ops.Elementwise | ops.Gather) and len(updates.users) == 1:
        apart += costs.moving_ns(machine, 3 * updates.shape.nbytes)  # Two readers make it stored.
    return Option("whole array in more precision", whole), Option("crowded rows apart", apart)


def _totals(start: Value, updates: Value, wide: ElementType, apply: _Apply) -> Value:
    """Kept in a wider type or, where there is none, beside the sum of their errors."""
    if start.element_type is not wide:
        (total,) = apply([start.astype(wide)], [updates.astype(wide)], combiner(ops.Add, wide))
        return total.astype(start.element_type)
    two_sum = trace(_two_sum, *[Shape(wide)] * 4)
    total, error = apply([start, start.full_like(0)], [updates, updates.full_like(0)], two_sum)
    # An error of 0 would lose the sign of a total of -0.
    return arrays.select(error.is_finite() & (error != 0), total + error, total)


def _two_sum(total: Value, error: Value, term: Value, _: Value) -> tuple[Value, Value]:
    """Knuth's way to find exactly what an addition rounds off."""
    new = total + term
    taken = new - total
    return new, error + ((total - (new - taken)) + (term - taken))


class _Rows(NamedTuple):
    """An array as rows: its indexed dimensions number them, and a window is a part of one."""

    dims: dict[int, int]
    """The size of each indexed dimension."""
    window: dict[int, int]
    """The window's size in each other."""

    @property
    def total(self) -> int:
        return math.prod(self.dims.values())

    def _coordinates(self, rows: Value) -> Value:
        """The first is negative for the row -1, so a scatter drops it."""
        coordinates = []
        for size in list(self.dims.values())[:0:-1]:
            coordinates.append(rows % size)
            rows = arrays.select(rows < 0, rows, rows / size)
        return arrays.stack([rows, *reversed(coordinates)], 1)

    def read(self, array: Value, rows: Value) -> Value:
        return arrays.gather(
            array,
            self._coordinates(rows),
            offset_dims=tuple(range(1, len(self.window) + 1)),
            collapsed_slice_dims=tuple(self.dims),
            start_index_map=tuple(self.dims),
            slice_sizes=tuple(self.window.get(d, 1) for d in range(array.rank)),
        )

    def scatter(
        self, xs: Sequence[Value], rows: Value, ys: Sequence[Value], combine: Computation
    ) -> list[Value]:
        node = ops.Scatter(
            *(x.node for x in (*xs, self._coordinates(rows), *ys)),
            update_window_dims=tuple(range(1, len(self.window) + 1)),
            inserted_window_dims=tuple(self.dims),
            scatter_dims_to_operand_dims=tuple(self.dims),
            index_vector_dim=1,
            to_apply=combine,
        )
        return list(map(Value, arrays_of(node)))

    def write(self, array: Value, rows: Value, values: Value) -> Value:
        second = trace(lambda _, new: new, *[Shape(array.element_type)] * 2)
        return self.scatter([array], rows, [values], second)[0]


def _crowded_rows_apart(node: ops.Scatter, run: int, wide: ElementType) -> Value:
    """Each crowded row gets a slot in a small array of totals; other updates go straight in."""
    table, rows, updates = _as_rows(node)
    capacity = min(table.total, rows.dims[0] // (run + 1))
    slots = _slots(rows, table.total, run, updates.shape.size)
    row_of_slot = _Rows({0: capacity}, {}).write(_full(capacity, -1, rows), slots, rows)
    (array,) = table.scatter(
        [Value(node.operand)], arrays.select(slots < 0, rows, -1), [updates], node.to_apply
    )
    apart = _Rows({0: capacity}, dict(enumerate(table.window.values(), 1)))
    totals = _totals(
        table.read(array, row_of_slot),
        updates,
        wide,
        lambda xs, ys, combine: apart.scatter(xs, slots, ys, combine),
    )
    return table.write(array, row_of_slot, totals)


def _slots(rows: Value, count: int, run: int, work: int) -> Value:
    """For each update, its row's number among the crowded rows, or -1."""
    keys, type = rows, rows.element_type
    if count > work:
        # Counting by rows would take longer than the scatter. Any one update can stand for its row.
        blank = Value(Uninitialized(shape=Shape(type, (count,))))
        leaders = _Rows({0: count}, {}).write(blank, rows, arrays.iota(rows.shape))
        keys, count = arrays.select(rows < 0, rows, arrays.take(leaders, rows)), rows.dims[0]
    add = combiner(ops.Add, type)
    (counts,) = _Rows({0: count}, {}).scatter(
        [_full(count, 0, rows)], keys, [keys.full_like(1)], add
    )
    is_crowded = counts > run
    numbers = Prefix(is_crowded.astype(type).node, constant(0, type), dimension=0, to_apply=add)
    slot_of_key = arrays.select(is_crowded, Value(numbers) - 1, -1)
    return arrays.select(keys < 0, keys, arrays.take(slot_of_key, keys))


def _full(size: int, number: int, like: Value) -> Value:
    return arrays.full(Shape(like.element_type, (size,)), number)


def _as_rows(node: ops.Scatter) -> tuple[_Rows, Value, Value]:
    """The scatter as a list of updates, each to one row, or to the row -1 if it is dropped.

    A window that spans several rows becomes several updates.
    """
    updates, indices = Value(node.updates[0]), Value(node.indices)
    in_updates = dict(zip(node.window_dims, node.update_window_dims, strict=True))
    sizes = [updates.dims[in_updates[d]] if d in in_updates else 1 for d in range(len(node.dims))]
    indexed = sorted(node.scatter_dims_to_operand_dims + node.input_batching_dims)
    table = _Rows(
        {d: node.dims[d] for d in indexed},
        {d: size for d, size in enumerate(sizes) if d not in indexed},
    )
    listed = [*node.update_scatter_dims, *(in_updates[d] for d in indexed if d in in_updates)]
    type = _S32 if max(table.total, updates.shape.size) < 2**31 else _S64
    box = Shape(type, (updates.dims[d] for d in listed))

    vector_dim, batch = node.index_vector_dim, range(len(node.update_scatter_dims))
    starts = {
        d: arrays.iota(box, paired - (paired > vector_dim))
        for d, paired in zip(
            node.input_batching_dims, node.scatter_indices_batching_dims, strict=True
        )
    }
    fits: list[Value] = []
    for component, d in enumerate(node.scatter_dims_to_operand_dims):
        is_scalar = vector_dim == indices.rank
        start = indices if is_scalar else indices.slice_along(vector_dim, component, component + 1)
        start = start.reshape(box.dims[: len(batch)]).broadcast_to(box.dims, batch)
        # A huge unsigned start turns negative, which is as far out of bounds.
        start = start.astype(type if start.element_type.bits <= type.bits else _S64)
        fits += (start >= 0, start <= node.dims[d] - sizes[d])
        starts[d] = start.astype(type)
        if d in in_updates:
            starts[d] += arrays.iota(box, listed.index(in_updates[d]))
    rows = reduce(lambda row, d: row * node.dims[d] + starts[d], indexed[1:], starts[indexed[0]])
    rows = arrays.select(reduce(Value.__and__, fits), rows, -1).reshape(-1)
    order = [*listed, *(d for d in range(updates.rank) if d not in listed)]
    return table, rows, updates.transpose(order).reshape(box.size, *table.window.values())
