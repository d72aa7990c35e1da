"""Broadcasts, reshapes and transposes: chains collapse, and broadcasts move after arithmetic.

In the form that these rules leave, a broadcast repeats elements and keeps its operand's dimensions
in order, and a transpose moves elements. Anything that does neither is a reshape.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.computation import post_order
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.passes.constants import filled, full_like
from xla_py.passes.rules import RuleSet

RULES = RuleSet()

Dims = tuple[int, ...]

_LARGEST_REGION = 64
"""A search through arithmetic stops here, which keeps the pass linear."""


class Spread(NamedTuple):
    """A smaller array laid along some dimensions of a result, and repeated along the others."""

    source: Instruction
    axes: Dims
    """The result's dimension for each of the source's, leaving out those of size 1."""

    def to(self, dims: Dims) -> Instruction:
        """The fewest instructions that give the result."""
        source, axes = self
        if list(axes) != sorted(axes):
            order = sorted(range(len(axes)), key=axes.__getitem__)
            source = ops.Transpose(reshaped(source, _squeezed(source.dims)), dimensions=order)
            axes = tuple(sorted(axes))
        if source.shape.size == math.prod(dims):
            return reshaped(source, dims)
        placed = _place_unit_dims(source.dims, axes, dims)
        if placed is None:
            source, placed = reshaped(source, _squeezed(source.dims)), axes
        return ops.Broadcast(source, dimensions=placed, shape=Shape(source.element_type, dims))


def as_spread(node: Instruction) -> Spread | None:
    """Sees a broadcast in `node`; a reshape that only adds dimensions of size 1 is one too."""
    if type(node) is ops.Broadcast:
        source = node.operands[0]
        pairs = zip(node.dimensions, source.shape.dims, strict=True)
        return Spread(source, tuple(axis for axis, size in pairs if size != 1))
    if type(node) is ops.Reshape:
        source = node.operands[0]
        old, new = source.shape.dims, node.shape.dims
        if len(old) < len(new) and _squeezed(old) == _squeezed(new):
            return Spread(source, _long_axes(new))
    return None


def reshaped(node: Instruction, dims: Dims) -> Instruction:
    return node if node.dims == dims else ops.Reshape(node, shape=Shape(node.element_type, dims))


def _squeezed(dims: Dims) -> Dims:
    return tuple(size for size in dims if size != 1)


def _long_axes(dims: Dims) -> Dims:
    return tuple(axis for axis, size in enumerate(dims) if size != 1)


def _place_unit_dims(source_dims: Dims, axes: Dims, dims: Dims) -> Dims | None:
    """Completes `axes`, in order, if each source dimension of size 1 finds one in the result."""
    if len(axes) == len(source_dims):
        return axes
    placed: list[int] = []
    remaining = iter(axes)
    for size in source_dims:
        after = placed[-1] + 1 if placed else 0
        if size != 1:
            placed.append(next(remaining))
        elif 1 in dims[after:]:
            placed.append(dims.index(1, after))
        if not placed or placed[-1] < after:
            return None
    return tuple(placed)


@RULES.rule(ops.Broadcast)
def merge_broadcasts(node: ops.Broadcast) -> Instruction | None:
    source = node.operands[0]
    if not source.shape.dims:
        return None if node.shape.dims else source
    if source.shape.dims == node.shape.dims and list(node.dimensions) == sorted(node.dimensions):
        return source
    if inner := as_spread(source):
        return Spread(inner.source, tuple(node.dimensions[a] for a in inner.axes)).to(node.dims)
    if source.shape.size == node.shape.size or list(node.dimensions) != sorted(node.dimensions):
        spread = as_spread(node)
        return spread and spread.to(node.dims)
    return None


@RULES.rule(ops.Reshape)
def merge_reshapes(node: ops.Reshape) -> Instruction | None:
    source = node.operands[0]
    if source.shape.dims == node.shape.dims:
        return source
    return reshaped(source.operands[0], node.dims) if type(source) is ops.Reshape else None


@RULES.rule(ops.Reshape)
def reshape_before_broadcast(node: ops.Reshape) -> Instruction | None:
    """Holds unless the reshape mixes a dimension that is repeated with one that is not."""
    operand = node.operands[0]
    if type(operand) is not ops.Broadcast or not (spread := as_spread(operand)):
        return None
    if list(spread.axes) != sorted(spread.axes):
        return None
    axes: list[int] = []
    for old, new in _matching_groups(operand.dims, node.dims):
        varying = sum(axis in spread.axes for axis in old)
        if varying == len(old):
            axes += new
        elif varying:
            return None
    source, dims = spread.source, tuple(node.dims[axis] for axis in axes)
    if _squeezed(source.dims) != dims:
        source = reshaped(source, dims)
    return Spread(source, tuple(axes)).to(node.dims)


def _matching_groups(old: Dims, new: Dims) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that a reshape maps onto each other; none has size 1."""
    old_axes, new_axes = iter(_long_axes(old)), iter(_long_axes(new))
    for first in old_axes:
        ours, theirs, our_size, their_size = [first], [], old[first], 1
        while our_size != their_size:
            if their_size < our_size:
                theirs.append(next(new_axes))
                their_size *= new[theirs[-1]]
            else:
                ours.append(next(old_axes))
                our_size *= old[ours[-1]]
        yield ours, theirs


@RULES.rule(ops.Transpose)
def merge_transposes(node: ops.Transpose) -> Instruction | None:
    source, order = node.operands[0], node.dimensions
    moved = [axis for axis in order if source.dims[axis] != 1]
    if type(source) is ops.Transpose:
        return ops.Transpose(source.operand, dimensions=[source.dimensions[d] for d in order])
    if moved == sorted(moved):
        return reshaped(source, node.dims)
    if type(source) is ops.Broadcast and (spread := as_spread(source)):
        return Spread(spread.source, tuple(map(order.index, spread.axes))).to(node.dims)
    return None


@RULES.rule(ops.Transpose)
def cancel_across_arithmetic(node: ops.Transpose) -> Instruction | None:
    """Arithmetic on broadcasts, or on arrays that this turns back, can be done in the new order."""
    order, region, inputs = node.dimensions, [node.operand], set[Instruction]()
    if not isinstance(node.operands[0], ops.Elementwise):
        return None
    for member in region:
        for x in member.operands:
            if isinstance(x, ops.Transpose) and [x.dimensions[d] for d in order] == sorted(order):
                inputs.add(x)
            elif isinstance(x, ops.Broadcast) or not x.dims:
                continue
            elif not isinstance(x, ops.Elementwise) or len(region) > _LARGEST_REGION:
                return None
            elif x not in region:
                region.append(x)
    members = {node, *region}
    is_private = all(
        x.parent and x is not x.parent.root and members >= set(x.users) for x in region
    )
    if not is_private:
        return None
    turned: dict[Instruction, Instruction] = {x: x.operands[0] for x in inputs}
    for x in post_order([node.operand], lambda x: x.operands if x in members else ()):
        if x in members:
            turned[x] = x.clone([turned[y] for y in x.operands], x.shape.with_dims(node.dims))
        elif x not in inputs:
            turned[x] = ops.Transpose(x, dimensions=order) if x.dims else x
    return turned[node.operand]


@RULES.rule(ops.Reverse)
def reverse_less(node: ops.Reverse) -> Instruction | None:
    """Reversing twice does nothing, and nor does reversing along a constant dimension."""
    source, axes = node.operands[0], set(node.dimensions)
    if type(source) is ops.Reverse:
        axes ^= set(source.dimensions)
        source = source.operands[0]
    spread = as_spread(source)
    axes &= set(spread.axes if spread else _long_axes(node.dims))
    if not axes:
        return source
    if source is node.operands[0] and len(axes) == len(node.dimensions):
        return None
    return ops.Reverse(source, dimensions=sorted(axes))


@RULES.rule(ops.Iota)
def iota_of_one(node: ops.Iota) -> Instruction | None:
    return full_like(node, 0) if node.dims[node.iota_dimension] == 1 else None


@RULES.rule(ops.Elementwise)
def compute_before_broadcast(node: Instruction) -> Instruction | None:
    """f(broadcast(x), broadcast(y)) is broadcast(f(x, y)), with each element computed once."""
    dims = node.shape.dims
    if not dims:
        return None
    for operand in node.operands:
        if operand.shape.dims and type(operand) not in (ops.Broadcast, ops.Reshape):
            return None
    spreads = []
    for operand in node.operands:
        if not (spread := as_spread(operand) if operand.shape.dims else Spread(operand, ())):
            return None
        spreads.append(spread)
    axes = tuple(sorted({axis for spread in spreads for axis in spread.axes}))
    small_dims = _common_dims(spreads, axes, dims)
    if len(small_dims) >= len(dims) and math.prod(small_dims) == node.shape.size:
        return None
    if not axes and not small_dims:
        scalar = node.clone([s.source for s in spreads], shape=Shape(node.element_type))
        return filled(scalar, dims)
    renumbered = dict(zip(axes, _long_axes(small_dims), strict=True))
    operands = [
        Spread(source, tuple(renumbered[axis] for axis in own)).to(small_dims)
        for source, own in spreads
    ]
    return Spread(node.clone(operands, shape=Shape(node.element_type, small_dims)), axes).to(dims)


def _common_dims(spreads: Sequence[Spread], axes: Dims, dims: Dims) -> Dims:
    """Where to compute: in the shape of an operand that spans `axes`, which saves reshaping it."""
    spanning = [source.dims for source, own in spreads if own == axes]
    return max(spanning, key=len, default=tuple(dims[axis] for axis in axes))
