"""A compiled module as plain data, and loaded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xla_py.runtime import library
from xla_py.runtime._native import Program
from xla_py.runtime.call_site import CallDescription, CallSite
from xla_py.runtime.loading.jit import LoadedCode
from xla_py.runtime.specs import Array, Spec


class Packing(NamedTuple):
    """An array that each call makes from one weight alone. `runtime/_pjrt.cc` reads this."""

    argument: int
    """-1 for a constant."""
    nbytes: int
    recipe: str
    """Equal ones make equal arrays, in any program."""


class NativeCode(NamedTuple):
    """It pickles. The CPU backend's `Artifact` says what most fields mean."""

    objects: Sequence[bytes]
    constants: Sequence[Array]
    calls: Sequence[tuple[str, CallDescription]]
    """With the name of each one's target."""
    parameters: Sequence[Spec]
    result: Spec
    arena_bytes: int
    worker_bytes: int
    donations: Mapping[int, int]
    packings: Sequence[Packing]
    has_loops: bool
    vector_bytes: int
    """Of the machine that it is for."""


class LoadedProgram(Program):
    def __init__(
        self, native: NativeCode, call_sites: Sequence[CallSite], is_brief: bool = False
    ) -> None:
        for target_name, _ in native.calls:
            library.prepare(target_name, native.vector_bytes)
        self.native, self._code = native, LoadedCode(native.objects)
        super().__init__(
            self._code.address,
            native.parameters,
            native.result,
            constants=native.constants,
            call_sites=call_sites,
            arena_bytes=native.arena_bytes,
            worker_bytes=native.worker_bytes,
            donations=native.donations,
            loops=native.has_loops,
            brief=is_brief and not call_sites,
        )
