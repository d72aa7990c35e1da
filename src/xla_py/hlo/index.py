"""Integer index expressions that know their range.

An `Index` is a constant plus multiples of atoms: axes, floor divisions, remainders, and values
read from data. Ranges let divisions fold away, so a chain of reshapes usually costs nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import permutations

NO_AXES: frozenset[Axis] = frozenset()


class Atom:
    """A term of an index. Its value lies in [low, high]."""

    __slots__ = ("depth", "high", "low")

    low: int
    high: int
    depth: int
    """How deeply divisions nest in it."""

    @property
    def axes(self) -> frozenset[Axis]:
        """The axes that the value depends on."""
        raise NotImplementedError


class Axis(Atom):
    """A loop variable, from 0 up to `extent`."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str, extent: int) -> None:
        self.name, self.extent = name, extent
        self.low, self.high, self.depth = 0, extent - 1, 0

    # Stored, these two would be cycles, and half of all that a compile leaves to the collector.

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset((self,))

    @property
    def index(self) -> Index:
        return ZERO if self.extent == 1 else Index({self: 1})

    def __repr__(self) -> str:
        return self.name


class Opaque(Atom):
    """A value that depends on data; equal `source`s are equal values."""

    __slots__ = ("_hash", "axes", "source")

    axes: frozenset[Axis]

    def __init__(self, source: object, low: int, high: int, axes: frozenset[Axis]) -> None:
        self.source, self.low, self.high, self.axes, self.depth = source, low, high, axes, 0
        self._hash = hash(source)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Opaque)
            and self.source == other.source
            and (self.low, self.high) == (other.low, other.high)
        )

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"[{self.source}]"


class Division(Atom):
    """The floor quotient, or the non-negative remainder, of an index and a positive constant."""

    __slots__ = ("_hash", "_other_part", "axes", "dividend", "divisor", "is_remainder")

    axes: frozenset[Axis]

    def __init__(self, dividend: Index, divisor: int, is_remainder: bool) -> None:
        self.dividend, self.divisor, self.is_remainder = dividend, divisor, is_remainder
        self.low = 0 if is_remainder else dividend.low // divisor
        self.high = divisor - 1 if is_remainder else dividend.high // divisor
        self.axes = dividend.axes
        self.depth = dividend.depth + 1
        self._hash = hash((dividend, divisor, is_remainder))
        self._other_part: Index | None = None

    @property
    def other_part(self) -> Index:
        """The quotient that goes with this remainder, or the remainder with this quotient."""
        if self._other_part is None:
            dividend, divisor = self.dividend, self.divisor
            self._other_part = dividend // divisor if self.is_remainder else dividend % divisor
        return self._other_part

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Division)
            and self.divisor == other.divisor
            and self.is_remainder == other.is_remainder
            and self.dividend == other.dividend
        )

    def __hash__(self) -> int:
        return self._hash

    def format(self, name: Callable[[Atom], str] = repr) -> str:
        sign = "%" if self.is_remainder else "//"
        return f"(({self.dividend.format(name)}) {sign} {self.divisor})"

    __repr__ = format


class Index:
    """Immutable. Supports `+`, `-`, and `*`, `//` and `%` by constants."""

    __slots__ = ("_hash", "axes", "constant", "depth", "high", "is_linear", "low", "terms")

    depth: int
    """How deeply divisions nest in it."""
    is_linear: bool
    """Whether all its atoms are axes. Most indices are, and every operation is quicker for them."""

    def __init__(self, terms: dict[Atom, int], constant: int = 0) -> None:
        self.terms, self.constant = terms, constant
        low = high = constant
        is_linear = True
        for atom, factor in terms.items():
            if type(atom) is not Axis:
                is_linear = False
            if factor > 0:
                low += factor * atom.low
                high += factor * atom.high
            else:
                low += factor * atom.high
                high += factor * atom.low
        self.low, self.high, self.is_linear, self._hash = low, high, is_linear, 0
        if is_linear:
            self.axes: frozenset[Axis] = frozenset(terms)  # type: ignore[arg-type]
            self.depth = 0
        else:
            self.axes = NO_AXES.union(*[atom.axes for atom in terms])
            self.depth = max([atom.depth for atom in terms])

    @staticmethod
    def of(value: int) -> Index:
        return ZERO + value

    @staticmethod
    def sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
        """The sum of `index * factor`, with the digits of a number put back together."""
        terms: dict[Atom, int] = {}
        return _joined(terms, constant + _accumulate(terms, parts))

    def stride(self, axis: Axis) -> int | None:
        """The change per step of `axis`, or None if it is not constant."""
        if axis not in self.axes:
            return 0
        if not self.is_linear and any(a is not axis and axis in a.axes for a in self.terms):
            return None
        return self.terms[axis]

    def divisions(self) -> list[Division]:
        """Every division inside, at any depth."""
        if not self.depth:
            return []
        found = [atom for atom in self.terms if isinstance(atom, Division)]
        return found + [inner for atom in found for inner in atom.dividend.divisions()]

    def opaques(self) -> list[Opaque]:
        """Every value read from data, at any depth."""
        if self.is_linear:
            return []
        holders = (self, *(division.dividend for division in self.divisions()))
        return [atom for index in holders for atom in index.terms if isinstance(atom, Opaque)]

    def substitute(
        self, values: Mapping[Axis, Index], opaque: Callable[[Opaque], Index] | None = None
    ) -> Index:
        if self.axes.isdisjoint(values):
            return self
        terms: dict[Atom, int] = {}
        constant = self.constant
        for atom, factor in self.terms.items():
            if type(atom) is Axis:
                part = values.get(atom)
            elif atom.axes.isdisjoint(values):
                part = None
            elif isinstance(atom, Division):
                dividend = atom.dividend.substitute(values, opaque)
                part = dividend % atom.divisor if atom.is_remainder else dividend // atom.divisor
            else:
                assert opaque is not None and isinstance(atom, Opaque)
                part = opaque(atom)
            if part is None and atom not in terms:
                terms[atom] = factor
            elif part is None or part.terms:
                constant += _accumulate(terms, ((part or Index({atom: 1}), factor),))
            else:
                constant += part.constant * factor
        return _joined(terms, constant)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, Index):
            if other.terms and not self.terms and not other.depth:
                return other + self.constant
            if other.terms or self.depth:
                return Index.sum(((self, 1), (other, 1)))
            other = other.constant
        if not other:
            return self
        moved = object.__new__(Index)
        moved.terms, moved.axes, moved._hash = self.terms, self.axes, 0
        moved.depth, moved.is_linear = self.depth, self.is_linear
        moved.constant, moved.low = self.constant + other, self.low + other
        moved.high = self.high + other
        return moved

    def __sub__(self, other: Index | int) -> Index:
        return self + -other if isinstance(other, int) else Index.sum(((self, 1), (other, -1)))

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mul__(self, factor: int) -> Index:
        if factor in (0, 1) or self is ZERO:
            return self if factor else ZERO
        return Index({a: f * factor for a, f in self.terms.items()}, self.constant * factor)

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        if self.low >= 0 and self.high < divisor:
            return ZERO
        whole, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return whole + rest.low // divisor
        if common := rest._common_factor(divisor):
            return whole + rest._split(common)[0] // (divisor // common)
        if len(rest.terms) == 1:
            ((atom, factor),) = rest.terms.items()
            if isinstance(atom, Division) and factor == 1:
                inner, by = atom.dividend, atom.divisor
                if not atom.is_remainder:
                    return whole + (inner + rest.constant * by) // (by * divisor)
                if by % divisor == 0 and not rest.constant:
                    return whole + inner // divisor % (by // divisor)
        return whole + Index({Division(rest, divisor, False): 1})

    def __mod__(self, divisor: int) -> Index:
        if self.low >= 0 and self.high < divisor and self.is_linear:
            return self
        rest = self._rest(divisor)
        if rest.low // divisor == rest.high // divisor:
            return rest - rest.low // divisor * divisor
        if common := rest._common_factor(divisor):
            coarse, fine = rest._split(common)
            return coarse % (divisor // common) * common + fine
        for atom, factor in rest.terms.items():
            if isinstance(atom, Division) and atom.is_remainder and atom.divisor % divisor == 0:
                return (rest + (atom.dividend - Index({atom: 1})) * factor) % divisor
        return Index({Division(rest, divisor, True): 1})

    def coarsened(self) -> Index:
        """Negative exactly where this index is, but without the terms too small to matter."""
        for factor in sorted({abs(f) for f in self.terms.values()} - {1}, reverse=True):
            fine = self._rest(factor)
            if fine.low // factor == fine.high // factor:
                return self._split(factor)[0] + fine.low // factor
        return self

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """(q, r) with `self == q * divisor + r`, and no multiple of the divisor left in r."""
        whole = {a: f // divisor for a, f in self.terms.items() if f % divisor == 0}
        constant = self.constant // divisor
        return Index(whole, constant) if whole or constant else ZERO, self._rest(divisor)

    def _rest(self, divisor: int) -> Index:
        rest = {a: f for a, f in self.terms.items() if f % divisor}
        if len(rest) == len(self.terms):
            return self + (self.constant % divisor - self.constant)
        return Index(rest, self.constant % divisor)

    def _common_factor(self, divisor: int) -> int:
        """A factor g of the divisor with `self == g * a + b` and 0 <= b < g; or else 0."""
        for common in sorted({math.gcd(f, divisor) for f in self.terms.values()}, reverse=True):
            if common > 1:
                fine = self._rest(common)
                if fine.low >= 0 and fine.high < common:
                    return common
        return 0

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Index)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash((self.axes, self.low, self.high, self.constant, len(self.terms)))
            if not self.is_linear:
                self._hash ^= hash(frozenset(self.terms))
        return self._hash

    def format(self, name: Callable[[Atom], str] = repr) -> str:
        parts = [name(atom) if f == 1 else f"{f}*{name(atom)}" for atom, f in self.terms.items()]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts).replace("+ -", "- ")

    __repr__ = format


ZERO = Index({})

Point = tuple[Index, ...]
"""An element of an array: one index per dimension."""


def _accumulate(terms: dict[Atom, int], parts: Iterable[tuple[Index, int]]) -> int:
    """Adds the terms of each `index * factor` to `terms`, and returns the sum of the constants."""
    constant = 0
    for index, factor in parts:
        constant += index.constant * factor
        for atom, own in index.terms.items():
            if atom not in terms:
                if factor:
                    terms[atom] = own * factor
            elif total := terms[atom] + own * factor:
                terms[atom] = total
            else:
                del terms[atom]
    return constant


def _joined(terms: dict[Atom, int], constant: int) -> Index:
    """With the digits of a number put back together."""
    if not (index := Index(terms, constant)).depth or len(terms) == 1:
        return index
    while len(terms) > 1 and (remainder := _find_split_division(terms)):
        factor, dividend = terms.pop(remainder), remainder.dividend
        quotient = remainder.other_part, -factor * remainder.divisor
        constant += _accumulate(terms, (quotient, (dividend, factor)))
    while len(terms) > 1 and (pair := _find_whole_division(terms)):
        _, factor = map(terms.pop, pair)
        constant += _accumulate(terms, ((pair[0].dividend, factor),))
    if len(terms) > 1 and (digits := _find_split_remainder(terms)):
        low, high, number = digits
        factor, _ = terms.pop(low), terms.pop(high)
        joined = number % (low.divisor * high.divisor)
        return Index.sum(((Index(terms), 1), (joined, factor)), constant)
    return Index(terms, constant)


def _find_split_division(terms: dict[Atom, int]) -> Division | None:
    """A remainder whose quotient is among the terms too, with the factor that cancels it."""
    for atom, factor in terms.items():
        if isinstance(atom, Division) and atom.is_remainder:
            quotient = atom.other_part.terms
            scale = factor * atom.divisor
            if quotient and all(terms.get(a) == f * scale for a, f in quotient.items()):
                return atom
    return None


def _find_whole_division(terms: dict[Atom, int]) -> tuple[Division, Division] | None:
    """A quotient and its remainder, whose dividend was simplified further than the quotient's."""
    for atom, factor in terms.items():
        if isinstance(atom, Division) and not atom.is_remainder and factor % atom.divisor == 0:
            rest = atom.other_part
            if not rest.constant and list(rest.terms.values()) == [1]:
                (remainder,) = rest.terms
                cancels = terms.get(remainder) == factor // atom.divisor
                if cancels and isinstance(remainder, Division):
                    return atom, remainder
    return None


def _find_split_remainder(terms: dict[Atom, int]) -> tuple[Division, Division, Index] | None:
    """The two remainders of `x % a + x // a % b * a`, which is `x % (a * b)`, and x."""
    remainders = [atom for atom in terms if isinstance(atom, Division) and atom.is_remainder]
    for low, high in permutations(remainders, 2):
        if terms[high] == terms[low] * low.divisor:
            # The low digit has lost the multiples of a.
            lost = high.dividend - low.other_part
            if not lost.depth:
                return low, high, low.dividend + lost * low.divisor
    return None


def flatten(point: Sequence[Index], dims: Sequence[int]) -> Index:
    """The position of `point` in row-major order."""
    return Index.sum(zip(point, _strides(tuple(dims)), strict=True))


def unflatten(position: Index, dims: Sequence[int]) -> Point:
    """The point at `position` in row-major order."""
    strides = _strides(tuple(dims))
    if position.is_linear and (digits := _separate_digits(position, dims, strides)):
        return digits
    point, is_leading = [], True
    for size, stride in zip(dims, strides, strict=True):
        if size == 1:
            point.append(ZERO)
        else:
            point.append(position // stride if is_leading else position // stride % size)
            is_leading = False
    return tuple(point)


@functools.lru_cache(4096)
def _strides(dims: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(dims[d + 1 :]) for d in range(len(dims)))


def _separate_digits(position: Index, dims: Sequence[int], strides: Sequence[int]) -> Point | None:
    """The usual case of `unflatten`: each term falls in one dimension, and none overflows."""
    terms, constant, point = position.terms.copy(), position.constant, []
    for size, stride in zip(dims, strides, strict=True):
        own = {}
        for atom, factor in terms.items():
            if factor % stride == 0:
                own[atom] = factor // stride
        if size == 1 or not (own or constant >= stride):
            point.append(ZERO)
            continue
        digit, constant = Index(own, constant // stride), constant % stride
        if digit.low < 0 or digit.high >= size:
            return None
        point.append(digit)
        for atom in own:
            del terms[atom]
    return None if terms or constant else tuple(point)
