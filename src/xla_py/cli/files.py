"""Reads the module that a command names."""

from __future__ import annotations

import sys

import click

from xla_py.hlo.module import Module
from xla_py.loading import load, load_bytes

SHAPES, RAW_BYTES = "xla_py.shapes", "xla_py.raw_bytes"
"""Where options leave their values in Click's context."""


def read_module(file: str) -> Module:
    shapes = click.get_current_context().meta.get(SHAPES) or None
    if file == "-":
        return load_bytes(sys.stdin.buffer.read(), "<stdin>", shapes)
    return load(file, shapes)
