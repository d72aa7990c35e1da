"""`jax.checkpoint` puts a barrier before what the gradient computes again.

It holds back CSE. It also makes that work wait for the gradient: fusion would otherwise run it
beside the forward pass, which reads the same arrays, and all that it makes would be kept after all.
"""

from __future__ import annotations

from collections.abc import Iterable

from xla_py.hlo import ops
from xla_py.hlo.indexing import VIEWS
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes.editing import element, make_tuple
from xla_py.passes.for_machine import for_machine
from xla_py.passes.registry import Pass, register
from xla_py.passes.rules import RuleSet
from xla_py.passes.simplify.plumbing import forward_element, forward_operand

_ELEMENTS = RuleSet()
_ELEMENTS.rule(ops.GetTupleElement)(forward_element)
_DROPPING = RuleSet().include(_ELEMENTS)
_DROPPING.rule(ops.OptBarrier)(forward_operand)


@register("drop-barriers")
def drop_barriers(module: Module) -> bool:
    """Removes `opt-barrier`. It runs after CSE, which is what barriers are there to hold back."""
    return _DROPPING.apply(module)


@register("thin-barriers")
@for_machine(Machine)
def thin_barriers(module: Module, machine: Machine) -> bool:
    """As `drop-barriers`, but large arrays that are computed still wait for one another."""
    changed = False
    for computation in module.computations:
        barriers = [node for node in computation if isinstance(node, ops.OptBarrier)]
        if len(barriers) == 1:  # As in a scan's body, it has no other layer to wait for.
            changed |= _DROPPING.apply_to(computation)
        elif barriers:
            for barrier in barriers:
                if barrier.parent and (thin := _thinned(barrier, machine)):
                    computation.replace(barrier, thin)
            _ELEMENTS.apply_to(computation)
            changed = True
    return changed


def keeping_order(passes: Iterable[Pass]) -> list[Pass]:
    """For a pipeline that drops barriers only after fusion."""
    return [thin_barriers if each is drop_barriers else each for each in passes]


def _thinned(barrier: ops.OptBarrier, machine: Machine) -> Instruction | None:
    values = list(barrier.operand.operands) if isinstance(barrier.operand, ops.Tuple) else []
    large = (x for x in values if x.shape.is_array and x.shape.nbytes >= machine.min_waiting_bytes)
    computed = set(filter(_is_computed, large))
    shapes = {value.shape for value in computed}  # The first layer's input looks like a gradient.
    places = [
        i
        for i, value in enumerate(values)
        if value in computed or (isinstance(value, ops.Parameter) and value.shape in shapes)
    ]
    if len(places) < 2:
        return forward_operand(barrier)
    waiting = make_tuple([values[i] for i in places])
    thin = ops.OptBarrier(waiting, shape=waiting.shape)
    for number, place in enumerate(places):
        values[place] = element(thin, number)
    return make_tuple(values)


def _is_computed(value: Instruction) -> bool:
    """Weights and views stay in sight, to be packed once or read in place."""
    while isinstance(value, (*VIEWS, ops.Convert, ops.GetTupleElement)):
        if isinstance(value, ops.Broadcast):
            return False
        value = value.operands[0]
    return not isinstance(value, ops.Parameter | ops.Constant)
