"""Follows each NaN in a module's result back to the instruction that made it.

Every element that is NaN or infinite carries a tag, which names the element that it began as. So a
NaN that a `select` drops is seen to be harmless, and an overflow is found behind `inf - inf`.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xla_py.backends.callbacks import stand_in_for_callbacks
from xla_py.backends.interpreter.replicas import Replica
from xla_py.debugging.cases import leaves, prepared
from xla_py.debugging.places import Place, Places
from xla_py.debugging.rounding import is_inexact
from xla_py.debugging.watching import Frame, Function, Watcher
from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.metadata import printable
from xla_py.hlo.module import Module
from xla_py.hlo.reference.conversion import precise
from xla_py.hlo.sources import private_module
from xla_py.hlo.types import Array

_MOVES = (
    *(ops.Broadcast, ops.Reshape, ops.Transpose, ops.Reverse, ops.Slice),
    *(ops.Pad, ops.Concatenate, ops.Gather, ops.DynamicSlice, ops.DynamicUpdateSlice),
)
_PASSES_ON = (ops.Tuple, ops.GetTupleElement, ops.Identity)
_SEPARABLE = (ops.Dot, ops.Convolution, ops.Reduction, ops.Scatter, ops.Map, ops.Bitcast)
"""Ops whose other results stay the same when some operand elements change."""
_MOST_CANDIDATES = 8
_ELEMENT_BITS = 36
"""A tag is the number of a birth, from 1, and then the number of one of its elements."""


@dataclass(frozen=True)
class Cause:
    """An instruction that made a NaN or an infinity, and one element where it did."""

    instruction: Place
    index: tuple[int, ...]
    value: str
    operands: tuple[tuple[str, str], ...]
    """Each operand's name and its value there; or its range, if many elements count."""
    infinity: Cause | None = None
    """Where an infinite operand came from."""
    device: int | None = None
    """If the module runs on several."""

    def __str__(self) -> str:
        element = f"element {list(self.index)} " if self.index else ""
        element = f"on device {self.device}, " * (self.device is not None) + element
        given = ", ".join(f"{name} {value}" for name, value in self.operands)
        text = f"{self.instruction}\n  {element}is {self.value}" + f", as {given}" * bool(given)
        return f"{text}\nthe infinity comes from {self.infinity}" if self.infinity else text


@dataclass(frozen=True)
class NanReport:
    count: int
    """How many elements of the result are NaN."""
    causes: tuple[Cause, ...]
    """The instructions whose NaNs reach the result, each once, the first to run first."""
    inherited: tuple[Cause, ...]
    """The parameters whose NaNs reach it."""
    harmless: tuple[Cause, ...]
    """The instructions that make only NaNs that are in no result."""

    def __str__(self) -> str:
        lines = [f"the result has {self.count or 'no'} NaN{'s' * (self.count != 1)}"]
        lines += [f"first made by {cause}" for cause in self.causes[:1]]
        lines += [f"later also by {_brief(cause)}" for cause in self.causes[1:6]]
        lines += [f"and by {len(self.causes) - 6} more"] * (len(self.causes) > 6)
        for cause in self.inherited[:6]:
            name, index = cause.instruction.name, list(cause.index)
            lines.append(f"already in the argument {name}" + f", at {index}" * bool(index))
        if self.harmless:
            more = f", and {len(self.harmless) - 1} more" * (len(self.harmless) > 1)
            lines.append(f"note: NaNs that are in no result: {_brief(self.harmless[0])}{more}")
        return "\n".join(lines)


def _brief(cause: Cause) -> str:
    place = cause.instruction
    line = place.source_line or place.hlo_line
    return f"the {place.opcode} {place.name}" + f" at {line}" * bool(line)


def trace_nans(module: Module | str, arguments: Sequence[Any]) -> NanReport:
    """Runs a module in the interpreter, and says which instructions made the NaNs in its result."""
    case = prepared(private_module(module), arguments)
    stand_in_for_callbacks(case.module, with_zeros=False)
    tracer, places, entry = _Tracer(), Places(case.module), case.module.entry

    def run(tracer: _Tracer, arguments: Sequence[Any]) -> Any:
        for parameter, argument in zip(entry.parameters, arguments, strict=True):
            for array in leaves(argument):
                tracer.tag(parameter, array, (), np.zeros(array.shape, np.int64))
        with np.errstate(all="ignore"):
            return tracer.call(entry, arguments)

    results = leaves(tracer.on_each_device(case, run))
    reached = np.concatenate([tracer.tags(x)[_is_nan(x)] for x in results] + [np.zeros(0, int)])

    def first_of_each(tags: Iterator[int]) -> dict[Instruction, int]:
        firsts: dict[Instruction, int] = {}
        for tag in tags:
            firsts.setdefault(tracer.birth(tag).node, tag)
        return firsts

    def causes(tags: dict[Instruction, int], keep: Function) -> tuple[Cause, ...]:
        return tuple(tracer.cause(tag, places) for node, tag in tags.items() if keep(node))

    ordered = np.sort(reached)
    starts = np.unique(ordered >> _ELEMENT_BITS, return_index=True)[1]
    guilty, made = first_of_each(map(int, ordered[starts])), first_of_each(tracer.first_nans())
    return NanReport(
        reached.size,
        causes(guilty, lambda node: not isinstance(node, ops.Parameter)),
        causes(guilty, lambda node: isinstance(node, ops.Parameter)),
        causes(made, lambda node: bool(node.operands) and node not in guilty),
    )


class _Birth(NamedTuple):
    """The elements that one run of an instruction made NaN or infinite."""

    node: Instruction
    frames: tuple[Frame, ...]
    dims: tuple[int, ...]
    positions: Array
    values: Array
    operands: Sequence[Array | str]
    infinities: Array
    """For each, the tag of an infinite operand, or 0."""
    device: int | None


class _Tracer(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._births: list[_Birth] = []
        self._numbering = threading.Lock()  # Devices share the births.
        self._tags: dict[int, Array] = {}  # By the identity of an array, for as long as it lives.

    def tags(self, array: Array) -> Array:
        return self._tags.get(id(array), np.broadcast_to(np.int64(0), np.shape(array)))

    def birth(self, tag: int) -> _Birth:
        return self._births[(tag >> _ELEMENT_BITS) - 1]

    def first_nans(self) -> Iterator[int]:
        for number, birth in enumerate(self._births, 1):
            if (is_nan := _is_nan(birth.values)).any():
                yield number << _ELEMENT_BITS | int(np.argmax(is_nan))

    def cause(self, tag: int, places: Places) -> Cause:
        birth, i = self.birth(tag), tag % (1 << _ELEMENT_BITS)
        names = [printable(operand.name) for operand in birth.node.operands]
        values = [x if isinstance(x, str) else f"is {x[i]!s}" for x in birth.operands]
        infinity = int(birth.infinities[i]) if _is_nan(birth.values[i]) else 0
        return Cause(
            places.of(birth.node, birth.frames),
            tuple(map(int, np.unravel_index(birth.positions[i], birth.dims))),
            str(birth.values[i]),
            tuple(zip(names, values, strict=True)),
            self.cause(infinity, places) if infinity else None,
            birth.device,
        )

    def step(self, node: Instruction, function: Function, *operands: Any) -> Any:
        result = function(*operands)
        if isinstance(node, _PASSES_ON) or all(np.all(_is_finite(x)) for x in leaves(result)):
            return result
        result = _own_arrays(result)
        sources: Sequence[Any] = operands
        if isinstance(node, ops.Collective) and isinstance(self.plain, Replica):
            sources = self.plain.received
        inherited = self._inherited(node, function, sources, result)
        for array, tags in zip(leaves(result), inherited, strict=True):
            self.tag(node, array, operands, tags)
        return result

    def tag(self, node: Instruction, array: Array, operands: Any, inherited: Array) -> None:
        """Gives a new tag to each element that is not finite and has inherited none."""
        is_special = ~_is_finite(array)
        if not is_special.any():
            return
        tags = np.where(is_special, inherited, 0)
        if (is_new := is_special & (tags == 0)).any():
            with self._numbering:
                self._births.append(self._born(node, array, operands, is_new))
                tags[is_new] = (len(self._births) << _ELEMENT_BITS) + np.arange(is_new.sum())
        self._tags[id(array)] = tags
        weakref.finalize(array, self._tags.pop, id(array), None)

    def _born(self, node: Instruction, array: Array, operands: Any, is_new: Array) -> _Birth:
        positions = np.flatnonzero(is_new)
        infinities = [self._tags_of(x, is_nan=False) for x in leaves(operands)]
        shown: Sequence[Array | str]
        if isinstance(node, ops.Elementwise):
            shown = [np.broadcast_to(x, array.shape)[is_new] for x in operands]
            infinity = np.broadcast_to(_earliest(infinities), array.shape)[is_new]
        else:
            shown = [_summary(x) for x in operands]
            infinity = np.full(positions.size, _distinct(infinities)[:1].sum())
        frames = tuple(self.frames)
        device = self.plain.device if isinstance(self.plain, Replica) else None
        return _Birth(node, frames, array.shape, positions, array[is_new], shown, infinity, device)

    def _tags_of(self, array: Array, is_nan: bool) -> Array:
        """Those of its NaNs, or those of its infinities."""
        return np.where(_is_nan(array) == is_nan, self.tags(array), 0)

    def _inherited(
        self, node: Instruction, function: Function, operands: Any, result: Any
    ) -> list[Array]:
        """For each array of the result, the tags that its elements take over from operands."""
        arrays = leaves(operands)
        if isinstance(node, ops.Select) and not isinstance(result, tuple):
            tags = np.where(operands[0], *map(self.tags, operands[1:]))
            # A NaN that is written in the program is put to use by the select that picks it.
            numbers = np.unique(tags[_is_nan(result)] >> _ELEMENT_BITS).tolist()
            written = [
                n for n in numbers if n and isinstance(self._births[n - 1].node, ops.Constant)
            ]
            return [np.where(np.isin(tags >> _ELEMENT_BITS, written) & _is_nan(result), 0, tags)]
        if isinstance(node, _MOVES):
            return [function(*(self.tags(x) if is_inexact(x) else x for x in operands))]
        nans, infinities = ([self._tags_of(x, kind) for x in arrays] for kind in (True, False))
        if isinstance(node, ops.Elementwise):
            return [np.where(_is_nan(result), _earliest(nans), _earliest(infinities))]
        infinity = _distinct(infinities)[:1].sum()
        spread = self._spread(node, function, operands, result, nans)
        pairs = zip(leaves(result), spread, strict=True)
        return [np.where(_is_nan(x), tags, infinity) for x, tags in pairs]

    def _spread(
        self, node: Instruction, function: Function, operands: Any, result: Any, nans: list[Array]
    ) -> list[Array]:
        """Runs the op again with only the NaNs of the first births, to see what each reaches."""
        tags = _distinct(nans)
        if not tags.size or not isinstance(node, _SEPARABLE):
            return [np.full(x.shape, tags[:1].sum()) for x in leaves(result)]
        firsts = tags[np.unique(tags >> _ELEMENT_BITS, return_index=True)[1]][:_MOST_CANDIDATES]
        spread = [np.full(x.shape, firsts[-1]) for x in leaves(result)]
        for limit, earlier in reversed(list(zip(firsts, [0, *firsts], strict=False))):
            healed = [
                np.where(own >= limit, np.ones((), x.dtype), x)
                for x, own in zip(operands, nans, strict=True)
            ]
            for each, x in zip(spread, leaves(function(*healed)), strict=True):
                each[_is_nan(x)] = earlier
        return spread


def _is_nan(array: Any) -> Any:
    return np.asarray(array != array)


def _is_finite(array: Array) -> Any:
    return np.isfinite(array) if is_inexact(array) else np.True_


def _own_arrays(value: Any) -> Any:
    """New objects for the same elements, since an op may hand back an array that has its tags."""
    if isinstance(value, tuple):
        return tuple(map(_own_arrays, value))
    return value if value is None else np.asarray(value).view()


def _earliest(tags: Sequence[Array]) -> Any:
    """The least that is not 0, element by element."""
    least: Any = np.int64(0)
    for each in tags:
        least = np.where((least == 0) | ((each != 0) & (each < least)), each, least)
    return least


def _distinct(tags: Sequence[Array]) -> Array:
    return np.unique(np.concatenate([np.zeros(0, np.int64), *(x[x != 0] for x in tags)]))


def _summary(value: Any) -> str:
    if not isinstance(value, np.ndarray | np.generic) or not value.size:
        return "is a tuple" if isinstance(value, tuple) else "is empty"
    if value.size == 1:
        return f"is {value.flat[0]!s}"
    wide = precise(np.asarray(value))
    if wide.dtype.kind == "c":
        return f"has magnitudes up to {np.fmax.reduce(np.abs(wide), None):.7g}"
    return f"spans {np.fmin.reduce(wide, None):.7g} to {np.fmax.reduce(wide, None):.7g}"
