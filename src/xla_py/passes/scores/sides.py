"""A dot's operands with named dimensions, from which another dot can be made."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape


class Side(NamedTuple):
    array: Instruction
    names: list[int]
    """For each dimension, the one of a dot's result that it becomes; negative if it is summed."""


def sides_of(dot: ops.Dot) -> Iterator[Side]:
    free = count(len(dot.lhs_batch_dims))
    for array, batch, summed in (
        (dot.lhs, dot.lhs_batch_dims, dot.lhs_contracting_dims),
        (dot.rhs, dot.rhs_batch_dims, dot.rhs_contracting_dims),
    ):
        names = {d: i for i, d in enumerate(batch)} | {d: ~i for i, d in enumerate(summed)}
        yield Side(array, [names[d] if d in names else next(free) for d in range(len(array.dims))])


def product_of(
    like: ops.Dot, left: Side, right: Side, batch: list[int], is_swapped: bool = False
) -> Side:
    """The same kind of dot, of other operands. Its result has the batch in this order."""
    summed = [~i for i in range(len(like.lhs_contracting_dims))]
    names = batch + [name for name in left.names + right.names if name >= len(batch)]
    sizes = dict(zip(left.names + right.names, left.array.dims + right.array.dims, strict=True))
    product = like.clone(
        [left.array, right.array],
        Shape(like.element_type, [sizes[name] for name in names]),
        lhs_batch_dims=tuple(map(left.names.index, batch)),
        rhs_batch_dims=tuple(map(right.names.index, batch)),
        lhs_contracting_dims=tuple(map(left.names.index, summed)),
        rhs_contracting_dims=tuple(map(right.names.index, summed)),
        operand_precision=like.operand_precision[:: -1 if is_swapped else 1],
    )
    return Side(product, names)
