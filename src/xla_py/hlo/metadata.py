"""Where in the user's program an instruction came from, as text that is safe to show."""

from __future__ import annotations

import bisect
import re

from xla_py.errors import Location, ParseError, Source
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.lexer import STRING, Scanner, pattern
from xla_py.hlo.module import Module

_FIELD = pattern(rf"\b(\w++)\s*+=\s*+({STRING}|\w++)|{STRING}")
_TABLE_ROW = pattern(rf"([A-Z]\w++)|(\d++)\s*+({STRING}|\{{[^{{}}]*+\}})")


def printable(text: str) -> str:
    """Spells out what a terminal or a page would act on or hide, such as ESC, as `\\x1b`."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


class Origins:
    """Reads the metadata of a module's instructions. It is only a hint, so faults are skipped."""

    def __init__(self, module: Module) -> None:
        self._rows: dict[tuple[str, str], str] = {}
        table = ""
        for title, number, row in _TABLE_ROW.findall(module.stack_frames):
            table = title or table
            self._rows[table, number] = row
        self._line_ends: dict[Source, list[int]] = {}

    def op_name(self, node: Instruction) -> str:
        """The frontend's name for the op, such as `jit(loss)/tanh`."""
        return _unquoted(_metadata(node).get("op_name", ""))

    def source(self, node: Instruction) -> str:
        """`file:line` in the user's program, or else in the HLO text; empty if neither is known."""
        return self.program_line(node) or self.hlo_line(node)

    def program_line(self, node: Instruction) -> str:
        fields = _metadata(node)
        file, line = fields.get("source_file"), fields.get("source_line")
        if not file:
            frame = _fields(self._row("StackFrames", fields, "stack_frame_id"))
            place = _fields(self._row("FileLocations", frame, "file_location_id"))
            file, line = self._row("FileNames", place, "file_name_id"), place.get("line")
        name = _unquoted(file)
        return f"{name}:{_unquoted(line)}" if name and line else name

    def hlo_line(self, node: Instruction) -> str:
        if not (location := node.location):
            return ""
        return f"{printable(location.source.name)}:{self._line(location)}"

    def _row(self, table: str, fields: dict[str, str], key: str) -> str:
        return self._rows.get((table, fields.get(key, "?")), "")

    def _line(self, location: Location) -> int:
        """`location.line` counts from the top each time, which is quadratic over a whole module."""
        if (source := location.source) not in self._line_ends:
            self._line_ends[source] = [end.start() for end in re.finditer("\n", source.text)]
        return bisect.bisect_left(self._line_ends[source], location.offset) + 1


def _metadata(node: Instruction) -> dict[str, str]:
    return _fields(node.annotation("metadata"))


def _fields(text: str) -> dict[str, str]:
    return dict(_FIELD.findall(text))


def _unquoted(text: str) -> str:
    try:
        return printable(Scanner(Source("", text)).string())
    except ParseError:
        return printable(text)
