"""What the built-in targets must be told before generated code calls one."""

from __future__ import annotations

from xla_py.backends.cpu.library import lapack
from xla_py.backends.cpu.machine import current_cpu
from xla_py.runtime import _host


def prepare(target_name: str) -> None:
    _host.limit_vector_bytes(current_cpu().vector_bytes)
    lapack.prepare(target_name)
