"""Sine, cosine and tangent.

All write |x| as `n pi / 2 + r` with a whole n and `|r| <= pi / 4`, and need only r and the last two
bits of n. So the sine and cosine of one value share most of their work.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction

from xla_py.hlo import ops
from xla_py.kernel.expr import Expr, Type, cast, primitive, rarely, select, table
from xla_py.kernel.math import coefficients
from xla_py.kernel.math.basics import (
    F64,
    FORMATS,
    as_bits,
    as_float,
    fabs,
    fma,
    odd_series,
    polynomial,
    times_sign,
    two_product,
    two_sum,
    widen,
)
from xla_py.kernel.op_tables import FLOAT

_MODERATE = {Type.F32: 2.0**17, Type.F64: 2.0**40}
"""Below this, three parts of pi leave r all its bits."""
_ROW_EXPONENTS = 16
"""How many binary exponents share a row of the table for huge arguments."""


@FLOAT.computes(ops.Sine)
def sin(x: Expr) -> Expr:
    return times_sign(_periodic(fabs(x), x.type, _sine), x)


@FLOAT.computes(ops.Cosine)
def cos(x: Expr) -> Expr:
    return _periodic(fabs(x), x.type, lambda r, n: _sine(r, n + 1))


@FLOAT.computes(ops.Tan)
def tan(x: Expr) -> Expr:
    """In f64, with polynomials only as long as the type of x needs."""

    def quotient(r: Expr, n: Expr) -> Expr:
        sine, cosine = _near_zero(r, x.type)
        is_even = (n & 1).eq(0)
        return select(is_even, sine, -cosine) / select(is_even, cosine, sine)

    return times_sign(cast("fptrunc", _periodic(widen(fabs(x)), x.type, quotient), x.type), x)


def _near_zero(r: Expr, precision: Type) -> tuple[Expr, Expr]:
    """The sine and the cosine."""
    cosine = polynomial(r * r, (1.0, *coefficients.COS[precision]))
    return odd_series(r, coefficients.SIN[precision]), cosine


def _sine(r: Expr, n: Expr) -> Expr:
    size = select((n & 1).eq(0), *_near_zero(r, r.type))
    return times_sign(size, as_float(n << (n.type.bits - 2)))


def _periodic(x: Expr, source: Type, finish: Callable[[Expr, Expr], Expr]) -> Expr:
    """`finish(r, n)` for an x >= 0 that a `source` can hold."""
    r, n = _reduce_huge(widen(x), source)
    huge = finish(cast("fptrunc", r, x.type), cast("trunc", n, Type.integer(x.type.bits)))
    return rarely(x >= _MODERATE[x.type], huge, finish(*_reduce(x)))


def _nearest(shifted: Expr) -> tuple[Expr, Expr]:
    """From a number plus the shifter, the nearest n as a float and as an integer."""
    return shifted - FORMATS[shifted.type].shifter, as_bits(shifted)


def _reduce(x: Expr) -> tuple[Expr, Expr]:
    count, n = _nearest(fma(x, 2 / math.pi, FORMATS[x.type].shifter))
    for part in coefficients.PI[x.type]:
        x = fma(count, -part / 2, x)
    return x, n


def _reduce_huge(x: Expr, source: Type) -> tuple[Expr, Expr]:
    """Payne and Hanek's method, in f64.

    x is a whole number times `2^e`, so only `2^e * 2 / pi` modulo 4 matters. A table holds that, as
    a sum of floats, for every sixteenth e.
    """
    first, columns = _quadrant_table(source)
    least_field = first + FORMATS[source].fraction_bits + F64.bias
    field = cast("trunc", as_bits(x) >> F64.fraction_bits, Type.I32)
    row = primitive("udiv", field - least_field, _ROW_EXPONENTS)
    row = primitive("umin", row, len(columns[0]) - 1)
    unscale = (F64.bias - first) - row * _ROW_EXPONENTS
    whole = x * as_float(cast("zext", unscale, Type.I64) << F64.fraction_bits)
    parts = [table(Type.F64, column, row) for column in columns]

    if source is Type.F32:
        high, low = two_product(whole, parts[0])
        count, n = _nearest(high + F64.shifter)
        return ((high - count) + fma(whole, parts[1], low)) * (math.pi / 2), n

    coarse, middle, fine = (two_product(whole, part) for part in parts[:3])
    # The first part is a multiple of 2^-49, so the sum of these two is exact.
    high, error = two_sum(_modulo_four(coarse[0]) + _modulo_four(coarse[1]), middle[0])
    count, n = _nearest(high + F64.shifter)
    high, low = high - count, fma(whole, parts[3], fine[1])
    for term in (error, middle[1], fine[0]):
        high, error = two_sum(high, term)
        low = low + error
    pi_high, pi_low, _ = (part / 2 for part in coefficients.PI[Type.F64])
    return fma(high, pi_high, fma(low, pi_high, high * pi_low)), n


def _modulo_four(x: Expr) -> Expr:
    return fma(primitive("roundeven", x * 0.25), -4.0, x)


@functools.cache
def _quadrant_table(source: Type) -> tuple[int, list[tuple[float, ...]]]:
    """The first e, and the columns of a table whose rows sum to `2^e * 2 / pi` modulo 4."""
    format = FORMATS[source]
    first = int(math.log2(_MODERATE[source])) - format.fraction_bits
    rows = []
    for e in range(first, format.bias - format.fraction_bits + 1, _ROW_EXPONENTS):
        rest = Fraction(coefficients.INVERSE_PI, 1 << (coefficients.INVERSE_PI_BITS - e - 1)) % 4
        row = [math.ldexp(round(rest * 2**49), -49)]
        for _ in range(1 if source is Type.F32 else 3):
            rest -= Fraction(row[-1])
            row.append(float(rest))
        rows.append(row)
    return first, list(zip(*rows, strict=True))
