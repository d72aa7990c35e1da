"""Turns JAX's custom calls of math functions into ops, which fuse like any other."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.module import Module
from xla_py.hlo.ops.targets import math_op
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet

RULES = RuleSet("expand-math-calls")
RULES.rule(ops.CustomCall)(math_op)


@register("expand-math-calls")
def expand_math_calls(module: Module) -> bool:
    """Makes internal ops of the custom calls of `lgamma` and `digamma`."""
    return RULES.apply(module)
