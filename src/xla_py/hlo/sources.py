"""The forms in which a caller may hand over a module."""

from __future__ import annotations

from xla_py.errors import ArgumentError
from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module
from xla_py.hlo.parser import parse_hlo
from xla_py.hlo.verifier import verify


def private_module(source: Module | Computation | str) -> Module:
    """A verified module that nobody else holds."""
    if isinstance(source, str):
        return parse_hlo(source)
    if isinstance(source, Computation):
        source = Module(source.name, source)
    if not isinstance(source, Module):
        raise ArgumentError(
            f"expected a module or HLO text, but got a {type(source).__name__}",
            help="read a file with xla_py.load(path), and finish a builder with build()",
        )
    verify(source)
    return source.clone()
