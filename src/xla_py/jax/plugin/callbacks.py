"""Python callbacks. PJRT has no way to carry them, so a module names each by a number."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

TARGET = "xla_py.jax.plugin.callback"

Callback = Callable[..., Any]

_callbacks: weakref.WeakValueDictionary[int, Callback] = weakref.WeakValueDictionary()
"""A lowering keeps its own alive, and then so does the executable."""


def unique_number() -> int:
    """Names an object in a module, which may be saved and then loaded by another process."""
    return int.from_bytes(os.urandom(8)) >> 1  # MLIR's bindings take no more.


def enrol(callback: Callback) -> int:
    number = unique_number()
    _callbacks[number] = callback
    return number


def find(number: int) -> Callback | None:
    return _callbacks.get(number)


def config(number: int) -> str:
    return f"{{index = {number} : ui64}}"


def call(functions: Sequence[Callback], out: Any, *operands: Any, index: int) -> None:
    """One module's custom-call target. A callback may keep its arguments, so it gets copies."""
    arguments = [None if operand is None else operand.copy() for operand in operands]
    results = functions[index](*arguments)
    for place, result in zip(out if isinstance(out, tuple) else (out,), results, strict=True):
        if place is not None:
            np.copyto(place, result, casting="no")
