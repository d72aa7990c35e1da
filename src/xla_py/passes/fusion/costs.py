"""What it costs to compute an element, in simple vector instructions per lane."""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.hlo import ops
from xla_py.hlo.index import Point
from xla_py.hlo.indexing import INDEXABLE, VIEWS
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import Loops
from xla_py.hlo.ops.elementwise import MathFunction

STORE = 2.5
LOAD = 1.25

NEST_OVERHEAD = 1000
"""Starting one more loop nest, and waiting for its stores."""

_SCALAR_PENALTY = 8
"""How much dearer an element is when it does not share a vector with its neighbours."""

_SHARED_OPERAND = 2.5
"""An operand with other users costs at most this, since it will be stored if it is dear."""

_COSTS: dict[type[Instruction], float] = {
    ops.Sqrt: 5,
    ops.Divide: 4,
    ops.Remainder: 20,
    ops.Power: 40,
    ops.Atan2: 40,
    ops.internal.Lgamma: 150,
    ops.internal.Digamma: 150,
    ops.Gather: 3,
    ops.Copy: 0,
    ops.Iota: 0,
    ops.BitcastConvert: 0,
    **dict.fromkeys(VIEWS, 0),
}


def own_cost(node: Instruction) -> float:
    return _COSTS.get(type(node), 18 if isinstance(node, MathFunction) else 1)


def inlined_costs(order: Sequence[Instruction]) -> dict[Instruction, float]:
    """For each instruction, the cost of one element together with what would be inlined in it."""
    costs: dict[Instruction, float] = {}
    for node in order:
        if not isinstance(node, INDEXABLE) or isinstance(node, ops.Copy):
            costs[node] = 1
        elif isinstance(node, ops.Broadcast):
            costs[node] = 0 if node.operand.shape.size * 8 <= node.shape.size else 1
        elif isinstance(node, ops.Concatenate | ops.Pad):
            costs[node] = 2  # Which operands repeat shows only when it is their turn.
        else:
            operands = node.operands[:1] if isinstance(node, VIEWS) else set(node.operands)
            costs[node] = own_cost(node) + sum(
                costs[o] if len(o.users) == 1 else min(costs[o], _SHARED_OPERAND) for o in operands
            )
    return costs


def evaluations(loops: Loops, point: Point) -> float:
    """How often a nest computes a value that it reads at `point`, hoisting considered."""
    used = frozenset().union(*(index.axes for index in point))
    count, hoisted_over = 1.0, 1
    for axis in loops.axes:
        hoisted_over *= axis.extent
        if axis in used:
            count, hoisted_over = count * hoisted_over, 1
    innermost = next((axis for axis in reversed(loops.axes) if axis.extent > 1), None)
    is_gathered = any(innermost in atom.axes for index in point for atom in index.opaques())
    is_scalar = used and hoisted_over >= _SCALAR_PENALTY
    is_serial = isinstance(loops.leader, ops.Scatter) and not loops.leader.update_window_dims
    return count * _SCALAR_PENALTY if is_scalar or is_gathered or is_serial else count
