"""Identities of arithmetic. Constants move to the right, so each is written once."""

from __future__ import annotations

import math

import numpy as np

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import Kind
from xla_py.passes.constants import full_like, integer_limits, is_integer, uniform_number, wrapped
from xla_py.passes.rules import RuleSet

RULES = RuleSet()


@RULES.rule(ops.Add, ops.Multiply, ops.Maximum, ops.Minimum, ops.And, ops.Or, ops.Xor)
def move_constant_right(node: ops.Binary) -> Instruction | None:
    lhs, rhs = node.operands
    if uniform_number(lhs) is None or uniform_number(rhs) is not None:
        return None
    return node.clone((rhs, lhs))


@RULES.rule(ops.Add, ops.Subtract)
def add_zero(node: ops.Binary) -> Instruction | None:
    """x + -0 and x - 0 are x. But x + 0 is not, in floats: it turns -0 into +0."""
    lhs, rhs = node.operands
    zero = uniform_number(rhs)
    if zero != 0:
        return None
    if node.element_type.kind is Kind.FLOAT:
        return lhs if (math.copysign(1, zero) < 0) == isinstance(node, ops.Add) else None
    return lhs if is_integer(node.element_type) else None


@RULES.rule(ops.Add, ops.Subtract)
def absorb_negation(node: ops.Binary) -> Instruction | None:
    """x + -y is x - y, and x - -y is x + y, by IEEE's definition of subtraction."""
    lhs, rhs = node.operands
    if type(rhs) is not ops.Negate or not _has_sign(node):
        return None
    opposite = ops.Subtract if isinstance(node, ops.Add) else ops.Add
    return opposite(lhs, rhs.operands[0])


@RULES.rule(ops.Subtract)
def subtract_integer(node: ops.Subtract) -> Instruction | None:
    """x - c is x + -c, and x - x is 0. For floats, inf - inf is NaN."""
    if not is_integer(node.element_type):
        return None
    if node.lhs is node.rhs:
        return full_like(node, 0)
    if (c := uniform_number(node.rhs)) is None:
        return None
    return ops.Add(node.lhs, full_like(node, wrapped(-c, node.element_type)))


@RULES.rule(ops.Add, ops.Multiply)
def merge_integer_constants(node: ops.Binary) -> Instruction | None:
    """(x + a) + b is x + (a + b), and so for products, under wrap-around too. Floats round."""
    inner, rhs = node.operands
    if type(inner) is not type(node) or not is_integer(node.element_type):
        return None
    a, b = uniform_number(inner.operands[1]), uniform_number(rhs)
    if a is None or b is None:
        return None
    merged = wrapped(a + b if isinstance(node, ops.Add) else a * b, node.element_type)
    return node.clone((inner.operands[0], full_like(node, merged)))


@RULES.rule(ops.Multiply, ops.Divide)
def scale_by_one_or_zero(node: ops.Binary) -> Instruction | None:
    """x * 1 and x / 1 are x, unless complex (inf * 0 is NaN). Only an integer x * 0 is 0."""
    lhs, rhs = node.operands
    factor = uniform_number(rhs)
    if factor == 1 and node.element_type.kind in Kind.REAL:
        return lhs
    if factor == 0 and isinstance(node, ops.Multiply) and is_integer(node.element_type):
        return rhs
    return None


@RULES.rule(ops.Divide)
def divide_by_power_of_two(node: ops.Divide) -> Instruction | None:
    """x / 2^k is x * 2^-k, if the type holds 2^-k: both round the same real number."""
    divisor = uniform_number(node.rhs)
    if not isinstance(divisor, float) or abs(math.frexp(divisor)[0]) != 0.5:
        return None
    with np.errstate(all="ignore"):
        reciprocal = full_like(node, 1 / divisor)
    exact = uniform_number(reciprocal) * divisor == 1
    return ops.Multiply(node.lhs, reciprocal) if exact else None


@RULES.rule(ops.Power)
def small_power(node: ops.Power) -> Instruction | None:
    """x^0 is 1 (for NaN too), x^1 is x, x^2 is x * x, and in floats x^-1 is 1 / x."""
    base, exponent = node.lhs, uniform_number(node.rhs)
    if exponent is None or node.element_type.kind not in Kind.REAL or node.element_type.bits < 2:
        return None
    if exponent == 0:
        return full_like(node, 1)
    if exponent == 1:
        return base
    if exponent == 2:
        return ops.Multiply(base, base)
    if exponent == -1 and node.element_type.kind is Kind.FLOAT:
        return ops.Divide(full_like(node, 1), base)
    return None


@RULES.rule(ops.Maximum, ops.Minimum)
def unbeatable_extreme(node: ops.Binary) -> Instruction | None:
    """max(x, x) and max(x, lowest) are x, NaN included; and so for min."""
    lhs, rhs = node.operands
    if lhs is rhs:
        return lhs
    bound = uniform_number(rhs)
    if bound is None or node.element_type.kind is Kind.COMPLEX:
        return None
    limits = (-math.inf, math.inf) if type(bound) is float else integer_limits(node.element_type)
    return lhs if bound == limits[isinstance(node, ops.Minimum)] else None


@RULES.rule(ops.Negate)
def negate_twice(node: ops.Negate) -> Instruction | None:
    inner = node.operand
    return inner.operand if type(inner) is ops.Negate and _has_sign(node) else None


@RULES.rule(ops.Abs)
def abs_ignores_sign(node: ops.Abs) -> Instruction | None:
    """|-x| and ||x|| are |x|; with wrap-around, all three are MIN at MIN."""
    inner = node.operand
    if type(inner) is ops.Abs:
        return inner
    if type(inner) is ops.Negate and _has_sign(inner):
        return node.clone(inner.operands)
    return None


def _has_sign(node: Instruction) -> bool:
    kind = node.element_type.kind
    return kind not in Kind.UNSIGNED | Kind.PRED and not node.element_type.is_unsigned_float
