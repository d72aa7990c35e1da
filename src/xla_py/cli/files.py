"""Reads the module that a command names."""

from __future__ import annotations

import sys

import click

from xla_py.hlo.module import Module
from xla_py.interchange.loading import load, load_bytes

SHAPES, RAW_BYTES = "xla_py.shapes", "xla_py.raw_bytes"
REPLICAS, PARTITIONS = "xla_py.replicas", "xla_py.partitions"
"""Where options leave their values in Click's context."""


def read_module(file: str) -> Module:
    given = click.get_current_context().meta
    shapes = given.get(SHAPES) or None
    if file == "-":
        module = load_bytes(sys.stdin.buffer.read(), "<stdin>", shapes)
    else:
        module = load(file, shapes)
    for key, option in (("replica_count", REPLICAS), ("num_partitions", PARTITIONS)):
        if given.get(option):
            module.annotations[key] = str(given[option])
    return module
