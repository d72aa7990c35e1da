"""A padded image with whole vectors for each pixel: one test for each pixel says if it is inside.

Peeling would make a nest for each edge and corner, which run no faster.
"""

from __future__ import annotations

from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from xla_py.hlo.computation import post_order
from xla_py.hlo.index import Index
from xla_py.kernel.expr import Expr, Type, constant
from xla_py.kernel.memory import load
from xla_py.kernel.nest import Nest
from xla_py.kernel.substitution import Substitution
from xla_py.machine import Machine

_ONE_DIMENSION = 2
"""It has so many edges, and peeling them costs little."""


class Border(NamedTuple):
    is_inside: Expr
    conditions: list[Index]
    """All must hold for that."""


def border_of(nest: Nest, machine: Machine) -> Border | None:
    if nest.reduction or len(nest.stores) != 1 or len(nest.conditions) <= _ONE_DIMENSION:
        return None
    ((place, (value, *_)),) = nest.stores
    if place.guards or not nest.axes or nest.axes[-1].extent < machine.min_bordered_run:
        return None
    while value.op == "cast":
        value = value.args[0]
    if value.op != "select" or value.args[2].axes or nest.axes[-1] in value.args[0].axes:
        return None
    parts = post_order([value.args[0]], attrgetter("args"))
    conditions = [part.detail for part in parts if part.op == "holds"]
    is_plain = all(part.op in ("holds", "and") for part in parts)
    return (
        Border(value.args[0], conditions) if is_plain and len(conditions) > _ONE_DIMENSION else None
    )


def inside_and_outside(nest: Nest, border: Border) -> tuple[Nest, Nest]:
    inside, outside = (_with(nest, {border.is_inside: constant(Type.BOOL, x)}) for x in (1, 0))
    if not inside.conditions:  # Then all that it loads is wanted, and so lies within its array.
        loads = (x for x in inside.exprs if x.op == "load" and x.detail.guards and not x.args)
        inside = _with(inside, {x: load(x.detail._replace(guards=())) for x in loads})
    return inside, outside


def _with(nest: Nest, results: dict[Expr, Expr]) -> Nest:
    substitution = Substitution({axis: axis.index for expr in results for axis in expr.axes})
    substitution.preset(results)
    return replace(nest, stores=tuple(map(substitution.store, nest.stores)))
