"""The exact float ops that are more than one primitive. Operands are f32 or f64 unless noted."""

from __future__ import annotations

import math

import ml_dtypes

from xla_py.hlo import ops
from xla_py.hlo.types import ElementType
from xla_py.kernel.expr import Expr, cast, primitive, rarely, select
from xla_py.kernel.math.basics import FORMATS, as_bits, as_float, copysign, fabs, fma, is_nan
from xla_py.kernel.op_tables import FLOAT
from xla_py.kernel.scalar import narrow


@FLOAT.computes(ops.Maximum)
def maximum(x: Expr, y: Expr) -> Expr:
    """NaN if either is; -0 is below +0.

    `a > b ? a : b` is one x86 instruction, which gives b for NaN and for two zeros. Mending
    those takes fewer instructions than LLVM makes of its `maximum`, and two of them wait for x.
    """
    if x.op == "constant":
        x, y = y, x
    if y.op == "constant" and not math.isnan(y.detail):
        if y.detail == -math.inf:
            return x
        return select(x <= y if _is_zero(y, 1.0) else y > x, y, x)
    larger = select(is_nan(y), y, select(y > x, y, x))
    return as_float(as_bits(larger) & (as_bits(y) | ~FORMATS[x.type].sign_bit))


@FLOAT.computes(ops.Minimum)
def minimum(x: Expr, y: Expr) -> Expr:
    """NaN if either is; -0 is below +0."""
    if x.op == "constant":
        x, y = y, x
    if y.op == "constant" and not math.isnan(y.detail):
        if y.detail == math.inf:
            return x
        return select(x >= y if _is_zero(y, -1.0) else y < x, y, x)
    # The two differ only for NaN and for zeros, and there the union of their bits is right.
    return as_float(as_bits(select(x < y, x, y)) | as_bits(select(y < x, y, x)))


def _is_zero(bound: Expr, sign: float) -> bool:
    return bool(bound.detail == 0 and math.copysign(1.0, bound.detail) == sign)


@FLOAT.computes(ops.Remainder)
def remainder(x: Expr, y: Expr) -> Expr:
    """C's `fmod`, which is called only where the quotient is too large to be counted exactly."""
    size, step = fabs(x), fabs(y)
    count = primitive("trunc", size / step)
    rest = select(size < step, size, fma(-count, step, size))  # The step may be infinite.
    rest = select(rest < 0.0, rest + step, rest)  # The division may have rounded up to a whole.
    is_hard = (count >= 2.0 ** FORMATS[x.type].fraction_bits) & (step > 0.0)
    invalid = count * 0.0  # The processor's own NaN, as C gives.
    return rarely(
        is_hard, primitive("frem", x, y), select(is_nan(rest), invalid, copysign(rest, x))
    )


@FLOAT.computes(ops.Sign)
def sign(x: Expr) -> Expr:
    return select(fabs(x) > 0.0, copysign(x.like(1.0), x), x)


def is_finite(x: Expr) -> Expr:
    return fabs(x) < math.inf


@FLOAT.computes(ops.RoundNearestAfz)
def round_half_away(x: Expr) -> Expr:
    # Adding a whole half would round the float just below a half up to one.
    nearly_half = 0.5 - 2.0 ** -(FORMATS[x.type].fraction_bits + 2)
    return primitive("trunc", x + copysign(x.like(nearly_half), x))


def total_order_key(t: ElementType, value: Expr) -> Expr:
    """An integer whose signed order is the total order of a float register of any type."""
    if t.is_unsigned_float:
        return value ^ 0x80
    bits = as_bits(value)
    width = bits.type.bits
    if t.bits < width:
        bits = bits << (width - t.bits)
    key = bits ^ (primitive("ashr", bits, width - 1) >> 1)
    if t.bits == 8 and not narrow.encoding(t).has_negative_zero:
        # The code of -0 is the NaN, which has its sign bit set and so comes first.
        return select(bits.eq(0x80), bits, select(bits < 0, key + 1, key))
    return key


def reduce_precision(t: ElementType, value: Expr, exponent_bits: int, fraction_bits: int) -> Expr:
    """Rounds a float register of any type to nearest even, with infinities but no subnormals."""
    own = ml_dtypes.finfo(t.dtype)  # type: ignore[no-untyped-call]
    result = value
    if (dropped := own.nmant - fraction_bits) > 0:
        bits = narrow.add_half_to_even(as_bits(value), dropped) & -(1 << dropped)
        result = cast("bitcast", bits, value.type)
    if exponent_bits < own.nexp:
        bias = (1 << (exponent_bits - 1)) - 1
        size = fabs(narrow.decode(t, result))
        size = select(size >= 2.0 ** (bias + 1), math.inf, size)
        size = select(size < 2.0 ** (1 - bias), 0.0, size)
        result = narrow.encode(t, copysign(size, narrow.decode(t, value)), exact=True)
    return select(is_nan(narrow.decode(t, value)), value, result)
