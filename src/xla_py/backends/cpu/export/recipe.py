"""How `csrc/` becomes the runtime of exported libraries. `setup.py` runs this file too.

A runtime is one relocatable object that holds the parts of the C++ library that it uses, so a C
compiler can link it. `core` runs generated code; `full` adds custom calls and the library kernels.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

_CORE = ("allocator", "machine", "run", "thread_pool", "export/model")
_CUSTOM_CALL_HOST = ("call_site", "ffi", "ffi_api", "status_symbols", "export/sites")

FLAGS = ("-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-ffp-contract=off", "-pthread")
"""Without contraction, a result does not depend on which instruction set computed it."""

PARTIAL_LINK = ("-r", "-nostdlib", "-Wl,--force-group-allocation", "-Wl,--strip-debug")
"""Dissolves section groups, or a later link would drop this copy of a function for another's."""


def sources(csrc: Path, kind: str) -> list[Path]:
    core = [csrc / f"{name}.cc" for name in _CORE]
    if kind == "core":
        return core
    host = [csrc / f"{name}.cc" for name in _CUSTOM_CALL_HOST]
    return [*core, *host, *sorted(csrc.glob("library/*.cc"))]


def link_arguments(objects: Iterable[str | Path], output: str | Path) -> list[str]:
    """For a C++ compiler. The unwinder stays out, because a static program can have only one, and
    every C compiler links it unasked."""
    return [*PARTIAL_LINK, *map(str, objects), "-l:libstdc++.a", "-o", str(output)]
