"""The loops of a fusion, which its hero decides.

A hero is an op that needs loops of its own, since its elements cannot be computed one by one: a
reduction, a contraction, an update in place. A fusion without one loops over its first output.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.index import ZERO, Axis, Index, Opaque, Point, flatten, unflatten
from xla_py.hlo.indexing import Lookup, Read, at_starts, index_vector_point
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Contract, Prefix, Transform

UPDATES = (ops.DynamicUpdateSlice, ops.Scatter)
HEROES = (ops.Reduce, Contract, Prefix, *UPDATES)


class Write(NamedTuple):
    point: Point
    conditions: tuple[Index, ...] = ()
    """Unless all are at least 0, nothing is written, and the point may lie anywhere."""


class Loops:
    """The iteration space of `leader`, a hero or any other op, and one symbolic point in it."""

    def __init__(self, leader: Instruction) -> None:
        self.leader = leader
        self.dims, self._parallel = _dimensions(leader)
        """The sizes of all loops, in the order that suits the operands."""
        self.parallel_dims = tuple([self.dims[d] for d in self._parallel])
        self.axes, self.point = _axes_and_point(self.dims)
        self.parallel_axes = tuple([self.axes[d] for d in self._parallel])
        self.reduced_axes = tuple([a for d, a in enumerate(self.axes) if d not in self._parallel])
        self.volume = math.prod(self.dims)
        self.innermost = next((axis for axis in reversed(self.axes) if axis.extent > 1), None)

    def move_to(self, position: Index) -> None:
        """Makes the point the one at this row-major position among the parallel loops."""
        point = list(self.point)
        for d, index in zip(self._parallel, unflatten(position, self.parallel_dims), strict=True):
            point[d] = index
        self.point = tuple(point)

    def point_in(self, node: Instruction) -> Point:
        """The point, in an array that has one element for each iteration."""
        if node.dims == self.dims:
            return self.point
        return unflatten(flatten(self.point, self.dims), node.dims)

    def reads(self, hero: Instruction) -> list[Read]:
        """What a hero reads at the point, but for its indices and the arrays that it updates."""
        point = self.point
        match hero:
            case ops.Reduce() | Prefix():
                return [Read(x, point) for x in hero.inputs] + [Read(x, ()) for x in hero.inits]
            case Contract():
                sides = ((hero.lhs, hero.lhs_labels), (hero.rhs, hero.rhs_labels))
                found = [Read(x, tuple(point[label] for label in labels)) for x, labels in sides]
                return found + [Read(x, (ZERO,) * len(x.dims)) for x in hero.operands[2:]]
            case ops.DynamicUpdateSlice():
                return [Read(hero.update, point)]
        assert isinstance(hero, ops.Scatter)
        return [Read(update, point) for update in hero.updates]

    def write(self, hero: Instruction, lookup: Lookup) -> Write:
        """The element of a hero's results that the point contributes to."""
        match hero:
            case ops.Reduce() | Contract():
                return Write(tuple(self.point[d] for d in sorted(self._parallel)))
            case ops.DynamicUpdateSlice():
                return Write(at_starts(hero, self.dims, self.point, lookup))
            case ops.Scatter():
                return _scattered(hero, self.point, lookup)
        return Write(self.point)


@functools.lru_cache(1024)
def _axes_and_point(dims: tuple[int, ...]) -> tuple[tuple[Axis, ...], Point]:
    """Loops of one size share these, so what is worked out for one layer serves the next."""
    axes = tuple(Axis(f"i{d}", size) for d, size in enumerate(dims))
    return axes, tuple(axis.index for axis in axes)


def _dimensions(leader: Instruction) -> tuple[tuple[int, ...], Sequence[int]]:
    """The sizes of the loops, and which of them are parallel, outermost first."""
    match leader:
        case ops.Reduce():
            return leader.operand.dims, leader.kept_dims
        case Prefix():
            dims = leader.operand.dims
            return dims, [d for d in range(len(dims)) if d != leader.dimension]
        case Contract():
            return tuple(leader.label_sizes.values()), leader.loop_order or range(leader.shape.rank)
        case ops.DynamicUpdateSlice():
            dims = leader.update.dims
        case ops.Scatter():
            # Only the first of these are truly parallel.
            dims, apart = leader.updates[0].dims, separate_dims(leader)
            return dims, [*apart, *(d for d in range(len(dims)) if d not in apart)]
        case Transform():  # A block takes whole tiles.
            others = [d for d in range(len(leader.dims)) if d not in leader.dimensions]
            return leader.dims, [*others, *leader.dimensions]
        case _:
            dims = leader.dims
    return dims, range(len(dims))


def colliding_dims(scatter: ops.Scatter) -> list[int]:
    """The dimensions of the updates along which two of them may go to one element."""
    is_after = [d > scatter.index_vector_dim for d in scatter.scatter_indices_batching_dims]
    batching = [d - a for d, a in zip(scatter.scatter_indices_batching_dims, is_after, strict=True)]
    return [d for i, d in enumerate(scatter.update_scatter_dims) if i not in batching]


def scatters_columns(scatter: ops.Scatter) -> bool:
    """Whether no two elements of a window lie in one row of the operand."""
    return scatter.operand.shape.rank - 1 in scatter.inserted_window_dims


def separate_dims(scatter: ops.Scatter) -> list[int]:
    """The dimensions of the updates whose parts never meet, so that threads can share them out."""
    colliding = [] if _sets_distinct_places(scatter) else colliding_dims(scatter)
    windows = zip(scatter.update_window_dims, scatter.window_dims, strict=True)
    shifted = [d for d, target in windows if target in scatter.scatter_dims_to_operand_dims]
    dims = (*scatter.update_scatter_dims, *scatter.update_window_dims)
    return [d for d in dims if d not in colliding + shifted]


def _sets_distinct_places(scatter: ops.Scatter) -> bool:
    """Were that a false promise, some update would still win. A sum would lose terms."""
    combined = scatter.to_apply.root
    return scatter.unique_indices and isinstance(combined, ops.Parameter) and combined.number == 1


def _scattered(node: ops.Scatter, point: Point, lookup: Lookup) -> Write:
    batch = [point[d] for d in node.update_scatter_dims]
    target, slack = [ZERO] * node.operand.shape.rank, [size - 1 for size in node.operand.dims]
    for d, update_dim in zip(node.window_dims, node.update_window_dims, strict=True):
        target[d] = point[update_dim]
        slack[d] = node.operand.dims[d] - node.updates[0].dims[update_dim]
    for d, paired in zip(node.input_batching_dims, node.scatter_indices_batching_dims, strict=True):
        target[d] = index_vector_point(node, batch, 0)[paired]
    conditions: list[Index] = []
    for component, d in enumerate(node.scatter_dims_to_operand_dims):
        at = index_vector_point(node, batch, component)
        # A window that does not fit is dropped whole. These bounds leave an s32 unclamped.
        start = lookup(node.indices, at, -(2**31), max(2**32, slack[d] + 1))
        conditions += (start, slack[d] - start)
        target[d] += _assumed_within(start, slack[d])
    return Write(tuple(target), tuple(conditions))


def _assumed_within(start: Index, high: int) -> Index:
    """What a lookup gave, for use only where it lies in [0, high]."""
    if not start.terms or not high:
        return Index.of(min(max(start.constant, 0), high))
    (atom,) = start.opaques()
    return Index({Opaque(atom.source, 0, high, atom.axes): 1})


def outputs_of(computation: Computation) -> tuple[Instruction, ...]:
    """The arrays that a fused computation yields."""
    root = computation.root
    return root.operands if isinstance(root, ops.Tuple) else (root,)


def hero_of(output: Instruction) -> tuple[Instruction, int] | None:
    """The hero that a fusion's output is a result of, and which of its results."""
    if isinstance(output, ops.GetTupleElement):
        return output.operand, output.index
    return (output, 0) if isinstance(output, HEROES) else None


def loops_of(computation: Computation) -> Loops:
    first = outputs_of(computation)[0]
    return Loops((hero_of(first) or (first, 0))[0])


def updated_operands(hero: Instruction) -> tuple[Instruction, ...]:
    """The operands whose buffers become the hero's results."""
    if isinstance(hero, ops.Scatter):
        return hero.inputs
    return (hero.operand,) if isinstance(hero, ops.DynamicUpdateSlice) else ()
