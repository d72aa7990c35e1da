"""What the built-in targets of `csrc/library/` must be told before generated code calls one."""

from __future__ import annotations

from xla_py.runtime import _host
from xla_py.runtime.library import lapack


def prepare(target_name: str, vector_bytes: int) -> None:
    _host.limit_vector_bytes(vector_bytes)
    lapack.prepare(target_name)
