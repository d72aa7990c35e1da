"""Runs a loop over a batch of independent problems as one loop for each part of the batch.

Each core then makes all the trips of its own parts, with no fork between them and with the state
in its own cache. A part whose problems have all finished stops early. If the trips themselves are
independent, they are the batch.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xla_py.hlo import ops
from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes.for_machine import for_machine
from xla_py.passes.inline_calls import unshare_control_flow
from xla_py.passes.loops.state import Loop, loops_in
from xla_py.passes.parts import pricing
from xla_py.passes.parts.batches import Flow
from xla_py.passes.parts.cutting import Stacks, split_batch
from xla_py.passes.parts.maps import as_map, split_map
from xla_py.passes.parts.pricing import Split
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
            if isinstance(node, ops.While) and node.users and _split(Loop(node), stacks, machine):
                was_split = True
            elif isinstance(node, ops.While | ops.Conditional):
                queue += node.callees
    if was_split:
        _flatten_loops(module)
    return changed or was_split


def _split(loop: Loop, stacks: Stacks, machine: Machine) -> bool:
    flow = Flow(loop, machine)
    if not flow.may_be_split:
        return False
    ways: list[tuple[Split, Callable[[Split], None]]] = []
    if (found := as_map(loop)) and (split := pricing.for_trips(flow, found.dimensions)):
        ways.append((split, partial(split_map, loop, found)))
    for batch in flow.batches():
        if split := pricing.for_batch(flow, batch, stacks.sizes_for(loop.inits, batch.size)):
            ways.append((split, partial(split_batch, flow, batch, stacks=stacks)))
    if ways:
        split, apply = min(ways, key=lambda way: way[0].nanoseconds)
        apply(split)
    return bool(ways)


def _flatten_loops(module: Module) -> bool:
    loops = [loop for computation in module.computations for loop in loops_in(computation)]
    return any(loop.was_flattened for loop in loops)
