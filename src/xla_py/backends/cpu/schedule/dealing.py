"""Four vectors of packed bytes from one load of words, which spares widening each byte.

A word holds four neighbouring columns, so the columns are *dealt*, as cards are: of four vectors,
the first has columns 0, 4, 8 and so on. Their sums are put in order once, after the loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xla_py.backends.cpu.schedule.tiles import Span
from xla_py.hlo.index import Axis, Index
from xla_py.kernel.expr import Expr, Type, shuffle
from xla_py.kernel.memory import Access, load
from xla_py.kernel.nest import Nest
from xla_py.kernel.substitution import Substitution
from xla_py.kernel.totals import reduction_of

_HANDS = 4


class Hands(NamedTuple):
    vectors: list[Nest]
    lanes: int

    def in_order(self, sums: Sequence[Expr]) -> list[Expr]:
        """One for each of its vectors, as they would be had the columns not been dealt."""
        ordered: list[Expr] = []
        for first in range(0, len(sums), _HANDS):
            a, b, c, d = sums[first : first + _HANDS]
            for even, odd in zip(self._riffled(a, c), self._riffled(b, d), strict=True):
                ordered += self._riffled(even, odd)
        return ordered

    def _riffled(self, even: Expr, odd: Expr) -> tuple[Expr, Expr]:
        picks = [i // 2 + i % 2 * self.lanes for i in range(2 * self.lanes)]
        return shuffle(even, odd, picks[: self.lanes]), shuffle(even, odd, picks[self.lanes :])


def dealt(row: Nest, axis: Axis, strip: Span, lane: Axis) -> Hands | None:
    """A strip of a product's row, if such bytes are all that its loop loads across the lanes."""
    run, is_plain = _HANDS * lane.extent, reduction_of(row).is_product and not row.stores
    if strip.length % run or not is_plain or not (widened := _widened_bytes(row, axis)):
        return None
    vectors = []
    for start in (strip.start + first for first in range(0, strip.length, run)):
        words = {x: _words(x.args[0].detail, axis, start, lane) for x in widened}
        for hand in range(_HANDS):
            columns = Substitution({axis: start + lane.index * _HANDS + hand})
            columns.preset({x: word >> 8 * hand for x, word in words.items()})
            vectors.append(row.after(columns))
    return Hands(vectors, lane.extent)


def _widened_bytes(nest: Nest, axis: Axis) -> list[Expr]:
    """What reads the rows that each step loads; or nothing, unless all of it can take words."""

    def is_streamed(x: Expr) -> bool:
        is_row = x.op == "load" and bool(x.detail.offset.stride(axis))
        return is_row and not x.axes.isdisjoint(nest.reduced_axes)

    readers = [x for x in nest.exprs if any(map(is_streamed, x.args))]
    are_bytes = all(x.op == "low_bits" and _lies_in_words(x.args[0].detail, axis) for x in readers)
    return readers if are_bytes and not any(map(is_streamed, reduction_of(nest).inputs)) else []


def _lies_in_words(read: Access, axis: Axis) -> bool:
    if read.buffer.type is not Type.I8 or read.guards or read.offset.stride(axis) != 1:
        return False
    start = read.offset - axis.index
    return all(n % _HANDS == 0 for n in (start.constant, *start.terms.values()))


def _words(read: Access, axis: Axis, start: Index, lane: Axis) -> Expr:
    buffer = replace(read.buffer, type=Type.I32, size=read.buffer.size // _HANDS)
    return load(Access(buffer, (read.offset - axis.index + start) // _HANDS + lane.index))
