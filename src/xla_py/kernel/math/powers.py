"""Powers and roots."""

from __future__ import annotations

import math

from xla_py.hlo import ops
from xla_py.kernel.expr import Expr, Type, cast, compare, primitive, rarely, select
from xla_py.kernel.math.basics import (
    FORMATS,
    as_bits,
    as_float,
    fabs,
    fma,
    is_nan,
    is_positive_normal,
    sqrt,
    times_sign,
    two_product,
    widen,
)
from xla_py.kernel.math.exponential import exp_of_sum
from xla_py.kernel.math.logarithm import log_as_sum
from xla_py.kernel.op_tables import FLOAT

_LARGEST_MULTIPLIED_EXPONENT = 64


@FLOAT.computes(ops.Rsqrt)
def rsqrt(x: Expr) -> Expr:
    return 1.0 / sqrt(x)


@FLOAT.computes(ops.Cbrt)
def cbrt(x: Expr) -> Expr:
    """Newton's method, from a guess that divides the exponent, and the bits below it, by three."""
    format = FORMATS[x.type]
    is_tiny = fabs(x) < 2.0 ** (8 - format.bias)
    size = select(is_tiny, fabs(x) * 2.0**60, fabs(x))
    # Two thirds of the bias are put back; a thirtieth less centres the error, at about 3%.
    offset = (2 * format.bias / 3 - 1 / 30) * 2**format.fraction_bits
    if x.type is Type.F32:
        third = primitive("udiv", as_bits(size), 3)
    else:
        word = cast("trunc", as_bits(size) >> 32, Type.I32)
        third = cast("zext", primitive("udiv", word, 3), Type.I64) << 32
    root = as_float(third + int(offset))
    for _ in range(3 if x.type is Type.F32 else 4):
        root = fma(size / (root * root) - root, 1 / 3, root)
    root = times_sign(select(is_tiny, root * 2.0**-20, root), x)
    return select(is_positive_normal(size), root, x)


def multiply_out(base: Expr, count: int) -> Expr:
    """`base ** count` by squaring, for floats or integers."""
    if count == 0:
        return base.like(1)
    result = base
    for digit in f"{count:b}"[1:]:
        result = result * result
        if digit == "1":
            result = result * base
    return result


@FLOAT.computes(ops.Power)
def power(x: Expr, y: Expr) -> Expr:
    """C's `pow`."""
    if y.op == "constant" and (short := _constant_power(x, y.detail)) is not None:
        return short
    log_high, log_low = log_as_sum(fabs(x))
    high, error = two_product(y, log_high)
    size = exp_of_sum(high, fma(y, log_low, error))
    is_unusual = ~is_positive_normal(x) | compare("uge", fabs(y), math.inf)
    return rarely(is_unusual, _special_power(size, x, y), size)


def _constant_power(x: Expr, y: float) -> Expr | None:
    if y in (0, 1, 2, 3):
        return multiply_out(x, int(y))
    if y == -1:
        return 1.0 / x
    if abs(y) == 0.5:
        root = select(x.eq(-math.inf), math.inf, fabs(sqrt(x)))
        return root if y > 0 else 1.0 / root
    if x.type is Type.F32 and y.is_integer() and abs(y) <= _LARGEST_MULTIPLIED_EXPONENT:
        product = multiply_out(widen(x), int(abs(y)))
        return cast("fptrunc", product if y > 0 else 1.0 / product, Type.F32)
    return None


def _special_power(size: Expr, x: Expr, y: Expr) -> Expr:
    """Mends `size`, which is `|x| ** y` unless an operand is not finite or x is zero."""
    base = fabs(x)
    is_limit = base.eq(0.0) | base.eq(math.inf) | fabs(y).eq(math.inf)
    size = select(is_limit, select((base < 1.0) ^ (y < 0.0), 0.0, x.like(math.inf)), size)
    size = select(base.eq(1.0), 1.0, size)
    is_whole = primitive("trunc", y).eq(y)
    is_odd = is_whole & primitive("trunc", y * 0.5).ne(y * 0.5)
    result = select(is_odd, times_sign(size, x), size)
    has_no_value = is_nan(x) | is_nan(y) | (~is_whole & (x < 0.0) & (x > -math.inf))
    return select(x.eq(1.0) | y.eq(0.0), 1.0, select(has_no_value, math.nan, result))
