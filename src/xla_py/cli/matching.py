"""Decides which array of the files is which argument."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from xla_py.cli.numpy_files import Stored
from xla_py.errors import ArgumentError
from xla_py.hlo.ops import Parameter
from xla_py.hlo.shape import Shape

_POSITIONAL = re.compile(r"arr_(\d{1,9})")
_NUMBERED = re.compile(r"(\D*)(\d{1,9})")
_ADVICE = "name every array after its parameter, or pass them all to numpy.savez in order"


class Slot(NamedTuple):
    """One array of the arguments: a parameter, or a leaf of a tuple parameter."""

    name: str
    short_name: str
    """Without the number that XLA adds to a name: `x` for `x.1`."""
    shape: Shape


def slots_of(parameters: Sequence[Parameter]) -> list[Slot]:
    slots = []
    for parameter in parameters:
        stems = parameter.name, re.sub(r"\.\d+$", "", parameter.name)
        for path, leaf in parameter.shape.leaves():
            if leaf.is_array:
                name, short_name = (".".join([stem, *map(str, path)]) for stem in stems)
                slots.append(Slot(name, short_name, leaf))
    return slots


def in_order(found: Sequence[Stored], slots: Sequence[Slot]) -> list[Stored]:
    """The array for each slot. `found` has as many, as `by_position` orders them."""
    places = _places(slots, {entry.key for entry in found})
    named = {places[entry.key]: entry for entry in found if entry.key in places}
    others = [entry for entry in found if entry.key not in places]
    is_positional = [bool(_POSITIONAL.fullmatch(entry.key)) for entry in others]
    if all(is_positional) and len(named) + len(others) == len(slots):
        rest = iter(others)
        return [named.get(place) or next(rest) for place in range(len(slots))]
    for place, entry in enumerate(found):
        if places.get(entry.key, place) != place:
            raise ArgumentError(
                f"{entry.origin} is named after one parameter, "
                f"but is in the place of {slots[place].name}",
                help=_ADVICE,
            )
    for file in dict.fromkeys(entry.file for entry in others):
        unnamed = [p for p, e in enumerate(found) if e.file == file and e.key not in places]
        _refuse_doubt([found[p] for p in unnamed], [slots[p].shape for p in unnamed])
    return list(found)


def _places(slots: Sequence[Slot], keys: set[str]) -> dict[str, int]:
    """The slot that each name stands for."""
    full = {slot.name: place for place, slot in enumerate(slots)}
    short = {slot.short_name: place for place, slot in enumerate(slots)}
    if len(short) < len(slots):
        return full
    return short if keys == short.keys() else short | full


def by_position(found: Sequence[Stored]) -> list[Stored]:
    """In each archive, the arrays `arr_0`, `arr_1` and so on change places to be in that order."""
    ordered = list(found)
    for file in dict.fromkeys(entry.file for entry in found):
        numbers = {
            place: int(match[1])
            for place, entry in enumerate(found)
            if entry.file == file and (match := _POSITIONAL.fullmatch(entry.key))
        }
        for place, source in zip(numbers, sorted(numbers, key=numbers.__getitem__), strict=True):
            ordered[place] = found[source]
    return ordered


def _refuse_doubt(entries: Sequence[Stored], shapes: Sequence[Shape]) -> None:
    """Where an archive's names suggest another order than the stored one, and both would fit."""
    matches = [match for entry in entries if (match := _NUMBERED.fullmatch(entry.key))]
    if len(matches) == len(entries) and len({match[1] for match in matches}) == 1:
        ranks = [int(match[2]) for match in matches]
    else:  # numpy.savez stores its keyword arguments before the positional ones.
        ranks = [not _POSITIONAL.fullmatch(entry.key) for entry in entries]
    order = sorted(range(len(entries)), key=ranks.__getitem__)
    if order != sorted(order) and [shapes[i] for i in order] == shapes:
        early, late = next((entries[i], entries[j]) for i, j in enumerate(order) if i != j)
        raise ArgumentError(
            f"{early.origin} is stored before {late.key}, so the order of the arrays is in doubt",
            help=_ADVICE,
        )
