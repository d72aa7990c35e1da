"""Buffers, and the loads and stores of the kernel IR."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xla_py.hlo.index import Axis, Index
from xla_py.kernel.expr import Expr, Type, constant, data_sources


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """A flat array that a kernel takes as an argument."""

    name: str
    type: Type
    size: int
    is_output: bool = False
    is_streamed: bool = False
    """It starts on a cache line, and is too large to be in the cache when it is next read."""
    is_revisited: bool = False
    """What is stored there may be loaded again at once."""
    padding: int = 0
    """Elements after its end that nothing else uses, so that a last vector needs no mask."""


class Access(NamedTuple):
    """An element of a buffer, touched only where every guard is at least 0."""

    buffer: Buffer
    offset: Index
    guards: tuple[Index, ...] = ()

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.offset, *self.guards)

    @property
    def axes(self) -> frozenset[Axis]:
        axes = self.offset.axes
        for guard in self.guards:
            axes |= guard.axes
        return axes

    @property
    def stream(self) -> Hashable:
        """The same for accesses that lie a constant apart, as the vectors of a tile do."""
        return self.buffer, *self.offset.terms.items()

    @property
    def never_happens(self) -> bool:
        return bool(self.guards) and any(guard.high < 0 for guard in self.guards)

    def guarded(self, guards: Iterable[Index]) -> Access:
        needed = [guard.coarsened() for guard in (*self.guards, *guards) if guard.low < 0]
        return Access(self.buffer, self.offset, tuple(dict.fromkeys(needed)) if needed else ())

    def part_along(self, axis: Axis) -> Index:
        """The terms of the offset that change with the axis."""
        return Index({atom: n for atom, n in self.offset.terms.items() if axis in atom.axes})

    def ends_in_padding(self, guards: Sequence[Index]) -> bool:
        """Whether the guards fail only where it touches its buffer's padding."""
        size, padding = self.buffer.size, self.buffer.padding
        fits = padding > 0 and self.offset.high < size + padding
        return fits and all(guard == size - 1 - self.offset for guard in guards)

    def within_bounds(self) -> Access:
        """Guarded wherever the offset's range does not prove it safe."""
        if self.offset.low >= 0 and self.offset.high < self.buffer.size:
            return self
        return self.guarded((self.offset, self.buffer.size - 1 - self.offset))


class Store(NamedTuple):
    """Writes the values to consecutive elements, starting at the access."""

    access: Access
    values: tuple[Expr, ...]


def load(access: Access) -> Expr:
    """The element, or 0 where a guard fails."""
    if access.never_happens:
        return constant(access.buffer.type, 0)
    axes = access.axes | {STATE} if access.buffer.is_output else access.axes
    return Expr(
        "load", access.buffer.type, data_sources(access.offset, *access.guards), access, axes
    )


def are_one(first: Buffer, second: Buffer) -> Expr:
    """Whether a kernel is given the same array for both."""
    return Expr("are_one", Type.BOOL, (), (first, second))


def variable(type: Type) -> Expr:
    """A value that a loop carries."""
    return Expr("variable", type, axes=STATE.axes)


STATE = Axis("state", 2)
"""Stands in `Expr.axes` for what changes as a kernel runs, so cannot leave its loop."""
