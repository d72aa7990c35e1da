"""Hands SciPy's LAPACK and BLAS routines to the native handlers of JAX's `lapack_*` targets."""

from __future__ import annotations

import functools
import re

from xla_py.errors import UnsupportedError
from xla_py.runtime import custom_calls

_TARGET = re.compile(r"lapack_([sdcz](\w+))_ffi")
_ALWAYS_NATIVE = ("gtsv",)
_WIDE_INTEGER = re.compile(r"int64|\blong\b")

VERSION_ROUTINE = "ilaver"
"""The handlers call it first, to learn how wide the library's integers are."""


def routine_of(target_name: str) -> str | None:
    """The routine that a target may call, if any."""
    match = _TARGET.fullmatch(target_name)
    return match[1] if match and match[2] not in _ALWAYS_NATIVE else None


@functools.cache
def prepare(target_name: str) -> None:
    """Provides what a target needs before its first call."""
    if not (routine := routine_of(target_name)):
        return
    from scipy.linalg import cython_blas, cython_lapack

    library = cython_blas if routine.endswith("trsm") else cython_lapack
    if capsule := library.__pyx_capi__.get(routine):
        if _WIDE_INTEGER.search(repr(capsule)):  # A capsule's name is its C signature.
            raise UnsupportedError(
                f"{target_name} needs LAPACK with 32-bit integers, but SciPy's has 64-bit ones",
                help="install one of SciPy's wheels from PyPI",
            )
        custom_calls.provide_symbol(VERSION_ROUTINE, cython_lapack.__pyx_capi__[VERSION_ROUTINE])
        custom_calls.provide_symbol(routine, capsule)
