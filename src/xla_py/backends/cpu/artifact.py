"""What the CPU backend makes of a module: all that a host needs to run it."""

from __future__ import annotations

from dataclasses import dataclass

from xla_py.hlo.ops import CustomCall
from xla_py.hlo.types import Array
from xla_py.runtime.loading.program import Packing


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
