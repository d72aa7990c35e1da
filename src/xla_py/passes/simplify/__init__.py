"""Algebraic simplification: rules filed by topic, applied together in one sweep.

Every rule holds for NaN, infinities, signed zero and integer wrap-around, and none duplicates work.
Add your own with `@simplify.RULES.rule(...)`.
"""

from __future__ import annotations

from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module
from xla_py.passes import fold_constants
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet
from xla_py.passes.simplify import (
    arithmetic,
    conversions,
    empty,
    index_vectors,
    indexing,
    interleaving,
    logic,
    plumbing,
    reductions,
    slices,
    views,
)


class StaticRules(RuleSet):
    """The rules take sizes for facts, so they leave computations with dynamic sizes alone."""

    def apply_to(self, computation: Computation, callees: list[Computation] | None = None) -> bool:
        if any(node.shape.dynamic for node in computation):
            return False
        return super().apply_to(computation, callees)


RULES = StaticRules("simplify").include(
    empty.RULES,  # First, so that no other rule meets an empty result.
    plumbing.RULES,
    arithmetic.RULES,
    logic.RULES,
    conversions.RULES,
    views.RULES,
    slices.RULES,
    interleaving.RULES,
    indexing.RULES,
    index_vectors.RULES,
    reductions.RULES,
    fold_constants.RULES,  # Last, so that it is not handed broadcasts that the others can remove.
)


@register("simplify")
def simplify(module: Module) -> bool:
    """Applies algebraic identities and folds constants."""
    return RULES.apply(module)


def rewrite_and_simplify(module: Module, rules: RuleSet) -> bool:
    """For a later pass, whose rules leave views to merge. Only what they change is simplified."""
    changed = [each for each in module.computations if rules.apply_to(each)]
    for computation in changed:
        RULES.apply_to(computation)
    return bool(changed)
