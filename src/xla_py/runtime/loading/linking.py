"""Joins objects into one image, so that code is always within 32 bits of all that it refers to.

LLVM's own loaders map each section (MCJIT) or each object (JITLink) on its own. In a crowded
address space the first puts them out of reach, and the second runs out of mappings.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xla_py.errors import InternalError
from xla_py.runtime.loading.elf import relocations_of, sections_of, symbols_of

_WORD, _ADDRESS = struct.Struct("<I"), struct.Struct("<Q")


class _Field(NamedTuple):
    """How one kind of relocation fills a 32-bit word."""

    value: Callable[[int, int], int]
    """From the target's address and the word's own."""
    bits: int
    """The value must fit in so many, signed."""
    spread: Callable[[int], int] = lambda value: value
    is_indirect: bool = False
    """The target is a slot that holds the symbol's address."""


def _in_page(scale: int, is_indirect: bool = False) -> _Field:
    return _Field(lambda target, _: target % 4096 // scale, 13, lambda n: n << 10, is_indirect)


_DISTANCE = _Field(lambda target, place: target - place, 32)
_BRANCH = _Field(lambda target, place: (target - place) // 4, 26)
_PAGES = _Field(
    lambda target, place: target // 4096 - place // 4096, 21, lambda n: n % 4 << 29 | n // 4 << 5
)

# By their numbers in <elf.h>: all that position-independent code of the small model has.
_FIELDS = {
    "x86_64": {
        **dict.fromkeys((2, 4), _DISTANCE),  # PC32, PLT32
        **dict.fromkeys((9, 41, 42), _DISTANCE._replace(is_indirect=True)),  # GOTPCREL
    },
    "aarch64": {
        261: _DISTANCE,  # PREL32
        275: _PAGES,  # ADR_PREL_PG_HI21
        **dict.fromkeys((277, 278), _in_page(1)),  # ADD_ABS_LO12_NC, LDST8_ABS_LO12_NC
        **{284: _in_page(2), 285: _in_page(4), 286: _in_page(8), 299: _in_page(16)},  # LDST16...
        **dict.fromkeys((282, 283), _BRANCH),  # JUMP26, CALL26
        311: _PAGES._replace(is_indirect=True),  # ADR_GOT_PAGE
        312: _in_page(8, is_indirect=True),  # LD64_GOT_LO12_NC
    },
}

# Eight bytes of code that jump to the address which follows them.
_JUMPS = {
    "x86_64": bytes.fromhex("ff25 02000000 cccc"),  # jmp *2(%rip)
    "aarch64": struct.pack("<II", 0x58000050, 0xD61F0200),  # ldr x16, .+8; br x16
}


class Image:
    """The sections of some objects, end to end, and then a jump to each global symbol."""

    def __init__(self, objects: Sequence[bytes], architecture: str) -> None:
        self._objects, self._fields = objects, _FIELDS[architecture]
        self._contents = bytearray()
        self._starts = [
            {
                number: self._append(code[part.offset : part.offset + part.size], part.alignment)
                for number, part in enumerate(sections_of(code))
                if part.is_loaded
            }
            for code in objects
        ]
        self._symbols = [list(symbols_of(code)) for code in objects]
        self.offsets = {
            symbol.name: starts[symbol.section] + symbol.offset
            for starts, symbols in zip(self._starts, self._symbols, strict=True)
            for symbol in symbols
            if symbol.is_global and symbol.section
        }
        """Of the global symbols that it defines."""
        used = dict.fromkeys(s.name for symbols in self._symbols for s in symbols if s.is_global)
        jump = _JUMPS[architecture] + bytes(_ADDRESS.size)
        self._jumps = {name: self._append(jump, len(jump)) for name in used}

    def __len__(self) -> int:
        return len(self._contents)

    def _append(self, data: bytes, alignment: int) -> int:
        self._contents += bytes(-len(self) % max(1, alignment)) + data
        return len(self) - len(data)

    def linked_at(self, base: int, imported: Callable[[str], int]) -> bytes:
        """Its contents, to lie at `base`, the start of a page. `imported` finds other functions."""
        image = self._contents.copy()
        for name, jump in self._jumps.items():
            address = base + self.offsets[name] if name in self.offsets else imported(name)
            _ADDRESS.pack_into(image, jump + _ADDRESS.size, address)
        for code, starts, symbols in zip(self._objects, self._starts, self._symbols, strict=True):
            for section, offset, kind, number, addend in relocations_of(code):
                symbol, place = symbols[number], starts[section] + offset
                if not (field := self._fields.get(kind)):
                    raise InternalError(f"the generated code has a relocation of kind {kind}")
                if field.is_indirect:
                    target = self._jumps[symbol.name] + _ADDRESS.size
                elif symbol.section:
                    target = starts[symbol.section] + symbol.offset
                else:
                    target = self.offsets.get(symbol.name, self._jumps[symbol.name])
                value, limit = field.value(target + addend, place), 1 << field.bits - 1
                if not -limit <= value < limit:
                    raise InternalError(f"{len(image)} bytes of code are too many to link")
                (word,) = _WORD.unpack_from(image, place)
                _WORD.pack_into(image, place, word | field.spread(value % (2 * limit)))
        return bytes(image)
