"""The tables of a file of MLIR bytecode. What their entries mean is up to each dialect."""

from __future__ import annotations

from itertools import accumulate

from xla_py.runtime._bytecode import Cursor, Unfamiliar

_START = b"ML\xefR\x0d"
"""With the format's version, 6, which StableHLO has used since its 0.15."""

_STRINGS, _DIALECTS, _ENTRIES, _ENTRY_SIZES, _CODE, _PROPERTIES = 0, 1, 2, 3, 4, 8


class Bytecode:
    def __init__(self, data: bytes) -> None:
        if not data.startswith(_START):
            raise Unfamiliar("another format")
        self._data, sections = data, dict[int, Cursor]()
        rest = Cursor(data, data.find(0) + 1, len(data))  # After the name of its writer.
        while rest.position < rest.end:
            kind, sections[kind] = rest.section()
        self._read_strings(sections[_STRINGS])
        self._read_names(sections[_DIALECTS])
        self._first_type, _ = sections[_ENTRY_SIZES].numbers(2)
        self._owners, self._starts = sections[_ENTRY_SIZES].entries(sections[_ENTRIES].position)
        table = sections[_PROPERTIES]
        self.properties = [table.take(table.number()) for _ in range(table.number())]
        self.top = sections[_CODE].top_block()

    def _read_strings(self, section: Cursor) -> None:
        sizes = section.numbers(section.number())[::-1]
        self._string_starts = list(accumulate(sizes, initial=section.position))

    def _read_names(self, section: Cursor) -> None:
        dialects = section.numbers(section.number())
        if any(dialect & 1 for dialect in dialects):
            raise Unfamiliar("a dialect with versions")
        self._dialects = {i: self.string(dialect >> 1) for i, dialect in enumerate(dialects)}
        self.op_names: list[str] = []
        section.number()  # How many there are in all.
        while section.position < section.end:
            dialect, names = self._dialects[section.number()], section.numbers(section.number())
            self.op_names += (f"{dialect}.{self.string(name >> 1)}" for name in names)

    def string(self, number: int) -> str:
        start, end = self._string_starts[number], self._string_starts[number + 1] - 1
        return self._data[start:end].decode(errors="surrogateescape")

    def attribute(self, number: int) -> tuple[str, int, Cursor]:
        """Its dialect, its kind within that, and its fields."""
        fields = Cursor(self._data, self._starts[number], self._starts[number + 1])
        return self._dialects.get(self._owners[number], "text"), fields.number(), fields

    def type(self, number: int) -> tuple[str, int, Cursor]:
        return self.attribute(self._first_type + number)

    def properties_at(self, number: int | None) -> list[int]:
        if number is None:
            return []
        fields = self.properties[number]
        return Cursor(self._data, fields.position, fields.end).rest_as_numbers()
