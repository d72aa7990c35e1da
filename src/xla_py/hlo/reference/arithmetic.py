"""The scalar functions on which XLA and NumPy differ, or that NumPy lacks."""

from __future__ import annotations

import ctypes
from fractions import Fraction
from typing import Any

import numpy as np

from xla_py.hlo.types import Array

# NumPy gives a scalar for a 0-d array, so results are typed loosely; `Elementwise` wraps them.


def make_complex(real: Any, imag: Any) -> Array:
    """Unlike `real + 1j * imag`, this keeps infinities and signed zeros."""
    real, imag = np.asarray(real), np.asarray(imag)
    dims = real.shape if real.ndim else imag.shape  # Either may be a scalar.
    result = np.empty(dims, np.promote_types(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result


def multiply(x: Array, y: Array) -> Any:
    if x.dtype.kind != "c":
        return x * y
    return make_complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def divide(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f":
        return x / y
    if x.dtype.kind == "c":
        return _divide_complex(x.astype(np.clongdouble), y.astype(np.clongdouble)).astype(x.dtype)
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _divide_complex(x: Array, y: Array) -> Array:
    """Recovers infinities and zeros from a NaN quotient, as C99 does."""
    quotient = x / y
    lost = np.isnan(quotient.real) & np.isnan(quotient.imag)
    if lost.any():
        infinite = multiply(_direction(x), y.conj())
        infinite = make_complex(infinite.real * np.inf, infinite.imag * np.inf)
        vanishing = multiply(x, _direction(y).conj())
        vanishing = make_complex(vanishing.real * 0, vanishing.imag * 0)
        quotient = np.where(lost & np.isinf(x) & np.isfinite(y), infinite, quotient)
        quotient = np.where(lost & np.isfinite(x) & np.isinf(y), vanishing, quotient)
    return np.asarray(quotient)


def _direction(z: Array) -> Array:
    return make_complex(
        np.copysign(np.isinf(z.real), z.real), np.copysign(np.isinf(z.imag), z.imag)
    )


def remainder(x: Array, y: Array) -> Any:
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


def power(x: Array, y: Array) -> Any:
    if x.dtype.kind == "c":
        return np.where((y == 0) | (x == 1), 1, np.power(x, y))
    if x.dtype.kind == "f":
        # For a scalar exponent of 0.5 NumPy takes a square root, which differs at -0 and -inf.
        return np.power(np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), x), y)
    if x.dtype.kind != "i":
        return np.power(x, y)
    # Only 1 and -1 have integer reciprocals, and for those only the exponent's parity matters.
    negative = y < 0
    return np.where(negative & (np.abs(x) != 1), 0, np.power(x, np.where(negative, y & 1, y)))


def maximum(x: Array, y: Array) -> Any:
    if x.dtype.kind != "f":
        return np.maximum(x, y)
    return np.where((x == y) & np.signbit(x), y, np.where(x == y, x, np.maximum(x, y)))


def minimum(x: Array, y: Array) -> Any:
    if x.dtype.kind != "f":
        return np.minimum(x, y)
    return np.where((x == y) & np.signbit(y), y, np.where(x == y, x, np.minimum(x, y)))


def clamp(low: Array, x: Array, high: Array) -> Any:
    return minimum(np.asarray(maximum(x, low)), high)


def absolute(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.abs(x)
    return np.hypot(x.real, x.imag, dtype=np.float64)


def sign(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.where(x == 0, x, np.sign(x))
    size = absolute(x)
    return np.where(x == 0, x, make_complex(x.real / size, x.imag / size))


def round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def rsqrt(x: Array) -> Any:
    root = np.asarray(np.sqrt(x))
    return divide(np.ones_like(root), root)


def cbrt(x: Array) -> Any:
    return np.power(x, 1 / 3) if x.dtype.kind == "c" else np.cbrt(x)


def logistic(x: Array) -> Any:
    negative = x.real < 0
    small = np.exp(np.where(negative, x, -x))
    return np.where(negative, small, 1) / (1 + small)


def erf(x: Array) -> Any:
    from scipy import special

    return special.erf(x)


def lgamma(x: Array) -> Any:
    """C's. SciPy's and Python's lose digits near 1 and 2."""
    function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("lgamma", ctypes.CDLL(None)))
    return np.vectorize(function, [np.float64])(x)


def digamma(x: Array) -> Any:
    from scipy import special

    return np.where(x < 0, _reflected_digamma(x.astype(np.longdouble)), special.digamma(x))


def _reflected_digamma(x: Array) -> Array:
    """SciPy's loses digits near the poles and the zeros, and this has more to lose."""
    steps, r = 32, x - np.rint(x)
    z = steps + 1 - x
    series = np.polyval([1 / 240, -1 / 252, 1 / 120, -1 / 12, 0], z**-2)
    mirrored = np.log(z) - 0.5 / z + series - sum(1 / (k + 1 - x) for k in range(steps))
    pi = np.arccos(np.longdouble(-1))
    return np.asarray(np.where(r == 0, np.nan, mirrored - pi / np.tan(pi * r)), np.float64)


def exp2(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.exp2(x)
    # NumPy multiplies by log(2), and the exponential magnifies that product's rounding.
    general = np.exp2(x.astype(np.clongdouble)).astype(x.dtype)
    return np.where(x.imag == 0, make_complex(np.exp2(x.real), x.imag), general)


def log2(x: Array) -> Any:
    return np.log2(x.astype(np.clongdouble)).astype(x.dtype) if x.dtype.kind == "c" else np.log2(x)


def expm1(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.expm1(x)
    return np.where(np.abs(x) < 1, np.expm1(x), np.exp(x) - 1)


def log1p(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.log1p(x)
    shifted = make_complex(x.real + 1, x.imag)
    near_zero = np.log1p(x.real * (2 + x.real) + x.imag**2) / 2
    return np.where(np.abs(x) < 0.5, make_complex(near_zero, np.angle(shifted)), np.log(shifted))


def atan2(y: Array, x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.arctan2(y, x)
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


# These take and give encodings: unsigned integers of which only the low `width` bits count.


def popcount(x: Array, width: int) -> Any:
    return np.bitwise_count(x)


def leading_zeros(x: Array, width: int) -> Any:
    for step in range((width - 1).bit_length()):
        x = x | x >> (1 << step)
    return width - np.bitwise_count(x)


def shift_left(x: Array, count: Array, width: int) -> Any:
    return np.where(count < width, x << count, 0)


def shift_right_logical(x: Array, count: Array, width: int) -> Any:
    return np.where(count < width, x >> count, 0)


def shift_right_arithmetic(x: Array, count: Array, width: int) -> Any:
    fill = (x >> width - 1) * ((1 << width) - 1)
    return shift_right_logical(x ^ fill, count, width) ^ fill


def fused_multiply_add(x: Array, y: Array, z: Array) -> Array:
    if x.dtype == np.float64:
        return np.asarray(np.vectorize(_exact_multiply_add, [np.float64])(x, y, z))
    product, addend = x.astype(np.float64) * y.astype(np.float64), z.astype(np.float64)
    total = np.asarray(product + addend)
    part = total - product
    error = (product - (total - part)) + (addend - part)
    # An inexact sum is rounded to odd, so that rounding it again gives the nearest value.
    adjust = np.isfinite(total) & (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(adjust, np.nextafter(total, error * np.inf), total).astype(x.dtype)


def _exact_multiply_add(x: float, y: float, z: float) -> float:
    if not (np.isfinite(x) and np.isfinite(y)) or x == 0 or y == 0:
        return x * y + z
    if not np.isfinite(z):
        return z
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    try:
        return float(exact)
    except OverflowError:
        return np.inf if exact > 0 else -np.inf
