"""Wide concatenates as a row of updates, each a kernel of bounded size."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Uninitialized
from xla_py.hlo.types import ElementType
from xla_py.machine import Machine
from xla_py.passes.constants import constant
from xla_py.passes.for_machine import for_machine
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet

RULES = RuleSet()


@register("split-concatenates")
@for_machine(Machine)
def split_concatenates(module: Module, machine: Machine) -> bool:
    """Writes a concatenate of many pieces in place, a group at a time."""
    return RULES.on(machine).apply(module)


@RULES.rule(ops.Concatenate, takes_machine=True)
def write_in_groups(node: ops.Concatenate, machine: Machine) -> Instruction | None:
    # It leaves room in a kernel for what is fused with it; a group is cheaper still to compile.
    most, length = -(-machine.max_kernel_arrays // 2), -(-machine.max_kernel_arrays // 8)
    if len(node.operands) <= most:
        return None
    result: Instruction = Uninitialized(shape=node.shape)
    starts = [constant(0, ElementType.S64)] * len(node.dims)
    offset = 0
    for first in range(0, len(node.operands), length):
        group = ops.Concatenate(*node.operands[first : first + length], dimensions=node.dimensions)
        starts[node.dimension] = constant(offset, ElementType.S64)
        result = ops.DynamicUpdateSlice(result, group, *starts)
        offset += group.dims[node.dimension]
    return result
