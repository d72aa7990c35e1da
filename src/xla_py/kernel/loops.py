"""Loop transformations that help any schedule: fewer loops, fewer divisions, fewer selects."""

from __future__ import annotations

from itertools import pairwise

from xla_py.hlo.index import ZERO, Axis, Division, Index
from xla_py.kernel.borders import border_of
from xla_py.kernel.nest import Nest
from xla_py.machine import Machine


def simplify_loops(nest: Nest, machine: Machine) -> list[Nest]:
    """Nests that together do what `nest` does."""
    parts = _with_even_periods(_split_at_divisions(_merge_axes(nest)), machine)
    return [piece for part in parts for piece in _without_choices(part, machine)]


def _with_even_periods(nest: Nest, machine: Machine) -> list[Nest]:
    """If the innermost loop divides by a short period, its last partial period goes apart, so that
    the rest splits into whole ones. An interior padding or a repeat then needs no gather."""
    if nest.reduction or not nest.axes or nest.ordered:
        return [nest]
    axis = nest.axes[-1]
    divisions = (d for index in nest.indices for d in index.divisions())
    period = next((d.divisor for d in divisions if d.dividend.terms.get(axis) == 1), 0)
    is_worthwhile = nest.block.extent * nest.volume >= machine.min_peeling_gain
    if not (is_worthwhile and 1 < period <= min(machine.max_shuffled_stride, axis.extent // 2)):
        return [nest]
    if not (rest := axis.extent % period):
        return [nest]
    cut = axis.extent - rest
    return [_split_at_divisions(nest.restrict(axis, 0, cut)), nest.restrict(axis, cut, axis.extent)]


def _without_choices(nest: Nest, machine: Machine) -> list[Nest]:
    nest = _unroll_tiny_choices(nest, machine)
    if not nest.conditions:
        return [_merge_axes(nest)]
    return [_merge_axes(_split_at_divisions(piece)) for piece in _peel(nest, machine)]


def _split_at_divisions(nest: Nest) -> Nest:
    """`i // 8` and `i % 8` become the two loops that `i` splits into."""
    while found := _find_split(nest):
        nest = nest.split(*found)[0]
    return nest


def _find_split(nest: Nest) -> tuple[Axis, int] | None:
    loops = nest.axes if nest.reduction and nest.reduction.is_running else nest.all_axes
    for index in nest.indices:
        for division in index.divisions():
            for axis in loops:
                factor = abs(division.dividend.terms.get(axis, 0))
                if factor and division.divisor % factor == 0:
                    inner = division.divisor // factor
                    if 1 < inner < axis.extent and axis.extent % inner == 0:
                        return axis, inner
    return None


def _merge_axes(nest: Nest) -> Nest:
    """Neighbouring loops that every index walks as one become one."""
    sums = [*nest.indices, *(d.dividend for index in nest.indices for d in index.divisions())]
    values: dict[Axis, Index] = {}
    new_axes: dict[Axis, tuple[Axis]] = {}
    for axes in (nest.axes, nest.reduced_axes):
        for outer, inner in pairwise(axes):
            if (outer in nest.ordered) == (inner in nest.ordered) and all(
                s.terms.get(outer, 0) == s.terms.get(inner, 0) * inner.extent for s in sums
            ):
                (previous,) = new_axes.pop(outer, (outer,))
                merged = Axis(inner.name, previous.extent * inner.extent)
                values[outer], values[inner], new_axes[inner] = ZERO, merged.index, (merged,)
    return nest.substitute(values, new_axes) if values else nest


def _unroll_tiny_choices(nest: Nest, machine: Machine) -> Nest:
    """Unrolling a tiny concatenated dimension decides its selects, and keeps the work shared."""
    for axis in () if nest.reduction or nest.stores[0].access.guards else nest.axes:
        if (
            axis.extent <= machine.tiny_extent
            and axis not in nest.ordered
            and axis.extent * max(len(nest.exprs), 2 * len(nest.stores))
            <= machine.max_unrolled_code
            and any(condition.axes == axis.axes for condition in nest.conditions)
        ):
            nest = nest.unroll(axis)
    return nest


def _peel(whole: Nest, machine: Machine) -> list[Nest]:
    """Cuts loops where a select changes sides, if that saves work and adds little code."""
    is_long = len(whole.conditions) > machine.few_conditions
    worthwhile = 0 if is_long else max(machine.min_peeling_gain, _work([whole]) // 12)
    spare_code = max(len(whole.exprs) + 4, machine.spare_peeled_code)
    finished, pending = [], [whole]
    while pending:
        nest = pending.pop()
        # The first condition of a long concatenation is the one that halves it.
        conditions = nest.conditions
        if border := border_of(nest, machine):
            conditions = [x for x in conditions if x not in border.conditions]
        conditions = conditions[: 1 if len(conditions) > machine.few_conditions else None]
        options = [pieces for condition in conditions if (pieces := _cut(nest, condition, machine))]
        options = [
            pieces
            for pieces in options
            if _work([nest]) - _work(pieces) > worthwhile
            and _code(pieces) - len(nest.exprs) <= spare_code
        ]
        if best := min(options, key=_code, default=None):
            spare_code -= _code(best) - len(nest.exprs)
            pending += reversed(best)
        else:
            finished.append(nest)
    return finished


def _code(nests: list[Nest]) -> int:
    return sum(len(nest.exprs) for nest in nests)


def _work(nests: list[Nest]) -> int:
    """Conditions on the innermost loop are computed for each vector; the others seldom."""
    total = 0
    for nest in nests:
        tests = [*nest.conditions, *(guard for access in nest.reads for guard in access.guards)]
        inner = sum(bool(test.axes & set(nest.all_axes[-1:])) for test in tests)
        total += nest.block.extent * nest.volume * (len(nest.exprs) + inner)
    return total


def _without_quotient(condition: Index) -> Index:
    """`i // 8 >= 2` is `i >= 16`."""
    if len(condition.terms) == 1:
        ((atom, factor),) = condition.terms.items()
        if isinstance(atom, Division) and not atom.is_remainder and abs(factor) == 1:
            slack = atom.divisor - 1 if factor < 0 else 0
            return atom.dividend * factor + (condition.constant * atom.divisor + slack)
    return condition


def _cut(nest: Nest, condition: Index, machine: Machine) -> list[Nest]:
    """The nest in up to three parts: the condition is known in all but the middle one."""
    condition = _without_quotient(condition)
    for axis in (nest.block, *nest.axes):
        # A row that one vector holds is better chosen by masks than stored in pieces.
        is_one_vector = nest.axes[1:][-1:] == (axis,) and axis.extent <= machine.lanes
        if (factor := condition.stride(axis)) and not (is_one_vector and not nest.reduction):
            rest = condition - axis.index * factor
            if factor > 0:
                points = [-(bound // factor) for bound in (rest.low, rest.high)]
            else:
                points = [bound // -factor + 1 for bound in (rest.low, rest.high)]
            cuts = sorted({0, axis.extent, *(p for p in points if 0 < p < axis.extent)})
            if len(cuts) > 2:
                return [nest.restrict(axis, start, stop) for start, stop in pairwise(cuts)]
    return []
