"""The parts of a 64-bit little-endian ELF object."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

_SECTION_TABLE = struct.Struct("<40xQ12xH")  # Its offset and its number of entries.
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")  # Name, binding and kind, section, and offset in that.
_RELOCATION = struct.Struct("<QIIq")
_SYMBOL_TABLE, _RELOCATION_TABLE = 2, 4
_IS_LOADED = 2
_BINDING_OFFSET = 4
_LOCAL, _GLOBAL, _UNIQUE = 0, 1, 10


class Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & _IS_LOADED)


class Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    """0 if another object defines it."""
    offset: int


class Relocation(NamedTuple):
    """A place in a section that is to hold, in some way, a symbol's address plus `addend`."""

    section: int
    offset: int
    kind: int
    symbol: int
    addend: int


def sections_of(code: bytes) -> list[Section]:
    start, count = _SECTION_TABLE.unpack_from(code)
    return list(
        map(Section._make, _SECTION.iter_unpack(code[start : start + count * _SECTION.size]))
    )


def symbols_of(code: bytes) -> Iterator[Symbol]:
    for entry, strings in _symbol_entries(code):
        name, binding, section, offset = _SYMBOL.unpack_from(code, entry)
        text = code[strings + name : code.index(0, strings + name)].decode()
        yield Symbol(text, binding // 16 != _LOCAL, section, offset)


def relocations_of(code: bytes) -> Iterator[Relocation]:
    for table in sections_of(code):
        if table.kind == _RELOCATION_TABLE:
            for entry in _RELOCATION.iter_unpack(code[table.offset : table.offset + table.size]):
                yield Relocation(table.info, *entry)


def without_unique_symbols(code: bytes) -> bytes:
    """Makes GNU's unique symbols plain global ones, which `objcopy` is able to make local."""
    edited = bytearray(code)
    for entry, _ in _symbol_entries(code):
        binding, kind = divmod(code[entry + _BINDING_OFFSET], 16)
        if binding == _UNIQUE:
            edited[entry + _BINDING_OFFSET] = _GLOBAL * 16 + kind
    return bytes(edited)


def _symbol_entries(code: bytes) -> Iterator[tuple[int, int]]:
    """The offset of each, and that of the table which has its name."""
    sections = sections_of(code)
    for table in sections:
        if table.kind == _SYMBOL_TABLE:
            for entry in range(table.offset, table.offset + table.size, _SYMBOL.size):
                yield entry, sections[table.link].offset
