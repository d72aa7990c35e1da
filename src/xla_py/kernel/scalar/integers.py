"""Integer ops. Overflow wraps, and every input has a result.

Operands are extended to their register's width; the caller wraps results that may exceed the type.
"""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.types import ElementType, Kind
from xla_py.kernel.expr import Expr, Operand, Type, cast, compare, primitive, rarely, select
from xla_py.kernel.math.powers import multiply_out
from xla_py.kernel.op_tables import INTEGER
from xla_py.passes.constants import integer_limits


def is_signed(t: ElementType) -> bool:
    return t.kind is Kind.SIGNED


def known(t: ElementType, x: Expr) -> int | None:
    """The number that `x` holds, if it is a constant."""
    if x.op != "constant":
        return None
    bits: int = x.detail
    return bits - (1 << x.type.bits) if is_signed(t) and bits >> (x.type.bits - 1) else bits


def wrap(t: ElementType, x: Expr) -> Expr:
    """Extends the low bits of a sub-byte type over the rest of its register."""
    spare = x.type.bits - t.bits
    if spare <= 0:
        return x
    if not is_signed(t):
        return _low_bits(t, x)
    sign = 1 << (t.bits - 1)
    return (_low_bits(t, x) ^ sign) - sign  # Not two shifts: x86 has none for bytes.


def _low_bits(t: ElementType, x: Expr) -> Expr:
    return x & ((1 << t.bits) - 1) if t.bits < x.type.bits else x


def resize(x: Expr, type: Type, signed: bool) -> Expr:
    return cast("trunc" if type.bits < x.type.bits else "sext" if signed else "zext", x, type)


def relation(t: ElementType, name: str, x: Expr, y: Operand) -> Expr:
    """`name` is one of eq, ne, lt, le, gt and ge."""
    return compare(name if name in ("eq", "ne") else _prefix(t) + name, x, y)


def _prefix(t: ElementType) -> str:
    return "s" if is_signed(t) else "u"


@INTEGER.computes(ops.Maximum)
def maximum(t: ElementType, x: Expr, y: Operand) -> Expr:
    return primitive(_prefix(t) + "max", x, y)


@INTEGER.computes(ops.Minimum)
def minimum(t: ElementType, x: Expr, y: Operand) -> Expr:
    return primitive(_prefix(t) + "min", x, y)


@INTEGER.computes(ops.Abs)
def absolute(t: ElementType, x: Expr) -> Expr:
    return maximum(t, x, -x) if is_signed(t) else x


@INTEGER.computes(ops.Sign)
def sign(t: ElementType, x: Expr) -> Expr:
    return minimum(t, maximum(t, x, -1) if is_signed(t) else x, 1)


@INTEGER.computes(ops.Popcnt)
def population_count(t: ElementType, x: Expr) -> Expr:
    return primitive("ctpop", _low_bits(t, x))


@INTEGER.computes(ops.CountLeadingZeros)
def leading_zeros(t: ElementType, x: Expr) -> Expr:
    count = primitive("ctlz", _low_bits(t, x))
    return count - (x.type.bits - t.bits) if t.bits < x.type.bits else count


@INTEGER.computes(ops.Mulhi)
def multiply_high(t: ElementType, x: Expr, y: Expr) -> Expr:
    """The high half of the full product."""
    if t.bits < 64:
        wide = Type.integer(2 * x.type.bits)
        product = resize(x, wide, is_signed(t)) * resize(y, wide, is_signed(t))
        return cast("trunc", product >> t.bits, x.type)
    half = 0xFFFFFFFF
    first = (x >> 32) * (y & half) + (((x & half) * (y & half)) >> 32)
    second = (x & half) * (y >> 32) + (first & half)
    high = (x >> 32) * (y >> 32) + (first >> 32) + (second >> 32)
    return high - select(x < 0, y, 0) - select(y < 0, x, 0) if is_signed(t) else high


@INTEGER.computes(ops.Divide)
def divide(t: ElementType, x: Expr, y: Expr) -> Expr:
    """`x / 0` has all bits set, and `MIN / -1` is MIN."""
    match known(t, y):
        case 0:
            return x.like(-1)
        case -1:
            return -x
        case None:
            return select(y.eq(0), -1, _quotient(t, x, y))
    return primitive(_prefix(t) + "div", x, y)  # LLVM's back end multiplies by the reciprocal.


@INTEGER.computes(ops.Remainder)
def remainder(t: ElementType, x: Expr, y: Expr) -> Expr:
    """`x % 0` is x, and `MIN % -1` is 0."""
    match known(t, y):
        case 0:
            return x
        case -1:
            return x.like(0)
        case None:
            return x - _quotient(t, x, y) * y
    return primitive(_prefix(t) + "rem", x, y)


def _quotient(t: ElementType, x: Expr, y: Expr) -> Expr:
    """The wrapped quotient; x if y is 0."""
    unsafe = y.eq(0)
    if is_signed(t) and t.bits >= 32:
        unsafe = unsafe | (x.eq(integer_limits(t)[0]) & y.eq(-1))
    y = select(unsafe, 1, y)
    if t.bits == 64:  # It has no vector instruction, but most numbers are small.
        is_large = ((x + 2**30 * is_signed(t)) | (y + 2**30 * is_signed(t))) >> 31
        top, bottom = (cast("sitofp", cast("trunc", v, Type.I32), Type.F64) for v in (x, y))
        small = cast("sext", cast("fptosi", top / bottom, Type.I32), Type.I64)
        return rarely(is_large.ne(0), primitive(_prefix(t) + "div", x, y), small)
    # Vector units divide only floats. With significand bits to spare, a quotient that is not whole
    # never rounds to a whole number, so truncating it is exact.
    top, bottom = (cast("sitofp", resize(v, Type.I32, is_signed(t)), Type.F32) for v in (x, y))
    small = cast("trunc", cast("fptosi", top / bottom, Type.I32), x.type)
    if t.bits < 32:
        return small
    top, bottom = (cast(_prefix(t) + "itofp", v, Type.F64) for v in (x, y))
    large = cast(f"fpto{_prefix(t)}i", top / bottom, Type.I32)
    # Signed numbers are mostly counts and indices, and unsigned ones random bits.
    return rarely(((x + 2**23) >> 24).ne(0), large, small) if is_signed(t) else large


@INTEGER.computes(ops.ShiftLeft)
def shift_left(t: ElementType, x: Expr, count: Expr) -> Expr:
    return _shift_out(t, "shl", x, count)


@INTEGER.computes(ops.ShiftRightLogical)
def shift_right_logical(t: ElementType, x: Expr, count: Expr) -> Expr:
    return _shift_out(t, "lshr", _low_bits(t, x), count)


def _shift_out(t: ElementType, op: str, x: Expr, count: Expr) -> Expr:
    if count.op == "constant":
        return primitive(op, x, count) if count.detail < t.bits else x.like(0)
    # An overlong shift is poison, which stops at a select that does not pick it.
    return select(compare("ult", count, t.bits), primitive(op, x, count), 0)


@INTEGER.computes(ops.ShiftRightArithmetic)
def shift_right_arithmetic(t: ElementType, x: Expr, count: Expr) -> Expr:
    """Copies the top bit, of an unsigned type too."""
    if t.bits < x.type.bits and not is_signed(t):
        top = 1 << (t.bits - 1)
        x = (x ^ top) - top
    if count.op == "constant":
        return primitive("ashr", x, min(count.detail, t.bits - 1))
    return primitive("ashr", x, primitive("umin", count, t.bits - 1))


@INTEGER.computes(ops.Power)
def power(t: ElementType, base: Expr, exponent: Expr) -> Expr:
    """`0^0` is 1. A negative exponent gives 0, unless the base is 1 or -1."""
    count = known(t, exponent)
    if count is not None and count >= 0:
        return multiply_out(base, count)
    reciprocal = select(
        compare("ule", base + 1, 2), select((exponent & 1).eq(0), base * base, base), 0
    )
    if count is not None:
        return reciprocal
    result = _variable_power(base, exponent)
    return select(exponent < 0, reciprocal, result) if is_signed(t) else result


def _variable_power(base: Expr, exponent: Expr) -> Expr:
    steps = max(base.type.bits // 2 - 2, 3)
    result, square = base.like(1), base
    for bit in range(steps):
        result = select((exponent & (1 << bit)).eq(0), result, result * square)
        square = square * square
    # By now an even base has become 0. An odd one has become 1 + d where d * d wraps to 0, so its
    # k-th power is 1 + k * d.
    rest = exponent >> steps
    return select(square.eq(0) & rest.ne(0), 0, result * (rest * (square - 1) + 1))
