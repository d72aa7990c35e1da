"""How many threads native code may use."""

from __future__ import annotations

import operator
import os

from xla_py.errors import ArgumentError
from xla_py.runtime import _native

get_num_threads = _native.get_num_threads

TIMEOUT_VARIABLE = "XLA_PY_COLLECTIVE_TIMEOUT"


def set_num_threads(threads: int) -> None:
    """Sets how many threads later calls may use, the caller's included."""
    if not 1 <= operator.index(threads) <= _native.MAX_THREADS:
        raise ArgumentError(f"the thread count must be 1 to {_native.MAX_THREADS}, not {threads}")
    _native.set_num_threads(threads)


def collective_timeout() -> int:
    """For how many seconds a collective waits for another process."""
    return count_from_environment(TIMEOUT_VARIABLE, 1800, most=1_000_000)


def count_from_environment(
    variable: str, default: int, most: int = _native.MAX_THREADS, least: int = 1
) -> int:
    """The number, as of threads or devices, that a variable asks for."""
    text = os.environ.get(variable, "").strip()
    if not text:
        return default
    if not (text.isdecimal() and least <= int(text) <= most):
        raise ArgumentError(f"{variable} must be {least} to {most}, not {text!r}")
    return int(text)


set_num_threads(count_from_environment("XLA_PY_NUM_THREADS", get_num_threads()))
