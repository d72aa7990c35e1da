"""Makes and uses up a scan's large stacks row by row, inside it.

A state-space model expands its inputs to the size of its state for every step, scans, and then
contracts the stacked states again. Neither stack need exist.
"""

from __future__ import annotations

import math

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, arrays
from xla_py.hlo.computation import post_order
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes.combiners import operator_of
from xla_py.passes.editing import element, laid_out_as
from xla_py.passes.for_machine import for_machine
from xla_py.passes.inline_calls import unshare_control_flow
from xla_py.passes.loops import carries
from xla_py.passes.loops.induction import trip_count
from xla_py.passes.loops.overwriting import overwritten_rows
from xla_py.passes.loops.state import Loop, loops_in, reads
from xla_py.passes.parts import pricing
from xla_py.passes.parts.batches import Flow
from xla_py.passes.parts.maps import as_map
from xla_py.passes.registry import register
from xla_py.passes.scans.rows import Rows, Work, running_type


@register("fuse-scans")
@for_machine(Machine)
def fuse_scans(module: Module, machine: Machine) -> bool:
    """Moves cheap work into a scan, if that spares storing a large stack of inputs or outputs."""
    nodes = (node for computation in module.computations for node in computation)
    if not any(isinstance(node, ops.While) and _is_large(node, machine) for node in nodes):
        return False
    changed = unshare_control_flow(module)
    for computation in module.computations:
        for loop in loops_in(computation):
            inputs = sorted(loop.invariant_carries())
            moved = [_make_inside(loop, carry, machine) for carry in inputs]
            moved += [_use_inside(loop, stack, machine) for stack in reads(loop.node)]
            if any(moved):
                carries.drop_dead(loop)
            changed |= loop.was_flattened or any(moved)
    return changed


def _is_large(node: Instruction, machine: Machine) -> bool:
    return node.shape.nbytes >= 2 * machine.l2_bytes


def _make_inside(loop: Loop, carry: int, machine: Machine) -> bool:
    stack = loop.inits[carry]
    is_private = _is_large(stack, machine) and len(stack.users) == loop.inits.count(stack) == 1
    if not is_private or not (row := _sole_reader(loop, carry)):
        return False
    cut = [d for d, size in enumerate(row.dims) if size != stack.dims[d]]
    if len(cut) != 1 or row.dims[cut[0]] != 1:
        return False
    work = Work(Rows(stack, cut[0]))
    sources = work.add_sources([work.stack])
    is_thrifty = 2 * sum(x.node.shape.nbytes for x in sources) <= stack.shape.nbytes
    is_made_once = (trip_count(loop.node) or math.inf) <= stack.dims[cut[0]]
    if not (is_thrifty and is_made_once and work.repays(sources, machine)):
        return False
    (made,) = work.in_body(loop, [work.stack], row.starts[cut[0]], {})
    loop.body.replace(row, laid_out_as(made, row.shape))
    return True


def _sole_reader(loop: Loop, carry: int) -> ops.DynamicSlice | None:
    """Of an invariant, if that takes a window of it."""
    seen = [x for state in loop.states for x in reads(state) if x.index == carry]
    if seen != [loop.nexts[carry]] or loop.nexts.count(seen[0]) > 1 or len(seen[0].users) != 2:
        return None
    return next((x for x in seen[0].users if isinstance(x, ops.DynamicSlice)), None)


def _use_inside(loop: Loop, stack: ops.GetTupleElement, machine: Machine) -> bool:
    order = _is_large(stack, machine) and overwritten_rows(loop, stack.index)
    if not order or loop.node.has_side_effect:
        return False
    work = Work(Rows(stack, order.dimension))
    if not (work.add_readers() and (results := [x for x in work if work.is_result(x.node)])):
        return False
    written = {}
    for read in reads(loop.node):
        if (own := overwritten_rows(loop, read.index)) and own.numbers == order.numbers:
            written[Rows(read, own.dimension)] = loop.nexts[read.index].operands[1]
    sources = work.add_sources([x for operands in work.values() for x in operands])
    given = [x for x in sources if x not in written]
    needed = [*(x.node for x in given), *(total.inits[0] for total in work.totals.values())]
    if not work.repays(given, machine) or loop.node in post_order(needed, lambda x: x.operands):
        return False
    if _ends_independence(loop, stack, work, machine):
        return False
    place = loop.nexts[stack.index].operands[2 + order.dimension]
    for rows, row in zip(results, work.in_body(loop, results, place, written), strict=True):
        total = work.totals.get(rows.node)
        old = total or rows.node
        new = _totalled(loop, total, row) if total else _stacked(loop, rows, row, place)
        if old.parent:  # Only work that has moved may have used it.
            loop.outer.replace(old, laid_out_as(new, old.shape))
    return True


def _ends_independence(
    loop: Loop, stack: ops.GetTupleElement, work: Work, machine: Machine
) -> bool:
    """Whether the work joins trips or problems that cores would have taken apart."""
    if work.totals and as_map(loop):
        return True
    flow = Flow(loop, machine)
    for batch in flow.batches() if flow.may_be_split else ():
        d = batch.dimensions.get(flow.state[stack.index])
        if d is not None and pricing.for_batch(flow, batch, ()):
            return not work.keeps_apart(Rows(stack, d))
    return False


def _totalled(loop: Loop, total: ops.Reduce, row: Instruction) -> Instruction:
    """The reduction, after the loop."""
    type, operator = running_type(total), operator_of(total.to_apply)
    assert type and operator
    start = Value(total.inits[0]).astype(type).broadcast_to(total.dims)
    before, carry = loop.add_carry(start.node), len(loop.inits) - 1
    loop.set_next(carry, operator(before, Value(row).reshape(total.dims).astype(type).node))
    return Value(element(loop.node, carry)).astype(total.element_type).node


def _stacked(loop: Loop, rows: Rows, row: Instruction, place: Instruction) -> Instruction:
    """The array, after the loop. Inside, its rows come first, so that each trip writes one run."""
    order = sorted(range(row.shape.rank), key=lambda d: d != rows.dimension)
    blank = arrays.full(row.shape.with_dims([rows.node.dims[d] for d in order]), 0).node
    before, carry = Value(loop.add_carry(blank)), len(loop.inits) - 1
    starts = Rows(blank, 0).starts(place)
    after = arrays.dynamic_update_slice(before, Value(row).transpose(order), starts)
    loop.set_next(carry, after.node)
    return Value(element(loop.node, carry)).transpose(map(order.index, range(len(order)))).node
