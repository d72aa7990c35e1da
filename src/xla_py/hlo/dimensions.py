"""How the dimensions of an op's operands and results relate, in the manner of an einsum.

Each dimension is made of *factors*, and arrays that share a factor are cut together along it. An op
gives its rule from `dimension_rule`. A matrix product's prints as

    [a,b], [b,c] -> [a,c] where a=2 kept, b=3 contracted, c=4 kept
"""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from string import ascii_lowercase
from typing import TYPE_CHECKING, NamedTuple

from xla_py.hlo.attributes import WindowDim
from xla_py.hlo.shape import UNBOUNDED

if TYPE_CHECKING:
    from xla_py.hlo.computation import Computation


class Role(enum.Enum):
    """What happens when each array that has a factor is cut along it, and the others are not."""

    KEPT = "kept"
    """The op on one part of the operands gives that part of the results."""
    BATCHED = "batched"
    """As `KEPT`, where the factor counts problems: a dot's batch, or a convolution's groups."""
    CONTRACTED = "contracted"
    """No result has it. The parts give partial results, which the rule's `combiner` joins."""
    WINDOWED = "windowed"
    """A part needs its neighbours' edges. Such factors come in pairs: see `Factor.over`."""
    PERMUTED = "permuted"
    """Elements only change places along it, so a part of the result lies in other parts."""
    WHOLE = "whole"
    """The op needs all of it, or needs to know where a part lies."""

    @property
    def is_parallel(self) -> bool:
        return self in (Role.KEPT, Role.BATCHED)


class Factor:
    """Two factors are the same only if they are one object."""

    __slots__ = ("over", "role", "size", "window")

    def __init__(
        self, size: int, role: Role, window: WindowDim | None = None, over: Factor | None = None
    ) -> None:
        self.size = size
        """Of a dynamic dimension, the bound."""
        self.role = role
        self.window, self.over = window, over
        """If it counts the places of a window: the window, and the factor that it slides over."""


Dimension = tuple[Factor, ...]
"""Major to minor, so `+` joins two. Their sizes multiply to the dimension's."""

Dimensions = Sequence[Dimension]
"""Those of one array."""

Place = tuple[int, int]
"""The number of an array, and one of its dimensions."""


class DimensionRule(NamedTuple):
    """Arrays are listed as `Shape.leaves` lists them, so a tuple has an entry for each."""

    operands: Sequence[Dimensions]
    results: Sequence[Dimensions]
    combiner: Computation | None = None
    """Joins partial results, in order. None adds them."""
    seeds: Sequence[int] = ()
    """Operands that a total starts from. Parts after the first take the combiner's identity."""

    @property
    def factors(self) -> list[Factor]:
        """In the order in which they first appear."""
        arrays = (*self.operands, *self.results)
        return list(dict.fromkeys(f for array in arrays for dim in array for f in dim))

    def operand_places(self) -> dict[Dimension, list[Place]]:
        """Where the operands have each of their dimensions."""
        places: dict[Dimension, list[Place]] = {}
        for i, array in enumerate(self.operands):
            for d, dim in enumerate(array):
                places.setdefault(dim, []).append((i, d))
        return places

    def cut(self, number: int, dimension: int) -> tuple[Factor, list[int | None]] | None:
        """The major factor of a dimension of one array, counting operands and then results; and
        where each array has it, if it is major in all."""
        arrays = (*self.operands, *self.results)
        factor, places = arrays[number][dimension][0], list[int | None]()
        for dims in arrays:
            place = next((d for d, dim in enumerate(dims) if dim and dim[0] is factor), None)
            if sum(each is factor for each in chain(*dims)) != (place is not None):
                return None
            places.append(place)
        return factor, places

    def __str__(self) -> str:
        names = {f: ascii_lowercase[i % 26] + "'" * (i // 26) for i, f in enumerate(self.factors)}

        def spelled(array: Dimensions) -> str:
            return "[" + ",".join("".join(map(names.__getitem__, d)) or "1" for d in array) + "]"

        sides = (", ".join(map(spelled, side)) for side in (self.operands, self.results))
        legend = ", ".join(
            f"{name}={f.size} {f.role.value}" + (f" over {names[f.over]}" if f.over else "")
            for f, name in names.items()
        )
        return (" -> ".join(sides) + (f" where {legend}" if legend else "")).strip()


def dimension(size: int, role: Role = Role.KEPT) -> Dimension:
    """A dimension of one new factor."""
    return (Factor(size, role),)


def kept(sizes: Iterable[int], but: Collection[int] = (), role: Role = Role.WHOLE) -> Dimensions:
    """New dimensions that are kept, `but` for some, which have `role`."""
    return [dimension(size, role if d in but else Role.KEPT) for d, size in enumerate(sizes)]


def whole(sizes: Iterable[int]) -> Dimensions:
    return [dimension(size, Role.WHOLE) for size in sizes]


def batched(sizes: Iterable[int]) -> Dimensions:
    return [dimension(size, Role.BATCHED) for size in sizes]


def resized(dims: Dimensions, sizes: Sequence[int], changed: Collection[int]) -> Dimensions:
    """`dims` in an array of these sizes, in which the `changed` ones are new, and whole."""
    return [dimension(n, Role.WHOLE) if d in changed else dims[d] for d, n in enumerate(sizes)]


def windowed(
    sizes: Sequence[int], window: Sequence[WindowDim], counts: Sequence[int]
) -> tuple[Dimensions, Dimensions]:
    """The dimensions that a window slides over, and those that count its places."""
    base, places = [], []
    for size, w, count in zip(sizes, window, counts, strict=True):
        slides = (w.size, w.stride, w.pad_low, w.pad_high, w.base_dilation) != (1, 1, 0, 0, 1)
        base.append(dimension(size, Role.WINDOWED if slides else Role.KEPT))
        places.append((Factor(count, Role.WINDOWED, w, base[-1][0]),) if slides else base[-1])
    return base, places


def regrouped(before: Sequence[int], after: Sequence[int]) -> tuple[Dimensions, Dimensions]:
    """Two shapes of the same elements in row-major order, with as many shared factors as lead."""
    if any(size in (0, UNBOUNDED) for size in (*before, *after)):
        return whole(before), whole(after)
    lhs, rhs = _Factoring(before), _Factoring(after)
    while lhs.left > 1:
        if lhs.done == rhs.done and (size := math.gcd(lhs.left, rhs.left)) > 1:
            shared = Factor(size, Role.KEPT)
            lhs.take(shared)
            rhs.take(shared)
        else:  # Nothing is shared until both have covered equally many elements again.
            lhs.take(Factor(lhs.left, Role.WHOLE))
            while lhs.done != rhs.done:
                behind = lhs if lhs.done < rhs.done else rhs
                behind.take(Factor(behind.left, Role.WHOLE))
    return lhs.dims, rhs.dims


class _Factoring:
    """Splits a shape into factors, from its major end."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.dims: list[Dimension] = [()] * len(sizes)
        self.done = 1
        """The product of the factors so far."""
        self._waiting = [(d, size) for d, size in enumerate(sizes) if size > 1]

    @property
    def left(self) -> int:
        """What remains of the current dimension; 1 at the end."""
        return self._waiting[0][1] if self._waiting else 1

    def take(self, factor: Factor) -> None:
        d, left = self._waiting.pop(0)
        self.dims[d] += (factor,)
        self.done *= factor.size
        if left > factor.size:
            self._waiting.insert(0, (d, left // factor.size))
