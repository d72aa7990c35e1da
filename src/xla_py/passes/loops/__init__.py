"""Clean-ups of `while` and `conditional`."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module
from xla_py.passes import simplify
from xla_py.passes.inline_calls import CONTROL_FLOW, inline_calls, inline_into, unshare_control_flow
from xla_py.passes.loops import carries, repeated_rows, unrolling
from xla_py.passes.loops.hoisting import hoist, hoist_invariants
from xla_py.passes.loops.induction import Range, induction_ranges, trip_count
from xla_py.passes.loops.state import Loop, loops_in
from xla_py.passes.registry import register

__all__ = ["Range", "hoist_invariants", "induction_ranges", "simplify_loops", "trip_count"]


@register("simplify-loops")
def simplify_loops(module: Module) -> bool:
    """Shrinks loop state, unrolls short loops, resolves known branches and hoists invariants."""
    if not any(isinstance(node, CONTROL_FLOW) for c in module.computations for node in c):
        return False
    changed = unshare_control_flow(module)
    if _push_knowledge_inwards(module.entry):
        changed = True
        # What had side effects became a call, and unrolled code may repeat a callee.
        if any(isinstance(node, ops.Call) for c in module.computations for node in c):
            inline_calls(module)
    changed |= _pull_work_outwards(module)
    return changed


@register("unroll-callees")
def unroll_callees(module: Module) -> bool:
    """Unrolls a function's short loops before it is inlined: each random draw calls one such."""
    changed = False
    nodes = (node for computation in module.computations for node in computation)
    for callee in dict.fromkeys(node.to_apply for node in nodes if type(node) is ops.Call):
        loops = [node for node in callee if isinstance(node, ops.While)]
        if not loops or callee.has_side_effect:
            continue
        for loop in loops:
            changed |= inline_into(loop.body) | inline_into(loop.condition)
        if all(map(unrolling.can_remove, loops)):
            changed |= _unroll(callee)
    return changed


def _unroll(computation: Computation) -> bool:
    return simplify.StaticRules().include(unrolling.RULES, simplify.RULES).apply_to(computation)


def _push_knowledge_inwards(entry: Computation) -> bool:
    """Callers first: a constant that enters an outer loop may decide an inner one."""
    changed = False
    queue, seen = [entry], {entry}
    for computation in queue:
        if not any(isinstance(node, CONTROL_FLOW) for node in computation):
            continue
        touched = False
        for loop in loops_in(computation):
            touched |= _tidy(loop)
        nodes = [node for node in computation if isinstance(node, CONTROL_FLOW)]
        if touched or any(map(unrolling.can_remove, nodes)):
            changed |= _unroll(computation) or touched
        for node in computation:
            if isinstance(node, (*CONTROL_FLOW, ops.Call)):
                queue += (callee for callee in node.callees if callee not in seen)
                seen.update(node.callees)
    return changed


def _pull_work_outwards(module: Module) -> bool:
    """Callees first: what leaves an inner loop may leave the outer one too."""
    changed = False
    for computation in module.computations:
        touched = False
        for loop in loops_in(computation):
            touched |= _tidy(loop)
            if loop.node.parent is not None and _hoist_and_unstack(loop):
                touched = True
        if touched:
            simplify.RULES.apply_to(computation)
            changed = True
    return changed


def _hoist_and_unstack(loop: Loop) -> bool:
    if changed := repeated_rows.skip_slicing(loop):
        simplify.RULES.apply_to(loop.body)
    changed |= hoist(loop)
    changed |= repeated_rows.skip_stacking(loop)
    if changed and loop.node.parent is not None:
        carries.drop_dead(loop)
    return changed


def _tidy(loop: Loop) -> bool:
    changed = loop.was_flattened
    if carries.sink_constants(loop):
        simplify.RULES.apply_to(loop.body)
        simplify.RULES.apply_to(loop.condition)
        changed = True
    changed |= carries.bypass_invariants(loop)
    return (loop.node.parent is not None and carries.drop_dead(loop)) or changed
