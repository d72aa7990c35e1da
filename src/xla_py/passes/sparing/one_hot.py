"""A product with one-hot rows is a gather, or a scatter that adds.

Zero times infinity is NaN. So a result is NaN too if its column of the other operand has an element
of another class that is not finite.
"""

from __future__ import annotations

import math
import operator
from itertools import pairwise

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, arrays
from xla_py.hlo.indexing import behind_views
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType
from xla_py.machine import Machine
from xla_py.passes.constants import integer_limits, is_integer
from xla_py.passes.expand.idioms import at_least_f32
from xla_py.passes.scores.sides import sides_of

_S32, _NO_CLASS = ElementType.S32, 2**31 - 1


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
        summed, columns = [names[d]] if is_lookup else places, [x for x in other_names if x >= 0]
        is_turned = any(x >= 0 > y for x, y in pairwise(other_names))
        least = machine.min_one_hot_side * (8 if is_turned else 1)
        # A scatter also fills its result.
        if classes < least or indices.shape.size < least * (1 if is_lookup else 2):
            continue
        matrix = Value(other).transpose(map(other_names.index, summed + columns))
        rows = matrix.reshape(math.prod(matrix.dims[: len(summed)]), -1)
        wide, listed = rows.astype(at_least_f32(node.element_type)), indices.reshape(-1)
        is_class = (listed >= 0) & (listed < classes)
        chosen = arrays.select(is_class, listed.astype(_S32), -1)
        picked = (_gathered if is_lookup else _scattered)(wide, chosen, classes)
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
            fits = type.bits >= 8 and hot.dims[d] <= min(integer_limits(type)[1], _NO_CLASS)
            return (Value(spread).slice_along(d, 0, 1), d) if fits else None
    return None


def _counted_along(view: Instruction) -> int | None:
    axes, node, point = behind_views(view)
    count = point[node.iota_dimension] if isinstance(node, ops.Iota) else None
    return next((d for d, axis in enumerate(axes) if axis.extent > 1 and axis.index == count), None)


def _repeats_along(view: Instruction, d: int) -> bool:
    axes, _, point = behind_views(view)
    return all(axes[d] not in index.axes for index in point)


def _gathered(rows: Value, chosen: Value, classes: int) -> Value:
    taken = arrays.take(rows, chosen) + 0  # A sum that starts at zero never gives its negative.
    result = arrays.select((chosen >= 0).broadcast_to(taken.dims, [0]), taken, 0)
    return _with_nans(result, chosen, rows, arrays.iota(Shape(_S32, (classes,))))


def _scattered(rows: Value, chosen: Value, classes: int) -> Value:
    result = arrays.scatter(
        arrays.full(rows.shape.with_dims((classes, rows.dims[1])), 0),
        chosen,
        rows,
        operator.add,
        update_window_dims=[1],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=1,
    )
    return _with_nans(result, arrays.iota(Shape(_S32, (classes,))), rows, chosen)


def _with_nans(result: Value, result_classes: Value, rows: Value, row_classes: Value) -> Value:
    """Each column needs only the least and the greatest class that is not finite there."""
    is_finite, spread = Value(ops.IsFinite(rows.node)), row_classes.broadcast_to(rows.dims, [0])
    least = arrays.select(is_finite, _NO_CLASS, spread).min(0).broadcast_to(result.dims, [1])
    greatest = arrays.select(is_finite, -_NO_CLASS, spread).max(0).broadcast_to(result.dims, [1])
    own = result_classes.broadcast_to(result.dims, [0])
    return arrays.select((least < own) | (greatest > own), math.nan, result)
