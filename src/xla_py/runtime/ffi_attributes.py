"""Reads the MLIR dictionary that is the `backend_config` of an API version 4 custom call."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from xla_py.errors import ParseError
from xla_py.runtime import _host

Attributes = dict[str, Any]
"""Each value is a str, a NumPy scalar, a flat NumPy array, or another such dictionary."""

Item = TypeVar("Item")

# MLIR's type names, each with its dtype and XLA's number for it.
_TYPES: dict[str, tuple[np.dtype[Any], int]] = {
    name: (np.dtype(code), number)
    for names, code, number in [
        ("i1", "?", 1),
        ("i8 si8", "i1", 2),
        ("i16 si16", "i2", 3),
        ("i32 si32", "i4", 4),
        ("i64 si64 index", "i8", 5),
        ("ui8", "u1", 6),
        ("ui16", "u2", 7),
        ("ui32", "u4", 8),
        ("ui64", "u8", 9),
        ("f32", "f4", 11),
        ("f64", "f8", 12),
    ]
    for name in names.split()
}
_TYPE_NUMBERS = dict(_TYPES.values())
_ARRAY, _DICTIONARY, _SCALAR, _STRING = 1, 2, 3, 4
_MAX_DEPTH = 64
_MAX_SPLAT = 1 << 24

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|-?\d+\.\d*(?:[eE][-+]?\d+)?|-?[\w$][\w$.]*|\S')
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)", re.DOTALL)
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t"}
_TENSOR = re.compile(r"((?:\d+x)*)(\w+)")


def parse(text: str) -> Attributes:
    if not text.strip():
        return {}
    reader = _Reader(text)
    reader.expect("{")
    attributes = reader.dictionary(0)
    reader.expect("")
    return attributes


def to_native(attributes: Attributes, make: Callable[..., Any] = _host.Attribute) -> list[Any]:
    """`make` takes the fields of `Attribute` in `csrc/ffi_dictionary.h`."""

    def convert(name: bytes, value: Any) -> Any:
        if isinstance(value, dict):
            return make(name, _DICTIONARY, 0, 0, b"", to_native(value, make))
        if isinstance(value, str):
            return make(name, _STRING, 0, 0, _encode(value), [])
        kind = _ARRAY if value.ndim else _SCALAR
        return make(name, kind, _TYPE_NUMBERS[value.dtype], value.size, value.tobytes(), [])

    return [convert(_encode(name), value) for name, value in attributes.items()]


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _unquote(token: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes.fromhex(code.decode()) if len(code) == 2 else _NAMED_ESCAPES.get(code, code)

    return _ESCAPE.sub(unescape, _encode(token[1:-1])).decode(errors="surrogateescape")


class _Reader:
    def __init__(self, text: str) -> None:
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]

    def next(self) -> str:
        return self.tokens.pop() if self.tokens else ""

    def accept(self, token: str) -> bool:
        return bool(self.tokens) and self.tokens[-1] == token and bool(self.tokens.pop())

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if (found := self.next()) != token:
                self.fail(repr(token) if token else "the end", found)

    def fail(self, expected: str, found: str) -> NoReturn:
        raise ParseError(f"expected {expected}, but found {repr(found) if found else 'the end'}")

    def separated(self, read: Callable[[], Item], closer: str) -> list[Item]:
        if self.accept(closer):
            return []
        items = [read()]
        while self.accept(","):
            items.append(read())
        self.expect(closer)
        return items

    def dictionary(self, depth: int) -> Attributes:
        if depth > _MAX_DEPTH:
            raise ParseError(f"dictionaries nest more than {_MAX_DEPTH} deep")

        def entry() -> tuple[str, Any]:
            name = self.next()
            self.expect("=")
            return _unquote(name) if name.startswith('"') else name, self.value(depth)

        return dict(self.separated(entry, "}"))

    def value(self, depth: int) -> Any:
        token = self.next()
        if token == "{":
            return self.dictionary(depth + 1)
        if len(token) > 1 and token.startswith('"'):
            return _unquote(token)
        if token == "array":
            self.expect("<")
            dtype = self.dtype(self.next())
            self.accept(":")
            return np.array([self.number(t, dtype) for t in self.separated(self.next, ">")], dtype)
        if token == "dense":
            return self.dense()
        default = "i1" if token in ("true", "false") else "f64" if "." in token else "i64"
        return self.number(token, self.dtype(self.next() if self.accept(":") else default))

    def dense(self) -> Any:
        """`dense<[1, 2]> : tensor<2xi64>`; also one value for all, or the bytes in hexadecimal."""
        self.expect("<")
        tokens = []
        while (token := self.next()) not in (">", ""):
            if token not in ("[", "]", ","):
                tokens.append(token)
        self.expect(":", "tensor", "<")
        tensor = _TENSOR.fullmatch(token := self.next())
        if not tensor:
            self.fail("a tensor type", token)
        self.expect(">")
        dtype, size = self.dtype(tensor[2]), 1
        for extent in tensor[1].split("x")[:-1]:
            size *= int(extent)
        if tokens and re.fullmatch(rf'"0x(?:[0-9a-fA-F]{{{2 * dtype.itemsize}}})+"', tokens[0]):
            values = np.frombuffer(bytes.fromhex(tokens[0][3:-1]), dtype)
        else:
            values = np.array([self.number(token, dtype) for token in tokens], dtype)
        if values.size == 1 and size <= _MAX_SPLAT:
            return values.repeat(size)
        if values.size != size:
            self.fail(f"{size} elements", str(values.size))
        return values

    def dtype(self, name: str) -> np.dtype[Any]:
        if name not in _TYPES:
            self.fail("an integer type, f32 or f64", name)
        return _TYPES[name][0]

    def number(self, token: str, dtype: np.dtype[Any]) -> Any:
        try:
            if dtype.kind == "b":
                return np.bool_({"true": True, "false": False, "1": True, "0": False}[token])
            if dtype.kind == "f" and not token.startswith("0x"):
                return dtype.type(float(token))
            # A float in hexadecimal is its bits, and MLIR's integers may use either sign's range.
            bits, value = 8 * dtype.itemsize, int(token, 16 if "0x" in token else 10)
        except (KeyError, ValueError):
            self.fail("a number, a string, an array or a dictionary", token)
        if not -(1 << bits - 1) <= value < 1 << bits:
            self.fail(f"a number of {bits} bits", token)
        return np.array(value % (1 << bits), f"u{dtype.itemsize}").view(dtype)[()]
