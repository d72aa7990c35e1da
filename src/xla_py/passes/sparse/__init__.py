"""In a loop, an update costs the size of the update, even when whole arrays are written round it.

The gradient of `table[i]` is a row in an array of zeros, which each trip adds to a total. A batched
condition or `while` selects between an array and its update. Both would be quadratic.
"""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes import simplify
from xla_py.passes.for_machine import for_machine
from xla_py.passes.fusion.outlining import control_flow_computations
from xla_py.passes.loops import simplify_loops
from xla_py.passes.loops.state import loops_in
from xla_py.passes.registry import register
from xla_py.passes.sparse.sinking import sink
from xla_py.passes.sparse.stacks import scan_in_place, update_in_stacks
from xla_py.passes.sparse.totals import add_in_place


@register("sink-into-updates")
@for_machine(Machine)
def sink_into_updates(module: Module, machine: Machine) -> bool:
    """Moves elementwise work on a mostly constant, or mostly unchanged, array into its updates."""
    changed = {}
    computations = control_flow_computations(module)
    for loop in (loop for computation in computations for loop in loops_in(computation)):
        if scan_in_place(loop, machine) or loop.was_flattened:
            changed[loop.body] = True
    for computation in computations:
        if update_in_stacks(computation, machine):
            changed[computation] = True
        for node in computation if computation is not module.entry else ():
            is_live = node.parent is not None and isinstance(node, ops.Elementwise)
            if is_live and (new := sink(node, machine)):
                computation.replace(node, new)
                changed[computation] = True
        for loop in loops_in(computation):
            if add_in_place(loop, machine):
                changed[loop.body] = True
    for computation in changed:
        simplify.RULES.apply_to(computation)
    if changed:
        simplify_loops(module)  # It takes the branches that constants decide.
    return bool(changed)
