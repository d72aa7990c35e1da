"""The cost model. A decision counts what each of its options does, and prices that here.

Prices are in simple vector instructions. *Work* is a price times a number of elements.
"""

from __future__ import annotations

import math

from xla_py.hlo import ops
from xla_py.hlo.index import Axis, Point
from xla_py.hlo.indexing import VIEWS
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import Loops, scatters_columns
from xla_py.hlo.ops.elementwise import MathFunction
from xla_py.hlo.ops.internal import Contract, Transform
from xla_py.machine.description import Machine

LIKELY_TRIPS = 16
"""What is assumed of a loop, when weighing work inside it against work before it."""

_FREE = frozenset({ops.Copy, ops.Iota, ops.BitcastConvert, *VIEWS})

_IN_MATH_FUNCTIONS: dict[type[Instruction], float] = {
    ops.Remainder: 1.1,
    ops.Power: 2.2,  # A logarithm and an exponential.
    ops.Atan2: 2.2,
}


def price(machine: Machine, node: Instruction) -> float:
    """Of one op, on operands that are in registers."""
    op = type(node)
    if op in _FREE:
        return 0
    if op is ops.Divide:
        return machine.division
    if op is ops.Sqrt:
        return machine.square_root
    if op is Transform:
        return machine.transposition
    if op is ops.Gather:
        return machine.lookup
    if op in _IN_MATH_FUNCTIONS or isinstance(node, MathFunction):
        return round(machine.math_function * _IN_MATH_FUNCTIONS.get(op, 1))
    return 1


def multiplications(node: ops.Dot | ops.Convolution) -> int:
    if isinstance(node, ops.Dot):
        return node.shape.size * math.prod(node.lhs.dims[d] for d in node.lhs_contracting_dims)
    features = node.dims[node.dim_labels.output_feature]
    return node.shape.size * node.rhs.shape.size // max(features, 1)


def access(machine: Machine, stride: int | None, lanes: int) -> float:
    """Of one vector in the first cache, whose lanes lie so far apart; None if unevenly."""
    if stride in (0, 1):
        return 1 if stride else 0.5
    if stride is not None and abs(stride) <= machine.max_shuffled_stride:
        return 1 + abs(stride) * 0.75  # A load for each vector that it spans, and the shuffles.
    return 2 + machine.gather_per_lane * lanes


def evaluations(machine: Machine, loops: Loops, point: Point) -> float:
    """How often a nest computes a value that it reads at `point`, hoisting considered."""
    used = frozenset().union(*[index.axes for index in point])
    count, hoisted_over = 1.0, 1
    for axis in loops.axes:
        hoisted_over *= axis.extent
        if axis in used:
            count, hoisted_over = count * hoisted_over, 1
    count *= max(1, hoisted_over / machine.max_hoisted_trips)
    count /= _sharing_rows(machine, loops, used)
    innermost, uneven = loops.innermost, [index for index in point if not index.is_linear]
    is_gathered = bool(uneven) and any(innermost in a.axes for i in uneven for a in i.opaques())
    if (
        uneven and innermost and loops.volume < machine.min_peeling_gain
    ):  # Longer loops split evenly.
        divisions = (d for index in uneven for d in index.divisions() if innermost in d.axes)
        is_gathered |= any(d.divisor < innermost.extent for d in divisions)
    is_scalar = used and hoisted_over >= machine.scalar_penalty
    if is_scalar or is_gathered:
        return count * machine.scalar_penalty
    if isinstance(scatter := loops.leader, ops.Scatter):  # Only a window's row shares a vector.
        window = math.prod(loops.dims[d] for d in scatter.update_window_dims)
        row = 1 if scatters_columns(scatter) else max(1, window)
        return count * max(1, machine.scalar_penalty / row)
    return count


def _sharing_rows(machine: Machine, loops: Loops, used: frozenset[Axis]) -> float:
    """How many of a product's rows use each of its computed columns, while that is in registers."""
    if not isinstance(loops.leader, Contract) or not loops.leader.dims:
        return 1
    columns = loops.axes[loops.leader.shape.rank - 1]
    if columns not in used or columns.extent < machine.lanes or used.isdisjoint(loops.reduced_axes):
        return 1
    rows = max((axis.extent for axis in loops.parallel_axes if axis not in used), default=1)
    # A second tile computes them again, which is still better than a matrix stored wider.
    return rows if machine.sharing_rows > 1 and rows <= 2 * machine.sharing_rows else 1


def computing_ns(machine: Machine, work: float) -> float:
    """On one core."""
    return work / (machine.lanes * machine.instructions_per_ns)


def instructions_ns(machine: Machine, instructions: float) -> float:
    return instructions / machine.instructions_per_ns


def moving_ns(machine: Machine, nbytes: float) -> float:
    """For one core to read or write so much, from wherever that much fits."""
    is_cached = nbytes < machine.uncached_bytes
    return nbytes / (machine.cache_bytes_per_ns if is_cached else machine.memory_bytes_per_ns)


def shared_ns(machine: Machine, nanoseconds: float, blocks: int, cores: int) -> float:
    """For work that takes one core so long, when it is cut into blocks for several."""
    if blocks == 1:
        return nanoseconds
    turns = -(-blocks // cores)
    return machine.fork_ns * (cores > 1) + turns * (nanoseconds / blocks + machine.block_ns)
