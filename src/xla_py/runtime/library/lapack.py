"""Hands SciPy's LAPACK and BLAS routines to the native handlers of JAX's `lapack_*` targets."""

from __future__ import annotations

import functools
import re

from xla_py.errors import UnsupportedError
from xla_py.runtime import custom_calls
from xla_py.runtime.library import serial_blas
from xla_py.runtime.library.scipy_routines import extension

_TARGET = re.compile(r"lapack_([sdcz](\w+))_ffi")
_ALWAYS_NATIVE = ("gtsv",)
_WIDE_INTEGER = re.compile(r"int64|\blong\b")

_VERSION_ROUTINE = "ilaver"
"""The handlers call it first, to learn how wide the library's integers are."""

_QR = ("geqr2", "gemm", "gemv", "scal", "axpy")
_BLOCK_ROUTINES = {
    "potrf": ("trsm", "syrk", "gemm"),
    "getrf": ("trsm", "laswp", "gemm"),
    "trsm": ("gemm",),
    "geqrf": _QR,
    "orgqr": ("gemm",),
    "syevd": ("larfg", "symv", "gemv", "gemm"),
    "gesdd": ("larfg", *_QR),
}
"""What csrc/library/blocked*.cc call, by their real names."""

_REAL_BLOCK_ROUTINES = {
    "syevd": ("sterf", "stedc", "laed2", "laed4", "gemm"),
    "gesdd": ("lasq1", "lasd0", "lasd1", "lartg"),
}
"""What csrc/library/divide_and_conquer.cc calls, which is real for a complex matrix too."""

_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd", "syrk": "herk", "symv": "hemv"}
_REAL_NAMES = {complex_name: name for name, complex_name in _COMPLEX_NAMES.items()}
_REAL_LETTERS = {"c": "s", "z": "d"}


def symbols_of(target_name: str) -> dict[str, str]:
    """The symbols that a target may look up, and the routine that each stands for."""
    match = _TARGET.fullmatch(target_name)
    if not match or match[2] in _ALWAYS_NATIVE:
        return {}
    routine, letter, name = match[1], match[1][0], _REAL_NAMES.get(match[2], match[2])
    spellings = _COMPLEX_NAMES if letter in _REAL_LETTERS else {}
    real_letter = _REAL_LETTERS.get(letter, letter)
    routines = [
        _VERSION_ROUTINE,
        routine,
        *(letter + spellings.get(helper, helper) for helper in _BLOCK_ROUTINES.get(name, ())),
        *(real_letter + helper for helper in _REAL_BLOCK_ROUTINES.get(name, ())),
    ]
    return {symbol: symbol for symbol in routines} | {f"threaded {routine}": routine}


@functools.cache
def prepare(target_name: str) -> None:
    """Provides what a target needs before its first call."""
    if not (symbols := symbols_of(target_name)):
        return
    capsules = extension("cython_blas").__pyx_capi__ | extension("cython_lapack").__pyx_capi__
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
