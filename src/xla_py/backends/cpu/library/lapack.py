"""Hands SciPy's LAPACK and BLAS routines to the native handlers of JAX's `lapack_*` targets."""

from __future__ import annotations

import functools
import re

from xla_py.backends.cpu.library import serial_blas
from xla_py.errors import UnsupportedError
from xla_py.runtime import custom_calls

_TARGET = re.compile(r"lapack_([sdcz](\w+))_ffi")
_ALWAYS_NATIVE = ("gtsv",)
_WIDE_INTEGER = re.compile(r"int64|\blong\b")

_VERSION_ROUTINE = "ilaver"
"""The handlers call it first, to learn how wide the library's integers are."""

_BLOCK_ROUTINES = {
    "potrf": ("trsm", "syrk", "gemm"),
    "getrf": ("trsm", "laswp", "gemm"),
    "trsm": ("gemm",),
    "geqrf": ("geqr2", "gemm"),
    "orgqr": ("gemm",),
    "ungqr": ("gemm",),
}
"""What csrc/library/blocked.cc calls. The other targets may need the library's own threads."""


def symbols_of(target_name: str) -> dict[str, str]:
    """The symbols that a target may look up, and the routine that each stands for."""
    match = _TARGET.fullmatch(target_name)
    if not match or match[2] in _ALWAYS_NATIVE:
        return {}
    routine, letter = match[1], match[1][0]
    symbols = {_VERSION_ROUTINE: _VERSION_ROUTINE, routine: routine}
    if match[2] not in _BLOCK_ROUTINES:
        return symbols | {f"threaded {routine}": routine}
    for name in _BLOCK_ROUTINES[match[2]]:
        helper = letter + ("herk" if name == "syrk" and letter in "cz" else name)
        symbols[helper] = helper
    return symbols


@functools.cache
def prepare(target_name: str) -> None:
    """Provides what a target needs before its first call."""
    if not (symbols := symbols_of(target_name)):
        return
    from scipy.linalg import cython_blas, cython_lapack

    capsules = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
    for symbol, routine in symbols.items():
        if not (capsule := capsules.get(routine)):
            return
        if _WIDE_INTEGER.search(repr(capsule)):  # A capsule's name is its C signature.
            raise UnsupportedError(
                f"{target_name} needs LAPACK with 32-bit integers, but SciPy's has 64-bit ones",
                help="install one of SciPy's wheels from PyPI",
            )
        serial = serial_blas.find(routine) if symbol == routine else None
        custom_calls.provide_symbol(symbol, serial or capsule)
