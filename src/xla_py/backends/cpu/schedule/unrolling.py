"""How far to unroll a reduction, and loops that carry a set of totals for each copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo.index import Axis
from xla_py.kernel.memory import Access
from xla_py.kernel.nest import Nest
from xla_py.kernel.program import Statement
from xla_py.kernel.totals import Totals, fold, reduction_of

Step = Callable[[list[Totals]], tuple[Sequence[Statement], list[Totals]]]
"""From several sets of totals, to the code of one iteration and the totals after it."""


def fold_sets(
    axes: Sequence[Axis], start: list[Totals], step: Step
) -> tuple[list[Statement], list[Totals]]:
    size = len(start[0])

    def in_sets(totals: Totals) -> list[Totals]:
        return [totals[i : i + size] for i in range(0, len(totals), size)]

    def flat_step(totals: Totals) -> tuple[Sequence[Statement], Totals]:
        body, sets = step(in_sets(totals))
        return body, [total for own in sets for total in own]

    body, totals = fold(axes, [total for own in start for total in own], flat_step)
    return body, in_sets(totals)


def copies_within_budget(nest: Nest, machine: Cpu) -> int:
    reduction = reduction_of(nest)
    if reduction.is_product:  # Its copies share their loads, and it gains the most.
        return max(1, 2 * machine.reduction_code // (len(nest.exprs) + 1))
    # A combiner of n totals, such as an argmax's, has about 5 n^2 expressions.
    size = sum(expr.op != "constant" for expr in nest.exprs) + 5 * len(reduction.outputs) ** 2
    return max(1, machine.reduction_code // (2 * size))


def reused_across(nest: Nest, axis: Axis, lane_axis: Axis | None) -> bool:
    """Whether unrolling `axis` lets a vector that is made once be used many times."""
    reduction = reduction_of(nest)
    factors = reduction.inputs if reduction.is_product else ()
    vectors = [read.axes for read in streams(nest)]
    vectors += (x.axes for x in factors if not x.axes.isdisjoint(reduction.axes))
    return any(lane_axis in axes and axis not in axes for axes in vectors)


def streams(nest: Nest) -> list[Access]:
    return [read for read in nest.reads if not read.axes.isdisjoint(nest.reduced_axes)]


def tile_size(extent: int, limit: int) -> int:
    """At most `limit`: a divisor of the extent, which needs no second tile, if one is near."""
    for size in range(min(extent, limit), (2 * limit - 1) // 3, -1):
        if extent % size == 0:
            return size
    return -(-extent // -(-extent // limit))
