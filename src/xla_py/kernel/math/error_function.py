"""The error function."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.kernel.expr import Expr, Type, select
from xla_py.kernel.math import coefficients
from xla_py.kernel.math.basics import at_most, fabs, fma, polynomial, times_sign
from xla_py.kernel.op_tables import FLOAT

_SATURATION = {Type.F32: 4.0, Type.F64: 6.0}
"""From here on the result rounds to 1."""


@FLOAT.computes(ops.Erf)
def erf(x: Expr) -> Expr:
    """Above 1 it is `1 - P^4`: the fourth root of erfc falls gently enough for a short P."""
    size = at_most(fabs(x), _SATURATION[x.type])
    near_zero = fma(size, polynomial(size * size, coefficients.ERF[x.type]), size)
    root = polynomial(size - 1.0, coefficients.ERFC[x.type])
    square = root * root
    return times_sign(select(size < 1.0, near_zero, fma(-square, square, 1.0)), x)
