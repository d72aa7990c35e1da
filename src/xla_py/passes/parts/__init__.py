"""Runs a loop over a batch of independent problems as one loop for each part of the batch.

Each core then makes all the trips of its own parts, with no fork between them and with the state
in its own cache. A part whose problems have all finished stops early.
"""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes.for_machine import for_machine
from xla_py.passes.inline_calls import unshare_control_flow
from xla_py.passes.loops.state import Loop, loops_in
from xla_py.passes.parts.batches import Flow
from xla_py.passes.parts.cutting import Stacks, split
from xla_py.passes.parts.pricing import best_split
from xla_py.passes.registry import register


@register("split-batched-loops")
@for_machine(Machine)
def split_batched_loops(module: Module, machine: Machine) -> bool:
    """Turns the outermost loops that gain from it into `parts`."""
    if not any(isinstance(node, ops.While) for each in module.computations for node in each):
        return False
    changed = unshare_control_flow(module)
    changed |= _flatten_loops(module)
    queue, stacks, was_split = [module.entry], Stacks(), False
    for computation in queue:
        for node in computation:
            if isinstance(node, ops.While) and node.users:
                flow = Flow(Loop(node), machine)
                if chosen := best_split(flow, stacks.sizes_for(flow.loop.inits)):
                    split(flow, chosen, stacks)
                    was_split = True
                    continue
            if isinstance(node, ops.While | ops.Conditional):
                queue += node.callees
    if was_split:
        _flatten_loops(module)
    return changed or was_split


def _flatten_loops(module: Module) -> bool:
    loops = [loop for computation in module.computations for loop in loops_in(computation)]
    return any(loop.was_flattened for loop in loops)
