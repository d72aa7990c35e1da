"""Floats narrower than f32. Registers hold their bits; ops decode, compute in f32, and encode."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from xla_py.hlo.types import ElementType
from xla_py.kernel.expr import Expr, Type, cast, compare, constant, primitive, select
from xla_py.kernel.math.basics import F32, as_bits, as_float, fabs, is_nan


@dataclass(frozen=True)
class Encoding:
    """Where a narrow format puts things. The codes are those of positive values."""

    fraction_bits: int
    bias: int
    sign: int
    """The sign bit. In a format without one, it lies just above the code."""
    largest: int
    overflow: int
    """The code of whatever exceeds the largest: infinity, else NaN, else the largest itself."""
    nan: int
    """What NaN converts to, which in a format without one is -0."""
    has_infinity: bool

    @property
    def has_nan(self) -> bool:
        return self.overflow != self.largest

    @property
    def has_negative_zero(self) -> bool:
        return self.overflow != self.sign


@functools.cache
def encoding(t: ElementType) -> Encoding:
    info = ml_dtypes.finfo(t.dtype)  # type: ignore[no-untyped-call]
    samples = np.array([float(info.max), math.inf, math.nan], np.float32).astype(t.dtype)
    largest, overflow, nan = samples.view(f"u{t.itemsize}").tolist()
    has_infinity = math.isinf(samples[1])
    sign = 1 << (t.bits if t.is_unsigned_float else t.bits - 1)
    return Encoding(info.nmant, 1 - info.minexp, sign, largest, overflow, nan, has_infinity)


def decode(t: ElementType, bits: Expr) -> Expr:
    """The value of a float of any type, as f32 or f64."""
    if bits.type.is_float:
        return bits
    if bits.op == "constant":
        return constant(Type.F32, float(np.array(bits.detail, f"u{t.itemsize}").view(t.dtype)))
    match t:
        case ElementType.BF16:
            return as_float(_widen_bf16(bits))
        case ElementType.F16:
            return cast("fpext", cast("bitcast", bits, Type.F16), Type.F32)
        case ElementType.F8E5M2:
            return decode(ElementType.F16, cast("zext", bits, Type.I16) << 8)
        case ElementType.F8E8M0FNU:
            return _decode_power_of_two(cast("zext", bits, Type.I32))
    return _decode_small(encoding(t), cast("zext", bits, Type.I32))


def encode(t: ElementType, x: Expr, exact: bool = False) -> Expr:
    """An f32 rounded to the float type `t`. `exact` promises that it was decoded from `t`."""
    match t:
        case ElementType.F32 | ElementType.F64:
            return x
        case ElementType.BF16:
            bits = as_bits(x)
            if not exact:
                bits = select(is_nan(x), bits | F32.quiet_bit, add_half_to_even(bits, 16))
            return cast("trunc", bits >> 16, Type.I16)
        case ElementType.F16:
            return cast("bitcast", cast("fptrunc", x, Type.F16), Type.I16)
        case ElementType.F8E8M0FNU:
            return cast("trunc", _encode_power_of_two(x), Type.I8)
        case _ if t.is_unsigned_float:
            x = select(x < 0.0, math.nan, x)
    return cast("trunc", _encode_small(encoding(t), x), Type.I8)


def round_to_bf16(x: Expr) -> Expr:
    """For a value whose low half is zero if it is NaN, so that rounding carries nothing up."""
    return cast("trunc", add_half_to_even(as_bits(x), 16) >> 16, Type.I16)


def add_half_to_even(bits: Expr, dropped: int) -> Expr:
    """Adds what makes dropping the low bits a rounding to nearest even."""
    return bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)


def _widen_bf16(bits: Expr) -> Expr:
    """Between two bf16 ops, also across a select, a value stays in the high half of 32 bits."""
    if bits.op == "select":
        condition, *arms = bits.args
        if any(_before_narrowing(arm) is not None for arm in arms):
            return select(condition, *map(_to_high_half, arms))
    return _to_high_half(bits)


def _to_high_half(bits: Expr) -> Expr:
    if (word := _before_narrowing(bits)) is not None:
        return word & 0xFFFF0000
    return cast("zext", bits, Type.I32) << 16


def _before_narrowing(bits: Expr) -> Expr | None:
    """The I32 whose high half these bits were taken from."""
    if bits.op == "cast" and bits.detail == "trunc" and bits.args[0].type is Type.I32:
        shift = bits.args[0]
        if shift.op == "lshr" and shift.args[1].op == "constant" and shift.args[1].detail == 16:
            return shift.args[0]
    return None


def _decode_small(format: Encoding, code: Expr) -> Expr:
    magnitude = code & (format.sign - 1)
    normal = (magnitude << (23 - format.fraction_bits)) + ((F32.bias - format.bias) << 23)
    subnormal = cast("sitofp", magnitude, Type.F32) * 2.0 ** (
        1 - format.bias - format.fraction_bits
    )
    x = select(magnitude < (1 << format.fraction_bits), subnormal, as_float(normal))
    if format.has_infinity:
        x = select(magnitude.eq(format.overflow), math.inf, x)
        x = select(magnitude > format.overflow, math.nan, x)
    elif format.has_nan:
        x = select((magnitude if format.has_negative_zero else code).eq(format.nan), math.nan, x)
    return as_float(as_bits(x) | ((code & format.sign) << (32 - format.sign.bit_length())))


def _encode_small(format: Encoding, x: Expr) -> Expr:
    size, dropped = fabs(x), 23 - format.fraction_bits
    rebiased = as_bits(size) - ((F32.bias - format.bias) << 23)
    normal = add_half_to_even(rebiased, dropped) >> dropped
    # Added to a number whose last bit weighs as much as the least subnormal, x is rounded for us.
    smallest_normal = 2.0 ** (1 - format.bias)
    subnormal = as_bits(size + smallest_normal * 2**dropped) & F32.fraction_mask
    code = primitive("umin", select(size < smallest_normal, subnormal, normal), format.overflow)
    sign = (as_bits(x) >> (32 - format.sign.bit_length())) & format.sign
    if not format.has_negative_zero:
        return select(code.eq(0), 0, code | sign)
    if format.nan != format.overflow:
        code = select(is_nan(x), format.nan, code)
    return code ^ sign


def _decode_power_of_two(code: Expr) -> Expr:
    """f8e8m0fnu is the exponent field of an f32, but 0 means 2^-127 and 255 means NaN."""
    x = as_float(primitive("umax", code << 23, F32.quiet_bit))
    return select(code.eq(255), math.nan, x)


def _encode_power_of_two(x: Expr) -> Expr:
    """Ties round up. Zero, negatives and overflow are NaN."""
    bits = as_bits(x)
    code = select(bits < F32.bits_of(1.5 * 2.0**-127), 0, (bits + F32.quiet_bit) >> 23)
    return select(compare("ult", bits - 1, F32.bits_of(math.inf)), code, 255)
