"""Tells one build of xla_py from another."""

from __future__ import annotations

import functools
import hashlib
import os
from pathlib import Path

import llvmlite
import ml_dtypes
import numpy as np


@functools.cache
def release_digest() -> str:
    """Of its source, and of the versions of the libraries that shape its code."""
    digest = hashlib.sha256(repr([x.__version__ for x in (llvmlite, np, ml_dtypes)]).encode())
    for folder, inner, names in os.walk(Path(__file__).parents[1]):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py"):
                with open(f"{folder}/{name}", "rb", buffering=0) as stream:
                    digest.update(stream.readall())
    return digest.hexdigest()
