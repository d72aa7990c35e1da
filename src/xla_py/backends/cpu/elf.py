"""The global symbols of a 64-bit little-endian ELF object."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

_SECTION_TABLE = struct.Struct("<40xQ12xH")  # Its offset and its number of entries.
_SECTION = struct.Struct("<4xI16xQQII16x")  # Type, offset, size, link and info.
_SYMBOL = struct.Struct("<I2xH16x")  # Name and section.
_SYMBOL_TABLE = 2
_BINDING_OFFSET = 4
_GLOBAL, _UNIQUE = 1, 10


class Symbols(NamedTuple):
    defined: set[str]
    undefined: set[str]


def symbols_of(code: bytes) -> Symbols:
    symbols = Symbols(set(), set())
    for offset, strings in _global_symbols(code):
        name, section = _SYMBOL.unpack_from(code, offset)
        text = code[strings + name : code.index(0, strings + name)].decode()
        (symbols.defined if section else symbols.undefined).add(text)
    return symbols


def without_unique_symbols(code: bytes) -> bytes:
    """Makes GNU's unique symbols plain global ones, which `objcopy` is able to make local."""
    edited = bytearray(code)
    for offset, _ in _global_symbols(code):
        binding, kind = divmod(code[offset + _BINDING_OFFSET], 16)
        if binding == _UNIQUE:
            edited[offset + _BINDING_OFFSET] = _GLOBAL * 16 + kind
    return bytes(edited)


def _global_symbols(code: bytes) -> Iterator[tuple[int, int]]:
    """The offset of each, and that of the table which has its name."""
    start, count = _SECTION_TABLE.unpack_from(code)
    sections = list(_SECTION.iter_unpack(code[start : start + count * _SECTION.size]))
    for kind, offset, size, string_table, local_count in sections:
        if kind == _SYMBOL_TABLE:
            for entry in range(offset + local_count * _SYMBOL.size, offset + size, _SYMBOL.size):
                yield entry, sections[string_table][1]
