"""VHLO's types and attributes, as Python values. The numbers of their kinds never change."""

from __future__ import annotations

import functools
import hashlib
from typing import Any, NamedTuple

import numpy as np

from xla_py.hlo.shape import Layout, Shape
from xla_py.hlo.types import TYPES_BY_NAME, Array, ElementType
from xla_py.passes.constants import wrapped
from xla_py.runtime._bytecode import Cursor, Unfamiliar
from xla_py.stablehlo.bytecode import Bytecode

_SCALARS = {0: "pred", 2: "bf16", 3: "f16", 4: "f32", 5: "f64", 6: "f8e4m3fn", 7: "f8e5m2"}
_SCALARS |= {9: "s64", 10: "s4", 11: "s8", 12: "s16", 13: "s32", 14: "s64"}
_SCALARS |= {15: "u4", 16: "u8", 17: "u16", 18: "u32", 19: "u64"}
_COMPLEX, _TENSOR_TYPE, _NO_TYPE = 1, 20, 33

_ARRAY, _BOOLEAN, _DICTIONARY, _INTEGER, _ALIAS, _STRING, _TENSOR, _TYPE = (
    1,
    2,
    6,
    9,
    10,
    14,
    15,
    17,
)
_ACCURACY = 20
_WORDS = {
    3: ("EQ", "NE", "GE", "GT", "LE", "LT"),
    4: ("", "", "TOTALORDER", "", ""),  # The other ways to compare follow from the type.
    5: ("", "API_VERSION_ORIGINAL", "", "", "API_VERSION_TYPED_FFI"),
    7: ("FFT", "IFFT", "RFFT", "IRFFT"),
    11: ("default", "high", "highest"),
    12: ("rng_default", "rng_three_fry", "rng_philox"),
    16: ("", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"),
}

_BUILTIN_DICTIONARY, _BUILTIN_STRING = 1, 2

_IGNORED = frozenset(
    {"sdy.sharding", "sdy.sharding_rule", "mhlo.sharding", "jax.result_info", "jax.const"}
)
"""Notes that mean nothing to a program on one device."""


class Integer(NamedTuple):
    value: int
    type: ElementType


class Tensor:
    def __init__(self, shape: Shape, data: memoryview) -> None:
        self.shape, self._data = shape, data

    @functools.cached_property
    def elements(self) -> Array:
        """In its shape, or as a scalar if all are stored as one."""
        type, size = self.shape.element_type, self.shape.size
        if type.bits < 8:
            raise Unfamiliar(f"a constant of {type}")
        if type is ElementType.PRED:
            bits = np.unpackbits(np.frombuffer(self._data, np.uint8), bitorder="little")
            is_splat = bytes(self._data[:2]) in (b"\0", b"\xff")
            flat = bits[: 1 if is_splat else size].view(np.bool_)
        else:
            flat = np.frombuffer(self._data, type.dtype).copy()  # To align it.
        return flat.reshape(() if flat.size == 1 else self.shape.dims)

    @functools.cached_property
    def integers(self) -> tuple[int, ...]:
        flat = self.elements.ravel().tolist()
        return tuple(flat if self.elements.ndim else flat * self.shape.size)

    def __repr__(self) -> str:
        return f"{self.shape} {hashlib.sha256(self._data).hexdigest()}"


class Values:
    """Decodes each entry when it is first wanted. Most are source locations, and never are."""

    def __init__(self, file: Bytecode) -> None:
        self._file = file
        self._types: dict[int, Any] = {}
        self._attributes: dict[int, Any] = {}

    def type(self, number: int) -> Any:
        """A shape, an element type, or None."""
        if number not in self._types:
            self._types[number] = self._type(*self._file.type(number))
        return self._types[number]

    def attribute(self, number: int) -> Any:
        if number not in self._attributes:
            self._attributes[number] = self._attribute(*self._file.attribute(number))
        return self._attributes[number]

    def _type(self, dialect: str, kind: int, fields: Cursor) -> Shape | ElementType | None:
        if dialect == "vhlo" and kind in _SCALARS:
            return TYPES_BY_NAME[_SCALARS[kind]]
        if dialect == "vhlo" and kind == _COMPLEX:
            return ElementType.of({"f32": "c64", "f64": "c128"}[str(self.type(fields.number()))])
        if dialect == "vhlo" and kind == _TENSOR_TYPE:
            dims = _signed_list(fields)
            shape = Shape(self.type(fields.number()), dims, Layout.row_major(len(dims)))
            if not shape.fault():
                return shape
        if dialect == "vhlo" and kind == _NO_TYPE:
            return None
        raise Unfamiliar(f"a type of {dialect}'s kind {kind}")

    def _attribute(self, dialect: str, kind: int, fields: Cursor) -> Any:
        if dialect == "builtin":
            kind = {_BUILTIN_DICTIONARY: _DICTIONARY, _BUILTIN_STRING: _STRING}[kind]
        elif dialect != "vhlo":
            raise Unfamiliar(f"an attribute of {dialect}")
        if kind == _TENSOR:
            return Tensor(self.type(fields.number()), fields.take(fields.number()).rest())
        if kind == _STRING:
            return self._file.string(fields.number())
        if kind in _WORDS:
            return _WORDS[kind][fields.number()]
        if kind == _ARRAY:
            return tuple(map(self.attribute, fields.numbers(fields.number())))
        if kind == _DICTIONARY:
            pairs = fields.numbers(2 * fields.number())
            names = zip(map(self.attribute, pairs[::2]), pairs[1::2], strict=True)
            return {name: self.attribute(value) for name, value in names if name not in _IGNORED}
        if kind == _INTEGER:
            return _integer(self.type(fields.number()), fields)
        if kind == _BOOLEAN:
            return bool(fields.number())
        if kind == _ALIAS:
            return _signed_list(fields), fields.signed(), _signed_list(fields)
        if kind == _TYPE:
            return self.type(fields.number())
        if kind == _ACCURACY:  # We have one way to compute each function.
            return None
        raise Unfamiliar(f"an attribute of the kind {kind}")


def _signed_list(fields: Cursor) -> tuple[int, ...]:
    return tuple([fields.signed() for _ in range(fields.number())])


def _integer(type: ElementType, fields: Cursor) -> Integer:
    bits = fields.byte() if type.bits <= 8 else fields.signed()
    return Integer(wrapped(bits, type), type)
