"""Finds the arrays that a loop overwrites whole, so that nothing need fill them first."""

from __future__ import annotations

from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Uninitialized
from xla_py.passes.loops.induction import progression
from xla_py.passes.loops.state import Loop, loops_in, reads
from xla_py.passes.registry import register


class Writes(NamedTuple):
    dimension: int
    numbers: range
    """Trip by trip."""


@register("skip-overwritten-fills")
def skip_overwritten_fills(module: Module) -> bool:
    """The stacked outputs of a scan start as zeros, though each trip writes one row of them."""
    changed = False
    for computation in module.computations:
        for loop in loops_in(computation):
            inits = [
                Uninitialized(shape=init.shape)
                if isinstance(init, ops.Broadcast) and overwritten_rows(loop, carry)
                else init
                for carry, init in enumerate(loop.inits)
            ]
            if tuple(inits) != loop.inits:
                old = loop.node.operand
                computation.set_operands(loop.node, [old.clone(inits)])
                if not old.users and old is not computation.root:
                    computation.remove(old)
                changed = True
            changed |= loop.was_flattened
    return changed


def overwritten_rows(loop: Loop, carry: int) -> Writes | None:
    """If each trip writes another row of the carry, none reads it, and no row is left."""
    update = loop.nexts[carry]
    if not isinstance(update, ops.DynamicUpdateSlice):
        return None
    seen = [
        x for c in (loop.body, loop.condition) for x in reads(c.parameters[0]) if x.index == carry
    ]
    if (
        seen != [update.operand]
        or list(update.operand.users) != [update]
        or list(update.users) != [loop.body.root]
        or loop.nexts.count(update) > 1
    ):
        return None
    partial = [d for d, size in enumerate(update.dims) if update.update.dims[d] != size]
    if len(partial) != 1 or update.update.dims[partial[0]] != 1:
        return None
    rows = range(update.dims[partial[0]])
    numbers = progression(update.starts[partial[0]], loop.node)
    return Writes(partial[0], numbers) if numbers and numbers in (rows, rows[::-1]) else None
