"""The exponential and its relatives.

All write x as `n log(2) + r` with a whole n and a small r, so that `exp(x) = 2^n exp(r)`. Adding a
shifter to `x / log(2)` leaves n, plus any bias folded into the shifter, in the low bits; one shift
then makes the power of two.
"""

from __future__ import annotations

import math

from xla_py.hlo import ops
from xla_py.kernel.expr import Expr, Operand, select
from xla_py.kernel.math import coefficients
from xla_py.kernel.math.basics import (
    FORMATS,
    Format,
    as_bits,
    as_float,
    at_least,
    at_most,
    fabs,
    fma,
    odd_series,
    ordered_two_sum,
    polynomial,
    times_sign,
    wide_for_f32,
)
from xla_py.kernel.op_tables import FLOAT

_LN2 = math.log(2)


@FLOAT.computes(ops.Exponential)
def exp(x: Expr, scale: int = 0) -> Expr:
    """`exp(x) * 2^scale`, for a small scale."""
    split = _WholeRange(x, scale)
    r = _remainder(split.clamped, split.n)
    return split.scale(polynomial(r, [2.0, *(2 * c for c in coefficients.EXP[x.type])]))


def exp_by_scaling(x: Expr) -> Expr:
    """The same bits, where one instruction multiplies by any 2^n."""
    format = FORMATS[x.type]
    clamped = at_most(x, (format.bias + 1.25) * _LN2)
    n = fma(clamped, 1 / _LN2, format.shifter) - format.shifter
    mantissa = polynomial(_remainder(clamped, n), [1.0, *coefficients.EXP[x.type]])
    is_zero = x < -(format.bias + format.fraction_bits + 1) * _LN2
    return select(is_zero, 0.0, Expr("scaled", x.type, (mantissa, n)))


@FLOAT.computes(ops.Exp2)
def exp2(x: Expr) -> Expr:
    split = _WholeRange(x, 0, step=1.0)
    r = split.clamped - split.n
    return split.scale(polynomial(r, [2.0, *(2 * c for c in coefficients.EXP2[x.type])]))


def exp_of_sum(high: Expr, low: Expr) -> Expr:
    """`exp(high + low)` for a tiny `low`, so closely that a result that is a float is exact."""
    split = _WholeRange(high, 0)
    ln2_high, ln2_low = coefficients.LN2[high.type]
    low = select(split.clamped.eq(high), low, 0.0)
    exact, small = fma(split.n, -ln2_high, split.clamped), fma(split.n, -ln2_low, low)
    r = exact + small
    head, error = ordered_two_sum(r.like(1.0), exact)
    mantissa = head + fma(r * r, polynomial(r, coefficients.EXPM1[r.type]), error + small)
    return split.scale(mantissa + mantissa)


class _WholeRange:
    """The n of any x, and a product with 2^n that overflows and underflows as it should.

    One exponent field cannot hold every n, so negative ones are raised and the product is lowered
    again. At the lower clamp the field is 0: -inf gives 0 without a slow subnormal step.
    """

    def __init__(self, x: Expr, scale: int, step: float = _LN2) -> None:
        format = FORMATS[x.type]
        self.lift = format.fraction_bits + 2
        bias = format.bias - 1 + scale
        lowest, highest = -(bias + self.lift), format.bias + 1.25 - scale
        self.is_negative = as_bits(x) < 0
        self.clamped = at_least(at_most(x, highest * step), lowest * step)
        shifter = x.like(format.shifter + bias)
        shifter = select(self.is_negative, format.shifter + bias + self.lift, shifter)
        self.n, self.half_power = _split(self.clamped, shifter, step)

    def scale(self, doubled: Expr) -> Expr:
        """`doubled / 2 * 2^n`."""
        product = doubled * self.half_power
        return select(self.is_negative, product * 2.0**-self.lift, product)


def _split(x: Expr, shifter: Operand, step: float = _LN2) -> tuple[Expr, Expr]:
    """The n nearest `x / step`, and the power of two whose field is n plus the shifter's bias."""
    shifted = fma(x, 1 / step, shifter)
    return shifted - shifter, as_float(as_bits(shifted) << FORMATS[x.type].fraction_bits)


def _shifter(format: Format, scale: int) -> float:
    """With this, `_split` gives `2^(n + scale)`."""
    return format.shifter + format.bias + scale


def _remainder(x: Expr, n: Expr) -> Expr:
    high, low = coefficients.LN2[x.type]
    return fma(n, -low, fma(n, -high, x))


@FLOAT.computes(ops.ExponentialMinusOne)
def expm1(x: Expr) -> Expr:
    format = FORMATS[x.type]
    clamped = at_least(at_most(x, (format.bias + 1.25) * _LN2), -format.negligible * _LN2)
    n, half_power = _split(clamped, _shifter(format, -1))
    r = _remainder(clamped, n)
    small = fma(r * r, polynomial(r, coefficients.EXPM1[x.type]), r)
    half = fma(half_power, small, half_power - 0.5)
    return select(fabs(x) < 2.0**-format.negligible, x, half + half)


@FLOAT.computes(ops.Logistic)
def logistic(x: Expr) -> Expr:
    """`1 / (1 + exp(-x))`, above and below times a `unit` that keeps the exponential finite."""
    format = FORMATS[x.type]
    lift = format.negligible
    unit = 2.0**-lift
    clamped = at_least(at_most(x, lift * _LN2), -(format.bias + lift - 1) * _LN2)
    n, power = _split(clamped, _shifter(format, -lift), -_LN2)
    r = _remainder(clamped, -n)
    # exp(-r) - 1: the signs of the coefficients spare a negation of x.
    mirrored = [(-1) ** k * c for k, c in enumerate(coefficients.EXPM1[x.type])]
    small = fma(r * r, polynomial(r, mirrored), -r)
    return unit / (at_least(power, unit) + fma(power, small, at_most(power, unit)))


@FLOAT.computes(ops.Tanh)
def tanh(x: Expr) -> Expr:
    """By the addition formula, from `t = tanh(r)` and `tanh(n log(2) / 2) = (2^n - 1) / (2^n + 1)`.

    The denominator is built on the numerator, whose rounding so cancels as the result nears 1.
    """
    format = FORMATS[x.type]
    size = at_most(fabs(x), format.negligible * _LN2 / 2)
    # The offset keeps t above -1/8, so that little cancels in the numerator.
    n, half_power = _split(size - 0.07, _shifter(format, -1), _LN2 / 2)
    t = odd_series(fma(n, -_LN2 / 2, size), coefficients.TANH[x.type])
    numerator = fma(half_power + 0.5, t, half_power - 0.5)
    return times_sign(numerator / (numerator - t + 1.0), x)


@FLOAT.computes(ops.Sinh)
@wide_for_f32
def sinh(x: Expr) -> Expr:
    size = fabs(x)
    half = exp(size, scale=-1)
    small = odd_series(size, coefficients.SINH[x.type])
    return times_sign(select(size < 1.0, small, half - 0.25 / half), x)


@FLOAT.computes(ops.Cosh)
@wide_for_f32
def cosh(x: Expr) -> Expr:
    half = exp(fabs(x), scale=-1)
    return half + 0.25 / half
