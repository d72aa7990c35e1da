"""Which elements of its operands an op reads for one element of its result.

Fusion composes these maps to see what inlining would cost, and lowering to build the code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.index import ZERO, Axis, Index, Opaque, Point, flatten, unflatten
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Transform, Windows

Lookup = Callable[[Instruction, Point, int, int], Index]
"""An element of an integer array, clamped to [low, high], as an index."""


class Read(NamedTuple):
    operand: Instruction
    point: Point
    conditions: tuple[Index, ...] = ()
    """For `pad` and `concatenate`: the value is that of the first read whose conditions are all at
    least 0. Where they are not, `point` may lie outside the operand."""


def symbolic_lookup(array: Instruction, point: Point, low: int, high: int) -> Index:
    """The `Lookup` of an analysis, which emits no code."""
    axes = frozenset().union(*(index.axes for index in point))
    return Index({Opaque((array, point), low, high, axes): 1})


def reads(node: Instruction, point: Point, lookup: Lookup) -> Sequence[Read]:
    """What `node[point]` is made from. It must be indexable."""
    if rule := _RULES.get(type(node)):
        return rule(node, point, lookup)
    if type(node) is Transform:
        return _transform(node, point)
    return [Read(operand, point) for operand in node.operands]


def _broadcast(node: ops.Broadcast, point: Point, _: Lookup) -> list[Read]:
    return [Read(node.operand, _inside(node.operand, [point[d] for d in node.dimensions]))]


def _reshape(node: ops.Reshape, point: Point, _: Lookup) -> list[Read]:
    return [Read(node.operands[0], reshaped_point(point, node.dims, node.operands[0].dims))]


def reshaped_point(point: Point, dims: tuple[int, ...], old: tuple[int, ...]) -> Point:
    """The same element's point in an array whose dimensions are `old`."""
    for index, size in zip(point, dims, strict=True):
        if index.low < 0 or index.high >= size:
            return unflatten(flatten(point, dims), old)
    source: list[Index] = []
    for ours, theirs in _runs(dims, old):
        parts = point[ours]
        position = parts[0] if len(parts) == 1 else flatten(parts, dims[ours])
        source += (position,) if len(theirs) == 1 else unflatten(position, theirs)
    return tuple(source)


@functools.lru_cache(4096)
def _runs(new: tuple[int, ...], old: tuple[int, ...]) -> list[tuple[slice, tuple[int, ...]]]:
    """The shortest runs of new dimensions, each with the old ones that hold as many elements."""
    runs, i, j = [], 0, 0
    while j < len(old):
        first, first_old, size, old_size = i, j, 1, old[j]
        j += 1
        while size != old_size:
            if size < old_size:
                size, i = size * new[i], i + 1
            else:
                old_size, j = old_size * old[j], j + 1
        runs.append((slice(first, i), old[first_old:j]))
    return runs


def _transpose(node: ops.Transpose, point: Point, _: Lookup) -> list[Read]:
    return [Read(node.operand, tuple([point[node.dimensions.index(d)] for d in range(len(point))]))]


def _reverse(node: ops.Reverse, point: Point, _: Lookup) -> list[Read]:
    flipped = (node.dims[d] - 1 - i if d in node.dimensions else i for d, i in enumerate(point))
    return [Read(node.operand, tuple(flipped))]


def _slice(node: ops.Slice, point: Point, _: Lookup) -> list[Read]:
    moved = (i * s.stride + s.start for i, s in zip(point, node.slice, strict=True))
    return [Read(node.operand, tuple(moved))]


def _windows(node: Windows, point: Point, _: Lookup) -> list[Read]:
    parts = zip(point, point[len(node.window) :], node.window, strict=False)
    return [Read(node.operand, tuple([p * w.stride + t * w.window_dilation for p, t, w in parts]))]


def _transform(node: Transform, point: Point) -> list[Read]:
    """One read stands for the whole tile."""
    axes = tile_axes(node)
    return [
        Read(node.operand, tuple(axes[d].index if d in axes else x for d, x in enumerate(point)))
    ]


def tile_axes(node: Transform) -> dict[int, Axis]:
    """Those that run over the tile that it reads, by their dimensions."""
    return {d: _tile_axis(d, node.operand.dims[d]) for d in sorted(node.dimensions)}


@functools.lru_cache(64)
def _tile_axis(dimension: int, size: int) -> Axis:
    return Axis(f"j{dimension}", size)


def _pad(node: ops.Pad, point: Point, _: Lookup) -> list[Read]:
    padding = Read(node.padding_value, ())
    source: list[Index] = []
    conditions: list[Index] = []
    for index, size, pad in zip(point, node.operand.dims, node.padding, strict=True):
        index, step = index - pad.low, pad.interior + 1
        source.append(index // step)
        conditions += (index, (size - 1) * step - index, index % step * -1)
    if not node.operand.shape.size or any(condition.high < 0 for condition in conditions):
        return [padding]
    undecided = tuple(condition for condition in conditions if condition.low < 0)
    inside = Read(node.operand, _inside(node.operand, source), undecided)
    return [inside, padding] if undecided else [inside]


def _concatenate(node: ops.Concatenate, point: Point, _: Lookup) -> list[Read]:
    d, start, found = node.dimension, 0, []
    for operand in node.operands:
        size = operand.dims[d]
        if size and point[d].low < start + size and point[d].high >= start:
            source = _inside(operand, (*point[:d], point[d] - start, *point[d + 1 :]))
            found.append(Read(operand, source, (start + size - 1 - point[d],)))
        start += size
    # A point outside the array, which an enclosing pad discards, can have any value.
    return found or [Read(max(node.operands, key=lambda o: o.dims[d]), (ZERO,) * len(point))]


def _dynamic_slice(node: ops.DynamicSlice, point: Point, lookup: Lookup) -> list[Read]:
    return [Read(node.operand, at_starts(node, node.dims, point, lookup))]


def at_starts(
    node: ops.DynamicSlice | ops.DynamicUpdateSlice,
    sizes: Sequence[int],
    point: Point,
    lookup: Lookup,
) -> Point:
    """A point of a window, moved to where the op's clamped start indices put the window."""
    moved = []
    for index, start, size, whole in zip(point, node.starts, sizes, node.operand.dims, strict=True):
        moved.append(index + lookup(start, (), 0, whole - size) if whole > size else index)
    return tuple(moved)


def _gather(node: ops.Gather, point: Point, lookup: Lookup) -> list[Read]:
    batch = [point[d] for d in node.batch_dims]
    source = [ZERO] * node.operand.shape.rank
    for d, offset_dim in zip(node.window_dims, node.offset_dims, strict=True):
        source[d] = point[offset_dim]
    for d, paired in zip(node.operand_batching_dims, node.start_indices_batching_dims, strict=True):
        source[d] = index_vector_point(node, batch, 0)[paired]
    for component, d in enumerate(node.start_index_map):
        if slack := node.operand.dims[d] - node.slice_sizes[d]:
            source[d] += lookup(node.indices, index_vector_point(node, batch, component), 0, slack)
    return [Read(node.operand, tuple(source))]


def index_vector_point(
    node: ops.Gather | ops.Scatter, batch: Sequence[Index], component: int
) -> Point:
    """Where the indices array holds one component of one index vector."""
    d = node.index_vector_dim
    if d == node.indices.shape.rank:
        return tuple(batch)
    return (*batch[:d], Index.of(component), *batch[d:])


def _inside(operand: Instruction, point: Sequence[Index]) -> Point:
    """The only index into a dimension of size 1 is 0."""
    return tuple([ZERO if n == 1 else i for n, i in zip(operand.dims, point, strict=True)])


_RULES: dict[type[Instruction], Callable[[Any, Point, Lookup], Sequence[Read]]] = {
    ops.Broadcast: _broadcast,
    ops.Reshape: _reshape,
    ops.Transpose: _transpose,
    ops.Reverse: _reverse,
    ops.Slice: _slice,
    Windows: _windows,
    ops.Pad: _pad,
    ops.Concatenate: _concatenate,
    ops.DynamicSlice: _dynamic_slice,
    ops.Gather: _gather,
}

VIEWS = (
    ops.Broadcast,
    ops.Reshape,
    ops.Transpose,
    ops.Reverse,
    ops.Slice,
    Windows,
    ops.DynamicSlice,
)
"""Ops that only change the index at which their operand is read."""

MOVES = (*_RULES, ops.Copy)
"""Ops whose every element is an element of an operand."""

_OTHERS_INDEXABLE = frozenset((*MOVES, ops.BitcastConvert, ops.Iota, Transform))


def behind_views(
    view: Instruction, *others: type[Instruction]
) -> tuple[list[Axis], Instruction, Point]:
    """An axis for each of its dimensions; and what it reads there, through these other ops too."""
    axes = [Axis(f"i{d}", size) for d, size in enumerate(view.dims)]
    node, point = view, tuple(axis.index for axis in axes)
    while isinstance(node, (*VIEWS, *others)):
        node, point, _ = reads(node, point, symbolic_lookup)[0]
    return axes, node, point


def is_indexable(node: Instruction) -> bool:
    """Whether its elements can be computed one at a time, wherever they are needed."""
    return type(node) in _OTHERS_INDEXABLE or isinstance(node, ops.Elementwise)
