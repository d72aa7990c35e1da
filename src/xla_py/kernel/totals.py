"""What every backend's schedules of reductions are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xla_py.hlo.index import Axis
from xla_py.kernel.expr import Expr
from xla_py.kernel.memory import Store, variable
from xla_py.kernel.nest import Nest, Reduction
from xla_py.kernel.program import Carry, Loop

Totals = Sequence[Expr]

Step = Callable[[Totals], tuple[Sequence[Any], Totals]]
"""From totals, to the statements of one iteration and the totals after it."""


def reduction_of(nest: Nest) -> Reduction:
    assert nest.reduction is not None
    return nest.reduction


def fold(axes: Sequence[Axis], start: Totals, step: Step) -> tuple[list[Any], Totals]:
    """Loops over `axes` that carry the totals, and their final values."""
    axes = [axis for axis in axes if axis.extent > 1]
    if not axes:
        body, totals = step(start)
        return list(body), totals
    variables = [variable(total.type) for total in start]
    inner, updated = fold(axes[1:], variables, step)
    carries = [Carry(*parts) for parts in zip(variables, start, updated, strict=True)]
    return [Loop(axes[0], inner, carries)], variables


def merge_all(sets: Sequence[Totals], reduction: Reduction) -> Totals:
    while len(sets) > 1:
        sets = [*sets[2:], reduction.merge(sets[0], sets[1])]
    return sets[0]


def output_stores(nest: Nest, totals: Totals) -> list[Store]:
    reduction = reduction_of(nest)
    pairs = zip(reduction.outputs, reduction.encode(totals), strict=True)
    return [Store(access, (value,)) for access, value in pairs]
