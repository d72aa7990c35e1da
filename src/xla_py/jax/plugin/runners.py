"""How the native half runs code for this CPU. `runtime/_pjrt.cc` reads these."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from xla_py.errors import XlaError
from xla_py.runtime import _native
from xla_py.runtime.loading.program import LoadedProgram


class Needs(NamedTuple):
    arena_bytes: int
    worker_bytes: int
    loops: bool
    """Then Ctrl-C is watched for it."""
    donors: Sequence[int]
    """For each result, the parameter that must be the same buffer, or -1."""


class Runner(Protocol):
    needs: Needs


class Code:
    """Generated for this CPU, and called without the GIL."""

    timers: object = None
    """A `profiles.Timers`, if the code has any."""

    def __init__(self, program: LoadedProgram, files: dict[str, bytes] | None = None) -> None:
        """`files` are those that it was restored from."""
        self.native, self.files = program.native, files
        self._program = program  # It keeps alive the code, and the callbacks that it calls.
        self.parts = parts = _native.parts_of(program)
        self.needs = Needs(parts.arena_bytes, parts.worker_bytes, parts.loops, parts.donors)
        self.packings, self.constant_count = self.native.packings, len(self.native.constants)

    def explain(self, failed_site: int, message: bytes) -> str:
        """Why a call has just failed on this thread."""
        text = message.decode(errors="replace")
        try:
            for site in self.parts.call_sites:
                if site.address == failed_site:
                    site.raise_failure(text)
        except XlaError as error:
            return str(error)
        return text
