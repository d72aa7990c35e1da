"""Dots and convolutions as one thing: a product of two arrays with labelled dimensions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.attributes import PadDim, WindowDim
from xla_py.hlo.builder.value import Value
from xla_py.hlo.decisions import Decision
from xla_py.hlo.index import Axis, Index, Point, flatten
from xla_py.hlo.indexing import VIEWS, behind_views, is_indexable, reads, symbolic_lookup
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Contract, Windows
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.constants import constant
from xla_py.passes.lowering.reductions import block_length, cut_dimension, in_pieces, padded

Labels = tuple[str, ...]

_MAX_FUSED = 64
"""The search for an operand's source stops after so many instructions."""


class Factors(NamedTuple):
    """What stands for a product's two operands, and the type that it sums in."""

    lhs: Value
    rhs: Value
    total_type: ElementType
    parts: tuple[ElementType, ...] = ()
    """If the operands are words of narrower numbers, the type of those in each."""


class Upcoming(NamedTuple):
    """What a `contract` prefetches."""

    source: Instruction
    steps: tuple[int, ...]


class Source(NamedTuple):
    itemsize: float
    """The bytes that are stored for each element: a half, for two to a byte."""
    is_computed: bool


@dataclass(frozen=True)
class Labelled:
    """An array, and a name for each of its dimensions."""

    value: Value
    labels: Labels

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.value.dims, strict=True))

    @cached_property
    def strides(self) -> dict[str, int | None]:
        """Each label's step through the array that this is a view of; None if it is uneven."""
        axes, node, point = behind_views(self.value.node, ops.Convert)
        offset = flatten(point, node.dims)
        return dict(zip(self.labels, map(offset.stride, axes), strict=True))

    @cached_property
    def source(self) -> Source:
        """What a kernel would read for it, if all the elementwise work on it were fused."""
        size, fused, stored = self.value.shape.size, *self._region
        sizes = (x.element_type.itemsize * min(1, x.shape.size / size) for x in stored)
        is_computed = any(x.shape.size >= size // 16 and not isinstance(x, VIEWS) for x in fused)
        return Source(max(sizes, default=0), is_computed)

    @cached_property
    def sole_input(self) -> Instruction | None:
        """The array that it is computed from, if all else that it needs is constant scalars."""
        inputs = [x for x in self._region[1] if x.shape.size > 1 or type(x) is not ops.Constant]
        return inputs[0] if len(inputs) == 1 else None

    @cached_property
    def groups(self) -> dict[str, int]:
        """For each label, a run of elements that belong together, as by sharing a scale."""
        groups, (fused, stored) = dict.fromkeys(self.labels, 1), self._region
        if not any(type(node) in (ops.Reshape, ops.Pad) for node in fused):
            return groups
        axes = [Axis(label, size) for label, size in self.sizes.items()]
        pending = [(self.value.node, tuple(axis.index for axis in axes))]
        seen: set[Instruction] = set()

        def lookup(array: Instruction, point: Point, low: int, high: int) -> Index:
            pending.append((array, point))
            return symbolic_lookup(array, point, low, high)

        for node, point in pending:
            if node in stored:
                for division in flatten(point, node.dims).divisions():
                    for axis in division.axes:
                        groups[axis.name] = math.lcm(groups[axis.name], division.divisor)
            elif node.dims and node not in seen:
                seen.add(node)
                pending += (read[:2] for read in reads(node, point, lookup))
        return groups

    @cached_property
    def _region(self) -> tuple[list[Instruction], set[Instruction]]:
        """The instructions that may be fused into its reader, and the arrays that those read."""
        found, fused = [self.value.node], []
        for node in found:
            if len(found) < _MAX_FUSED and type(node) is not ops.Copy and is_indexable(node):
                fused.append(node)
                found += [operand for operand in node.operands if operand not in found]
        return fused, set(found).difference(fused)

    def squeezed(self) -> Labelled:
        kept = {label: size for label, size in self.sizes.items() if size != 1}
        if len(kept) == len(self.labels):
            return self
        return Labelled(self.value.reshape(kept.values()), tuple(kept))

    def ordered(self, labels: Iterable[str]) -> Labelled:
        labels = tuple(labels)
        if labels == self.labels:
            return self
        return Labelled(self.value.transpose(map(self.labels.index, labels)), labels)

    def joined(self, labels: Labels, name: str) -> Labelled:
        """These dimensions as one, the last."""
        others = {label: size for label, size in self.sizes.items() if label not in labels}
        value = self.ordered((*others, *labels)).value.reshape(*others.values(), -1)
        return Labelled(value, (*others, name))

    def cut(self, label: str, outer: str, length: int) -> Labelled:
        """A dimension as `outer` and itself, now of this length; zeros fill the last piece."""
        d, node = self.labels.index(label), self.value.node
        value = Value(cut_dimension(node, constant(0, node.element_type), d, length))
        return Labelled(value, (*self.labels[:d], outer, *self.labels[d:]))

    def summed_over(self, labels: Labels) -> Labelled:
        if not labels:
            return self
        dims, value = [self.labels.index(label) for label in labels], self.value
        total = value.any(dims) if value.element_type is ElementType.PRED else value.sum(dims)
        return Labelled(total, tuple(label for label in self.labels if label not in labels))

    def stored(self) -> Labelled:
        """In memory, in the order of its labels."""
        return Labelled(Value(ops.Copy(self.value.node)), self.labels)


@dataclass(frozen=True)
class Einsum:
    """Labels that the result lacks are summed over. Only the result has dimensions of size 1."""

    lhs: Labelled
    rhs: Labelled
    result: dict[str, int]
    total_type: ElementType
    """What sums are taken in. The operands have it too, unless they hold `parts`."""
    parts: tuple[ElementType, ...] = ()
    decisions: tuple[Decision, ...] = ()

    @cached_property
    def sizes(self) -> dict[str, int]:
        return self.lhs.sizes | self.rhs.sizes

    def size(self, labels: Iterable[str]) -> int:
        return math.prod(map(self.sizes.__getitem__, labels))

    def _kept(self, in_lhs: bool, in_rhs: bool) -> Labels:
        sides = self.lhs.labels, self.rhs.labels
        return tuple(x for x in self.result if (x in sides[0], x in sides[1]) == (in_lhs, in_rhs))

    @cached_property
    def batch(self) -> Labels:
        return self._kept(True, True)

    @cached_property
    def rows(self) -> Labels:
        return self._kept(True, False)

    @cached_property
    def columns(self) -> Labels:
        return self._kept(False, True)

    @cached_property
    def summed(self) -> Labels:
        """Outermost first, as the larger operand has them in memory."""
        larger = max(self.lhs, self.rhs, key=lambda side: side.value.shape.size)
        labels = [label for label in larger.labels if label not in self.result]
        if len(labels) > 1:
            labels.sort(key=lambda label: -abs(larger.strides[label] or 0))
        return tuple(labels)

    def swapped(self) -> Einsum:
        return Einsum(
            self.rhs, self.lhs, self.result, self.total_type, self.parts[::-1], self.decisions
        )

    def with_sum_split(self, limit: int) -> tuple[Einsum, Labels]:
        """Makes the outer part of a long sum dimensions of the result, and gives their labels."""
        summed, inner = list(self.summed), 1
        while inner * self.sizes[summed[-1]] <= limit:
            inner *= self.sizes[summed.pop()]
        label, size = summed[-1], self.sizes[summed[-1]]
        # Pieces of a flattened array take whole rows, or each step would divide to find its row.
        unit = math.lcm(self.lhs.groups[label], self.rhs.groups[label])
        unit = unit if unit * inner <= limit and size % unit == 0 else 1
        length = unit * block_length(size // unit, limit // inner // unit)
        if size % length and len(self.summed) > 1:  # Padding a view of windows would store it.
            divisors = (n for n in range(1, 4 * length + 1) if size % n == 0)
            nearest = min(divisors, key=lambda n: abs(math.log(n / length)))
            length = nearest if 8 * nearest >= length else length
        lhs, rhs = self.lhs, self.rhs
        if length > 1:
            lhs, rhs = lhs.cut(label, "piece", length), rhs.cut(label, "piece", length)
            summed[-1] = "piece"
        result = self.result | {x: lhs.sizes[x] for x in summed}
        split = in_pieces("sum", self.size(self.summed), inner * length)
        return replace(self, lhs=lhs, rhs=rhs, result=result).noting(split), tuple(summed)

    def noting(self, decision: Decision) -> Einsum:
        return replace(self, decisions=(*self.decisions, decision))

    def contracted(
        self, order: Labels, loops: Labels = (), upcoming: Upcoming | None = None
    ) -> Labelled:
        """As a `contract`, whose result has this order and whose loops, if given, another."""
        numbers = {label: i for i, label in enumerate(order + self.summed)}
        node = Contract(
            self.lhs.value.node,
            self.rhs.value.node,
            *([upcoming.source] if upcoming else []),
            upcoming=upcoming.steps if upcoming else (),
            shape=Shape(self.total_type, (self.sizes[label] for label in order)),
            in_pairs=any(part.bits == 16 for part in self.parts),
            unsigned_quads=self.parts.index(ElementType.U8)
            if ElementType.U8 in self.parts
            else None,
            lhs_labels=tuple(numbers[label] for label in self.lhs.labels),
            rhs_labels=tuple(numbers[label] for label in self.rhs.labels),
            loop_order=tuple(numbers[label] for label in loops),
        )
        node.decisions = self.decisions
        return Labelled(Value(node), order)

    @staticmethod
    def of_dot(node: ops.Dot, factors: Factors | None = None) -> Einsum:
        x, y, total_type, parts = factors or _widened(node)

        def labelled(
            name: str, value: Value, batch: Sequence[int], summed: Sequence[int]
        ) -> Labelled:
            names = {d: f"batch{i}" for i, d in enumerate(batch)}
            names |= {d: f"sum{i}" for i, d in enumerate(summed)}
            return Labelled(value, tuple(names.get(d, f"{name}{d}") for d in range(value.rank)))

        lhs = labelled("row", x, node.lhs_batch_dims, node.lhs_contracting_dims)
        rhs = labelled("column", y, node.rhs_batch_dims, node.rhs_contracting_dims)
        result = [lhs.labels[d] for d in (*node.lhs_batch_dims, *node.lhs_free_dims)]
        result += [rhs.labels[d] for d in node.rhs_free_dims]
        return Einsum(
            lhs.squeezed(),
            rhs.squeezed(),
            dict(zip(result, node.dims, strict=True)),
            total_type,
            parts,
        )

    @staticmethod
    def of_convolution(node: ops.Convolution, factors: Factors | None = None) -> Einsum:
        """The result has the group as a dimension of its own, before the features."""
        x, kernel, total_type, parts = factors or _widened(node)
        places = [f"place{i}" for i in range(len(node.window))]
        taps = [f"tap{i}" for i in range(len(node.window))]
        windows = dict(zip(node.dim_labels.input_spatial, node.window, strict=True))
        window = [windows.get(d, WindowDim(1)) for d in range(x.rank)]
        padding = [PadDim(w.pad_low, w.pad_high, w.base_dilation - 1) for w in window]
        view = Windows(
            _with_zeros(x.node, padding, node.dim_labels.input_feature),
            window=tuple(
                WindowDim(w.size, w.stride, window_dilation=w.window_dilation) for w in window
            ),
        )
        lhs = Labelled(
            Value(view),
            _placed(["batch", *places, "in"], node.input_order)
            + _placed(["unit0", *taps, "unit1"], node.input_order),
        )
        pairs = zip(node.dim_labels.kernel_spatial, node.window, strict=True)
        if flipped := [d for d, w in pairs if w.reversed]:
            kernel = kernel.reverse(flipped)
        rhs = Labelled(kernel, _placed([*taps, "in", "out"], node.kernel_order))

        groups = node.feature_group_count * node.batch_group_count
        grouped = "batch" if node.batch_group_count > 1 else "in"
        lhs = lhs.cut(grouped, "group", lhs.sizes[grouped] // groups)
        rhs = rhs.cut("out", "group", rhs.sizes["out"] // groups)
        order = list(_placed(["batch", *places, "out"], node.output_order))
        order.insert(order.index("out"), "group")
        sizes = lhs.sizes | rhs.sizes
        return Einsum(
            lhs.squeezed(),
            rhs.squeezed(),
            {label: sizes[label] for label in order},
            total_type,
            parts,
        )


def _with_zeros(images: Instruction, padding: Sequence[PadDim], feature: int) -> Instruction:
    """A pad hides the strides of a transposed array. So if its features lie side by side, it is
    padded as it lies."""
    turned = images.operand if isinstance(images, ops.Convert) else images
    if not isinstance(turned, ops.Transpose) or turned.dimensions[feature] != len(padding) - 1:
        return padded(images, constant(0, images.element_type), padding)
    order, source = turned.dimensions, Value(turned.operand).astype(images.element_type)
    own = [padding[order.index(d)] for d in range(source.rank)]
    zero = constant(0, images.element_type)
    return ops.Transpose(padded(source.node, zero, own), dimensions=order)


def _placed(labels: Sequence[str], dims: Sequence[int]) -> Labels:
    return tuple(label for _, label in sorted(zip(dims, labels, strict=True)))


def _widened(node: ops.Dot | ops.Convolution) -> Factors:
    total_type = _total_type(node)
    return Factors(
        Value(node.lhs).astype(total_type), Value(node.rhs).astype(total_type), total_type
    )


def _total_type(node: ops.Dot | ops.Convolution) -> ElementType:
    result = node.element_type
    types = [node.lhs.element_type, node.rhs.element_type, result]
    if any(type.kind is Kind.FLOAT for type in types):
        return ElementType.F64 if ElementType.F64 in types else ElementType.F32
    # Wrapping a wider sum at the end gives the same bits.
    return ElementType.S32 if result.kind is not Kind.PRED and result.bits < 32 else result
