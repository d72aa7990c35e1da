"""Custom calls that are notes to the compiler rather than code."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.builder import full
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.targets import ALLOCATIONS, MARKERS
from xla_py.passes.editing import make_tuple
from xla_py.passes.rules import RuleSet

RULES = RuleSet("markers")


@RULES.rule(ops.CustomCall)
def drop_marker(node: ops.CustomCall) -> Instruction | None:
    if node.custom_call_target in ALLOCATIONS:
        return full(node.shape, 0).node
    if node.custom_call_target not in MARKERS:
        return None
    if node.shape.is_tuple and not node.shape.elements:
        return make_tuple([])
    together = make_tuple(node.operands)
    for candidate in (*node.operands[:1], together):
        if candidate.shape == node.shape:
            return candidate
    node.unsupported(
        f'"{node.custom_call_target}" turns {together.shape} into {node.shape}, '
        "which takes several devices"
    )
