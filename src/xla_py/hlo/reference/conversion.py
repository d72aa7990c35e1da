"""Conversions between element types, by value and by bits."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from xla_py.hlo.types import Array, ElementType, Kind

_STAND_INS = {Kind.SIGNED: np.int8, Kind.UNSIGNED: np.uint8, Kind.FLOAT: np.float32}
_NATIVE: dict[np.dtype, np.dtype] = {
    t.dtype: np.dtype(_STAND_INS[t.kind])
    for t in ElementType
    if t.kind in _STAND_INS and t.bits < (32 if t.kind is Kind.FLOAT else 8)
}


def native(x: Array) -> Array:
    """The same values in a type that the processor computes in."""
    return x.astype(_NATIVE[x.dtype]) if x.dtype in _NATIVE else x


def precise(x: Array) -> Array:
    """As `native`, but with floats and complex numbers in double precision."""
    x = native(x)
    if x.dtype.kind in "fc":
        return x.astype(np.promote_types(x.dtype, np.float64), copy=False)
    return x


def convert(values: Any, target: ElementType) -> Array:
    """What `convert` does: floats round once, integers wrap, floats saturate to integers."""
    x = np.asarray(values)
    if x.dtype == target.dtype:
        return x
    with np.errstate(all="ignore"):
        x = native(x)
        if target.kind is Kind.PRED:
            return np.asarray(x != 0)
        if target.kind is Kind.COMPLEX:
            return x.astype(target.dtype)
        x = x.real
        if target.kind is not Kind.FLOAT:
            x = _saturate(x, target) if x.dtype.kind == "f" else x
            return from_bits(x, target)
        if target.bits < 32 and x.dtype != np.float32:
            x = _round_to_odd(x)
        return x.astype(target.dtype)


def _saturate(x: Array, target: ElementType) -> Array:
    limits = ml_dtypes.iinfo(target.dtype)  # type: ignore[no-untyped-call]
    x = np.trunc(x.astype(np.float64))
    too_high = x >= float(limits.max + 1)
    inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, limits.min))
    integer = np.int64 if target.kind is Kind.SIGNED else np.uint64
    return np.where(too_high, integer(limits.max), inside.astype(integer))


def _round_to_odd(x: Array) -> Array:
    """An f32 whose last bit is set if it is inexact, so that rounding it further is right."""
    if x.dtype.kind in "iu" and x.itemsize == 8:
        sticky = (x >> 11 | (x & 0x7FF != 0)) << 11
        x = np.where(np.abs(x.astype(np.float64)) < 2.0**53, x, sticky)
    x = x.astype(np.float64)
    near = x.astype(np.float32)
    toward_zero = np.where(np.abs(near) > np.abs(x), np.nextafter(near, np.float32(0)), near)
    inexact = (toward_zero != x) & (x == x)
    return np.asarray(toward_zero.view(np.uint32) | inexact).view(np.float32)


def to_bits(x: Array) -> Array:
    """Each element's encoding as an unsigned integer. Not for complex numbers."""
    bits = x.view(f"u{x.itemsize}")
    width = ElementType.of(x.dtype).bits
    return np.asarray(bits & (1 << width) - 1) if width < 8 else bits


def from_bits(bits: Any, target: ElementType) -> Array:
    """The elements that the low bits of these integers encode."""
    bits = np.asarray(bits).astype(f"u{target.itemsize}")
    if target.bits < 8:
        bits &= (1 << target.bits) - 1
    return np.asarray(bits).view(target.dtype)


def reinterpret(x: Array, target: ElementType) -> Array:
    """The bits of `x`, in row-major order and low bits first, as a vector of `target`."""
    source = ElementType.of(x.dtype)
    x = np.ascontiguousarray(x).reshape(-1)
    if min(source.bits, target.bits) >= 8:
        return x.view(np.uint8) != 0 if target is ElementType.PRED else x.view(target.dtype)
    bits: Array = np.unpackbits(x.view(np.uint8), bitorder="little")
    bits = bits.reshape(-1, 8 * source.itemsize)[:, : source.bits].reshape(-1, target.bits)
    return reinterpret_bytes(np.packbits(bits, axis=1, bitorder="little"), target)


def reinterpret_bytes(x: Array, target: ElementType) -> Array:
    """The bytes of `x`, in row-major order, as a vector of `target`."""
    data = np.ascontiguousarray(x).reshape(-1).view(np.uint8)
    return data != 0 if target is ElementType.PRED else data.view(target.dtype)


def total_order(x: Array) -> Array:
    """Integers that sort as -NaN < -inf < -0 < +0 < inf < NaN does."""
    element_type = ElementType.of(x.dtype)
    if element_type.kind is not Kind.FLOAT:
        return native(x)
    bits = to_bits(x)
    if element_type.is_unsigned_float:
        return bits
    sign = 1 << element_type.bits - 1
    key = np.where(bits & sign, ~bits & sign - 1, bits | sign)
    if element_type.name.endswith("FNUZ"):  # Its one NaN has the code of -0, and comes first.
        return np.where(bits == sign, 0, key + (key < sign))
    return key


def reduce_precision(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    """Rounds to a narrower format that has infinities but no subnormals."""
    element_type = ElementType.of(x.dtype)
    own = ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]
    value = result = precise(x)
    if mantissa_bits < own.nmant:
        bits, dropped = to_bits(x), own.nmant - mantissa_bits
        half_to_even = (1 << dropped - 1) - 1 + (bits >> dropped & 1)
        result = precise(from_bits((bits + half_to_even) >> dropped << dropped, element_type))
    if exponent_bits < own.nexp:
        bias = (1 << exponent_bits - 1) - 1
        result = np.where(np.abs(result) >= 2.0 ** (bias + 1), np.copysign(np.inf, value), result)
        result = np.where(np.abs(result) < 2.0 ** (1 - bias), np.copysign(0.0, value), result)
    return np.where(np.isnan(value), x, convert(result, element_type))
