"""Which expression computes each elementwise op.

Those of one line are listed here. Any other is a function that enters itself in its table.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import ElementType, Kind
from xla_py.kernel.expr import Expr, compare, primitive, select
from xla_py.kernel.math.exponential import exp_by_scaling
from xla_py.kernel.op_tables import FLOAT, INTEGER
from xla_py.kernel.scalar import conversion, floats, integers, narrow, storage

Rules = dict[type[Instruction], Callable[..., Expr]]

FLOAT |= {
    ops.Add: operator.add,
    ops.Subtract: operator.sub,
    ops.Multiply: operator.mul,
    ops.Fma: partial(primitive, "fma"),
    ops.Divide: operator.truediv,
    ops.Clamp: lambda low, x, high: floats.minimum(floats.maximum(x, low), high),
    ops.Negate: operator.neg,
    ops.Abs: partial(primitive, "fabs"),
    ops.Floor: partial(primitive, "floor"),
    ops.Ceil: partial(primitive, "ceil"),
    ops.RoundNearestEven: partial(primitive, "roundeven"),
    ops.Real: lambda x: x,
    ops.Imag: lambda x: x.like(0.0),
    ops.Sqrt: partial(primitive, "sqrt"),
}
# The result of each of these is an operand, but for its sign, so it needs no rounding.
_EXACT = frozenset({ops.Maximum, ops.Minimum, ops.Clamp, ops.Negate, ops.Abs, ops.Real})
_ONE_INSTRUCTION = frozenset({ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Sqrt})

INTEGER |= {
    ops.Add: lambda _, x, y: x + y,
    ops.Subtract: lambda _, x, y: x - y,
    ops.Multiply: lambda _, x, y: x * y,
    ops.Clamp: lambda t, low, x, high: integers.minimum(t, integers.maximum(t, x, low), high),
    ops.Negate: lambda _, x: -x,
    ops.Not: lambda _, x: ~x,
    ops.And: lambda _, x, y: x & y,
    ops.Or: lambda _, x, y: x | y,
    ops.Xor: lambda _, x, y: x ^ y,
}

_PRED: Rules = {
    ops.Not: operator.invert,
    ops.And: operator.and_,
    ops.Multiply: operator.and_,
    ops.Minimum: operator.and_,
    ops.Or: operator.or_,
    ops.Add: operator.or_,
    ops.Maximum: operator.or_,
    ops.Xor: operator.xor,
    ops.Clamp: lambda low, x, high: (x | low) & high,
}


def _compare(node: ops.Compare, t: ElementType, x: Expr, y: Expr) -> Expr:
    relation = node.direction.lower()
    if t.kind is not Kind.FLOAT:
        return integers.relation(t, relation, x, y)
    if node.is_total_order:
        keys = floats.total_order_key(t, x), floats.total_order_key(t, y)
        return integers.relation(ElementType.S64, relation, *keys)
    predicate = "une" if relation == "ne" else "o" + relation
    return compare(predicate, narrow.decode(t, x), narrow.decode(t, y))


def _reduce_precision(node: ops.ReducePrecision, t: ElementType, x: Expr) -> Expr:
    return floats.reduce_precision(t, x, node.exponent_bits, node.mantissa_bits)


def _stochastic_convert(node: Instruction, t: ElementType, x: Expr, random: Expr) -> Expr:
    if node.element_type.kind not in Kind.INTEGER:
        node.unsupported("only conversion to integers is defined")
    return conversion.round_stochastically(t, node.element_type, x, random)


def _bitcast_convert(node: Instruction, t: ElementType, x: Expr) -> Expr:
    if t.bits != node.element_type.bits:
        node.unsupported("a kernel cannot change the width of an element; expand this op first")
    return storage.reinterpret(t, node.element_type, x)


# Ops with attributes or mixed types: functions of the node, its first operand's type, the args.
_GENERAL: Rules = {
    ops.Select: lambda _, __, *operands: select(*operands),
    ops.Compare: _compare,
    ops.IsFinite: lambda _, t, x: floats.is_finite(narrow.decode(t, x)),
    ops.Convert: lambda node, t, x: conversion.convert(t, node.element_type, x),
    ops.BitcastConvert: _bitcast_convert,
    ops.StochasticConvert: _stochastic_convert,
    ops.ReducePrecision: _reduce_precision,
}


def apply(
    node: Instruction, args: Sequence[Expr], has_plain_nans: bool = False, has_scaling: bool = False
) -> Expr:
    """One element of the result, from one element of each operand; all are in register types.

    `has_plain_nans`: an instruction's NaN is an operand's, or has no payload. A GPU's has.
    `has_scaling` is the machine's.
    """
    op = type(node)
    t = node.operands[0].element_type if node.operands else node.element_type
    if Kind.COMPLEX in (t.kind, node.element_type.kind):
        node.unsupported("a kernel has no complex numbers; run decompose-complex first")
    if rule := _GENERAL.get(op):
        return rule(node, t, *args)
    if t.kind is Kind.FLOAT and (rule := FLOAT.get(op)):
        if has_scaling and op is ops.Exponential:
            rule = exp_by_scaling
        if t.bits >= 32:
            return rule(*args)
        if t.bits == 16 and op in (ops.Abs, ops.Negate):
            return args[0] & 0x7FFF if op is ops.Abs else args[0] ^ 0x8000
        wide = rule(*(narrow.decode(t, arg) for arg in args))
        if t is ElementType.BF16 and has_plain_nans and op in _ONE_INSTRUCTION:
            return narrow.round_to_bf16(wide)
        return narrow.encode(t, wide, op in _EXACT)
    if t.kind in Kind.INTEGER and (rule := INTEGER.get(op)):
        return integers.wrap(t, rule(t, *args))
    if t is ElementType.PRED and (rule := _PRED.get(op)):
        return rule(*args)
    node.unsupported(f"there is no kernel for this op on {t}")
