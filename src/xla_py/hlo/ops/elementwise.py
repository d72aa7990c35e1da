"""Ops whose result element i depends only on element i of each operand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from xla_py.hlo.attributes import Syntax, attribute
from xla_py.hlo.dimensions import (
    DimensionRule,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import pointwise
from xla_py.hlo.reference import arithmetic, conversion
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Array, ElementType, Kind

_LOGICAL = Kind.PRED | Kind.INTEGER


class Elementwise(Instruction):
    """Declared with the kinds of element that it `accepts`, and its meaning in `numpy`."""

    accepts: ClassVar[Kind] = Kind.ANY
    numpy: ClassVar[staticmethod[..., Any]]
    _accepted_types: ClassVar[frozenset[ElementType]]

    def __init_subclass__(
        cls, opcode: str = "", accepts: Kind | None = None, numpy: Callable[..., Any] | None = None
    ) -> None:
        super().__init_subclass__(opcode)
        cls.accepts = accepts or cls.accepts
        cls._accepted_types = frozenset(t for t in ElementType if t.kind in cls.accepts)
        if numpy:
            cls.numpy = staticmethod(numpy)

    def dimension_rule(self) -> DimensionRule:
        return pointwise(self)

    def evaluate(self, *operands: Any) -> Array:
        """Works on arrays of any dimensions that NumPy can broadcast together."""
        with np.errstate(all="ignore"):
            return conversion.convert(self.compute(*operands), self.element_type)

    def compute(self, *operands: Array) -> Any:
        """The result in any type that holds it; `evaluate` rounds or wraps it."""
        return self.numpy(*map(conversion.native, operands))


class Unary(Elementwise):
    arity = 1
    operand = Operand(0)
    __match_args__ = ("operand",)

    def infer_shape(self) -> Shape:
        shape = self.operands[0].shape
        if shape.element_type not in self._accepted_types:
            checks.array(self, self.operand, self.accepts)
        return shape.without_layouts()


class Binary(Elementwise):
    arity = 2
    lhs = Operand(0)
    rhs = Operand(1)
    __match_args__ = ("lhs", "rhs")
    commutative: ClassVar[bool] = False

    def infer_shape(self) -> Shape:
        lhs, rhs = self.operands
        shape = lhs.shape
        if shape.element_type not in self._accepted_types:
            checks.array(self, lhs, self.accepts)
        if shape == rhs.shape:
            return shape.without_layouts()
        checks.same_type(self, lhs, rhs)
        return checks.common_dims(self, self.operands)


class _Commutative(Binary):
    commutative = True


class _InDoublePrecision(Elementwise):
    def compute(self, *operands: Array) -> Any:
        return self.numpy(*map(conversion.precise, operands))


class _OnBits(Elementwise, accepts=Kind.INTEGER):
    def compute(self, *operands: Array) -> Any:
        bits = self.numpy(*map(conversion.to_bits, operands), self.element_type.bits)
        return conversion.from_bits(bits, self.element_type)


class _ToComponent(Unary):
    def infer_shape(self) -> Shape:
        shape = super().infer_shape()
        return shape.with_type(shape.element_type.component)


class MathFunction(Unary, _InDoublePrecision, accepts=Kind.INEXACT):
    """A function of one argument that may carry a wish for its accuracy."""

    result_accuracy: str = attribute(Syntax.VERBATIM, "")


# fmt: off
class Acos(MathFunction, opcode="acos", numpy=np.arccos): ...
class Acosh(MathFunction, opcode="acosh", numpy=np.arccosh): ...
class Asin(MathFunction, opcode="asin", numpy=np.arcsin): ...
class Asinh(MathFunction, opcode="asinh", numpy=np.arcsinh): ...
class Atanh(MathFunction, opcode="atanh", numpy=np.arctanh): ...
class Cbrt(MathFunction, opcode="cbrt", numpy=arithmetic.cbrt): ...
class Cosh(MathFunction, opcode="cosh", numpy=np.cosh): ...
class Cosine(MathFunction, opcode="cosine", numpy=np.cos): ...
class Erf(MathFunction, opcode="erf", accepts=Kind.FLOAT, numpy=arithmetic.erf): ...
class Exp2(MathFunction, opcode="exp2", numpy=arithmetic.exp2): ...
class Exponential(MathFunction, opcode="exponential", numpy=np.exp): ...
class ExponentialMinusOne(MathFunction, opcode="exponential-minus-one", numpy=arithmetic.expm1): ...
class Log(MathFunction, opcode="log", numpy=np.log): ...
class Log2(MathFunction, opcode="log2", numpy=arithmetic.log2): ...
class LogPlusOne(MathFunction, opcode="log-plus-one", numpy=arithmetic.log1p): ...
class Logistic(MathFunction, opcode="logistic", numpy=arithmetic.logistic): ...
class Rsqrt(MathFunction, opcode="rsqrt", numpy=arithmetic.rsqrt): ...
class Sine(MathFunction, opcode="sine", numpy=np.sin): ...
class Sinh(MathFunction, opcode="sinh", numpy=np.sinh): ...
class Sqrt(MathFunction, opcode="sqrt", numpy=np.sqrt): ...
class Tan(MathFunction, opcode="tan", numpy=np.tan): ...
class Tanh(MathFunction, opcode="tanh", numpy=np.tanh): ...

class Ceil(Unary, opcode="ceil", accepts=Kind.FLOAT, numpy=np.ceil): ...
class Floor(Unary, opcode="floor", accepts=Kind.FLOAT, numpy=np.floor): ...
class RoundNearestEven(Unary, opcode="round-nearest-even", accepts=Kind.FLOAT, numpy=np.rint): ...
class RoundNearestAfz(
    Unary, opcode="round-nearest-afz", accepts=Kind.FLOAT, numpy=arithmetic.round_half_away
): ...
class Negate(Unary, opcode="negate", accepts=Kind.NUMBER, numpy=np.negative): ...
class Sign(Unary, opcode="sign", accepts=Kind.SIGNED | Kind.INEXACT, numpy=arithmetic.sign): ...
class Abs(
    _ToComponent, opcode="abs", accepts=Kind.SIGNED | Kind.INEXACT, numpy=arithmetic.absolute
): ...
class Real(_ToComponent, opcode="real", accepts=Kind.INEXACT, numpy=np.real): ...
class Imag(_ToComponent, opcode="imag", accepts=Kind.INEXACT, numpy=np.imag): ...

class Add(_Commutative, opcode="add", numpy=np.add): ...
class Multiply(_Commutative, opcode="multiply", numpy=arithmetic.multiply): ...
class Maximum(_Commutative, opcode="maximum", numpy=arithmetic.maximum): ...
class Minimum(_Commutative, opcode="minimum", numpy=arithmetic.minimum): ...
class Subtract(Binary, opcode="subtract", accepts=Kind.NUMBER, numpy=np.subtract): ...
class Divide(Binary, opcode="divide", accepts=Kind.NUMBER, numpy=arithmetic.divide): ...
class Remainder(Binary, opcode="remainder", accepts=Kind.REAL, numpy=arithmetic.remainder): ...
class Power(
    Binary, _InDoublePrecision, opcode="power", accepts=Kind.NUMBER, numpy=arithmetic.power
): ...
class Atan2(
    Binary, _InDoublePrecision, opcode="atan2", accepts=Kind.INEXACT, numpy=arithmetic.atan2
): ...

class Not(Unary, opcode="not", accepts=_LOGICAL, numpy=np.invert): ...
class And(_Commutative, opcode="and", accepts=_LOGICAL, numpy=np.bitwise_and): ...
class Or(_Commutative, opcode="or", accepts=_LOGICAL, numpy=np.bitwise_or): ...
class Xor(_Commutative, opcode="xor", accepts=_LOGICAL, numpy=np.bitwise_xor): ...
class Popcnt(_OnBits, Unary, opcode="popcnt", numpy=arithmetic.popcount): ...
class CountLeadingZeros(
    _OnBits, Unary, opcode="count-leading-zeros", numpy=arithmetic.leading_zeros
): ...
class ShiftLeft(_OnBits, Binary, opcode="shift-left", numpy=arithmetic.shift_left): ...
class ShiftRightLogical(
    _OnBits, Binary, opcode="shift-right-logical", numpy=arithmetic.shift_right_logical
): ...
class ShiftRightArithmetic(
    _OnBits, Binary, opcode="shift-right-arithmetic", numpy=arithmetic.shift_right_arithmetic
): ...
# fmt: on


class Mulhi(_Commutative, opcode="mulhi", accepts=Kind.INTEGER):
    """The high half of the full product."""

    def compute(self, *operands: Array) -> Any:
        bits = self.element_type.bits
        wide = object if bits == 64 else f"{conversion.native(operands[0]).dtype.kind}8"
        x, y = (conversion.native(operand).astype(wide) for operand in operands)
        return np.asarray(x * y >> bits, conversion.native(operands[0]).dtype)


class IsFinite(Unary, opcode="is-finite", accepts=Kind.FLOAT, numpy=np.isfinite):
    def infer_shape(self) -> Shape:
        return super().infer_shape().with_type(ElementType.PRED)


class Complex(Binary, opcode="complex", accepts=Kind.FLOAT, numpy=arithmetic.make_complex):
    def infer_shape(self) -> Shape:
        shape = super().infer_shape()
        for result in (ElementType.C64, ElementType.C128):
            if result.component is shape.element_type:
                return shape.with_type(result)
        self.fail(f"needs f32 or f64 parts, but {checks.describe(self.lhs)}")


_DIRECTIONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_COMPARED_KINDS = {
    "FLOAT": Kind.INEXACT,
    "TOTALORDER": Kind.FLOAT,
    "SIGNED": Kind.SIGNED,
    "UNSIGNED": Kind.UNSIGNED | Kind.PRED,
}


class Compare(Binary, opcode="compare"):
    direction: str = attribute(Syntax.WORD, choices=tuple(_DIRECTIONS))
    type: str = attribute(Syntax.WORD, "", choices=tuple(_COMPARED_KINDS))
    order: str = attribute(Syntax.WORD, "", choices=("PARTIAL", "TOTAL"))

    @property
    def is_total_order(self) -> bool:
        """Whether floats are compared with NaN and -0 in their places. XLA has two spellings."""
        is_float = self.lhs.element_type.kind is Kind.FLOAT
        return is_float and (self.type == "TOTALORDER" or self.order == "TOTAL")

    def infer_shape(self) -> Shape:
        shape = super().infer_shape()
        if shape.element_type.kind not in _COMPARED_KINDS.get(self.type, Kind.ANY):
            self.fail(f"type={self.type} does not fit, since {checks.describe(self.lhs)}")
        return shape.with_type(ElementType.PRED)

    def compute(self, *operands: Array) -> Any:
        key = conversion.total_order if self.is_total_order else conversion.native
        return _DIRECTIONS[self.direction](*map(key, operands))


class Select(Elementwise, opcode="select"):
    arity = 3
    predicate = Operand(0)
    on_true = Operand(1)
    on_false = Operand(2)
    __match_args__ = ("predicate", "on_true", "on_false")

    def infer_shape(self) -> Shape:
        predicate, on_true, on_false = self.operands
        if predicate.shape.element_type is not ElementType.PRED:
            checks.array(self, predicate, Kind.PRED)
        checks.same_type(self, on_true, on_false)
        return checks.common_dims(self, _unless_scalar(on_true, on_false, maybe=(predicate,)))

    def compute(self, *operands: Array) -> Any:
        return np.where(*operands)


class Clamp(Elementwise, opcode="clamp", numpy=arithmetic.clamp):
    """`min(max(operand, low), high)`."""

    arity = 3
    low = Operand(0)
    operand = Operand(1)
    high = Operand(2)
    __match_args__ = ("low", "operand", "high")

    def infer_shape(self) -> Shape:
        low, operand, high = self.operands
        checks.same_type(self, operand, low)
        checks.same_type(self, operand, high)
        return checks.common_dims(self, _unless_scalar(operand, maybe=(low, high)))


class Fma(Elementwise, opcode="fma", accepts=Kind.FLOAT, numpy=arithmetic.fused_multiply_add):
    """`lhs * rhs + addend`, with the product not rounded."""

    arity = 3
    lhs = Operand(0)
    rhs = Operand(1)
    addend = Operand(2)
    __match_args__ = ("lhs", "rhs", "addend")

    def infer_shape(self) -> Shape:
        checks.array(self, self.lhs, self.accepts)
        checks.same_type(self, self.lhs, self.rhs)
        checks.same_type(self, self.lhs, self.addend)
        return checks.common_dims(self, self.operands)


def _unless_scalar(*operands: Instruction, maybe: tuple[Instruction, ...]) -> list[Instruction]:
    return [*operands, *(operand for operand in maybe if operand.dims)]


class Convert(Unary, opcode="convert"):
    declares_shape = True

    def infer_shape(self) -> Shape:
        shape = checks.array(self, self.operand)
        return checks.retyped(shape, checks.array_result(self).element_type)

    def compute(self, *operands: Array) -> Any:
        return operands[0]


class StochasticConvert(Elementwise, opcode="stochastic-convert", accepts=Kind.FLOAT):
    """Rounds to an integer, away from zero where `random` is below the scaled fraction."""

    arity = 2
    declares_shape = True
    operand = Operand(0)
    random = Operand(1)

    def infer_shape(self) -> Shape:
        bits = checks.array(self, self.operand, Kind.FLOAT).element_type.bits
        if checks.array(self, self.random, Kind.UNSIGNED).element_type.bits != bits:
            self.fail(f"needs {bits} random bits an element, but {checks.describe(self.random)}")
        shape = checks.common_dims(self, self.operands)
        return shape.with_type(checks.array_result(self).element_type)

    def compute(self, *operands: Array) -> Any:
        if self.element_type.kind not in Kind.INTEGER:
            self.unsupported("only conversion to integers is defined")
        x, random = map(conversion.precise, operands)
        fraction, whole = np.modf(np.abs(x))
        threshold = np.ldexp(fraction, self.random.element_type.bits).astype(np.uint64)
        return np.copysign(whole + (random < threshold), x)


class ReducePrecision(Unary, opcode="reduce-precision", accepts=Kind.FLOAT):
    exponent_bits: int = attribute(Syntax.INT)
    mantissa_bits: int = attribute(Syntax.INT)

    def infer_shape(self) -> Shape:
        if self.exponent_bits < 1 or self.mantissa_bits < 0:
            self.fail(
                "needs exponent_bits >= 1 and mantissa_bits >= 0, "
                f"but has {self.exponent_bits} and {self.mantissa_bits}"
            )
        return super().infer_shape()

    def compute(self, *operands: Array) -> Any:
        return conversion.reduce_precision(operands[0], self.exponent_bits, self.mantissa_bits)
