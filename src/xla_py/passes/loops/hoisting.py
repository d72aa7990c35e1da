"""Moves work that is the same on every trip to before its loop."""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation, post_order
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Parts, Uninitialized
from xla_py.hlo.types import Kind
from xla_py.passes.editing import element, laid_out_as
from xla_py.passes.fold_constants import is_exact
from xla_py.passes.inline_calls import unshare_control_flow
from xla_py.passes.loops import carries
from xla_py.passes.loops.induction import trip_count
from xla_py.passes.loops.state import (
    Loop,
    SharedInputs,
    assembled,
    leaves,
    loops_in,
    read_index,
    substitute,
)
from xla_py.passes.registry import register

_SMALL_BYTES = 4096
"""A result of this size may be hoisted even if it is larger than what it is made from."""

_CACHED_BYTES, _MANY_OPS, _TABLE_GROWTH = 1 << 20, 8, 32
"""So may a table that stays in cache, if so many ops make it from so much less."""

_SMALL_TABLE_BYTES = 256
"""Looking an element up in this little takes about as long as loading it."""

# These cost nothing inside the kernel that reads them, but hoisted they would be stored.
_VIEWS = (
    ops.AfterAll,
    ops.Broadcast,
    ops.Constant,
    ops.Iota,
    ops.Reshape,
    ops.Reverse,
    ops.Slice,
    ops.Transpose,
    ops.Tuple,
    Uninitialized,
)
# As in unpacking quantised weights, whose point is that fewer bytes are read on every trip.
_FUSED = (ops.Elementwise, ops.Concatenate, ops.Gather)
# These may fail or never end, so they run only if the loop would have run them.
_UNSAFE_TO_SPECULATE = (ops.Call, ops.Conditional, ops.CustomCall, ops.Fusion, ops.While, Parts)


@register("hoist-invariants")
def hoist_invariants(module: Module) -> bool:
    """Hoists loop-invariant work and simplifies nothing else; a `copy` counts as work."""
    changed = unshare_control_flow(module)
    for computation in module.computations:
        for loop in loops_in(computation):
            changed |= loop.was_flattened
            if hoist(loop):
                carries.drop_dead(loop)
                changed = True
        for parts in (node for node in computation if isinstance(node, Parts)):
            inputs = SharedInputs(parts)
            if _hoist_from(inputs, parts.body, surely_runs=True):
                inputs.drop_unread()
                changed = True
    return changed


def hoist(loop: Loop) -> bool:
    runs_at_least_once = bool(trip_count(loop.node))
    from_body = _hoist_from(loop, loop.body, runs_at_least_once)
    return _hoist_from(loop, loop.condition, True) or from_body


def _hoist_from(loop: Loop | SharedInputs, inner: Computation, surely_runs: bool) -> bool:
    state = inner.parameters[0]
    chosen = _choose(inner, _invariant_sources(loop, inner, surely_runs))
    if not chosen:
        return False
    outside = before_loop(loop, inner, chosen)
    values = [leaf for node in chosen for leaf in leaves(outside[node])]
    first = len(loop.inits)
    loop.add_invariants(values)
    parts = (element(state, first + i) for i in range(len(values)))
    for node in chosen:  # Operands come first, so none has died of its users' going.
        substitute(node, assembled(node.shape, parts))
    return True


def invariants_of(loop: Loop) -> set[Instruction]:
    """Of the body, which must run at least once."""
    return set(_invariant_sources(loop, loop.body, True))


def before_loop(
    loop: Loop | SharedInputs, inner: Computation, invariants: Sequence[Instruction]
) -> dict[Instruction, Instruction]:
    """Copies of them, and of what they are made from, for the computation round the loop."""
    state, outside = inner.parameters[0], dict[Instruction, Instruction]()
    for node in post_order(invariants, lambda n: [o for o in n.operands if o is not state]):
        if (index := read_index(node, state)) is not None:
            outside[node] = laid_out_as(loop.inits[index], node.shape)
        else:
            outside[node] = node.clone([outside[operand] for operand in node.operands])
    return outside


def _invariant_sources(
    loop: Loop | SharedInputs, inner: Computation, surely_runs: bool
) -> dict[Instruction, int]:
    """The invariant instructions, each with the bytes that computing it on the spot would read."""
    state, invariant = inner.parameters[0], loop.invariant_carries()
    sources: dict[Instruction, dict[Instruction, int]] = {}
    for node in inner:
        if read_index(node, state) in invariant:
            sources[node] = {node: node.shape.nbytes}
        elif (
            not isinstance(node, ops.Parameter)
            and all(operand in sources for operand in node.operands)
            and not node.has_side_effect
            and not isinstance(node, ops.Collective)  # Every replica must reach it as often.
            and (surely_runs or not isinstance(node, _UNSAFE_TO_SPECULATE))
        ):
            sources[node] = {node: node.shape.nbytes}
            if isinstance(node, _VIEWS + _FUSED) and not isinstance(node, ops.Constant):
                arrays = {x: n for y in node.operands for x, n in sources[y].items() if x.dims}
                read = sum(arrays.values())
                is_merged = read > node.shape.nbytes or len(arrays) > _MANY_OPS
                sources[node] = {node: min(read, node.shape.nbytes)} if is_merged else arrays
    return {node: sum(arrays.values()) for node, arrays in sources.items()}


def _choose(inner: Computation, sources: dict[Instruction, int]) -> list[Instruction]:
    """The invariant values to carry into the loop; what only they need goes with them."""
    state = inner.parameters[0]
    leaving: set[Instruction] = set()
    pieces: set[Instruction] = set()
    """Of a concatenate that stays: each is no larger than their source, but together they are."""
    chosen = []
    for node in reversed(sources):
        if read_index(node, state) is not None:
            continue
        if node is not inner.root and all(user in leaving for user in node.users):
            leaving.add(node)
        elif _is_cheaper_in_place(node, sources[node] - (node in pieces)):
            if node in pieces or isinstance(node, ops.Concatenate):
                pieces.update(node.operands)
        else:
            leaving.add(node)
            chosen.append(node)
    return chosen[::-1]


def _is_cheaper_in_place(node: Instruction, bytes_read: int) -> bool:
    if isinstance(node, _VIEWS):
        return True
    if isinstance(node, ops.Bitcast):  # It stays beside the custom call that needs it.
        return node.element_type.kind is Kind.COMPLEX or not node.shape.is_row_major
    grows = node.shape.nbytes > max(bytes_read, _SMALL_BYTES)
    if not grows or not isinstance(node, _FUSED):
        return False
    if isinstance(node, ops.Gather):
        return node.operand.shape.nbytes <= _SMALL_TABLE_BYTES
    is_cheap = isinstance(node, ops.Concatenate) or is_exact(node)
    return is_cheap and not _is_dear_table(node, bytes_read)


def _is_dear_table(node: Instruction, bytes_read: int) -> bool:
    if not _TABLE_GROWTH * bytes_read <= node.shape.nbytes <= _CACHED_BYTES:
        return False
    steps = [node]
    for step in steps:
        operands = dict.fromkeys(step.operands)
        steps += (x for x in operands if isinstance(x, ops.Elementwise) and x not in steps)
        if len(steps) >= _MANY_OPS:
            return True
    return False
