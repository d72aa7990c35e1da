"""A module's arguments and results as C sees them. Every name that reaches C is made here."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import quote

from xla_py.errors import ArgumentError
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape

_MAX_NAME = 64
_TAKEN = """c m dl rt pthread gcc gcc_s lapack blas
    alloca assert complex ctype dirent dlfcn endian errno fcntl features fenv float inttypes limits
    locale malloc math memory poll sched search setjmp signal stdarg stdatomic stdbool stddef stdint
    stdio stdlib string strings threads time unistd wchar wctype"""
"""A library or a header with one of these names would hide the system's."""


@dataclass(frozen=True)
class Leaf:
    identifier: str
    """Unique, and never a keyword or a standard macro, since it begins with its position."""
    origin: str
    """Where in the module it is, in text that is safe in a comment."""
    shape: Shape

    @property
    def alignment(self) -> int:
        """Zero if there are no bytes to point to."""
        has_bytes = self.shape.is_array and self.shape.nbytes
        return self.shape.element_type.component.itemsize if has_bytes else 0


@dataclass(frozen=True)
class Interface:
    module_name: str
    arguments: tuple[Leaf, ...]
    results: tuple[Leaf, ...]

    @staticmethod
    def of(module: Module) -> Interface:
        parameters, result = module.signature
        arguments: list[Leaf] = []
        for node, shape in zip(module.entry.parameters, parameters, strict=True):
            for path, leaf in shape.leaves():
                identifier = f"arg{len(arguments)}_{_words(node.name)}".rstrip("_")
                origin = f"parameter {node.number} ({escaped(node.name)})"
                arguments.append(Leaf(identifier, _within(origin, path), leaf))
        results = (
            Leaf(f"result{i}", _within("the result", path), leaf)
            for i, (path, leaf) in enumerate(result.leaves())
        )
        return Interface(escaped(module.name), tuple(arguments), tuple(results))


def escaped(text: str) -> str:
    """Percent-encoded, so it cannot end a comment or a line."""
    return quote(text, safe="", errors="backslashreplace")


def library_name(name: str | None, folder_name: str) -> str:
    """The prefix of the library's files and symbols."""
    chosen = _words(folder_name) if name is None else name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", chosen) or len(chosen) > _MAX_NAME:
        problem = (
            f"is not a C identifier of at most {_MAX_NAME} characters that starts with a letter"
        )
    elif chosen in _TAKEN.split() or chosen.lower().startswith("xla_py"):
        problem = "belongs to a system library or header, or to the runtime"
    else:
        return chosen
    raise ArgumentError(
        f"the name {folder_name if name is None else name!r} {problem}",
        help="choose another with --name, or name= in Python",
    )


def _words(text: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def _within(origin: str, path: tuple[int, ...]) -> str:
    return f"element {'.'.join(map(str, path))} of {origin}" if path else origin
