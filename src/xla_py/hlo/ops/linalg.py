"""Sums of products, and the transforms and solvers of linear algebra."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from xla_py.hlo.attributes import DimLabels, Syntax, WindowDim, attribute
from xla_py.hlo.dimensions import (
    Dimension,
    DimensionRule,
    Dimensions,
    Role,
    batched,
    dimension,
    kept,
    resized,
    whole,
    windowed,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import on_rows, unrelated
from xla_py.hlo.ops.encodings import Scaling, Sparsity, scaling_of, sparsity_of
from xla_py.hlo.reference import products
from xla_py.hlo.reference.conversion import convert, precise
from xla_py.hlo.shape import UNBOUNDED, Shape
from xla_py.hlo.types import Array, ElementType, Kind

_PROMOTION_ORDER = [Kind.PRED, Kind.UNSIGNED, Kind.SIGNED, Kind.FLOAT, Kind.COMPLEX]


class _Product(Instruction):
    """Its result may be given any element type; the default is the wider operand's."""

    arity: ClassVar[int | None] = 2
    lhs = Operand(0)
    rhs = Operand(1)
    __match_args__ = ("lhs", "rhs")

    def _result_type(self) -> ElementType:
        types = [checks.array(self, operand).element_type for operand in self.operands[:2]]
        if checks.stated_shape(self) is not None:
            return checks.array_result(self).element_type
        return max(types, key=lambda t: (_PROMOTION_ORDER.index(t.kind), t.bits))

    def _summed(self, size: int) -> Dimension:
        """Partial sums are of no use once they are turned into truth values, or cut to integers."""
        result, kinds = self.element_type.kind, {x.element_type.kind for x in self.operands[:2]}
        lossless = Kind.PRED if result is Kind.PRED else Kind.PRED | Kind.INTEGER
        adds_up = result in Kind.INEXACT or all(kind in lossless for kind in kinds)
        return dimension(size, Role.CONTRACTED if adds_up else Role.WHOLE)

    def _check_equal_sizes(self, role: str, lhs: tuple[int, ...], rhs: tuple[int, ...]) -> None:
        sizes = [self.lhs.dims[d] for d in lhs], [self.rhs.dims[d] for d in rhs]
        if not checks.same_dims(*sizes):
            self.fail(
                f"the {role} dimensions must have equal sizes, but have {checks.braces(sizes[0])} "
                f"in {self.lhs.name} and {checks.braces(sizes[1])} in {self.rhs.name}"
            )


class _Contraction(_Product):
    """The result has the batch dimensions, then the free ones of lhs, then those of rhs."""

    lhs_batch_dims: tuple[int, ...] = attribute(Syntax.INTS, ())
    lhs_contracting_dims: tuple[int, ...] = attribute(Syntax.INTS, ())
    rhs_batch_dims: tuple[int, ...] = attribute(Syntax.INTS, ())
    rhs_contracting_dims: tuple[int, ...] = attribute(Syntax.INTS, ())
    operand_precision: tuple[str, ...] = attribute(Syntax.WORDS, ())

    @property
    def lhs_free_dims(self) -> tuple[int, ...]:
        taken = self.lhs_batch_dims + self.lhs_contracting_dims
        return checks.other_dims(self.lhs.shape.rank, taken)

    @property
    def rhs_free_dims(self) -> tuple[int, ...]:
        taken = self.rhs_batch_dims + self.rhs_contracting_dims
        return checks.other_dims(self.rhs.shape.rank, taken)

    def infer_shape(self) -> Shape:
        element_type, lhs, rhs = self._result_type(), self.lhs, self.rhs
        for key, dims, operand in (
            ("lhs", self.lhs_batch_dims + self.lhs_contracting_dims, lhs),
            ("rhs", self.rhs_batch_dims + self.rhs_contracting_dims, rhs),
        ):
            checks.dimensions(self, f"{key}_batch_dims and {key}_contracting_dims", dims, operand)
        self._check_equal_sizes("batch", self.lhs_batch_dims, self.rhs_batch_dims)
        self._check_equal_sizes("contracting", self.lhs_contracting_dims, self.rhs_contracting_dims)
        parts = checks.extents(lhs.shape, self.lhs_batch_dims + self.lhs_free_dims)
        return checks.shape_of(element_type, parts + checks.extents(rhs.shape, self.rhs_free_dims))

    def dimension_rule(self) -> DimensionRule:
        return self._rule_for(self.lhs.dims, self.rhs.dims)

    def _rule_for(
        self, lhs_sizes: Sequence[int], rhs_sizes: Sequence[int], uncut: Sequence[int] = ()
    ) -> DimensionRule:
        """For a plain dot of these sizes, in which the `uncut` dimensions of lhs stay whole."""
        lhs, rhs = list(kept(lhs_sizes)), list(kept(rhs_sizes))
        for d in self.lhs_batch_dims:
            lhs[d] = dimension(lhs_sizes[d], Role.BATCHED)
        for d in self.lhs_contracting_dims:
            lhs[d] = self._summed(lhs_sizes[d])
        lhs = list(resized(lhs, lhs_sizes, uncut))
        ours = self.lhs_batch_dims + self.lhs_contracting_dims
        for d, paired in zip(ours, self.rhs_batch_dims + self.rhs_contracting_dims, strict=True):
            rhs[paired] = lhs[d]
        rows = [lhs[d] for d in self.lhs_batch_dims + self.lhs_free_dims]
        return DimensionRule([lhs, rhs], [rows + [rhs[d] for d in self.rhs_free_dims]])

    def _contract(self, lhs: Array, rhs: Array) -> Array:
        """Any dimension of rhs that has none of the three roles comes last."""
        order = self.rhs_batch_dims + self.rhs_contracting_dims + self.rhs_free_dims
        return products.contract(
            lhs.transpose(self.lhs_batch_dims + self.lhs_free_dims + self.lhs_contracting_dims),
            rhs.transpose(order + checks.other_dims(rhs.ndim, order)),
            len(self.lhs_batch_dims),
            len(self.lhs_contracting_dims),
            self.element_type,
        )


class _Stored(NamedTuple):
    """An operand that holds one side of a dot, or that side's scales, zeros or slots."""

    side: int
    blocks: Sequence[int | None]
    """How many equal parts each dimension can be cut into; None if one value serves all of it."""


def _in_blocks(node: Instruction, plain: DimensionRule, stored: Sequence[_Stored]) -> DimensionRule:
    """The rule of a dot whose operands may be cut only between blocks."""
    parts = {dim: dim[0].size for array in plain.operands for dim in array}
    for side, blocks in stored:
        for dim, count in zip(plain.operands[side], blocks, strict=False):
            parts[dim] = math.gcd(parts[dim], count or 0)
    outer = {dim: dimension(count, dim[0].role) for dim, count in parts.items()}

    @functools.cache
    def split(dim: Dimension, size: int) -> Dimension:
        inner = size // max(parts[dim], 1)
        return outer[dim] + (dimension(inner, Role.WHOLE) if inner > 1 else ())

    operands = [
        [
            () if count is None else split(dim, size)
            for dim, count, size in zip(plain.operands[side], blocks, x.dims, strict=False)
        ]
        for x, (side, blocks) in zip(node.operands, stored, strict=True)
    ]
    return DimensionRule(operands, [list(map(split, plain.results[0], node.dims))])


class Dot(_Contraction, opcode="dot"):
    algorithm: str = attribute(Syntax.WORD, "")

    def evaluate(self, *operands: Any) -> Array:
        return convert(self._contract(*operands), self.element_type)


class DotGeneral(_Contraction, opcode="dot-general"):
    """A dot of operands that are first scaled block by block, and then made dense."""

    arity = None
    algorithm: str = attribute(Syntax.WORD, "")
    sparsity_config: str = attribute(Syntax.VERBATIM, "")
    block_scaling_config: str = attribute(Syntax.VERBATIM, "")

    @property
    def encodings(self) -> list[tuple[Scaling | None, Sparsity | None]]:
        return [(scaling_of(self, side), sparsity_of(self, side)) for side in ("lhs", "rhs")]

    def infer_shape(self) -> Shape:
        checks.at_least(self, 3)
        if any(checks.array(self, operand).dynamic for operand in self.operands):
            self.fail("takes no dynamic dimension")
        dense, used = [], {0, 1}
        for x, (scaling, sparsity) in zip(self.operands, self.encodings, strict=False):
            dims = list(x.dims)
            if scaling:
                used |= {scaling.scale, scaling.zero or 0}
            if sparsity:
                used.add(sparsity.slots)
                dims[sparsity.dimension] *= sparsity.group
            dense.append(x.clone(shape=x.shape.with_dims(dims)))
        if len(used) != len(self.operands):
            self.fail(f"takes {len(used)} operands, but has {len(self.operands)}")
        return _Contraction.infer_shape(self.clone(dense))

    def dimension_rule(self) -> DimensionRule:
        dense = [list(x.dims) for x in self.operands[:2]]
        stored = {side: _Stored(side, x.dims) for side, x in enumerate(self.operands[:2])}
        for side, (scaling, sparsity) in enumerate(self.encodings):
            sizes, own = self.operands[side].dims, []
            if scaling:
                blocks = scaling.parts(sizes, self.operands[scaling.scale].dims)
                own += [(i, blocks) for i in (scaling.scale, scaling.zero) if i is not None]
            if sparsity:
                dense[side][sparsity.dimension] *= sparsity.group
                own.append((sparsity.slots, sparsity.parts(sizes)))
            for i, blocks in own:
                if stored.setdefault(i, _Stored(side, blocks)) != (side, blocks):
                    return unrelated(self)  # One operand plays two parts.
        return _in_blocks(
            self, self._rule_for(dense[0], dense[1]), [stored[i] for i in sorted(stored)]
        )

    def evaluate(self, *operands: Any) -> Array:
        dense = list(operands[:2])
        for i, (scaling, sparsity) in enumerate(self.encodings):
            x = scaling.decode(dense[i], operands) if scaling else dense[i]
            dense[i] = sparsity.decode(x, operands) if sparsity else x
        return convert(self._contract(*dense), self.element_type)


class ScaledDot(_Contraction, opcode="scaled-dot"):
    """A dot of operands that are first multiplied, block by block, by their scales."""

    arity = 4
    lhs_scale = Operand(2)
    rhs_scale = Operand(3)
    algorithm: str = attribute(Syntax.WORD, "")

    def infer_shape(self) -> Shape:
        for operand, scale in ((self.lhs, self.lhs_scale), (self.rhs, self.rhs_scale)):
            blocks = checks.array(self, scale).dims
            if blocks and (
                len(blocks) != len(operand.dims)
                or any(n < 1 or size % n for size, n in zip(operand.dims, blocks, strict=True))
            ):
                self.fail(
                    f"a scale's sizes must divide its operand's, "
                    f"but {checks.describe(scale)} and {checks.describe(operand)}"
                )
        return super().infer_shape()

    def dimension_rule(self) -> DimensionRule:
        stored = [_Stored(side, x.dims) for side, x in enumerate(self.operands[:2])]
        for side, scale in enumerate(self.operands[2:]):
            stored.append(_Stored(side, [None if count == 1 else count for count in scale.dims]))
        return _in_blocks(self, super().dimension_rule(), stored)

    def evaluate(self, *operands: Any) -> Array:
        lhs, rhs = map(products.scale_blocks, operands[:2], operands[2:])
        return convert(self._contract(lhs, rhs), self.element_type)


class RaggedDot(_Contraction, opcode="ragged-dot"):
    """A dot in which one dimension of lhs is cut into groups of run-time sizes.

    If that dimension is free, each group meets its own slice of rhs. If it is contracted, each
    group gives its own slice of the result.
    """

    arity = 3
    group_sizes = Operand(2)
    lhs_ragged_dims: tuple[int, ...] = attribute(Syntax.INTS, ())
    rhs_group_dims: tuple[int, ...] = attribute(Syntax.INTS, ())

    @property
    def rhs_free_dims(self) -> tuple[int, ...]:
        return tuple(d for d in super().rhs_free_dims if d not in self.rhs_group_dims)

    def infer_shape(self) -> Shape:
        shape = super().infer_shape()
        ragged = checks.one_dimension(self, self.lhs_ragged_dims, self.lhs)
        taken = self.rhs_group_dims + self.rhs_batch_dims + self.rhs_contracting_dims
        checks.dimensions(self, "rhs_group_dims and the other dimensions of rhs", taken, self.rhs)
        groups = checks.extents(checks.array(self, self.group_sizes, Kind.INTEGER))[-1:]
        if not groups:
            self.fail(f"needs a list of group sizes, but {checks.describe(self.group_sizes)}")
        expected = [groups[0][0]] if ragged in self.lhs_free_dims else []
        if [self.rhs.dims[d] for d in self.rhs_group_dims] != expected:
            self.fail(f"rhs_group_dims must name dimensions of sizes {checks.braces(expected)}")
        lists = tuple(self.lhs.dims[d] for d in self._leading_dims)
        if self.group_sizes.dims[:-1] not in ((), lists):
            self.fail(
                f"needs one list of group sizes, or an array {checks.braces(lists)} of lists, "
                f"but {checks.describe(self.group_sizes)}"
            )
        if ragged in self.lhs_contracting_dims:
            return checks.shape_of(shape.element_type, groups + checks.extents(shape))
        return shape

    @property
    def _leading_dims(self) -> tuple[int, ...]:
        """The dimensions of lhs along which the group sizes may vary."""
        (ragged,) = self.lhs_ragged_dims
        contracted = ragged in self.lhs_contracting_dims
        order = self.lhs_batch_dims + (
            self.lhs_contracting_dims if contracted else self.lhs_free_dims
        )
        return order[: order.index(ragged)]

    def dimension_rule(self) -> DimensionRule:
        (ragged,), groups = self.lhs_ragged_dims, dimension(self.group_sizes.dims[-1], Role.WHOLE)
        uncut = () if ragged in self.lhs_batch_dims else (ragged,)
        (lhs, rhs), (result,), *_ = self._rule_for(self.lhs.dims, self.rhs.dims, uncut)
        rhs = [groups if d in self.rhs_group_dims else dim for d, dim in enumerate(rhs)]
        lists = [lhs[d] for d in self._leading_dims] if self.group_sizes.shape.rank > 1 else []
        result = [groups, *result] if ragged in self.lhs_contracting_dims else result
        return DimensionRule([lhs, rhs, [*lists, groups]], [result])

    def evaluate(self, *operands: Any) -> Array:
        lhs, rhs, sizes = operands
        (ragged,) = self.lhs_ragged_dims
        if ragged in self.lhs_batch_dims:
            return convert(self._contract(lhs, rhs), self.element_type)
        masks = products.group_masks(sizes, lhs.shape[ragged], len(self._leading_dims))
        result = np.zeros(self.dims, self.element_type.dtype)
        for group, mask in enumerate(masks):
            if ragged in self.lhs_contracting_dims:
                part = self._contract(
                    products.masked(lhs, mask, self.lhs_batch_dims + self.lhs_contracting_dims),
                    products.masked(rhs, mask, self.rhs_batch_dims + self.rhs_contracting_dims),
                )
                result[group] = convert(part, self.element_type)
            else:
                part = self._contract(lhs, rhs.take([group], self.rhs_group_dims[0]))
                rows = mask.reshape(mask.shape + (1,) * (result.ndim - mask.ndim))
                result = np.where(rows, convert(part[..., 0], self.element_type), result)
        return result


class Convolution(_Product, opcode="convolution"):
    window: tuple[WindowDim, ...] = attribute(Syntax.WINDOW, ())
    dim_labels: DimLabels = attribute(Syntax.DIM_LABELS)
    feature_group_count: int = attribute(Syntax.INT, 1)
    batch_group_count: int = attribute(Syntax.INT, 1)
    operand_precision: tuple[str, ...] = attribute(Syntax.WORDS, ())
    algorithm: str = attribute(Syntax.WORD, "")
    convolution_kind: str = attribute(Syntax.WORD, "")
    sparsity_config: str = attribute(Syntax.VERBATIM, "")

    @property
    def input_order(self) -> tuple[int, ...]:
        """The dimensions of lhs as batch, spatial ones, feature."""
        labels = self.dim_labels
        return labels.input_batch, *labels.input_spatial, labels.input_feature

    @property
    def kernel_order(self) -> tuple[int, ...]:
        """The dimensions of rhs as spatial ones, input feature, output feature."""
        labels = self.dim_labels
        return *labels.kernel_spatial, labels.kernel_input_feature, labels.kernel_output_feature

    @property
    def output_order(self) -> tuple[int, ...]:
        """The dimensions of the result as batch, spatial ones, feature."""
        labels = self.dim_labels
        return labels.output_batch, *labels.output_spatial, labels.output_feature

    def infer_shape(self) -> Shape:
        element_type = self._result_type()
        for order, like in (
            (self.input_order, self.lhs),
            (self.kernel_order, self.lhs),
            (self.kernel_order, self.rhs),
            (self.output_order, self.lhs),
        ):
            checks.one_per_dimension(self, "dim_labels", order, like)
            checks.dimensions(self, "dim_labels", order, like)
        (batch, dynamic), *spatial, (features, _) = checks.extents(self.lhs.shape, self.input_order)
        *taps, (inputs, _), outputs = checks.extents(self.rhs.shape, self.kernel_order)
        places = checks.windowed(self, spatial, self.window)
        sizes = [w.size for w in self.window]
        if not checks.same_dims(sizes, [size for size, _ in taps]):
            self.fail(
                f"the window's size {checks.braces(sizes)} must be the kernel's, "
                f"but {checks.describe(self.rhs)}"
            )
        self._check_groups(batch, features, inputs, outputs[0])
        parts = [(batch // self.batch_group_count, dynamic), *places, outputs]
        in_order = sorted(zip(self.output_order, parts, strict=True))
        return checks.shape_of(element_type, [part for _, part in in_order])

    def _check_groups(self, batch: int, features: int, inputs: int, outputs: int) -> None:
        by_feature, by_batch = self.feature_group_count, self.batch_group_count
        if min(by_feature, by_batch) != 1:
            self.fail(
                "of feature_group_count and batch_group_count, one must be 1 and the other "
                f"positive, but they are {by_feature} and {by_batch}"
            )
        if features != inputs * by_feature and UNBOUNDED not in (features, inputs):
            self.fail(
                f"the input has {features} features, "
                f"but the kernel takes {inputs} in each of {by_feature} groups"
            )
        for what, size, groups in (
            ("the batch", batch, by_batch),
            ("the output features", outputs, by_feature * by_batch),
        ):
            if size % groups and size != UNBOUNDED:
                self.fail(f"cannot split {what}, of size {size}, into {groups} groups")

    def dimension_rule(self) -> DimensionRule:
        if self.sparsity_config:
            return unrelated(self)
        _, *spatial, _ = (self.lhs.dims[d] for d in self.input_order)
        *taps, inputs, outputs = (self.rhs.dims[d] for d in self.kernel_order)
        batch, *counts, _ = (self.dims[d] for d in self.output_order)
        base, places = windowed(spatial, self.window, counts)
        groups = self.feature_group_count * self.batch_group_count
        group = dimension(groups, Role.BATCHED) if groups > 1 else ()
        rows, summed = dimension(batch), self._summed(inputs)
        features = group + dimension(outputs // groups)
        if self.batch_group_count > 1:
            lhs = [group + rows, *base, summed]
        else:
            lhs = [rows, *base, group + summed]
        rhs = [*whole(taps), summed, features]
        return DimensionRule(
            [_in_order(lhs, self.input_order), _in_order(rhs, self.kernel_order)],
            [_in_order([rows, *places, features], self.output_order)],
        )

    def on_parts(self, operands: Sequence[Instruction], shape: Shape) -> Self:
        (lhs, rhs), labels = operands, self.dim_labels

        def groups(count: int, grouped: int, each: int) -> int:
            return grouped // each if each else count

        features = lhs.dims[labels.input_feature], rhs.dims[labels.kernel_input_feature]
        batches = lhs.dims[labels.input_batch], shape.dims[labels.output_batch]
        return self.clone(
            operands,
            shape,
            feature_group_count=groups(self.feature_group_count, *features),
            batch_group_count=groups(self.batch_group_count, *batches),
        )

    def evaluate(self, *operands: Any) -> Array:
        if self.sparsity_config:
            self.unsupported("a sparse convolution cannot run")
        result = products.convolve(
            operands[0].transpose(self.input_order),
            operands[1].transpose(self.kernel_order),
            self.window,
            self.feature_group_count,
            self.batch_group_count,
            self.element_type,
        )
        return convert(result, self.element_type).transpose(np.argsort(self.output_order).tolist())


def _in_order(dims: Dimensions, positions: Sequence[int]) -> Dimensions:
    return [dims[positions.index(d)] for d in range(len(dims))]


class Fft(Instruction, opcode="fft"):
    """A Fourier transform over the last dimensions, one for each entry of `fft_length`."""

    arity = 1
    operand = Operand(0)
    fft_type: str = attribute(Syntax.WORD, choices=("FFT", "IFFT", "RFFT", "IRFFT"))
    fft_length: tuple[int, ...] = attribute(Syntax.INTS)

    def infer_shape(self) -> Shape:
        lengths, real_input = self.fft_length, self.fft_type == "RFFT"
        shape = checks.array(self, self.operand, Kind.FLOAT if real_input else Kind.COMPLEX)
        if shape.element_type.bits < 32:
            self.fail(f"needs f32 or f64 elements, but {checks.describe(self.operand)}")
        if not 1 <= len(lengths) <= min(3, shape.rank) or min(lengths) < 0:
            self.fail(
                f"fft_length needs 1 to 3 sizes, no more than the operand has dimensions, "
                f"but is {checks.braces(lengths)} and {checks.describe(self.operand)}"
            )
        if self.fft_type in ("FFT", "IFFT"):
            return shape.without_layouts()
        halved = (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)
        before, after = (lengths, halved) if real_input else (halved, lengths)
        found = shape.dims[-len(lengths) :]
        if not checks.same_dims(found, before) and (lengths[-1] or found != (*before[:-1], 1)):
            self.fail(
                f"with fft_length={checks.braces(lengths)} the last dimensions must be "
                f"{checks.braces(before)}, but {checks.describe(self.operand)}"
            )
        single = shape.element_type.component is ElementType.F32
        spectrum = ElementType.C64 if single else ElementType.C128
        result = spectrum if real_input else spectrum.component
        return Shape(result, (*shape.dims[:-1], after[-1]), None, shape.dynamic)

    def dimension_rule(self) -> DimensionRule:
        return on_rows(self, len(self.fft_length), Role.BATCHED)

    def evaluate(self, *operands: Any) -> Array:
        x, axes = precise(operands[0]), range(-len(self.fft_length), 0)
        if x.size == 0 or self.shape.size == 0:
            return np.zeros(x.shape[: axes[0]] + self.dims[axes[0] :], self.element_type.dtype)
        transform = getattr(np.fft, f"{self.fft_type.lower()}n")
        lengths = self.fft_length if self.fft_type == "IRFFT" else None
        return convert(transform(x, lengths, axes), self.element_type)


def _square_matrices(node: Instruction, operand: Instruction) -> Shape:
    shape = checks.array(node, operand, Kind.INEXACT)
    if shape.rank < 2 or not checks.same_size(*shape.dims[-2:]):
        node.fail(
            f"needs square matrices in the last two dimensions, but {checks.describe(operand)}"
        )
    return shape


class Cholesky(Instruction, opcode="cholesky"):
    """The factor of each matrix, read from one triangle; NaN if it is not positive definite."""

    arity = 1
    operand = Operand(0)
    lower: bool = attribute(Syntax.BOOL, False)

    def infer_shape(self) -> Shape:
        return _square_matrices(self, self.operand).without_layouts()

    def dimension_rule(self) -> DimensionRule:
        dims = [*batched(self.dims[:-2]), *[dimension(self.dims[-1], Role.WHOLE)] * 2]
        return DimensionRule([dims], [dims])

    def evaluate(self, *operands: Any) -> Array:
        a = precise(operands[0])
        factor = products.cholesky(a) if self.lower else products.cholesky(a.mT).mT
        return convert(factor, self.element_type)


class TriangularSolve(Instruction, opcode="triangular-solve"):
    """Solves `op(a) x = b` if `left_side`, and otherwise `x op(a) = b`."""

    arity = 2
    a = Operand(0)
    b = Operand(1)
    left_side: bool = attribute(Syntax.BOOL, False)
    lower: bool = attribute(Syntax.BOOL, False)
    unit_diagonal: bool = attribute(Syntax.BOOL, False)
    transpose_a: str = attribute(Syntax.WORD, choices=("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))

    def infer_shape(self) -> Shape:
        a, b = _square_matrices(self, self.a).dims, self.b.dims
        checks.same_type(self, self.a, self.b)
        shared = -2 if self.left_side else -1
        if len(a) != len(b) or not checks.same_dims(a[:-1], (*b[:-2], b[shared])):
            self.fail(
                f"the batch dimensions and the {'rows' if self.left_side else 'columns'} of b must "
                f"match a, but {checks.describe(self.a)} and {checks.describe(self.b)}"
            )
        return self.b.shape.without_layouts()

    def dimension_rule(self) -> DimensionRule:
        batch, order = batched(self.dims[:-2]), dimension(self.a.dims[-1], Role.WHOLE)
        systems = dimension(self.dims[-1 if self.left_side else -2])
        b = [*batch, order, systems] if self.left_side else [*batch, systems, order]
        return DimensionRule([[*batch, order, order], b], [b])

    def evaluate(self, *operands: Any) -> Array:
        a, b = map(precise, operands)
        a = a.conj() if self.transpose_a == "ADJOINT" else a
        # x a = b is the transpose of a' x' = b'.
        flip = (self.transpose_a != "NO_TRANSPOSE") == self.left_side
        x = products.solve_triangular(
            a.mT if flip else a,
            b if self.left_side else b.mT,
            self.lower != flip,
            self.unit_diagonal,
        )
        return convert(x if self.left_side else x.mT, self.element_type)
