"""The logarithm and its relatives. All write a number as `2^-k m`, with m near 1."""

from __future__ import annotations

import math
from collections.abc import Callable

from xla_py.hlo import ops
from xla_py.kernel.expr import Expr, Type, cast, rarely, select
from xla_py.kernel.math import coefficients
from xla_py.kernel.math.basics import (
    FORMATS,
    as_bits,
    as_float,
    fabs,
    fma,
    is_positive_normal,
    normalized_bits,
    polynomial,
    sqrt,
    times_sign,
    two_product,
    wide_for_f32,
)
from xla_py.kernel.op_tables import FLOAT

_LN2 = math.log(2)


class _Scaling:
    """The power of two, 2^k, that brings the float with these bits into [top / 2, top)."""

    def __init__(self, bits: Expr, top: float) -> None:
        format = FORMATS[as_float(bits).type]
        self.field = (format.bits_of(top) - 1 - bits) & ~format.fraction_mask
        """k, in the place of an exponent."""
        # Only the high word of an f64's is converted, since AVX2 cannot convert 64-bit integers.
        spare = format.type.bits - 32
        word = cast("trunc", self.field >> spare, Type.I32) if spare else self.field
        self._count = cast("sitofp", word, format.type)
        self._unit = 2.0 ** (spare - format.fraction_bits)

    def apply(self, bits: Expr) -> Expr:
        return as_float(bits + self.field)

    def undo(self, ln2: float, logarithm: Expr) -> Expr:
        """`logarithm - k * ln2`."""
        return fma(self._count, -ln2 * self._unit, logarithm)


@FLOAT.computes(ops.Log)
def log(x: Expr) -> Expr:
    return _of_any(x, _log_of_bits)


@FLOAT.computes(ops.Log2)
def log2(x: Expr) -> Expr:
    return _of_any(x, _log2_of_bits)


def _of_any(x: Expr, of_bits: Callable[[Expr], Expr]) -> Expr:
    unusual = _with_limits(of_bits(normalized_bits(x)), x, pole=0.0)
    return rarely(~is_positive_normal(x), unusual, of_bits(as_bits(x)))


def _log_of_bits(bits: Expr) -> Expr:
    scaling = _Scaling(bits, 1.5)
    return scaling.undo(_LN2, _log1p_near_zero(scaling.apply(bits) - 1.0))


def _log2_of_bits(bits: Expr) -> Expr:
    scaling = _Scaling(bits, 1.5)
    f = scaling.apply(bits) - 1.0
    high, low = coefficients.LOG2_E[f.type]
    return scaling.undo(1.0, fma(f, high, f * polynomial(f, (low, *coefficients.LOG2[f.type]))))


def _log1p_near_zero(x: Expr) -> Expr:
    return fma(x * x, polynomial(x, coefficients.LOG1P[x.type]), x)


def _with_limits(result: Expr, x: Expr, pole: float) -> Expr:
    result = select(x > pole, select(x < math.inf, result, x), math.nan)
    return select(x.eq(pole), -math.inf, result)


@FLOAT.computes(ops.LogPlusOne)
def log1p(x: Expr) -> Expr:
    """`1 + x` only chooses k. Then `m - 1` is `2^k x - (1 - 2^k)`, which loses none of x."""
    total = x + 1.0
    scaling = _Scaling(as_bits(total), 1.5)
    four_powers = scaling.apply(as_bits(x.like(4.0)))  # 2^k itself may be subnormal.
    result = _log1p_near_zero(scaling.apply(as_bits(x)) - fma(four_powers, -0.25, 1.0))
    result = scaling.undo(_LN2, result)
    return rarely(~is_positive_normal(total), _with_limits(result, x, pole=-1.0), result)


def log_as_sum(x: Expr) -> tuple[Expr, Expr]:
    """The logarithm of a positive finite x in two parts, with about 11 bits more than one holds.

    With `s = 2 (m - 1) / (m + 1)`, it is `s + s^3 c` for a c near 1/12. Each step keeps its error.
    """
    bits = normalized_bits(x)
    scaling = _Scaling(bits, math.sqrt(2))
    f = scaling.apply(bits) - 1.0
    minus_half = f * -0.5
    inverse = 1.0 / (1.0 - minus_half)
    s = f * inverse
    s_error = fma(s, minus_half, f - s) * inverse

    square, square_error = two_product(s, s)
    cube, cube_error = two_product(square, s)
    twelfth, twelfth_error = coefficients.TWELFTH[x.type]
    series = polynomial(square, coefficients.LOG_RATIO[x.type])
    c = fma(square, series, twelfth)
    c_error = fma(square, series, twelfth - c) + twelfth_error

    near_one = fma(cube, c, s)
    low = fma(cube, c, s - near_one)
    low = fma(cube, c_error, low)
    low = fma(fma(square_error, s, cube_error), c, low)
    low = fma(s_error, fma(square, 0.25, 1.0), low)

    ln2_high, ln2_low = coefficients.LN2[x.type]
    high = scaling.undo(ln2_high, near_one)
    return high, scaling.undo(ln2_low, low + (scaling.undo(ln2_high, -high) + near_one))


def _log1p_or_log_of_twice(argument: Expr, x: Expr) -> Expr:
    """`log1p(argument)`, which tends to `log(2 x)` well before the argument overflows."""
    is_large = x > 2.0**60
    return log1p(select(is_large, x, argument)) + select(is_large, _LN2, x.like(0.0))


@FLOAT.computes(ops.Asinh)
@wide_for_f32
def asinh(x: Expr) -> Expr:
    size = fabs(x)
    argument = size + x * x / (1.0 + sqrt(fma(x, x, 1.0)))
    return times_sign(_log1p_or_log_of_twice(argument, size), x)


@FLOAT.computes(ops.Acosh)
@wide_for_f32
def acosh(x: Expr) -> Expr:
    excess = select(x < 1.0, math.nan, x - 1.0)
    return _log1p_or_log_of_twice(excess + sqrt(fma(excess, excess, excess + excess)), x)


@FLOAT.computes(ops.Atanh)
@wide_for_f32
def atanh(x: Expr) -> Expr:
    size = fabs(x)
    return times_sign(0.5 * log1p((size + size) / (1.0 - size)), x)
