"""A scheduled kernel: explicit loops over vectors, ready to be written out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from xla_py.hlo.decisions import Decision
from xla_py.hlo.index import Axis, Index
from xla_py.kernel.expr import Expr
from xla_py.kernel.memory import Access, Buffer, Store


class Carry(NamedTuple):
    """`variable` starts as `initial` and becomes `next`; after its loop it has the last value."""

    variable: Expr
    initial: Expr
    next: Expr


class Loop(NamedTuple):
    axis: Axis
    body: Sequence[Statement]
    carries: Sequence[Carry] = ()


class When(NamedTuple):
    """Runs the body if every guard is at least 0. No guard depends on the lane."""

    guards: Sequence[Index]
    body: Sequence[Statement]


class Prefetch(NamedTuple):
    """Asks for a cache line. The place may lie outside its buffer."""

    access: Access
    instead: Access | None = None
    """The place to ask for if the two buffers turn out to be one."""


class Routine(NamedTuple):
    """A kernel of one block that takes its sizes as numbers, so that many others can call it."""

    name: str
    """It says all about the code."""
    build: Callable[[], Kernel]


class Call(NamedTuple):
    routine: Routine
    places: Sequence[Access]
    """Where each of the routine's buffers starts."""
    numbers: Sequence[Expr]


Statement = Loop | When | Store | Prefetch | Call
"""Stores that follow one another compute all their values before any of them writes."""


class Section(NamedTuple):
    """The code for `block.extent` blocks from `first_block` on.

    What depends on `lane`, and every carried variable, is a vector of `lane.extent` elements.
    """

    block: Axis
    first_block: int
    lane: Axis
    body: Sequence[Statement]
    decisions: Sequence[Decision] = ()


class Kernel(NamedTuple):
    buffers: Sequence[Buffer]
    blocks: int
    sections: Sequence[Section]
    locals: Sequence[Buffer] = ()
    """Small arrays that one call keeps on its stack."""
    numbers: Sequence[Expr] = ()
    """What a routine takes after its buffers."""
    trips: Mapping[Axis, Expr] | None = None
    """The numbers that take the place of some loops' extents. Each is at least 1."""


def nested_loops(axes: Sequence[Axis], body: Sequence[Statement]) -> Sequence[Statement]:
    for axis in reversed(axes):
        body = [Loop(axis, body)]
    return body


def leaves(body: Sequence[Statement], runs: int = 1) -> Iterator[tuple[Statement, int]]:
    """The statements that hold no others, and how often each may run."""
    for statement in body:
        if isinstance(statement, Loop):
            yield from leaves(statement.body, runs * statement.axis.extent)
        elif isinstance(statement, When):
            yield from leaves(statement.body, runs)
        else:
            yield statement, runs
