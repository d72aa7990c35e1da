"""The logarithm of the gamma function, and its derivative.

Both run in f64, with polynomials only as long as the type of x needs. Negative arguments take a
side branch that reflects them. Its terms cancel, so they are all kept in two parts.
"""

from __future__ import annotations

import math

from xla_py.hlo import ops
from xla_py.kernel.expr import Expr, Type, cast, primitive, rarely, select
from xla_py.kernel.math import coefficients
from xla_py.kernel.math.basics import (
    fabs,
    fma,
    odd_series,
    polynomial,
    times_sign,
    two_product,
    two_sum,
    widen,
)
from xla_py.kernel.math.logarithm import log_as_sum
from xla_py.kernel.op_tables import FLOAT

_LAST_RECURRENCE = 8
"""Beyond this whole number, lgamma follows Stirling's series."""


@FLOAT.computes(ops.internal.Lgamma)
def lgamma(x: Expr) -> Expr:
    wide = widen(x)
    high, low = _lgamma_as_sum(wide, x.type)
    usual = select(high < math.inf, high + low, high)
    unusual = select(x.eq(0.0) | x.eq(math.inf), math.inf, _reflected_lgamma(wide))
    is_unusual = (x < -0.75) | x.eq(0.0) | x.eq(math.inf)
    return cast("fptrunc", rarely(is_unusual, unusual, usual), x.type)


def _lgamma_as_sum(x: Expr, precision: Type) -> tuple[Expr, Expr]:
    """For a finite x >= -3/4 other than 0.

    A small x is n + r with a whole n, and `gamma(x) / gamma(2 + r)` is a product of the numbers
    between them, or its reciprocal. So either way one logarithm serves.
    """
    n = primitive("floor", x + 0.75)
    r = x - n
    product = x.like(1.0)
    for k in range(2, _LAST_RECURRENCE):
        product = select(n > k, product * (r + k), product)
    product = select(n < 2.0, select(n < 1.0, fabs(fma(x, x, x)), x), product)
    is_small = n <= _LAST_RECURRENCE
    log_high, log_low = log_as_sum(select(is_small, product, x))

    inverse = 1.0 / x
    offset, offset_error = coefficients.STIRLING_OFFSET[Type.F64]
    series = polynomial(inverse * inverse, coefficients.STIRLING[precision])
    near_two = fma(r, r, r) * polynomial(r, coefficients.LGAMMA[precision])
    rest = select(is_small, near_two, fma(series, inverse, offset_error) + offset)
    factor = select(is_small, select(n < 2.0, -1.0, x.like(1.0)), x - 0.5)
    high, error = two_product(factor, select(is_small, log_high, log_high - 1.0))
    return high, fma(factor, log_low, error) + rest


def _reflected_lgamma(x: Expr) -> Expr:
    """`gamma(x) gamma(-x) = -pi / (x sin(pi x))`."""
    r = x - primitive("roundeven", x)
    log_high, log_low = log_as_sum(fabs(x * odd_series(r, coefficients.SINPI[Type.F64])))
    high, low = _lgamma_as_sum(-x, Type.F64)
    high, error = two_sum(high, log_high)
    return select(fabs(r) > 0.0, -(high + (low + (log_low + error))), math.inf)


@FLOAT.computes(ops.internal.Digamma)
def digamma(x: Expr) -> Expr:
    wide = widen(x)
    high, low = _digamma_as_sum(wide, x.type)
    usual = select(high > -math.inf, high + low, high)
    unusual = select(x.eq(0.0), times_sign(wide.like(-math.inf), wide), _reflected_digamma(wide))
    unusual = select(x < math.inf, unusual, wide)
    is_usual = (x > 0.0) & (x < math.inf)
    return cast("fptrunc", rarely(~is_usual, unusual, usual), x.type)


def _digamma_as_sum(x: Expr, precision: Type) -> tuple[Expr, Expr]:
    """For a finite x > 0. Below 1 it is `digamma(x + 1) - 1 / x`."""
    inverse = 1.0 / x
    is_shifted = x < 1.0
    zero, zero_error = coefficients.DIGAMMA_ZERO[Type.F64]
    factor = polynomial(x - select(is_shifted, 1.0, x.like(2.0)), coefficients.DIGAMMA[precision])
    distance = x - select(is_shifted, zero - 1, x.like(zero))
    near_two = fma(distance, factor, factor * -zero_error)

    log_high, log_low = log_as_sum(x)
    series = polynomial(inverse * inverse, coefficients.DIGAMMA_TAIL[precision])
    tail = fma(fma(series, inverse, -0.5), inverse, log_low)
    is_small = x < 3.0
    high = select(is_small, select(is_shifted, -inverse, 0.0), log_high)
    return high, select(is_small, near_two, tail)


def _reflected_digamma(x: Expr) -> Expr:
    """`digamma(x) = digamma(1 - x) - pi cot(pi x)`."""
    r = x - primitive("roundeven", x)
    inverse = 1.0 / r
    inverse_error = fma(-inverse, r, 1.0) * inverse
    cotangent_rest = fma(r, polynomial(r * r, coefficients.COTPI[Type.F64]), inverse_error)
    high, low = _digamma_as_sum(1.0 - x, Type.F64)
    high, error = two_sum(high, -inverse)
    result = (high - cotangent_rest) + (low + error)
    return select(r.eq(0.0), math.nan, select(fabs(inverse) < math.inf, result, -inverse))
