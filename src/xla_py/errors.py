"""The errors that xla_py raises, and the places in a user's text that they point to."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

_EXCERPT_WIDTH = 120


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """A text that a module came from: an HLO file, or the Python file that built it."""

    name: str
    text: str


@dataclass(frozen=True, slots=True)
class Location:
    """A character of a source. Lines are counted only when an error needs them."""

    source: Source
    offset: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.offset) + 1

    @property
    def column(self) -> int:
        return self.offset - self.source.text.rfind("\n", 0, self.offset)

    def excerpt(self) -> str:
        """The line around this place, with a caret under it."""
        text = self.source.text
        start = max(self.offset - self.column + 1, self.offset - _EXCERPT_WIDTH // 2)
        line = text[start : start + _EXCERPT_WIDTH].partition("\n")[0].rstrip("\r")
        return line.replace("\t", " ") + "\n" + " " * (self.offset - start) + "^"

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


class XlaError(Exception):
    """The base of every error that xla_py raises."""

    def __init__(
        self, message: str, location: Location | None = None, help: str = "", code: int = 0
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.help = help
        self.code = code
        """XLA's status code, such as 3 for INVALID_ARGUMENT, if a typed handler gave one."""

    def __str__(self) -> str:
        text = self.message
        if self.location:
            text = f"{self.location}: {text}\n{self.location.excerpt()}"
        return f"{text}\nhelp: {self.help}" if self.help else text


class ParseError(XlaError):
    """Text that is not HLO."""


class VerificationError(XlaError):
    """A module that breaks a rule of HLO."""


class UnsupportedError(XlaError):
    """A valid module that a backend cannot run."""


class ArgumentError(XlaError):
    """A value passed to xla_py that does not fit its parameter."""


class ExecutionError(XlaError):
    """A failure while a program ran."""


class InternalError(XlaError):
    """A bug in the compiler or in a pass, not in the user's program."""


def suggest(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Help for a name that may be a misspelling of a known one."""
    import difflib

    near = difflib.get_close_matches(name[:100].lower(), list(known), n=3)
    return f"did you mean {' or '.join(near)}?" if near else otherwise
