"""The arithmetic of a `transform`: a small constant matrix along each of some dimensions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from xla_py.hlo.index import Axis, Index
from xla_py.kernel.expr import Expr, primitive
from xla_py.kernel.memory import Store
from xla_py.kernel.nest import Nest
from xla_py.kernel.substitution import Substitution

_Term = tuple[Fraction, Expr]


class Tiling(NamedTuple):
    """The detail of a "transform" expression. It is the value of its nest's one store, and stands
    for a whole tile. These axes are not among the nest's loops."""

    matrix: Sequence[Sequence[Fraction]]
    read: tuple[Axis, ...]
    """The place of the expression's argument in the operand's tile."""
    written: tuple[Axis, ...]
    """The place of the store in the result's."""


def tiling_of(nest: Nest) -> Tiling | None:
    values = nest.stores[0].values if nest.stores else ()
    return values[0].detail if values and values[0].op == "transform" else None


def written_out(nest: Nest) -> Nest:
    """With a store for each element of a transform's tile. They share most of their sums."""
    if not (tiling := tiling_of(nest)):
        return nest
    (store,) = nest.stores
    elements = [point.expr(store.values[0].args[0]) for point in _points(tiling.read)]
    for axis in reversed(tiling.read):
        # The last dimension is done, and becomes the first.
        lines = [elements[i : i + axis.extent] for i in range(0, len(elements), axis.extent)]
        elements = [_row(row, line) for row in tiling.matrix for line in lines]
    pairs = zip(_points(tiling.written), elements, strict=True)
    return replace(nest, stores=tuple(Store(at.access(store.access), (x,)) for at, x in pairs))


def _points(axes: Sequence[Axis]) -> Iterator[Substitution]:
    for point in product(*(map(Index.of, range(axis.extent)) for axis in axes)):
        yield Substitution(dict(zip(axes, point, strict=True)))


def _row(row: Sequence[Fraction], line: Sequence[Expr]) -> Expr:
    """Even and odd terms are summed apart: rows often differ only in the sign of one sum."""
    terms = [(factor, x) for factor, x in zip(row, line, strict=True)]
    halves = [[term for term in terms[first::2] if term[0]] for first in (0, 1)]
    sums = [_sum(half) for half in halves if half]
    factor, total = _sum(sums) if sums else (0, line[0])
    return total if factor == 1 else total * float(factor)


def _sum(terms: Sequence[_Term]) -> _Term:
    """As a factor, and a sum in which one term needs no multiplication."""
    (unit, total), *others = sorted(terms, key=lambda term: abs(term[0]) != 1)
    for factor, x in others:
        ratio = factor / unit
        if abs(ratio) == 1:
            total = total + x if ratio > 0 else total - x
        else:
            total = primitive("fma", x, float(ratio), total)
    return unit, total
