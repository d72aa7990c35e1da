"""What the CPU backend makes of a module: all that a host needs to run it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xla_py.hlo.ops import CustomCall
from xla_py.hlo.types import Array

ENTRY_SYMBOL = "xla_py_entry"


class Packing(NamedTuple):
    """An array that each call makes from one weight alone. `runtime/_pjrt.cc` reads this."""

    argument: int
    """-1 for a constant."""
    nbytes: int
    recipe: str
    """Equal ones make equal arrays, in any program."""


@dataclass(frozen=True)
class Artifact:
    """Position-independent code with the entry that `xla_py/context.h` describes."""

    objects: tuple[bytes, ...]
    constants: tuple[Array, ...]
    """Dense arrays, in the order of `XlaPyContext.constants`."""
    call_sites: tuple[CustomCall, ...]
    """Custom calls, in the order of `XlaPyContext.call_sites`."""
    arena_bytes: int
    worker_bytes: int
    donations: dict[int, int]
    """Result leaf to parameter leaf: the host passes one writable buffer as both."""
    packings: tuple[Packing, ...] = ()
    """If there are any, the first constant has two null pointers for each. A host may replace it
    for a call: with memory for the array, and the same again once an earlier call has filled it."""
