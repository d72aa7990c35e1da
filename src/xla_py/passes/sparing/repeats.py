"""Rows that are gathered or broadcast are multiplied first, while there is one of each.

A graph network multiplies `concatenate([edges, nodes[senders], nodes[receivers]])`, and has several
times more edges than nodes.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, arrays
from xla_py.hlo.instruction import Instruction
from xla_py.machine import Machine, costs
from xla_py.passes.editing import parallel_places
from xla_py.passes.expand.idioms import at_least_f32
from xla_py.passes.scores.sides import sides_of

_REPEATING = (ops.Broadcast, ops.Gather)
_PASSING = (ops.Reshape, ops.Select, ops.Transpose)
_MAX_DEPTH = 6


class _Product(NamedTuple):
    value: Value
    """It has the matrix's columns where the rows had their summed dimension."""
    cost: float
    """In multiplications."""


def before_repeating(node: ops.Dot, machine: Machine) -> Instruction | None:
    """For a dot of floats, without a batch."""
    if len(node.lhs_contracting_dims) != 1:
        return None
    direct, sides = costs.multiplications(node), list(sides_of(node))
    for (rows, names), (matrix, columns) in (sides, sides[::-1]):
        if not _may_repeat(rows):
            continue
        d, order = names.index(~0), sorted(range(len(columns)), key=columns.__getitem__)
        turned = Value(matrix).transpose(order)
        product = _Multiplier(node, machine).times(rows, d, turned.reshape(rows.dims[d], -1))
        if direct - product.cost >= max(direct / 5, machine.min_spared_multiplications):
            value = product.value.reshape(*rows.dims[:d], *turned.dims[1:], *rows.dims[d + 1 :])
            found = [*names[:d], *sorted(columns)[1:], *names[d + 1 :]]
            return value.transpose(map(found.index, sorted(found))).astype(node.element_type).node
    return None


def _may_repeat(node: Instruction, depth: int = 0) -> bool:
    """A quick test, which most operands fail."""
    if isinstance(node, (*_PASSING, ops.Concatenate)) and depth < _MAX_DEPTH:
        return any(_may_repeat(operand, depth + 1) for operand in node.operands)
    return isinstance(node, _REPEATING)


class _Multiplier:
    def __init__(self, dot: ops.Dot, machine: Machine) -> None:
        self._type, self._machine = at_least_f32(dot.element_type), machine

    def times(self, rows: Instruction, d: int, matrix: Value, depth: int = 0) -> _Product:
        """The cheaper of the plain product and one that looks inside `rows`."""
        plain, inner = self._plain(Value(rows), d, matrix), None
        if depth == _MAX_DEPTH:
            return plain
        if isinstance(rows, ops.Concatenate) and rows.dimension == d:
            inner = self._by_pieces(rows.operands, d, matrix, depth + 1)
        elif isinstance(rows, (*_REPEATING, *_PASSING)):
            inner = self._moved_afterwards(rows, d, matrix, depth + 1)
        return inner if inner and inner.cost < plain.cost else plain

    def _plain(self, rows: Value, d: int, matrix: Value) -> _Product:
        product, last = arrays.dot(rows, matrix, (d, 0), element_type=self._type), rows.rank - 1
        value = product.transpose(*range(d), last, *range(d, last))
        return _Product(value, rows.shape.size * matrix.dims[1])

    def _moved_afterwards(
        self, rows: Instruction, d: int, matrix: Value, depth: int
    ) -> _Product | None:
        """For an op that only picks whole rows, from one operand or another."""
        dims = [matrix.dims[1] if i == d else size for i, size in enumerate(rows.dims)]
        shape = rows.shape.with_dims(dims).with_type(self._type)
        if isinstance(rows, ops.Broadcast) and d not in rows.dimensions:
            source, last = Value(rows.operand), rows.operand.shape.rank
            filled = source.broadcast_to((*source.dims, rows.dims[d]), range(last))
            value, cost = self._plain(filled, last, matrix)
            return _Product(value.broadcast_to(dims, (*rows.dimensions, d)), cost)
        places = parallel_places(rows, len(rows.operands), d)[:-1]
        if all(at is None for at in places):
            return None
        if isinstance(rows, ops.Gather) and places[1] is not None:  # It sums over the indices.
            return None
        operands, cost = list(rows.operands), 0.0
        if isinstance(rows, ops.Select) and places[0] is not None:
            if not isinstance(mask := operands[0], ops.Broadcast) or d in mask.dimensions:
                return None
            operands[0], places[0] = mask.clone(shape=mask.shape.with_dims(dims)), None
        for number, at in enumerate(places):
            if at is not None:
                product = self.times(operands[number], at, matrix, depth)
                operands[number], cost = product.value.node, cost + product.cost
        cost += shape.size * self._machine.spared_pass * isinstance(rows, ops.Gather)
        return _Product(Value(rows.on_parts(operands, shape)), cost)

    def _by_pieces(
        self, pieces: Sequence[Instruction], d: int, matrix: Value, depth: int
    ) -> _Product | None:
        """The pieces that gain nothing stay together."""
        products, kept, bands = [], [], []
        for piece, end in zip(pieces, accumulate(x.dims[d] for x in pieces), strict=True):
            band = matrix.slice_along(0, end - piece.dims[d], end)
            product = self.times(piece, d, band, depth)
            adding = product.value.shape.size * self._machine.spared_pass / 4
            if product.cost + adding < piece.shape.size * band.dims[1]:
                products.append(product._replace(cost=product.cost + adding))
            else:
                kept.append(Value(piece))
                bands.append(band)
        if kept:
            products.append(self._plain(arrays.concatenate(kept, d), d, arrays.concatenate(bands)))
        values, prices = zip(*products, strict=True)
        return _Product(sum(values[1:], values[0]), sum(prices))
