"""Ops that rearrange elements in a way fixed at compile time."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Self

import numpy as np

from xla_py.hlo.attributes import PadDim, SliceDim, Syntax, WindowDim, attribute
from xla_py.hlo.dimensions import (
    DimensionRule,
    Role,
    kept,
    regrouped,
    resized,
    windowed,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import on_rows, unrelated
from xla_py.hlo.reference import conversion, windows
from xla_py.hlo.shape import UNBOUNDED, Shape
from xla_py.hlo.types import Array, Kind


class Movement(Instruction):
    """An op that rearranges one array."""

    arity = 1
    operand = Operand(0)

    def evaluate(self, *operands: Any) -> Array:
        return self.move(operands[0])

    def move(self, x: Array) -> Array:
        raise NotImplementedError


class Broadcast(Movement, opcode="broadcast"):
    """Operand dimension i becomes result dimension dimensions[i]; the others repeat it."""

    declares_shape = True
    dimensions: tuple[int, ...] = attribute(Syntax.INTS, ())
    __match_args__ = ("operand", "dimensions")

    def infer_shape(self) -> Shape:
        operand, shape = self.operands[0], checks.array_result(self)
        checks.one_per_dimension(self, "dimensions", self.dimensions, operand)
        checks.dimensions(self, "dimensions", self.dimensions, self)
        for i, d in enumerate(self.dimensions):
            if not checks.same_size(operand.dims[i], shape.dims[d]):
                self.fail(
                    f"operand dimension {i} has size {operand.dims[i]}, "
                    f"but becomes result dimension {d}, of size {shape.dims[d]}",
                    "reshape a dimension of size 1 away first" if operand.dims[i] == 1 else "",
                )
        return _of_operand_type(self)

    def dimension_rule(self) -> DimensionRule:
        dims = kept(self.dims)
        return DimensionRule([[dims[d] for d in self.dimensions]], [dims])

    def move(self, x: Array) -> Array:
        sizes = dict(zip(self.dimensions, x.shape, strict=True))
        x = x.transpose(sorted(range(x.ndim), key=self.dimensions.__getitem__))
        x = x.reshape([sizes.get(d, 1) for d in range(len(self.dims))])
        return np.broadcast_to(x, [sizes.get(d, size) for d, size in enumerate(self.dims)])


def _of_operand_type(node: Instruction) -> Shape:
    element_type = node.operands[0].shape.element_type
    if node.shape.element_type is element_type:
        return node.shape
    return checks.retyped(node.shape, element_type)


class Reshape(Movement, opcode="reshape"):
    """The same elements in row-major order, whatever the layouts."""

    declares_shape = True
    inferred_dimension: int = attribute(Syntax.INT, -1)
    __match_args__ = ("operand",)

    def infer_shape(self) -> Shape:
        source, shape = checks.array(self, self.operand), checks.array_result(self)
        if source.size != shape.size and UNBOUNDED not in source.dims + shape.dims:
            self.fail(
                f"{shape.without_layouts()} has {shape.size} elements, "
                f"but {checks.describe(self.operand)}, which has {source.size}"
            )
        return _of_operand_type(self)

    def dimension_rule(self) -> DimensionRule:
        before, after = regrouped(self.operand.dims, self.dims)
        return DimensionRule([before], [after])

    def move(self, x: Array) -> Array:
        if x.shape == self.operand.dims:
            return x.reshape(self.dims)
        return x.reshape(self.true_dims(x.shape))

    def varying_runs(self, dynamic: Collection[int]) -> Iterator[tuple[range, range, int]]:
        """Each of the `equal_runs` that has one of these dimensions of the operand, and the one
        dimension of the result that varies with it."""
        for before, after in equal_runs(self.operand.dims, self.dims) if self.shape.size else ():
            if any(d in dynamic for d in before):
                free = [d for d in after if d in self.shape.dynamic]
                free = free or [d for d in after if self.dims[d] > 1] or [after[0]]
                if len(free) > 1 and self.inferred_dimension not in free:
                    self.unsupported("its dynamic sizes are ambiguous", "use dynamic-reshape")
                yield before, after, free[0] if len(free) == 1 else self.inferred_dimension

    def true_dims(self, actual: tuple[int, ...]) -> list[int]:
        """The result's sizes, for an operand of these."""
        dims = list(self.dims)
        shorter = [d for d, bound in enumerate(self.operand.dims) if actual[d] != bound]
        for before, after, varying in self.varying_runs(shorter):
            fixed = math.prod(dims[d] for d in after if d != varying)
            dims[varying] = math.prod(actual[d] for d in before) // fixed
        return dims


def equal_runs(before: Sequence[int], after: Sequence[int]) -> Iterator[tuple[range, range]]:
    """Splits two shapes into the shortest runs of dimensions that hold equally many elements.

    A dimension of 1 goes with the run before it.
    """
    i = j = 0
    starts = {math.prod(before[:end]): end for end in range(len(before) + 1)}
    ends = {math.prod(after[:end]): end for end in range(len(after) + 1)}
    for count, end in starts.items():
        if end > i and (other := ends.get(count, 0)) > j:
            yield range(i, end), range(j, other)
            i, j = end, other


class Transpose(Movement, opcode="transpose"):
    """Result dimension i is operand dimension dimensions[i]."""

    dimensions: tuple[int, ...] = attribute(Syntax.INTS)
    __match_args__ = ("operand", "dimensions")

    def infer_shape(self) -> Shape:
        checks.one_per_dimension(self, "dimensions", self.dimensions, self.operand)
        checks.dimensions(self, "dimensions", self.dimensions, self.operand)
        shape = self.operand.shape
        return checks.shape_of(shape.element_type, checks.extents(shape, self.dimensions))

    def dimension_rule(self) -> DimensionRule:
        dims = kept(self.operand.dims)
        return DimensionRule([dims], [[dims[d] for d in self.dimensions]])

    def move(self, x: Array) -> Array:
        return x.transpose(self.dimensions)


class Reverse(Movement, opcode="reverse"):
    dimensions: tuple[int, ...] = attribute(Syntax.INTS)
    __match_args__ = ("operand", "dimensions")

    def infer_shape(self) -> Shape:
        checks.dimensions(self, "dimensions", self.dimensions, self.operand)
        return checks.array(self, self.operand).without_layouts()

    def dimension_rule(self) -> DimensionRule:
        dims = kept(self.dims, self.dimensions, Role.PERMUTED)
        return DimensionRule([dims], [dims])

    def move(self, x: Array) -> Array:
        return np.flip(x, self.dimensions) if self.dimensions else x


class Shuffle(Instruction, opcode="shuffle"):
    """Rotates each of `dimensions` towards its start, by its shift."""

    arity = 1
    operand = Operand(0)
    dimensions: tuple[int, ...] = attribute(Syntax.INTS)
    mode: str = attribute(Syntax.WORD, choices=("rotate",))
    shifts: tuple[int, ...] = attribute(Syntax.INTS)

    def infer_shape(self) -> Shape:
        shape = checks.array(self, self.operand)
        checks.dimensions(self, "dimensions", self.dimensions, self.operand)
        if len(self.shifts) != len(self.dimensions):
            self.fail(f"has {len(self.dimensions)} dimensions, but {len(self.shifts)} shifts")
        return shape.without_layouts()

    def dimension_rule(self) -> DimensionRule:
        dims = kept(self.dims, self.dimensions, Role.PERMUTED)
        return DimensionRule([dims], [dims])

    def evaluate(self, *operands: Any) -> Array:
        x: Array = operands[0]
        for d, shift in zip(self.dimensions, self.shifts, strict=True):
            x = np.roll(x, -shift % max(x.shape[d], 1), d)
        return x


class Slice(Movement, opcode="slice"):
    slice: tuple[SliceDim, ...] = attribute(Syntax.SLICE)
    __match_args__ = ("operand", "slice")

    def infer_shape(self) -> Shape:
        checks.one_per_dimension(self, "slice", self.slice, self.operand)
        shape, parts = self.operand.shape, []
        for d, (start, limit, stride) in enumerate(self.slice):
            size = shape.dims[d]
            if not 0 <= start <= limit or (limit > size != UNBOUNDED):
                self.fail(
                    f"[{start}:{limit}] is not a range within dimension {d}, "
                    f"since {checks.describe(self.operand)}"
                )
            if stride < 1:
                self.fail(f"strides must be positive, but dimension {d} has {stride}")
            count = -((start - limit) // stride)
            parts.append((count, d in shape.dynamic and count != 1 and size != UNBOUNDED))
        return checks.shape_of(shape.element_type, parts)

    def dimension_rule(self) -> DimensionRule:
        window = [
            WindowDim(1, stride, -start, limit - size)
            for (start, limit, stride), size in zip(self.slice, self.operand.dims, strict=True)
        ]
        base, places = windowed(self.operand.dims, window, self.dims)
        return DimensionRule([base], [places])

    def on_parts(self, operands: Sequence[Instruction], shape: Shape) -> Self:
        sizes = zip(self.slice, self.dims, shape.dims, strict=True)
        ranges = tuple(part if new == old else SliceDim(0, new) for part, old, new in sizes)
        return self.clone(operands, shape, slice=ranges)

    def move(self, x: Array) -> Array:
        return windows.cut(x, (slice(*part) for part in self.slice))


class Pad(Instruction, opcode="pad"):
    """Puts padding between the elements, then at the edges, where a negative amount cuts."""

    arity = 2
    operand = Operand(0)
    padding_value = Operand(1)
    padding: tuple[PadDim, ...] = attribute(Syntax.PADDING)
    __match_args__ = ("operand", "padding_value", "padding")

    def infer_shape(self) -> Shape:
        checks.one_per_dimension(self, "padding", self.padding, self.operand)
        shape, dims = self.operand.shape, []
        checks.operand_is(self, "the padding value", self.padding_value, Shape(shape.element_type))
        for d, (low, high, interior) in enumerate(self.padding):
            size = shape.dims[d]
            if interior < 0:
                self.fail(f"interior padding cannot be negative, but dimension {d} has {interior}")
            padded = low + size + max(size - 1, 0) * interior + high
            if padded < 0 and size != UNBOUNDED:
                self.fail(f"padding leaves dimension {d} with the negative size {padded}")
            dims.append(UNBOUNDED if size == UNBOUNDED else padded)
        return Shape(shape.element_type, dims, None, shape.dynamic)

    def dimension_rule(self) -> DimensionRule:
        window = [WindowDim(1, 1, low, high, gap + 1) for low, high, gap in self.padding]
        base, places = windowed(self.operand.dims, window, self.dims)
        return DimensionRule([base, ()], [places])

    def evaluate(self, *operands: Any) -> Array:
        return windows.pad(operands[0], operands[1], self.padding)


class Concatenate(Instruction, opcode="concatenate"):
    dimensions: tuple[int, ...] = attribute(Syntax.INTS)

    @property
    def dimension(self) -> int:
        return self.dimensions[0]

    def infer_shape(self) -> Shape:
        checks.at_least(self, 1)
        first = self.operands[0]
        parts = checks.extents(checks.array(self, first))
        axis = checks.one_dimension(self, self.dimensions, first)
        for operand in self.operands[1:]:
            checks.same_type(self, first, operand)
            dims, more = operand.dims, checks.extents(operand.shape)
            if len(dims) != len(parts) or not all(
                d == axis or checks.same_size(size, parts[d][0]) for d, size in enumerate(dims)
            ):
                self.fail(
                    f"operands may differ only in dimension {axis}, "
                    f"but {checks.describe(first)} and {checks.describe(operand)}"
                )
            (a, a_dynamic), (b, b_dynamic) = parts[axis], more[axis]
            parts = list(map(max, parts, more))
            parts[axis] = UNBOUNDED if UNBOUNDED in (a, b) else a + b, a_dynamic or b_dynamic
        return checks.shape_of(first.element_type, parts)

    def dimension_rule(self) -> DimensionRule:
        dims = kept(self.dims, but=self.dimensions)
        return DimensionRule(
            [resized(dims, x.dims, self.dimensions) for x in self.operands], [dims]
        )

    def evaluate(self, *operands: Any) -> Array:
        return np.concatenate(operands, self.dimension)


class BitcastConvert(Movement, opcode="bitcast-convert"):
    """The same bits as another type. A narrower type adds a last dimension, low bits first."""

    declares_shape = True
    __match_args__ = ("operand",)

    def infer_shape(self) -> Shape:
        source, target = checks.array(self, self.operand), checks.array_result(self).element_type
        if (source.element_type.kind is Kind.COMPLEX) != (target.kind is Kind.COMPLEX):
            self.fail(f"cannot turn {source.element_type} into {target}: only one is complex")
        parts, bits = checks.extents(source), source.element_type.bits
        if max(bits, target.bits) % min(bits, target.bits):
            self.fail(f"cannot turn {source.element_type} into {target}: the widths do not divide")
        if bits > target.bits:
            parts.append((bits // target.bits, False))
        elif bits < target.bits and (not parts or parts.pop()[0] != target.bits // bits):
            self.fail(
                f"needs a last dimension of {target.bits // bits} to make {target}, "
                f"but {checks.describe(self.operand)}"
            )
        return checks.shape_of(target, parts)

    def dimension_rule(self) -> DimensionRule:
        return on_rows(self, inner=int(self.operand.shape.rank > self.shape.rank))

    def move(self, x: Array) -> Array:
        added = self.shape.rank - self.operand.shape.rank
        dims = x.shape[:-1] if added < 0 else x.shape + self.dims[-1:] * added
        return conversion.reinterpret(x, self.element_type).reshape(dims)


class Bitcast(Movement, opcode="bitcast"):
    """The same memory under another shape. The one op whose value depends on layouts."""

    declares_shape = True
    __match_args__ = ("operand",)

    def infer_shape(self) -> Shape:
        source, shape = self.operand.shape, self.shape
        tiled = source.is_tiled or shape.is_tiled
        if source.nbytes != shape.nbytes and _bits(source) != _bits(shape) and not tiled:
            self.fail(
                f"{shape} takes {shape.nbytes} bytes, "
                f"but {checks.describe(self.operand)}, which takes {source.nbytes}"
            )
        return shape

    def dimension_rule(self) -> DimensionRule:
        shapes = self.operand.shape, self.shape
        if (
            any(not s.is_array or s.is_tiled for s in shapes)
            or len({s.element_type.bits for s in shapes}) > 1
        ):
            return unrelated(self)
        in_memory = regrouped(*([s.dims[d] for d in s.minor_to_major[::-1]] for s in shapes))
        before, after = (
            [dims[-1 - s.minor_to_major.index(d)] for d in range(s.rank)]
            for s, dims in zip(shapes, in_memory, strict=True)
        )
        return DimensionRule([before], [after])

    def move(self, x: Array) -> Array:
        source, shape = self.operand.shape, self.shape
        if any(not s.is_array or s.is_tiled for s in (source, shape)):
            self.unsupported("only a bitcast between untiled arrays is defined")
        memory = x.transpose(source.minor_to_major[::-1])
        unpacked = source.nbytes == shape.nbytes
        cast = conversion.reinterpret_bytes if unpacked else conversion.reinterpret
        order = shape.minor_to_major[::-1]
        result = cast(memory, shape.element_type).reshape([shape.dims[d] for d in order])
        return result.transpose(np.argsort(order).tolist())


def _bits(shape: Shape) -> int:
    return shape.size * shape.element_type.bits
