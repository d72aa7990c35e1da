"""Bitwise ops, comparisons and selects."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.constants import full_like, uniform_number, wrapped
from xla_py.passes.rules import RuleSet

RULES = RuleSet()

MIRRORED = {"EQ": "EQ", "NE": "NE", "LT": "GT", "GT": "LT", "LE": "GE", "GE": "LE"}
"""The direction that gives the same answer with the operands swapped."""

_NEGATED = {"EQ": "NE", "NE": "EQ", "LT": "GE", "GE": "LT", "GT": "LE", "LE": "GT"}


@RULES.rule(ops.And, ops.Or, ops.Xor)
def bitwise_identities(node: ops.Binary) -> Instruction | None:
    lhs, rhs = node.operands
    if lhs is rhs:
        return full_like(node, 0) if isinstance(node, ops.Xor) else lhs
    mask = uniform_number(rhs)
    if mask is None:
        return None
    if mask == 0:
        return rhs if isinstance(node, ops.And) else lhs
    if mask is True or mask == wrapped(-1, node.element_type):
        if isinstance(node, ops.Xor):
            return ops.Not(lhs)
        return lhs if isinstance(node, ops.And) else rhs
    return None


@RULES.rule(ops.ShiftLeft, ops.ShiftRightLogical, ops.ShiftRightArithmetic)
def shift_by_zero(node: ops.Binary) -> Instruction | None:
    return node.lhs if uniform_number(node.rhs) == 0 else None


@RULES.rule(ops.Not)
def absorb_not(node: ops.Not) -> Instruction | None:
    """not(not(x)) is x, and not(a < b) is a >= b, but not for floats: NaN fails both."""
    inner = node.operand
    if type(inner) is ops.Not:
        return inner.operand
    if type(inner) is ops.Compare and len(inner.users) == 1:
        ordered = inner.operands[0].element_type.kind not in Kind.INEXACT
        if ordered or inner.direction in ("EQ", "NE"):
            return inner.clone(direction=_NEGATED[inner.direction])
    return None


@RULES.rule(ops.Compare)
def compare_constant_right(node: ops.Compare) -> Instruction | None:
    lhs, rhs = node.operands
    if uniform_number(lhs) is None or uniform_number(rhs) is not None:
        return None
    return node.clone((rhs, lhs), direction=MIRRORED[node.direction])


@RULES.rule(ops.Compare)
def compare_with_itself(node: ops.Compare) -> Instruction | None:
    """Only for integers: x != x is the test for NaN."""
    lhs, rhs = node.operands
    if lhs is not rhs or lhs.element_type.kind in Kind.INEXACT:
        return None
    return full_like(node, node.direction in ("EQ", "LE", "GE"))


@RULES.rule(ops.Compare)
def compare_converted_pred(node: ops.Compare) -> Instruction | None:
    """convert(p) != 0 is p, and p == true is p."""
    lhs, rhs = node.operands
    flag = lhs.operands[0] if type(lhs) is ops.Convert else lhs
    if flag.element_type is not ElementType.PRED or node.direction not in ("EQ", "NE"):
        return None
    number = uniform_number(rhs)
    if lhs.element_type.kind in Kind.INEXACT or lhs.element_type.bits < 2 or number not in (0, 1):
        return None
    return flag if (number == 1) == (node.direction == "EQ") else ops.Not(flag)


@RULES.rule(ops.Compare)
def compare_with_bound(node: ops.Compare) -> Instruction | None:
    """A float that is positive or NaN, such as |x| + 1, is never zero or less."""
    lhs, rhs = node.operands
    if node.direction not in ("EQ", "NE", "LT", "LE") or node.is_total_order:
        return None
    bound = uniform_number(rhs)
    if isinstance(bound, float) and bound <= 0 and _is_positive(lhs):
        return full_like(node, node.direction == "NE")
    return None


def _is_positive(node: Instruction) -> bool:
    while type(node) is ops.Sqrt:
        node = node.operands[0]
    if type(node) not in (ops.Add, ops.Maximum) or not (uniform_number(node.operands[1]) or 0) > 0:
        return False
    x = node.operands[0]
    is_square = type(x) is ops.Multiply and x.operands[0] is x.operands[1]
    return type(node) is ops.Maximum or type(x) in (ops.Abs, ops.Exponential) or is_square


@RULES.rule(ops.Select)
def known_choice(node: ops.Select) -> Instruction | None:
    flag, on_true, on_false = node.operands
    if on_true is on_false:
        return on_true
    number = uniform_number(on_true)
    if type(number) is int and number == uniform_number(on_false):
        return on_true  # Before CSE has made them one.
    choice = uniform_number(flag)
    if choice is not None:
        return on_true if choice else on_false
    if type(flag) is ops.Not:
        return node.clone((flag.operand, on_false, on_true))
    return None


@RULES.rule(ops.Subtract)
def subtract_opposite_choices(node: ops.Subtract) -> Instruction | None:
    """(p ? a : 0) - (p ? 0 : b) is p ? a : 0 - b. The gradient of |x| has this form."""
    lhs, rhs = node.operands
    if type(lhs) is not ops.Select or type(rhs) is not ops.Select:
        return None
    (flag, a, zero), (other_flag, other_zero, b) = lhs.operands, rhs.operands
    if flag is not other_flag or len(lhs.users) > 1 or len(rhs.users) > 1:
        return None
    if not all(repr(uniform_number(x)) in ("0", "0.0") for x in (zero, other_zero)):  # Not -0.
        return None
    return ops.Select(flag, a, ops.Subtract(zero, b))


@RULES.rule(ops.Select)
def select_to_logic(node: ops.Select) -> Instruction | None:
    """select(p, q, false) is p and q; select(p, true, q) is p or q."""
    flag, on_true, on_false = node.operands
    if node.element_type is not ElementType.PRED or flag.dims != node.dims:
        return None
    if uniform_number(on_false) is False:
        return ops.And(flag, on_true)
    return ops.Or(flag, on_false) if uniform_number(on_true) is True else None
