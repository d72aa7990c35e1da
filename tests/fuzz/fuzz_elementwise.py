"""Steps that add elementwise ops. Each takes a `Scope` and returns a new value."""

import ml_dtypes
import numpy as np
from fuzz_scope import STORAGE_ONLY, T, Value, computed, exact_limit, moved, require

from xla_py.hlo import ops
from xla_py.hlo.ops.targets import MATH_TARGETS
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Kind
from xla_py.passes.constants import constant, filled

_ORDERED = Kind.REAL | Kind.PRED
_DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
_WIDE_FLOATS = (T.F16, T.BF16, T.F32, T.F64)

_UNARY = (
    *(ops.Negate, ops.Negate, ops.Abs) * 2,
    *(ops.Sign, ops.Floor, ops.Ceil, ops.Sqrt, ops.IsFinite),
    *(ops.RoundNearestAfz, ops.RoundNearestEven, ops.Not, ops.Popcnt, ops.CountLeadingZeros),
)
_BINARY = (
    *(ops.Add, ops.Subtract, ops.Multiply) * 4,
    *(ops.Maximum, ops.Minimum, ops.Divide, ops.Remainder, ops.And, ops.Or, ops.Xor, ops.Power),
    *(ops.ShiftLeft, ops.ShiftRightLogical, ops.ShiftRightArithmetic),
)
_APPROXIMATED = (
    *(ops.Exponential, ops.Exponential, ops.Tanh, ops.Log, ops.Rsqrt, ops.Logistic, ops.Erf),
    *(ops.Sine, ops.Cosine, ops.LogPlusOne, ops.ExponentialMinusOne, ops.Cbrt),
    *(ops.Exp2, ops.Log2, ops.internal.Lgamma, ops.internal.Digamma),
)
_OF_POSITIVES = (ops.Log, ops.Rsqrt, ops.LogPlusOne, *_APPROXIMATED[-3:])


def unary(scope):
    x = scope.pick()
    for _ in range(scope.rng.randint(1, 2)):
        exact = [ops.Negate] if x.kind is Kind.COMPLEX else _UNARY
        op = scope.rng.choice([op for op in exact if x.kind in op.accepts])
        x = computed(op(x.node), x, bound=None if op is ops.Sqrt else x.bound)
    return x


def binary(scope):
    x = scope.pick()
    y = x if scope.chance(0.1) else scope.like(x.dims, x.type)
    return combined(scope, *scope.shuffled((x, y)))


def with_constant(scope):
    x = scope.pick()
    for _ in range(scope.rng.randint(1, 2)):
        x = combined(scope, *scope.shuffled((x, scope.uniform(x.dims, x.type))))
    return x


def power(scope):
    """Only the exponents whose results are exactly rounded."""
    x, exponent = scope.pick(Kind.REAL), scope.rng.choice((0, 1, 2))
    require(exponent <= exact_limit(x.type))
    x = scope.whole(x, 3) if exponent == 2 else x
    return computed(ops.Power(x.node, scope.number(exponent, x).node), x)


def combined(scope, x, y):
    """Some exactly rounded op on two values of one shape."""
    choices = _BINARY[:3] if x.kind is Kind.COMPLEX else _BINARY
    op = scope.rng.choice([op for op in choices if x.kind in op.accepts])
    if op is ops.Power and x.kind is Kind.FLOAT:
        op = ops.Divide
    if op is ops.Divide:
        y = scope.with_known_zeros(y)
    bound = None
    if x.bound is not None and y.bound is not None and op not in (ops.Divide, ops.Remainder):
        product = x.bound * y.bound * (2 if x.kind is Kind.COMPLEX else 1)
        bound = product if op is ops.Multiply else x.bound + y.bound
    return computed(op(x.node, y.node), x, y, bound=bound)


def comparison(scope, x):
    x = scope.converted(x, T.F32) if x.kind is Kind.COMPLEX else x
    y, direction, order = scope.like(x.dims, x.type), scope.rng.choice(_DIRECTIONS), ""
    if x.type in _WIDE_FLOATS and scope.chance(0.15):
        x, y, order = scope.with_known_bits(x), scope.with_known_bits(y), "TOTALORDER"
    return Value(ops.Compare(x.node, y.node, direction=direction, type=order), 1)


def compare(scope):
    test = comparison(scope, scope.pick())
    return computed(ops.Not(test.node)) if scope.chance(0.2) else test


def select(scope):
    x = scope.pick()
    x, y = scope.shuffled((x, scope.like(x.dims, x.type)))
    dims = () if scope.chance(0.1) else x.dims
    test = comparison(scope, x) if scope.chance(0.5) else scope.like(dims, T.PRED)
    return moved(ops.Select(test.node, x.node, y.node), x, y)


def clamp(scope):
    x = scope.pick(Kind.REAL)
    low, high = (scope.like(scope.rng.choice(((), x.dims)), x.type) for _ in range(2))
    return computed(ops.Clamp(low.node, x.node, high.node), low, x, high)


def convert(scope):
    x = scope.pick()
    if scope.chance(0.1):
        x = scope.without_nans(scope.converted(x, T.F32))
        stored = ops.Convert(x.node, shape=Shape(scope.rng.choice(STORAGE_ONLY), x.dims))
        return computed(ops.Convert(stored, shape=Shape(T.F32, x.dims)), x)
    if scope.chance(0.3):
        x = scope.converted(x, scope.some_type())
    return scope.converted(x, scope.some_type())


def bitcast_convert(scope):
    x = scope.pick(Kind.REAL)
    require(x.type.bits >= 8)
    target = scope.rng.choice((T.U8, T.S16, T.F16, T.BF16, T.U32, T.S32, T.F32, T.F64, T.U64))
    if scope.chance(0.6):
        target = T.of(f"{scope.rng.choice('su')}{x.type.bits}")
    ratio, dims = target.bits // x.type.bits, x.dims
    if ratio > 1:
        require(dims[-1:] == (ratio,))
        dims = dims[:-1]
    elif not ratio:
        dims += (x.type.bits // target.bits,)
    node = ops.BitcastConvert(scope.with_known_bits(x).node, shape=Shape(target, dims))
    return Value(node, loose_nan=target.kind is Kind.FLOAT)  # Moving may quiet a signalling NaN.


def reduce_precision(scope):
    x = scope.pick(Kind.FLOAT)
    require(x.type in _WIDE_FLOATS)
    bits = {"exponent_bits": scope.rng.randint(2, 11), "mantissa_bits": scope.rng.randint(1, 24)}
    return computed(ops.ReducePrecision(x.node, **bits), x)


def complex_parts(scope):
    x = scope.pick(Kind.INEXACT)
    if x.kind is Kind.COMPLEX:
        return moved(scope.rng.choice((ops.Real, ops.Imag))(x.node), x)
    x = scope.converted(x, T.F64 if x.type is T.F64 else T.F32)
    y = scope.like(x.dims, x.type)
    return moved(ops.Complex(x.node, y.node), x, y)


def math_function(scope):
    return approximated(scope, scope.pick(Kind.FLOAT))


def approximated(scope, x):
    """round(4 f(x)) on a few whole numbers, none of whose results is near a tie.

    Any implementation within a few ulp then gives the same value, which any op may use.
    """
    require(x.type in _WIDE_FLOATS)
    op, x = scope.rng.choice(_APPROXIMATED), scope.whole(x, 6)
    domain, node = np.arange(-x.bound, x.bound + 1.0), x.node
    if op is ops.Exp2:  # 4 / 8 is a tie.
        domain, node = domain + 1, ops.Add(node, scope.number(1, x).node)
    elif op in _OF_POSITIVES:
        domain, node = abs(domain) + 1, ops.Add(ops.Abs(node), scope.number(1, x).node)
    results = 4 * op(constant(0, T.F64)).evaluate(domain)
    margin = 8 * float(ml_dtypes.finfo(x.type.dtype).eps) * abs(results)
    bound = int(abs(results).max()) + 1
    require((abs(results % 1 - 0.5) > margin).all() and bound <= exact_limit(x.type))
    factor = filled(constant(4, x.type), x.dims)
    result = op(node, name="inexact")
    if (target := f"cpu_{op.opcode}_ffi") in MATH_TARGETS:
        result = ops.CustomCall(node, shape=result.shape, name="inexact", custom_call_target=target)
    scaled = ops.Multiply(result, factor, name="inexact")
    return Value(ops.RoundNearestEven(scaled), bound, loose_zero=True)


STEPS = {
    binary: 10,
    with_constant: 4,
    power: 0.3,
    unary: 3,
    compare: 1,
    select: 3,
    clamp: 1,
    convert: 3,
    bitcast_convert: 1,
    reduce_precision: 0.3,
    complex_parts: 0.7,
    math_function: 3,
}
