"""Inner loops as routines, which take their strides and trip counts as numbers.

A model's products differ in their sizes, but have the same few register tiles. A routine is written
and compiled once for a machine. What is left of each kernel is some plain loops round a call.
"""

from __future__ import annotations

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

from xla_py.hlo.computation import post_order
from xla_py.hlo.index import ZERO, Atom, Axis, Index, Opaque
from xla_py.kernel.expr import Expr, Type, constant, index_value
from xla_py.kernel.memory import Access, Buffer, Store, load
from xla_py.kernel.nest import Nest
from xla_py.kernel.program import Call, Kernel, Loop, Routine, Section, Statement, leaves
from xla_py.kernel.substitution import pitched

_NAME = re.compile(rb"routine\.[a-z]+\.[0-9a-f]{24}")
_ANY_EXTENT, _ANY_SIZE = 1 << 30, 1 << 62


def is_outlinable(nest: Nest, inner: Collection[Axis]) -> bool:
    """Whether only its addresses depend on the loops, each by steps forward along `inner`."""
    exprs = _values(_roots(nest))
    if nest.ordered or any(expr.op in ("index", "holds") for expr in exprs):
        return False
    accesses = [x.detail for x in exprs if x.op == "load"]
    if any(access.buffer.is_output for access in accesses):
        return False
    accesses += nest.writes
    strides = [access.offset.stride(axis) for access in accesses for axis in inner]
    return not any(x.guards for x in accesses) and all(s is not None and s >= 0 for s in strides)


class Outline:
    """Restates some inner loops of a nest without its sizes.

    `unrolled` axes keep their extents, and `counted` ones lose them. Strides become numbers too.
    Those stay that are 0, or 1 along an unrolled axis, or that leave no gap between `tight` axes,
    which are given innermost first.
    """

    def __init__(
        self, unrolled: Iterable[Axis], counted: Iterable[Axis], tight: Sequence[Axis]
    ) -> None:
        self._repeat = Axis("repeat", _ANY_EXTENT)
        self._repeats, self._steps = _number("repeats"), list[Expr]()
        self._places: dict[Buffer, Access] = {}
        self._numbers: dict[Expr, Expr] = {}
        self._trips = {self._repeat: self._repeats}
        self._tight = tight
        self.axes = {axis: Axis(f"u{i}", axis.extent) for i, axis in enumerate(unrolled)}
        """What each axis becomes."""
        for i, axis in enumerate(counted):
            self.axes[axis] = Axis(f"k{i}", _ANY_EXTENT)
            self._trips[self.axes[axis]] = self.number(constant(Type.I64, axis.extent))

    def number(self, value: Expr) -> Expr:
        """An argument of the routine, for which this call gives `value`."""
        number = _number(f"n{len(self._numbers)}")
        self._numbers[number] = value
        return number

    def start(self, place: Access) -> Access:
        """A buffer of the routine, which this call has start at `place`."""
        name, buffer = f"p{len(self._places)}", place.buffer
        own = Buffer(name, buffer.type, _ANY_SIZE, buffer.is_output)
        self._places[own] = place
        self._steps.append(_number(f"{name}.step"))
        return Access(own, pitched(index_value(self._repeat.index), self._steps[-1]))

    def _restated(self, accesses: Sequence[Access]) -> dict[Access, Access]:
        """Those of one stream share a buffer. It starts at the lowest, since a masked vector that
        lies before its buffer is taken to be empty."""
        streams: dict[Hashable, list[Access]] = defaultdict(list)
        for access in accesses:
            streams[access.stream].append(access)
        restated: dict[Access, Access] = {}
        for members in streams.values():
            buffer, offset, _ = min(members, key=lambda access: access.offset.constant)
            outside = offset.substitute(dict.fromkeys(self.axes, ZERO))
            own, start, _ = self.start(Access(buffer, outside))
            start += self._inside(offset) - offset.constant
            restated |= {x: Access(own, start + x.offset.constant) for x in members}
        return restated

    def _inside(self, offset: Index) -> Index:
        run, kept = 1, set()
        for axis in self._tight:
            if (stride := offset.terms.get(axis, 0)) in (0, run):
                kept.add(axis)
                run *= axis.extent if stride else 1
        inside = ZERO
        for axis, own in self.axes.items():
            stride = offset.terms.get(axis, 0)
            if axis in kept or stride == 0 or (stride == 1 and own not in self._trips):
                inside += own.index * stride
            else:
                inside += pitched(index_value(own.index), self.number(constant(Type.I64, stride)))
        return inside

    def nest(self, nest: Nest) -> Nest:
        """It must be outlinable."""
        exprs, new = _values(_roots(nest)), dict[Expr, Expr]()
        places = self._restated([*(x.detail for x in exprs if x.op == "load"), *nest.writes])
        for expr in exprs:
            if expr.op == "load":
                new[expr] = load(places[expr.detail])
            else:
                new[expr] = Expr(expr.op, expr.type, tuple(new[x] for x in expr.args), expr.detail)

        def inside(axes: Sequence[Axis]) -> tuple[Axis, ...]:
            return tuple(self.axes[axis] for axis in axes if axis in self.axes)

        stores = (Store(places[x.access], tuple(new[v] for v in x.values)) for x in nest.stores)
        reduction = nest.reduction and replace(
            nest.reduction,
            axes=inside(nest.reduction.axes),
            inputs=tuple(new[x] for x in nest.reduction.inputs),
            outputs=tuple(places[x] for x in nest.reduction.outputs),
        )
        return Nest(Axis("block", 1), 0, inside(nest.axes), tuple(stores), reduction)

    def call(
        self,
        kind: str,
        lane: Axis,
        meaning: Iterable[Expr | Access | int],
        body: Callable[[], Sequence[Statement]],
    ) -> Call:
        """`body` is asked for only if the routine is new. Its `meaning` must say all about it."""
        numbers = self._repeats, *self._steps, *self._numbers

        def build() -> Kernel:
            section = Section(Axis("block", 1), 0, lane, [Loop(self._repeat, body())])
            return Kernel(list(self._places), 1, [section], (), numbers, self._trips)

        extents = [(axis.name, axis.extent) for axis in (lane, *self.axes.values())]
        buffers = [(buffer.type.llvm, buffer.is_output) for buffer in self._places]
        text = repr((extents, buffers, len(numbers), _described(list(meaning))))
        name = f"routine.{kind}.{hashlib.sha256(text.encode()).hexdigest()[:24]}"
        once = (constant(Type.I64, n) for n in (1, *[0] * len(self._steps)))
        return Call(
            Routine(name, build), tuple(self._places.values()), (*once, *self._numbers.values())
        )


def with_repeats(body: Sequence[Statement]) -> list[Statement]:
    """A loop round a lone call becomes the routine's own outer loop, which saves the calls. A
    routine's first numbers are that loop's trips, and each buffer's step for a trip."""
    return [
        _repeated(s._replace(body=with_repeats(s.body))) if type(s) is Loop else s for s in body
    ]


def _repeated(loop: Loop) -> Statement:
    call, axis = loop.body[0], loop.axis
    if len(loop.body) > 1 or not isinstance(call, Call) or call.numbers[0].detail > 1:
        return loop
    steps = [place.offset.stride(axis) for place in call.places]
    if (forward := [step for step in steps if step is not None and step >= 0]) != steps:
        return loop
    places = [Access(x.buffer, x.offset.substitute({axis: ZERO})) for x in call.places]
    numbers = [constant(Type.I64, n) for n in (axis.extent, *forward)]
    return Call(call.routine, places, (*numbers, *call.numbers[len(numbers) :]))


def count_calls(body: Sequence[Statement]) -> int:
    return sum(runs for statement, runs in leaves(body) if isinstance(statement, Call))


@functools.lru_cache(64)
def routines_named(object_code: bytes) -> tuple[str, ...]:
    """Those that it defines or calls."""
    return tuple(dict.fromkeys(name.decode() for name in _NAME.findall(object_code)))


def _number(name: str) -> Expr:
    return Expr("number", Type.I64, (), name)


def _roots(nest: Nest) -> list[Expr]:
    stored = [value for store in nest.stores for value in store.values]
    return [*stored, *(nest.reduction.inputs if nest.reduction else ())]


def _values(roots: Sequence[Expr]) -> list[Expr]:
    """Without those that only addresses need, which the caller computes."""
    return post_order(roots, lambda expr: () if expr.op == "load" else expr.args)


def _described(parts: Sequence[Expr | Access | int]) -> list[object]:
    """The same for equal parts, in any process."""
    numbers: dict[object, int] = {}

    def atom(atom: Atom) -> str:
        return f"v{numbers[atom.source]}" if isinstance(atom, Opaque) else repr(atom)

    def said(part: object) -> object:
        if isinstance(part, Access):
            return part.buffer.name, part.offset.format(atom)
        if isinstance(part, Index):
            return part.format(atom)
        return numbers[part] if isinstance(part, Expr) else part

    roots = [load(x) if isinstance(x, Access) else x for x in parts if not isinstance(x, int)]
    exprs = post_order(roots, attrgetter("args"))
    numbers.update((expr, number) for number, expr in enumerate(exprs))
    lines = [(x.op, x.type.llvm, said(x.detail), [numbers[arg] for arg in x.args]) for x in exprs]
    return [*lines, *map(said, parts)]
