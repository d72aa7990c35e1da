"""Ops that read or write at positions known only at run time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from xla_py.hlo.attributes import Syntax, attribute
from xla_py.hlo.computation import Computation
from xla_py.hlo.dimensions import (
    DimensionRule,
    Dimensions,
    Role,
    dimension,
    kept,
    resized,
    whole,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import Caller, pack
from xla_py.hlo.ops.elementwise import Add, And, Maximum, Minimum, Multiply, Or, Subtract, Xor
from xla_py.hlo.ops.reduction import is_sum, sole_op
from xla_py.hlo.reference import conversion, gathering, windows
from xla_py.hlo.reference.calling import Evaluator
from xla_py.hlo.shape import UNBOUNDED, Shape
from xla_py.hlo.types import Array, ElementType, Kind


class _AtStarts(Instruction):
    """An op on a window whose starts, one scalar per dimension, are clamped to fit."""

    operand = Operand(0)
    _first_start: ClassVar[int]

    @property
    def has_start_vector(self) -> bool:
        """Whether the starts come as one vector, an older form that XLA still takes."""
        last = self.operands[-1]
        return len(self.operands) == self._first_start + 1 and len(last.dims) == 1

    @property
    def starts(self) -> tuple[Instruction, ...]:
        if self.has_start_vector:
            self.unsupported("its starts are one vector", "run dynamic-index-splitter first")
        return self.operands[self._first_start :]

    def _check_window(self, what: str, sizes: Sequence[int]) -> None:
        rank = checks.array(self, self.operand).rank
        if self.has_start_vector:
            vector = self.operands[-1]
            element_type = checks.array(self, vector, Kind.INTEGER).element_type
            checks.operand_is(self, "a vector of starts", vector, Shape(element_type, (rank,)))
            if vector.shape.dynamic:
                self.fail(f"the number of starts cannot vary, but {checks.describe(vector)}")
        else:
            starts = self.starts
            checks.one_per_dimension(self, "the list of starts", starts, self.operand)
            for start in starts:
                if checks.array(self, start, Kind.INTEGER).dims:
                    self.fail(f"each start must be a scalar, but {checks.describe(start)}")
                checks.same_type(self, starts[0], start)
        _check_fits(self, what, sizes, self.operand)

    def _window(self, x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> Array:
        if self.has_start_vector:
            starts = [np.asarray(start) for start in starts[0]]
        return gathering.clamped_window(x, starts, sizes)


def _under_window(operand: Instruction, sizes: Sequence[int]) -> tuple[Dimensions, Dimensions]:
    """An array's dimensions and a window's. Where a window covers all, it cannot move."""
    partial = [d for d, size in enumerate(sizes) if size != operand.dims[d]]
    dims = kept(operand.dims, but=partial)
    return dims, resized(dims, sizes, partial)


def _sizes_on_part(sizes: Sequence[int], array: Instruction, part: Instruction) -> tuple[int, ...]:
    """A window covers the part wherever it covered the array."""
    triples = zip(sizes, array.dims, part.dims, strict=True)
    return tuple(new if size == old else size for size, old, new in triples)


def _check_fits(node: Instruction, what: str, sizes: Sequence[int], operand: Instruction) -> None:
    checks.one_per_dimension(node, what, sizes, operand)
    for size, bound in zip(sizes, operand.dims, strict=True):
        if size < 0 or size > bound != UNBOUNDED:
            node.fail(f"{what} {checks.braces(sizes)} does not fit: {checks.describe(operand)}")


class DynamicSlice(_AtStarts, opcode="dynamic-slice"):
    _first_start = 1
    dynamic_slice_sizes: tuple[int, ...] = attribute(Syntax.INTS)

    def infer_shape(self) -> Shape:
        checks.at_least(self, 1)
        sizes, shape = self.dynamic_slice_sizes, self.operand.shape
        self._check_window("dynamic_slice_sizes", sizes)
        whole = tuple(d for d in shape.dynamic if sizes[d] == shape.dims[d] > 1)
        return Shape(shape.element_type, sizes, None, whole)

    def dimension_rule(self) -> DimensionRule:
        dims, window = _under_window(self.operand, self.dynamic_slice_sizes)
        return DimensionRule([dims, *(whole(x.dims) for x in self.operands[1:])], [window])

    def on_parts(self, operands: Sequence[Instruction], shape: Shape) -> Self:
        sizes = _sizes_on_part(self.dynamic_slice_sizes, self.operand, operands[0])
        return self.clone(operands, shape, dynamic_slice_sizes=sizes)

    def evaluate(self, *operands: Any) -> Array:
        return self._window(operands[0], operands[1:], self.dynamic_slice_sizes)


class DynamicUpdateSlice(_AtStarts, opcode="dynamic-update-slice"):
    _first_start = 2
    update = Operand(1)

    def infer_shape(self) -> Shape:
        checks.at_least(self, 2)
        checks.same_type(self, self.operand, self.update)
        self._check_window("the update", [max(size, 0) for size in self.update.dims])
        return self.operand.shape.without_layouts()

    def dimension_rule(self) -> DimensionRule:
        dims, window = _under_window(self.operand, self.update.dims)
        return DimensionRule([dims, window, *(whole(x.dims) for x in self.operands[2:])], [dims])

    def evaluate(self, *operands: Any) -> Array:
        x, update, *starts = operands
        result = np.array(x)
        window = self._window(result, starts, update.shape)
        window[...] = windows.cut(update, map(slice, window.shape))
        return result


def _check_index_map(
    node: Gather | Scatter, keys: tuple[str, str, str, str]
) -> list[checks.Extent]:
    """Checks how indices address the operand; gives the extents that enumerate the indices.

    `keys` name the attributes for: the operand dimensions that an index vector addresses, those
    that windows leave out, and the batching dimensions of the operand and of the indices.
    """
    index_map, collapsed, operand_batch, indices_batch = (getattr(node, key) for key in keys)
    operand, indices, vector_dim = node.operand, node.indices, node.index_vector_dim
    rank = checks.array(node, indices, Kind.INTEGER).rank
    if not 0 <= vector_dim <= rank:
        node.fail(f"index_vector_dim={vector_dim} is out of range: {checks.describe(indices)}")
    length = indices.dims[vector_dim] if vector_dim < rank else 1
    if not checks.same_size(length, len(index_map)):
        node.fail(f"index vectors have {length} entries, but {keys[0]} has {len(index_map)}")
    checks.sorted_dimensions(node, keys[1], collapsed, operand)
    checks.dimensions(node, f"{keys[0]} and {keys[2]}", index_map + operand_batch, operand)
    checks.dimensions(node, f"{keys[1]} and {keys[2]}", collapsed + operand_batch, operand)
    checks.dimensions(node, keys[3], indices_batch, indices)
    if vector_dim in indices_batch:
        node.fail(f"{keys[3]} cannot include index_vector_dim, which is {vector_dim}")
    ours, theirs = (
        [operand.dims[d] for d in operand_batch],
        [indices.dims[d] for d in indices_batch],
    )
    if not checks.same_dims(ours, theirs):
        node.fail(
            f"{keys[2]} and {keys[3]} must have equal sizes, "
            f"but have {checks.braces(ours)} and {checks.braces(theirs)}"
        )
    return checks.extents(indices.shape, checks.other_dims(rank, (vector_dim,)))


def _index_dimensions(
    node: Gather | Scatter, dims: Dimensions, pairs: Iterable[tuple[int, int]], role: Role
) -> tuple[Dimensions, Dimensions, Dimensions]:
    """The operand's `dims`, now batched; those of the indices; and those that count vectors."""
    operand = list(dims)
    indices = [
        dimension(size, Role.WHOLE if d == node.index_vector_dim else role)
        for d, size in enumerate(node.indices.dims)
    ]
    for d, paired in pairs:
        operand[d] = indices[paired] = dimension(node.operand.dims[d], Role.BATCHED)
    return operand, indices, [dim for d, dim in enumerate(indices) if d != node.index_vector_dim]


def _interleaved(batch: Dimensions, window: Dimensions, positions: Sequence[int]) -> Dimensions:
    dims = list(batch)
    for position, dim in zip(positions, window, strict=True):
        dims.insert(position, dim)
    return dims


class Gather(Instruction, opcode="gather"):
    """One window of the operand for each index vector, whose entries are clamped to fit."""

    arity = 2
    operand = Operand(0)
    indices = Operand(1)
    offset_dims: tuple[int, ...] = attribute(Syntax.INTS)
    collapsed_slice_dims: tuple[int, ...] = attribute(Syntax.INTS)
    start_index_map: tuple[int, ...] = attribute(Syntax.INTS)
    operand_batching_dims: tuple[int, ...] = attribute(Syntax.INTS, ())
    start_indices_batching_dims: tuple[int, ...] = attribute(Syntax.INTS, ())
    index_vector_dim: int = attribute(Syntax.INT)
    slice_sizes: tuple[int, ...] = attribute(Syntax.INTS)
    indices_are_sorted: bool = attribute(Syntax.BOOL, False)

    @property
    def window_dims(self) -> tuple[int, ...]:
        """The operand dimensions that `offset_dims` stand for, in order."""
        dropped = self.collapsed_slice_dims + self.operand_batching_dims
        return checks.other_dims(self.operand.shape.rank, dropped)

    @property
    def batch_dims(self) -> tuple[int, ...]:
        """The result dimensions that enumerate the index vectors."""
        return checks.other_dims(self.shape.rank, self.offset_dims)

    def infer_shape(self) -> Shape:
        shape, sizes = self.operand.shape, self.slice_sizes
        _check_fits(self, "slice_sizes", sizes, self.operand)
        parts = _check_index_map(
            self,
            (
                "start_index_map",
                "collapsed_slice_dims",
                "operand_batching_dims",
                "start_indices_batching_dims",
            ),
        )
        for d in self.collapsed_slice_dims + self.operand_batching_dims:
            if sizes[d] > 1:
                self.fail(f"dimension {d} is collapsed or batched, but has slice size {sizes[d]}")
        window_dims = self.window_dims
        if len(window_dims) != len(self.offset_dims):
            self.fail(
                f"a slice keeps {len(window_dims)} dimensions, "
                f"but offset_dims is {checks.braces(self.offset_dims)}"
            )
        rank = len(parts) + len(window_dims)
        checks.sorted_dimensions(self, "offset_dims", self.offset_dims, rank)
        for position, d in zip(self.offset_dims, window_dims, strict=True):
            parts.insert(position, (sizes[d], d in shape.dynamic and sizes[d] == shape.dims[d]))
        return checks.shape_of(shape.element_type, parts)

    def dimension_rule(self) -> DimensionRule:
        dims, window = _under_window(self.operand, self.slice_sizes)
        dims = resized(dims, self.operand.dims, self.collapsed_slice_dims)
        pairs = zip(self.operand_batching_dims, self.start_indices_batching_dims, strict=True)
        dims, indices, batch = _index_dimensions(self, dims, pairs, Role.KEPT)
        result = _interleaved(batch, [window[d] for d in self.window_dims], self.offset_dims)
        return DimensionRule([dims, indices], [result])

    def on_parts(self, operands: Sequence[Instruction], shape: Shape) -> Self:
        sizes = _sizes_on_part(self.slice_sizes, self.operand, operands[0])
        return self.clone(operands, shape, slice_sizes=sizes)

    def evaluate(self, *operands: Any) -> Array:
        x, indices = operands
        starts = gathering.window_starts(
            indices,
            self.index_vector_dim,
            self.start_index_map,
            zip(self.operand_batching_dims, self.start_indices_batching_dims, strict=True),
            x.ndim,
        )
        result = gathering.gather(x, starts, self.slice_sizes, self.window_dims)
        return np.moveaxis(result, range(len(self.batch_dims), result.ndim), self.offset_dims)


class Scatter(Caller, opcode="scatter"):
    """Combines a window of updates into the inputs for each index vector.

    A window that is even partly out of bounds is dropped whole.
    """

    operand = Operand(0)
    update_window_dims: tuple[int, ...] = attribute(Syntax.INTS)
    inserted_window_dims: tuple[int, ...] = attribute(Syntax.INTS)
    scatter_dims_to_operand_dims: tuple[int, ...] = attribute(Syntax.INTS)
    input_batching_dims: tuple[int, ...] = attribute(Syntax.INTS, ())
    scatter_indices_batching_dims: tuple[int, ...] = attribute(Syntax.INTS, ())
    index_vector_dim: int = attribute(Syntax.INT)
    indices_are_sorted: bool = attribute(Syntax.BOOL, False)
    unique_indices: bool = attribute(Syntax.BOOL, False)
    to_apply: Computation = attribute(Syntax.COMPUTATION)

    @property
    def inputs(self) -> tuple[Instruction, ...]:
        return self.operands[: len(self.operands) // 2]

    @property
    def indices(self) -> Instruction:
        return self.operands[len(self.operands) // 2]

    @property
    def updates(self) -> tuple[Instruction, ...]:
        return self.operands[len(self.operands) // 2 + 1 :]

    @property
    def window_dims(self) -> tuple[int, ...]:
        """The input dimensions that `update_window_dims` stand for, in order."""
        dropped = self.inserted_window_dims + self.input_batching_dims
        return checks.other_dims(self.operand.shape.rank, dropped)

    @property
    def update_scatter_dims(self) -> tuple[int, ...]:
        """The update dimensions that enumerate the index vectors."""
        return checks.other_dims(self.updates[0].shape.rank, self.update_window_dims)

    @property
    def subtracts(self) -> bool:
        """Whether it takes inexact updates away, which is to add their negations."""
        is_in_order = self.to_apply.root.operands == tuple(self.to_apply.parameters)
        type = self.operand.element_type
        has_sign = type.kind in Kind.INEXACT and type is not ElementType.F8E8M0FNU
        return sole_op(self.to_apply) is Subtract and is_in_order and has_sign

    def infer_shape(self) -> Shape:
        if len(self.operands) < 3 or len(self.operands) % 2 == 0:
            self.fail(
                f"takes inputs, indices and an update for each input, "
                f"but has {len(self.operands)} operands"
            )
        checks.common_dims(self, self.inputs)
        checks.common_dims(self, self.updates)
        for operand, update in zip(self.inputs, self.updates, strict=True):
            checks.same_type(self, operand, update)
        checks.combiner(self, self.to_apply, self.inputs)
        batch = _check_index_map(
            self,
            (
                "scatter_dims_to_operand_dims",
                "inserted_window_dims",
                "input_batching_dims",
                "scatter_indices_batching_dims",
            ),
        )
        self._check_update([size for size, _ in batch])
        return checks.one_or_tuple([operand.shape.without_layouts() for operand in self.inputs])

    def _check_update(self, batch: list[int]) -> None:
        update, window_dims = self.updates[0], self.window_dims
        checks.sorted_dimensions(self, "update_window_dims", self.update_window_dims, update)
        if len(window_dims) != len(self.update_window_dims):
            self.fail(
                f"a window keeps {len(window_dims)} dimensions, "
                f"but update_window_dims is {checks.braces(self.update_window_dims)}"
            )
        if not checks.same_dims(batch, [update.dims[d] for d in self.update_scatter_dims]):
            self.fail(
                f"outside its window the update must have the sizes {checks.braces(batch)}, "
                f"as the indices do, but {checks.describe(update)}"
            )
        sizes = [0] * self.operand.shape.rank
        for position, d in zip(self.update_window_dims, window_dims, strict=True):
            sizes[d] = max(update.dims[position], 0)
        _check_fits(self, "the update window", sizes, self.operand)

    def dimension_rule(self) -> DimensionRule:
        update, count = self.updates[0], len(self.inputs)
        positions = dict(zip(self.window_dims, self.update_window_dims, strict=True))
        rank = self.operand.shape.rank
        sizes = [update.dims[positions[d]] if d in positions else 1 for d in range(rank)]
        dims, window = _under_window(self.operand, sizes)
        dims = resized(dims, self.operand.dims, self.inserted_window_dims)
        pairs = zip(self.input_batching_dims, self.scatter_indices_batching_dims, strict=True)
        # Some of the updates have a total of their own only if the combiner has an identity.
        has_totals = sole_op(self.to_apply) in (Add, Multiply, Maximum, Minimum, And, Or, Xor)
        role = Role.CONTRACTED if has_totals else Role.WHOLE
        dims, indices, batch = _index_dimensions(self, dims, pairs, role)
        updates = _interleaved(batch, [window[d] for d in positions], self.update_window_dims)
        operands = [*[dims] * count, indices, *[updates] * count]
        return DimensionRule(operands, [dims] * count, self.to_apply, seeds=range(count))

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        count = len(self.inputs)
        starts = gathering.window_starts(
            operands[count],
            self.index_vector_dim,
            self.scatter_dims_to_operand_dims,
            zip(self.input_batching_dims, self.scatter_indices_batching_dims, strict=True),
            self.operand.shape.rank,
        )
        order = self.update_scatter_dims + self.update_window_dims
        updates = [update.transpose(order) for update in operands[count + 1 :]]
        if self.subtracts:
            updates = [conversion.convert(-conversion.native(updates[0]), self.element_type)]
        combine = None if self.subtracts or is_sum(self.to_apply) else evaluator.lift(self.to_apply)
        return pack(gathering.scatter(operands[:count], starts, updates, self.window_dims, combine))
