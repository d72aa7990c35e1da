"""An executable as files, from which another process can load it with no compile."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

import numpy as np

from xla_py.backends.cpu.artifact import Artifact, Packing
from xla_py.backends.cpu.executable import NativeExecutable
from xla_py.backends.cpu.fingerprint import fingerprint
from xla_py.backends.cpu.machine import current_cpu
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module, Signature
from xla_py.hlo.parser import parse_hlo


def save(executable: NativeExecutable) -> dict[str, bytes]:
    """For one that was compiled for this machine. Empty if a program has changed the compiler."""
    if not (key := _key()):
        return {}
    artifact, (parameters, result) = executable.artifact, executable.signature
    operands = [ops.Parameter(number=i, shape=shape) for i, shape in enumerate(parameters)]
    boundary = ops.CustomCall(*operands, shape=result, custom_call_target=executable.name)
    contents = {
        "calls": [_text_of(call) for call in (boundary, *artifact.call_sites)],
        "objects": len(artifact.objects),
        "constants": len(artifact.constants),
        "arena_bytes": artifact.arena_bytes,
        "worker_bytes": artifact.worker_bytes,
        "donations": list(artifact.donations.items()),
        "packings": artifact.packings,
        "has_loops": executable.has_loops,
    }
    return {
        "key": key,
        "contents": json.dumps(contents).encode(),
        **{f"object{i}": code for i, code in enumerate(artifact.objects)},
        **{f"constant{i}": x.ravel("K").tobytes() for i, x in enumerate(artifact.constants)},
    }


def fits(files: Mapping[str, bytes]) -> bool:
    """Whether this same compiler made them, for such a machine as this."""
    return "key" in files and files["key"] == _key()


def load(
    files: Mapping[str, bytes],
    binding: Callable[[Sequence[ops.CustomCall]], AbstractContextManager[object]],
) -> NativeExecutable:
    """They must fit. The custom calls find their targets inside `binding` of them."""
    contents = json.loads(files["contents"])
    boundary, *call_sites = map(_call_in, contents["calls"])
    constants = (files[f"constant{i}"] for i in range(contents["constants"]))
    artifact = Artifact(
        tuple(files[f"object{i}"] for i in range(contents["objects"])),
        tuple(np.frombuffer(data, np.uint8).copy() for data in constants),
        tuple(call_sites),
        contents["arena_bytes"],
        contents["worker_bytes"],
        dict(contents["donations"]),
        tuple(map(Packing._make, contents["packings"])),
    )
    assert boundary.parent
    module = Module(boundary.custom_call_target, boundary.parent)
    module.entry_computation_layout = Signature.of(module.entry)
    with binding(call_sites):
        return NativeExecutable(module, lambda _: artifact, contents["has_loops"])


def _key() -> bytes | None:
    compiler = fingerprint()
    return hashlib.sha256(repr((compiler, current_cpu())).encode()).digest() if compiler else None


def _text_of(call: ops.CustomCall) -> str:
    operands = [ops.Parameter(number=i, shape=x.shape) for i, x in enumerate(call.operands)]
    return str(Module("call", Computation("call", [*operands, call.clone(operands)])))


def _call_in(text: str) -> ops.CustomCall:
    call = parse_hlo(text).entry.root
    assert isinstance(call, ops.CustomCall)
    return call
