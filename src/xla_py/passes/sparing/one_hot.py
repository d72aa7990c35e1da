"""A product with one-hot rows is a gather, or a scatter that adds.

Zero times infinity is NaN. So each result is NaN if its column of the other operand has more
elements that are not finite than those which it picks.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, arrays
from xla_py.hlo.indexing import behind_views
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import ElementType
from xla_py.machine import Machine
from xla_py.passes.constants import integer_limits, is_integer
from xla_py.passes.expand.idioms import at_least_f32
from xla_py.passes.scores.sides import sides_of


def by_index(node: ops.Dot, machine: Machine) -> Instruction | None:
    """For a dot of floats, without a batch."""
    sides = list(sides_of(node))
    for (hot, names), (other, other_names) in (sides, sides[::-1]):
        if not (found := _indices_of(hot)):
            continue
        indices, d = found
        classes, places = hot.dims[d], names[:d] + names[d + 1 :]
        is_lookup = names[d] < 0
        if any((name < 0) == is_lookup for name in places):
            continue
        # A scatter also fills its result, and counts beside it.
        if min(classes, indices.shape.size // (1 if is_lookup else 4)) < machine.min_one_hot_side:
            continue
        summed, columns = [names[d]] if is_lookup else places, [x for x in other_names if x >= 0]
        matrix = Value(other).transpose(map(other_names.index, summed + columns))
        rows = matrix.reshape(math.prod(matrix.dims[: len(summed)]), -1)
        pick = partial(_gathered if is_lookup else _scattered, indices.reshape(-1), classes)
        picked = _with_nans(pick, rows.astype(at_least_f32(node.element_type)))
        order = (places if is_lookup else [names[d]]) + columns
        result = picked.reshape(node.dims[name] for name in order)
        return result.transpose(map(order.index, sorted(order))).astype(node.element_type).node
    return None


def _indices_of(hot: Instruction) -> tuple[Value, int] | None:
    """What it compares with an iota, and the dimension of that."""
    test = hot
    while isinstance(test, ops.Convert):
        if test.element_type is ElementType.F8E8M0FNU:  # It has no zero.
            return None
        test = test.operand
    if test is hot or not isinstance(test, ops.Compare) or test.direction != "EQ":
        return None
    type = test.lhs.element_type
    for counted, spread in (test.operands, test.operands[::-1]) if is_integer(type) else ():
        d = _counted_along(counted)
        if d is not None and _repeats_along(spread, d):
            fits = type.bits >= 8 and hot.dims[d] <= min(integer_limits(type)[1], 2**31 - 1)
            return (Value(spread).slice_along(d, 0, 1), d) if fits else None
    return None


def _counted_along(view: Instruction) -> int | None:
    axes, node, point = behind_views(view)
    count = point[node.iota_dimension] if isinstance(node, ops.Iota) else None
    return next((d for d, axis in enumerate(axes) if axis.extent > 1 and axis.index == count), None)


def _repeats_along(view: Instruction, d: int) -> bool:
    axes, _, point = behind_views(view)
    return all(axes[d] not in index.axes for index in point)


def _with_nans(pick: Callable[[Value], Value], rows: Value) -> Value:
    flags = (~Value(ops.IsFinite(rows.node))).astype(ElementType.S32)
    counts = pick(flags)
    has_others = counts < flags.sum(0).broadcast_to(counts.dims, [1])
    return arrays.select(has_others, math.nan, pick(rows))


def _gathered(indices: Value, classes: int, rows: Value) -> Value:
    taken, is_class = arrays.take(rows, indices), (indices >= 0) & (indices < classes)
    # A sum that starts at zero never gives its negative.
    return arrays.select(is_class.broadcast_to(taken.dims, [0]), taken + 0, 0)


def _scattered(indices: Value, classes: int, rows: Value) -> Value:
    return arrays.scatter(
        arrays.full(rows.shape.with_dims((classes, rows.dims[1])), 0),
        indices,
        rows,
        operator.add,
        update_window_dims=[1],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=1,
    )
