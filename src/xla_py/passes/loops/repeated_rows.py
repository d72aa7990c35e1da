"""Stacks whose rows are all one array.

A scan's forward pass saves on every trip what its backward pass needs, even a weight that it only
put together, as Flax's LSTM does.
"""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.passes.editing import laid_out_as
from xla_py.passes.loops.overwriting import overwritten_rows
from xla_py.passes.loops.state import Loop, read_index, reads


def skip_stacking(loop: Loop) -> bool:
    """After the loop, a stack of an invariant is a broadcast of it."""
    changed, invariant = False, loop.invariant_carries()
    for read in reads(loop.node):
        write = loop.nexts[read.index]
        if type(write) is not ops.DynamicUpdateSlice or type(write.update) is not ops.Reshape:
            continue
        source = read_index(write.update.operand, loop.states[1])
        if source in invariant and (rows := overwritten_rows(loop, read.index)):
            others = [d for d in range(read.shape.rank) if d != rows.dimension]
            shape = read.shape.with_dims([read.dims[d] for d in others])
            row = ops.Reshape(loop.inits[source], shape=shape)
            loop.outer.replace(read, ops.Broadcast(row, dimensions=others, shape=read.shape))
            changed = True
    return changed


def skip_slicing(loop: Loop) -> bool:
    """A trip that takes some rows of a broadcast gets what was broadcast."""
    changed, invariant = False, loop.invariant_carries()
    for read in reads(loop.states[1]):
        init = loop.inits[read.index]
        if read.index not in invariant or type(init) is not ops.Broadcast or not init.dimensions:
            continue
        for user in list(read.users):
            is_window = type(user) is ops.DynamicSlice and user.operand is read
            if is_window and all(user.dims[d] == read.dims[d] for d in init.dimensions):
                rows = init.clone([loop.add_carry(init.operand)], user.shape)
                loop.body.replace(user, laid_out_as(rows, user.shape))
                changed = True
    return changed
