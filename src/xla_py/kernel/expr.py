"""Expressions of the kernel IR: machine operations on one element, for any number of lanes.

Integers are signless, as in LLVM: the operation says how its bits are read. Operators on `Expr`
wrap around, compare as signed or ordered, and take Python numbers on either side.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from xla_py.hlo.index import NO_AXES, Axis, Index


class Type(enum.Enum):
    """A machine type. Its value is its name in LLVM."""

    bits: int
    is_float: bool
    llvm: str

    def __new__(cls, llvm: str, bits: int, is_float: bool) -> Type:
        member = object.__new__(cls)
        member._value_ = member.llvm = llvm
        member.bits, member.is_float = bits, is_float
        return member

    BOOL = "i1", 1, False
    I8 = "i8", 8, False
    I16 = "i16", 16, False
    I32 = "i32", 32, False
    I64 = "i64", 64, False
    F16 = "half", 16, True  # Only a step in conversions; no arithmetic is done in it.
    F32 = "float", 32, True
    F64 = "double", 64, True

    __hash__ = object.__hash__

    @staticmethod
    def integer(bits: int) -> Type:
        return _INTEGERS[bits]


_INTEGERS = {t.bits: t for t in Type if not t.is_float}

# Each primitive has the name and the meaning of LLVM's instruction or intrinsic. So division by
# zero, shifts by the width or more, and float-to-integer casts out of range must be kept away.
INSTRUCTIONS = frozenset(
    {"add", "sub", "mul", "sdiv", "udiv", "srem", "urem", "and", "or", "xor", "shl", "lshr", "ashr"}
    | {"fadd", "fsub", "fmul", "fdiv", "frem", "fneg"}
)


class Expr:
    """An immutable node. `op` is a primitive, or a form that a function below builds."""

    __slots__ = ("args", "axes", "detail", "op", "type")

    axes: frozenset[Axis]
    """The loops that its value depends on."""

    def __init__(
        self,
        op: str,
        type: Type,
        args: tuple[Expr, ...] = (),
        detail: Any = None,
        axes: frozenset[Axis] = NO_AXES,
    ) -> None:
        self.op, self.type, self.args, self.detail = op, type, args, detail
        for arg in args:
            if arg.axes is not axes and not arg.axes <= axes:
                axes = axes | arg.axes if axes else arg.axes
        self.axes = axes

    def like(self, value: Operand) -> Expr:
        """`value`, as a constant of this type if it is a Python number."""
        return value if isinstance(value, Expr) else constant(self.type, value)

    def _arithmetic(self, op: str, other: Operand) -> Expr:
        return primitive(f"f{op}" if self.type.is_float else op, self, other)

    def _compare(self, relation: str, other: Operand) -> Expr:
        return compare(("o" if self.type.is_float else "s") + relation, self, other)

    def __add__(self, other: Operand) -> Expr:
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> Expr:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Operand) -> Expr:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> Expr:
        return primitive("fdiv", self, other)

    def __and__(self, other: Operand) -> Expr:
        return primitive("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return primitive("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return primitive("xor", self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return primitive("shl", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        """The logical shift; `primitive("ashr", ...)` is the arithmetic one."""
        return primitive("lshr", self, other)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __rsub__(self, other: float) -> Expr:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Expr:
        return self.like(other) / self

    def __neg__(self) -> Expr:
        return primitive("fneg", self) if self.type.is_float else 0 - self

    def __invert__(self) -> Expr:
        return self ^ -1

    def __lt__(self, other: Operand) -> Expr:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Expr:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Expr:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Expr:
        return self._compare("ge", other)

    def eq(self, other: Operand) -> Expr:
        return compare("oeq" if self.type.is_float else "eq", self, other)

    def ne(self, other: Operand) -> Expr:
        """True of NaN, as in C."""
        return compare("une" if self.type.is_float else "ne", self, other)

    def __bool__(self) -> bool:
        raise TypeError("an Expr has no truth value until its kernel runs; use select()")


Operand = Expr | float | int


def constant(type: Type, value: float) -> Expr:
    """A float is rounded to `type`; an integer is wrapped, and kept as its unsigned bits."""
    detail = float(value) if type.is_float else int(value) & ((1 << type.bits) - 1)
    return Expr("constant", type, (), detail)


def primitive(op: str, first: Expr, *rest: Operand) -> Expr:
    """One of INSTRUCTIONS, or an intrinsic such as `fma`. Operands and result have one type."""
    if len(rest) == 1 and type(rest[0]) is Expr:
        return Expr(op, first.type, (first, rest[0]))
    return Expr(op, first.type, (first, *map(first.like, rest)))


def cast(how: str, value: Expr, type: Type) -> Expr:
    """One of LLVM's casts; nothing if the value has that type already."""
    return value if value.type is type else Expr("cast", type, (value,), how)


def low_bits(value: Expr, type: Type) -> Expr:
    """An integer in a type that may be wider. Its readers must ignore the bits that this adds."""
    return value if value.type is type else Expr("low_bits", type, (value,))


def compare(predicate: str, left: Expr, right: Operand) -> Expr:
    """LLVM's `icmp` or `fcmp`, by the operands' type."""
    return Expr("compare", Type.BOOL, (left, left.like(right)), predicate)


def select(condition: Expr, on_true: Operand, on_false: Operand) -> Expr:
    """At least one of the two values must be an `Expr`."""
    typed = on_true if isinstance(on_true, Expr) else on_false
    assert isinstance(typed, Expr)
    on_true, on_false = typed.like(on_true), typed.like(on_false)
    if condition.op == "constant":
        return on_true if condition.detail else on_false
    return Expr("select", typed.type, (condition, on_true, on_false))


def rarely(condition: Expr, slow: Expr, usual: Expr) -> Expr:
    """A select that computes `slow` only when the condition holds in some lane."""
    return Expr("rarely", usual.type, (condition, slow, usual))


def table(type: Type, values: Sequence[float], position: Expr) -> Expr:
    """`values[position]`. The position must be in range in every lane, whatever the input."""
    return Expr("table", type, (position,), tuple(values))


def index_value(index: Index, type: Type = Type.I64) -> Expr:
    """An index as an integer value, wrapped to `type`."""
    if not index.terms:
        return constant(type, index.constant)
    return Expr("index", type, data_sources(index), index, index.axes)


def holds(index: Index) -> Expr:
    """Whether `index >= 0`."""
    if index.low >= 0 or index.high < 0:
        return constant(Type.BOOL, index.low >= 0)
    return Expr("holds", Type.BOOL, data_sources(index), index, index.axes)


def data_sources(*indices: Index) -> tuple[Expr, ...]:
    """The expressions whose values these indices use."""
    for index in indices:
        if not index.is_linear:
            break
    else:
        return ()
    sources = (atom.source for index in indices for atom in index.opaques())
    return tuple(dict.fromkeys(source for source in sources if isinstance(source, Expr)))


def shuffle(first: Expr, second: Expr, picks: Sequence[int]) -> Expr:
    """Lane i is lane `picks[i]` of the two values laid end to end. Only schedules use it."""
    return Expr("shuffle", first.type, (first, second), tuple(picks))


def fenced(vector: Expr) -> Expr:
    """The same value, but LLVM spends no time looking for ways to join it with its readers."""
    return Expr("fenced", vector.type, (vector,))
