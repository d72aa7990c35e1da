"""A scatter of gathered rows, as in a graph network, takes its updates in the order of their rows.

Each update then misses the cache once, for the row that it reads, and not for the row that it
changes too. The sort is stable, so the updates of one row keep their order.
"""

from __future__ import annotations

import functools

from xla_py.hlo import ops
from xla_py.hlo.builder import arrays
from xla_py.hlo.builder.value import Value
from xla_py.hlo.computation import post_order
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType
from xla_py.machine import Machine
from xla_py.passes import library
from xla_py.passes.editing import arrays_of
from xla_py.passes.for_machine import for_machine
from xla_py.passes.registry import register


@register("sort-scatters")
@for_machine(Machine)
def sort_scatters(module: Module, machine: Machine) -> bool:
    """Sorts the updates of a large scatter by their rows, if it only moves their indices."""
    changed = False
    for computation in module.computations:
        orders = functools.cache(_Order)  # A network's layers share their edges.
        for node in computation:
            if isinstance(node, ops.Scatter) and _repays(node, machine) and (work := _work(node)):
                computation.replace(node, orders(node.indices).scatter(node, work))
                changed = True
    if changed:
        library.lower(module)
    return changed


def _repays(node: ops.Scatter, machine: Machine) -> bool:
    """Whether it updates each row of a large array several times, by a plain list of indices."""
    if node.shape.is_tuple or node.indices_are_sorted or node.unique_indices:
        return False
    by_rows = node.scatter_dims_to_operand_dims == node.inserted_window_dims == (0,)
    if not by_rows or node.input_batching_dims or node.update_scatter_dims != (0,):
        return False
    updates = node.updates[0]
    count = updates.dims[0]
    return (
        node.indices.dims[0] == count
        and 0 < 2 * node.dims[0] <= count < 2**31
        and machine.min_sorted_row_bytes <= updates.shape.nbytes / count <= machine.l1_bytes
        and node.shape.nbytes >= 2 * machine.l2_bytes
    )


def _work(node: ops.Scatter) -> list[Instruction]:
    """What makes its updates from gathered rows and from lists; nothing, if they are stored."""
    (updates,) = node.updates

    def inputs(x: Instruction) -> tuple[Instruction, ...]:
        return x.operands if isinstance(x, ops.Elementwise) else ()

    work = post_order([updates], inputs)
    inside = {node, *work}

    def can_move(x: Instruction) -> bool:
        if isinstance(x, ops.Gather):
            is_listed = x.batch_dims == (0,) and x.index_vector_dim > 0
            return is_listed and not x.operand_batching_dims
        if isinstance(x, ops.Broadcast):
            return 0 not in x.dimensions or 8 * x.operand.shape.size <= x.shape.size
        return not x.dims or (isinstance(x, ops.Elementwise) and inside.issuperset(x.users))

    gathers = any(isinstance(x, ops.Gather) for x in work)
    return work if gathers and all(map(can_move, work)) else []


class _Order:
    """The order that sorts a list of indices."""

    def __init__(self, indices: Instruction) -> None:
        keys = Value(indices).reshape(-1)
        pairs = arrays.sort([keys, arrays.iota(Shape(ElementType.S32, keys.dims))])
        rows, self._places = map(Value, arrays_of(pairs.node))
        self._rows = rows.reshape(indices.dims).node

    def scatter(self, node: ops.Scatter, work: list[Instruction]) -> Instruction:
        moved: dict[Instruction, Instruction] = {}
        for x in work:
            if isinstance(x, ops.Gather):
                moved[x] = x.clone([x.operand, self._list(x.indices)], indices_are_sorted=False)
            elif isinstance(x, ops.Broadcast) and 0 in x.dimensions:
                moved[x] = x.clone([self._list(x.operand, x.dimensions.index(0))])
            elif isinstance(x, ops.Elementwise) and x.dims:
                moved[x] = x.clone([moved.get(operand, operand) for operand in x.operands])
        return node.clone([node.operand, self._rows, moved[node.updates[0]]])

    def _list(self, array: Instruction, dimension: int = 0) -> Instruction:
        return arrays.take(Value(array), self._places, dimension).node
