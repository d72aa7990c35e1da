"""Answers JAX from code that an earlier process compiled, without importing the compiler.

That import takes longer than most compiles. The code is in a serialized executable or in our cache.
Both hold machine code, so unpickling the rest trusts them no further.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path

import jaxlib
import numpy as np

from xla_py.errors import XlaError
from xla_py.jax.plugin import PLATFORM
from xla_py.jax.plugin.compiled import Compiled, Request
from xla_py.jax.plugin.runners import Code
from xla_py.runtime import _native, custom_calls
from xla_py.runtime.call_site import CallSite
from xla_py.runtime.loading.program import LoadedProgram
from xla_py.support.cache_files import SUFFIX, cache_folder, read_entry, sweep, write_entry
from xla_py.support.release import release_digest

MAX_CACHED_BYTES = 128 << 20

_LARGEST_ENTRY_BYTES = 8 << 20
"""The cache of modules is better for a larger program, since it stores no constant twice."""

_COMPILER = ("xla_py.machine", "xla_py.passes")
"""Nothing that shapes code can be changed without importing one of these."""

_stock_fingerprint: str | None = None
"""The compiler's, if it was imported here, before any program could have changed it."""


def files(compiled: Compiled) -> dict[str, bytes]:
    """Empty if its code is of no use to another process, or a program has changed the compiler."""
    if not (compiled.is_portable and isinstance(compiled.runner, Code)):
        return {}
    if compiled.runner.files:
        return compiled.runner.files
    if not (fingerprint := _fingerprint()):
        return {}
    origin = _key(compiled.request), fingerprint, fingerprint == _stock_fingerprint
    code = pickle.dumps((compiled.description, compiled.runner.native))
    return {"origin": json.dumps(origin).encode(), "code": code}


def restored(request: Request, files: Mapping[str, bytes]) -> Compiled | None:
    """None unless they fit this process and this request, and their targets are all there."""
    if request.platform != PLATFORM or "origin" not in files:
        return None
    key, fingerprint, is_stock = json.loads(files["origin"])
    if key != _key(request):
        return None
    if not (is_stock and not _is_compiler_imported()) and fingerprint != _fingerprint():
        return None
    description, native = pickle.loads(files["code"])
    native = native._replace(constants=tuple(map(np.copy, native.constants)))  # To align them.
    sites = []
    with request.targets().reaching([name for name, _ in native.calls]):
        for name, call in native.calls:
            if (target := custom_calls.find_target(name)) is None:
                return None
            try:
                sites.append(CallSite(target, call))
            except XlaError:  # A compile will say so better.
                return None
    runner = Code(LoadedProgram(native, sites), dict(files))
    return Compiled(request, description, runner, is_portable=True)


def found_or_compiled(request: Request) -> Compiled:
    path = _path(request)
    if path and (entry := read_entry(path)) and entry[0]["name"] == path.name:
        contents = dict(zip(entry[0]["files"], map(bytes, entry[1]), strict=True))
        if found := restored(request, contents):
            return found
    if request.platform == PLATFORM and not _is_compiler_imported():
        _fingerprint()
    from xla_py.jax.plugin.compiler import compile_program

    compiled, is_repeatable = compile_program(request)
    if path and is_repeatable and _constant_bytes(compiled) <= _LARGEST_ENTRY_BYTES:
        with contextlib.suppress(OSError, XlaError):
            _write(path, files(compiled))
    return compiled


def _path(request: Request) -> Path | None:
    if request.platform != PLATFORM or len(request.program) > _LARGEST_ENTRY_BYTES:
        return None
    if not (folder := cache_folder("jax")):
        return None
    digest = hashlib.sha256(f"{_key(request)} {jaxlib.__version__}".encode())
    digest.update(request.program)
    return folder / (digest.hexdigest() + SUFFIX)


def _write(path: Path, contents: Mapping[str, bytes]) -> None:
    if contents:
        write_entry(path, {"name": path.name, "files": list(contents)}, list(contents.values()))
        # Listing the folder costs more than a small compile, so few small entries do it.
        if path.name.startswith("00") or len(contents["code"]) > MAX_CACHED_BYTES // 512:
            sweep(path.parent, MAX_CACHED_BYTES)


def _constant_bytes(compiled: Compiled) -> int:
    constants = compiled.runner.native.constants if isinstance(compiled.runner, Code) else ()
    return sum(constant.nbytes for constant in constants)


def _key(request: Request) -> str:
    devices = request.placement[:2], request.spans_processes
    return f"{_machine()} {os.environ.get('XLA_PY_CPU_TARGET')} {devices}"


@functools.cache
def _machine() -> str:
    return f"{release_digest()} {_native.describe_cpu()} {os.cpu_count()}"


def _is_compiler_imported() -> bool:
    return any(name in sys.modules for name in _COMPILER)


def _fingerprint() -> str | None:
    global _stock_fingerprint
    is_first = not _is_compiler_imported()
    from xla_py.backends.cpu.fingerprint import fingerprint

    if is_first:
        _stock_fingerprint = fingerprint()
    return fingerprint()
