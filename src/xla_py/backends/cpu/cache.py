"""The disk cache of compiled modules. Anything wrong with it is only ever a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from xla_py.backends import cpu
from xla_py.backends.cpu.artifact import Artifact
from xla_py.backends.cpu.fingerprint import fingerprint, is_ours
from xla_py.backends.cpu.kernel_cache import KernelCache
from xla_py.errors import XlaError
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.digests import module_digest
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.parser import parse_hlo
from xla_py.hlo.types import Array
from xla_py.passes import Pass
from xla_py.runtime.loading.program import Packing
from xla_py.support.cache_files import (
    SUFFIX,
    cache_folder,
    is_enabled,
    read_entry,
    sweep,
    write_entry,
)

__all__ = ["cache_folder", "compile_cached"]

MAX_BYTES = 320 << 20

_SWEEP_BYTES = 1 << 20


def compile_cached(
    module: Module,
    donate: Sequence[int],
    pipeline: Sequence[Pass | str] | None,
    text: str | None,
    machine: cpu.Cpu | None = None,
) -> Artifact:
    """As `cpu.compile_module`. `text` is what the module was parsed from, if that is known."""
    artifact = _found_or_compiled(module, donate, pipeline, text, machine or cpu.current_cpu())
    # Until here they share the memory of the module's literals, which its owner may change.
    return replace(artifact, constants=tuple(map(np.copy, artifact.constants)))


def _found_or_compiled(
    module: Module,
    donate: Sequence[int],
    pipeline: Sequence[Pass | str] | None,
    text: str | None,
    machine: cpu.Cpu,
) -> Artifact:
    nodes = [node for computation in module.computations for node in computation]
    is_plain = pipeline is None and all(map(is_ours, {type(machine), *map(type, nodes)}))
    if not (is_plain and is_enabled() and (compiler := fingerprint())):
        return cpu.compile_module(module, donate, pipeline, machine)
    context = compiler + _described(machine)
    path = None
    if folder := cache_folder():
        key = hashlib.sha256(f"{context} {tuple(donate)} {text is None}".encode())
        key.update((text or module_digest(module)).encode(errors="surrogatepass"))
        path = folder / (key.hexdigest() + SUFFIX)
        if found := _read(path, nodes):
            return found
    kernels = KernelCache(cache_folder("cpu-kernels"), context)
    artifact = cpu.compile_module(module, donate, None, machine, kernels)
    with contextlib.suppress(OSError, XlaError):
        if path:
            _write(path, artifact, nodes)
    return artifact


_described = functools.lru_cache(8)(repr)


def _write(path: Path, artifact: Artifact, nodes: Sequence[Instruction]) -> None:
    """A constant that the module itself has is stored as its place there."""
    origins = {node.location: number for number, node in enumerate(nodes)}
    literals = {
        _memory_of(node.value): number
        for number, node in enumerate(nodes)
        if isinstance(node, ops.Constant) and node.shape.is_array and not node.literal.is_elided
    }
    sources = [literals.get(_memory_of(constant)) for constant in artifact.constants]
    pairs = zip(artifact.constants, sources, strict=True)
    derived = [_bytes_of(constant).data for constant, source in pairs if source is None]
    contents = {
        "name": path.name,
        "objects": len(artifact.objects),
        "constants": sources,
        "call_sites": [(_call_text(c), origins.get(c.location)) for c in artifact.call_sites],
        "arena_bytes": artifact.arena_bytes,
        "worker_bytes": artifact.worker_bytes,
        "donations": list(artifact.donations.items()),
        "packings": artifact.packings,
    }
    size = sum(map(len, (*artifact.objects, *derived)))
    if size <= MAX_BYTES:
        write_entry(path, contents, (*artifact.objects, *derived))
    # Listing the folder costs more than a small compile, so one in sixteen small entries does it.
    if path.name.startswith("0") or size > _SWEEP_BYTES:
        sweep(path.parent, MAX_BYTES)


def _memory_of(array: Array) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes


def _bytes_of(array: Array) -> Array:
    """Of a dense array, as they lie in memory."""
    return array.ravel(order="K").view(np.uint8)


def _call_text(call: ops.CustomCall) -> str:
    operands = [ops.Parameter(number=i, shape=x.shape) for i, x in enumerate(call.operands)]
    return str(Module("call", Computation("call", [*operands, call.clone(operands)])))


def _read(path: Path, nodes: Sequence[Instruction]) -> Artifact | None:
    entry = read_entry(path)
    if not entry or entry[0]["name"] != path.name:
        return None
    contents, blobs = entry
    derived = iter(blobs[contents["objects"] :])
    constants = []
    for source in contents["constants"]:
        if source is None:
            constants.append(np.frombuffer(next(derived), np.uint8))
        else:
            literal = nodes[source]
            assert isinstance(literal, ops.Constant)
            constants.append(_bytes_of(literal.value))
    call_sites = []
    for text, origin in contents["call_sites"]:
        try:
            call = parse_hlo(text).entry.root
        except XlaError:
            return None
        assert isinstance(call, ops.CustomCall)
        call.location = None if origin is None else nodes[origin].location
        call_sites.append(call)
    return Artifact(
        tuple(map(bytes, blobs[: contents["objects"]])),
        tuple(constants),
        tuple(call_sites),
        contents["arena_bytes"],
        contents["worker_bytes"],
        dict(contents["donations"]),
        tuple(map(Packing._make, contents["packings"])),
    )
