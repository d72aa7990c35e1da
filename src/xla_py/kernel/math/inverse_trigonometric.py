"""Angles from ratios."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.kernel.expr import Expr, select
from xla_py.kernel.math import coefficients
from xla_py.kernel.math.basics import (
    as_bits,
    fabs,
    fma,
    odd_series,
    sqrt,
    times_sign,
    wide_for_f32,
)
from xla_py.kernel.op_tables import FLOAT


@FLOAT.computes(ops.Atan2)
def atan2(y: Expr, x: Expr) -> Expr:
    """The angle to the nearer axis, added to or taken from that axis's own."""
    across, up = fabs(x), fabs(y)
    is_steep = up > across
    ratio = select(is_steep, across, up) / select(is_steep, up, across)
    # Of equal sides only 0 / 0 and inf / inf need help.
    ratio = select(up.eq(across), select(up.eq(0.0), 0.0, x.like(1.0)), ratio)
    angle = times_sign(odd_series(ratio, coefficients.ATAN[x.type]), x)
    half_turns = select(is_steep, 0.5, select(as_bits(x) < 0, 1.0, x.like(0.0)))
    high, low, _ = coefficients.PI[x.type]
    angle = fma(half_turns, high, fma(half_turns, low, select(is_steep, -angle, angle)))
    return times_sign(angle, y)


def _other_side(x: Expr) -> Expr:
    return sqrt(fma(-x, x, 1.0))


@FLOAT.computes(ops.Asin)
@wide_for_f32
def asin(x: Expr) -> Expr:
    return atan2(x, _other_side(x))


@FLOAT.computes(ops.Acos)
@wide_for_f32
def acos(x: Expr) -> Expr:
    return atan2(_other_side(x), x)
