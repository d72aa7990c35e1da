"""Products whose operands are known to repeat, to mirror each other, or to be mostly zero."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.types import Kind
from xla_py.machine import Machine, costs
from xla_py.passes import simplify
from xla_py.passes.for_machine import for_machine
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet
from xla_py.passes.sparing.one_hot import by_index
from xla_py.passes.sparing.repeats import before_repeating
from xla_py.passes.sparing.symmetry import in_mirrored_blocks

RULES = RuleSet()


@register("spare-multiplications")
@for_machine(Machine)
def spare_multiplications(module: Module, machine: Machine) -> bool:
    """Leaves out of large dots the multiplications whose results are known without them."""
    return simplify.rewrite_and_simplify(module, RULES.on(machine))


@RULES.rule(ops.Dot, takes_machine=True)
def spare(node: ops.Dot, machine: Machine) -> Instruction | None:
    if costs.multiplications(node) <= machine.min_spared_multiplications or node.algorithm:
        return None
    is_plain = node.element_type.kind is Kind.FLOAT and not node.lhs_batch_dims
    ways = (by_index, before_repeating) if is_plain else ()
    return next(filter(None, (way(node, machine) for way in (*ways, in_mirrored_blocks))), None)
