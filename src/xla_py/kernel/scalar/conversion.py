"""Conversions between element types, and to and from indices. Each rounds at most once."""

from __future__ import annotations

import math

from xla_py.hlo.index import Index
from xla_py.hlo.types import ElementType, Kind
from xla_py.kernel.expr import Expr, Type, cast, compare, constant, index_value, primitive, select
from xla_py.kernel.math.basics import FORMATS, as_bits, as_float, copysign, fabs, is_nan
from xla_py.kernel.scalar import integers, narrow
from xla_py.kernel.scalar.storage import register_type
from xla_py.passes.constants import integer_limits


def convert(source: ElementType, target: ElementType, value: Expr) -> Expr:
    if source is target:
        return value
    if source.kind is Kind.FLOAT:
        return _from_float(target, narrow.decode(source, value))
    if target is ElementType.PRED:
        return value.ne(0)
    if source is ElementType.PRED and target in (ElementType.F32, ElementType.F64):
        return select(value, constant(register_type(target), 1), 0)
    if target.kind is Kind.FLOAT:
        return _integer_to_float(source, target, value)
    resized = integers.resize(value, register_type(target), integers.is_signed(source))
    return integers.wrap(target, resized)


def round_stochastically(
    source: ElementType, target: ElementType, value: Expr, random: Expr
) -> Expr:
    """To an integer, away from zero where the random bits are below the scaled fraction."""
    x = narrow.decode(source, value)
    whole = primitive("trunc", fabs(x))
    fraction = select(whole < math.inf, fabs(x) - whole, 0.0)
    threshold = cast("fptoui", fraction * 2.0**source.bits, random.type)
    size = select(compare("ult", random, threshold), whole + 1.0, whole)
    return _float_to_integer(target, copysign(size, x))


def from_index(t: ElementType, index: Index) -> Expr:
    """The value of an index as an element of type `t`."""
    source = ElementType.S32 if index.low >= -(2**31) and index.high < 2**31 else ElementType.S64
    if t.kind in Kind.INTEGER and t.bits >= source.bits:
        return index_value(index, register_type(t))
    value = index_value(index, register_type(source))
    if t.kind is Kind.FLOAT and t.bits < 32 and max(-index.low, index.high) <= 2**24:
        return narrow.encode(t, cast("sitofp", value, Type.F32))
    return convert(source, t, value)


def to_index(t: ElementType, value: Expr, low: int, high: int) -> Expr:
    """An integer of type `t`, clamped to [low, high], as an I64. `low` is at most 0."""
    if (number := integers.known(t, value)) is not None:
        return constant(Type.I64, min(max(number, low), high))
    if high <= low:
        return constant(Type.I64, high)
    # Clamping comes first because narrow lanes are cheaper, and AVX2 has no 64-bit minimum.
    least, most = integer_limits(t)
    if least < low:
        value = integers.maximum(t, value, low)
    if most > high:
        value = integers.minimum(t, value, high)
    return integers.resize(value, Type.I64, integers.is_signed(t))


def _from_float(target: ElementType, x: Expr) -> Expr:
    if target is ElementType.PRED:
        return x.ne(0.0)
    if target.kind is not Kind.FLOAT:
        return _float_to_integer(target, x)
    if target is ElementType.F64:
        return cast("fpext", x, Type.F64)
    if target is ElementType.F32:
        return cast("fptrunc", x, Type.F32)
    return narrow.encode(target, x if x.type is Type.F32 else _round_to_odd(x))


def _round_to_odd(x: Expr) -> Expr:
    """An f64 as an f32 whose last bit says if it is inexact, so that a second rounding is right."""
    nearest = cast("fptrunc", x, Type.F32)
    back = cast("fpext", nearest, Type.F64)
    towards_zero = as_bits(nearest) - cast("zext", fabs(back) > fabs(x), Type.I32)
    return as_float(towards_zero | cast("zext", compare("one", back, x), Type.I32))


def _integer_to_float(source: ElementType, target: ElementType, n: Expr) -> Expr:
    signed = integers.is_signed(source)
    if source.bits < 32:
        n, signed = integers.resize(n, Type.I32, signed), True
    how = "sitofp" if signed else "uitofp"
    if target.bits >= 32:
        return cast(how, n, register_type(target))
    if source.bits >= 32 and target in (ElementType.BF16, ElementType.F8E8M0FNU):
        # The other narrow types have overflowed before an f32 would have to round.
        return _from_float(target, cast(how, _fit_f64(source, n), Type.F64))
    return narrow.encode(target, cast(how, n, Type.F32))


def _fit_f64(t: ElementType, n: Expr) -> Expr:
    """`n`, rounded to odd at bit 11 if it has more bits than an f64."""
    if t.bits < 64:
        return n
    size = integers.absolute(t, n)
    return select(compare("ult", size, 2**53), n, (n | ((n & 0x7FF) + 0x7FF)) & ~0x7FF)


def _float_to_integer(target: ElementType, x: Expr) -> Expr:
    """Truncates and saturates; NaN gives 0."""
    low, high = integer_limits(target)
    type = Type.I64 if target.bits == 64 else Type.I32
    how = "fptosi" if low < 0 or target.bits < 32 else "fptoui"
    x = select(is_nan(x), 0.0, x) if low < 0 else x
    x = select(x > low, x, low)
    if high.bit_length() <= FORMATS[x.type].fraction_bits + 1:
        n = cast(how, select(x < high, x, high), type)
    else:
        # The cast of too large a value is poison, which stops at a select that does not pick it.
        n = select(x < math.ldexp(1.0, high.bit_length()), cast(how, x, type), high)
    return cast("trunc", n, register_type(target))
