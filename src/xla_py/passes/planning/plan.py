"""A plan: the steps of a whole module, on buffers with fixed places. Any backend can run one."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.ops import internal
from xla_py.hlo.ops.internal import Blocks
from xla_py.hlo.types import Array


class Space(enum.Enum):
    ARGUMENT = enum.auto()
    RESULT = enum.auto()
    CONSTANT = enum.auto()
    ARENA = enum.auto()


class Place(NamedTuple):
    space: Space
    number: int
    """Which argument, result or constant; in the arena, an offset in bytes."""

    def __str__(self) -> str:
        return f"{self.space.name.lower()}[{self.number}]"


class LiveArray:
    """The contents of one array, from when it is written until its last use."""

    __slots__ = ("born", "depth", "lives", "nbytes", "place")

    def __init__(self, nbytes: int, born: int, depth: int, place: Place | None = None) -> None:
        self.nbytes, self.born, self.depth, self.place = nbytes, born, depth, place
        self.lives = {born: born}
        """Spans of time, from start to end inclusive, during which it must be kept."""


class Buffer(NamedTuple):
    """Memory that values take turns in. No other buffer uses it from `start` to `end`."""

    place: Place
    nbytes: int
    start: int
    end: int
    values: Sequence[LiveArray]


class Launch(NamedTuple):
    kernel: Blocks
    operands: Sequence[LiveArray]
    results: Sequence[LiveArray]


class Call(NamedTuple):
    custom_call: ops.CustomCall
    buffers: Sequence[LiveArray]
    """The operands' leaves, then the result's."""


class Move(NamedTuple):
    source: LiveArray
    target: LiveArray

    @property
    def is_void(self) -> bool:
        """Whether there is nothing to do: most sources come to share their target's place."""
        return self.source.place == self.target.place or not self.source.nbytes


class While(NamedTuple):
    condition: Sequence[Step]
    predicate: LiveArray
    body: Sequence[Step]
    carried: Sequence[LiveArray] = ()
    """The state that it changes."""


class Conditional(NamedTuple):
    selector: LiveArray
    is_predicate: bool
    branches: Sequence[Sequence[Step]]


class Parts(NamedTuple):
    """Runs another plan once for each part, each time on one thread and in an arena of its own."""

    node: internal.Parts
    operands: Sequence[LiveArray]
    results: Sequence[LiveArray]
    """A part's results are its slices of these."""
    status: LiveArray
    """Where a part that fails says so."""
    plan: Plan
    """Its arguments are the operands and then the part's number. It shares our constants."""


Step = Launch | Call | Move | While | Conditional | Parts


def without_void_moves(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if not (isinstance(step, Move) and step.is_void)]


def steps_in(steps: Sequence[Step]) -> Iterator[Step]:
    """Each step, and then those inside it."""
    for step in steps:
        yield step
        match step:
            case While(condition, _, body):
                yield from steps_in([*condition, *body])
            case Conditional(_, _, branches):
                for branch in branches:
                    yield from steps_in(branch)
            case Parts():
                yield from steps_in(step.plan.steps)


def launches_in(steps: Sequence[Step], is_repeated: bool = False) -> Iterator[tuple[Launch, bool]]:
    """Each launch, in the order of the text, and whether it is inside a loop."""
    for step in steps:
        match step:
            case Launch():
                yield step, is_repeated
            case While(condition, _, body):
                yield from launches_in([*condition, *body], True)
            case Conditional(_, _, branches):
                for branch in branches:
                    yield from launches_in(branch, is_repeated)
            case Parts():
                yield from launches_in(step.plan.steps)


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    constants: Sequence[Array]
    arena_bytes: int
    donations: dict[int, int]
    """For a result leaf, the parameter leaf whose buffer it takes."""
    buffers: Sequence[Buffer]

    def memory_of(self, value: LiveArray) -> Place:
        """Its place, under one name for a donated argument and the result that takes it."""
        assert value.place is not None
        if value.place.space is Space.RESULT and value.place.number in self.donations:
            return Place(Space.ARGUMENT, self.donations[value.place.number])
        return value.place
