"""Ops that exist only inside the compiler. They print and parse, but XLA does not know them."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from xla_py.hlo.attributes import OperandAlias, Syntax, WindowDim, attribute
from xla_py.hlo.computation import Computation
from xla_py.hlo.dimensions import (
    DimensionRule,
    Role,
    dimension,
    kept,
    whole,
    windowed,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import Caller, pointwise
from xla_py.hlo.ops.control import Fusion
from xla_py.hlo.ops.elementwise import MathFunction
from xla_py.hlo.ops.movement import Movement
from xla_py.hlo.ops.reduction import Reduction
from xla_py.hlo.reference import arithmetic
from xla_py.hlo.reference.calling import Evaluator, Lifted
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Array, ElementType, Kind

_QUADS = ElementType.U32, ElementType.S32


def _check_static(node: Instruction) -> None:
    """These ops come after the expansions, so they never meet what those remove."""
    for operand in node.operands:
        if checks.array(node, operand, Kind.REAL | Kind.PRED).dynamic:
            node.fail(f"takes no dynamic dimension, but {checks.describe(operand)}")


class Lgamma(MathFunction, opcode="lgamma", accepts=Kind.FLOAT, numpy=arithmetic.lgamma):
    """`log |gamma(x)|`, which JAX writes as a custom call."""


class Digamma(MathFunction, opcode="digamma", accepts=Kind.FLOAT, numpy=arithmetic.digamma):
    """The derivative of `lgamma`, which JAX writes as a custom call."""


class Windows(Movement, opcode="windows"):
    """Every place of a sliding window, then the taps within it: twice the operand's rank.

    It is only ever a view. Convolutions are products of it, and poolings are reductions.
    """

    window: tuple[WindowDim, ...] = attribute(Syntax.WINDOW)
    """Only sizes, strides and window dilations count."""

    def infer_shape(self) -> Shape:
        checks.one_per_dimension(self, "window", self.window, self.operand)
        _check_static(self)
        plain = [w._replace(pad_low=0, pad_high=0, base_dilation=1) for w in self.window]
        places = checks.windowed(self, checks.extents(self.operand.shape), plain)
        return self.operand.shape.with_dims([*(n for n, _ in places), *(w.size for w in plain)])

    def dimension_rule(self) -> DimensionRule:
        rank = len(self.window)
        plain = [
            WindowDim(w.size, w.stride, window_dilation=w.window_dilation) for w in self.window
        ]
        base, places = windowed(self.operand.dims, plain, self.dims[:rank])
        return DimensionRule([base], [[*places, *whole(self.dims[rank:])]])

    def move(self, x: Array) -> Array:
        if x.shape != self.operand.dims:  # A caller may pass a dynamic array as a static one.
            self.unsupported("it cannot work on dynamic dimensions")
        steps = [w.stride for w in self.window] + [w.window_dilation for w in self.window]
        # A step that is never taken may be too long for NumPy.
        triples = zip(x.strides * 2, steps, self.dims, strict=True)
        strides = [
            stride * step if size > 1 and self.shape.size else 0 for stride, step, size in triples
        ]
        raw = x.view(f"V{x.itemsize}")
        return np.lib.stride_tricks.as_strided(raw, self.dims, strides).view(x.dtype)


class Contract(Instruction, opcode="contract"):
    """A sum of products, as in einsum, with one type throughout.

    Each operand dimension has a label. A label below the result's rank is that dimension of the
    result; the others are summed over. A third operand is only prefetched; see `upcoming`.
    """

    arity = None
    declares_shape = True
    lhs = Operand(0)
    rhs = Operand(1)
    lhs_labels: tuple[int, ...] = attribute(Syntax.INTS)
    rhs_labels: tuple[int, ...] = attribute(Syntax.INTS)
    loop_order: tuple[int, ...] = attribute(Syntax.INTS, ())
    """The result's dimensions in the order to work through them, if not in their own."""
    in_pairs: bool = attribute(Syntax.BOOL, False)
    """Each u32 of the operands holds two bf16 if the result is f32, or two s16 if it is s32."""
    unsigned_quads: int | None = attribute(Syntax.INT, None)
    """Each u32 holds four bytes: u8 in the operand of this number, and s8 in the other."""
    upcoming: tuple[int, ...] = attribute(Syntax.INTS, ())
    """Where the next panel of rhs lies in the third operand, from which it will be packed: a step
    through memory for each dimension of rhs, and then the distance from one panel to the next."""

    @property
    def part_types(self) -> tuple[ElementType, ElementType]:
        """Of the numbers that are multiplied."""
        if self.unsigned_quads is not None:
            types = ElementType.U8, ElementType.S8
            return types[::-1] if self.unsigned_quads else types
        half = ElementType.BF16 if self.element_type is ElementType.F32 else ElementType.S16
        return (half if self.in_pairs else self.lhs.element_type,) * 2

    @property
    def label_sizes(self) -> dict[int, int]:
        labels = self.lhs_labels + self.rhs_labels
        return dict(sorted(zip(labels, self.lhs.dims + self.rhs.dims, strict=True)))

    def infer_shape(self) -> Shape:
        if len(self.operands) != 2 + bool(self.upcoming):
            self.fail("takes two operands, and a third with upcoming")
        if self.upcoming and len(self.upcoming) != self.rhs.shape.rank + 1:
            self.fail("upcoming needs a step for each dimension of rhs, and a distance")
        _check_static(self)
        checks.same_type(self, self.lhs, self.rhs)
        checks.one_per_dimension(self, "lhs_labels", self.lhs_labels, self.lhs)
        checks.one_per_dimension(self, "rhs_labels", self.rhs_labels, self.rhs)
        if self.loop_order:
            checks.one_per_dimension(self, "loop_order", self.loop_order, self)
            checks.dimensions(self, "loop_order", self.loop_order, self)
        if self.in_pairs and (
            self.lhs.element_type is not ElementType.U32
            or self.element_type not in (ElementType.F32, ElementType.S32)
        ):
            self.fail("with in_pairs, it takes u32 and gives f32 or s32")
        in_quads = self.unsigned_quads is not None
        types = self.lhs.element_type, self.element_type
        if in_quads and (self.in_pairs or self.unsigned_quads not in (0, 1) or types != _QUADS):
            self.fail("unsigned_quads is 0 or 1, and with it, it takes u32 and gives s32")
        sizes = self.label_sizes
        for labels, operand in ((self.lhs_labels, self.lhs), (self.rhs_labels, self.rhs)):
            if tuple(sizes[label] for label in labels) != operand.dims:
                self.fail("dimensions with one label must have one size")
        if list(sizes) != list(range(len(sizes))) or len(sizes) < self.shape.rank:
            self.fail("the labels must count up from 0, and cover the result")
        type = self.element_type if self.in_pairs or in_quads else self.lhs.element_type
        return Shape(type, (sizes[d] for d in range(self.shape.rank)))

    def dimension_rule(self) -> DimensionRule:
        def role(label: int) -> Role:
            if label >= self.shape.rank:
                return Role.CONTRACTED
            return (
                Role.BATCHED if label in self.lhs_labels and label in self.rhs_labels else Role.KEPT
            )

        dims = [dimension(size, role(label)) for label, size in self.label_sizes.items()]
        operands = [[dims[label] for label in side] for side in (self.lhs_labels, self.rhs_labels)]
        operands += (list(whole(source.dims)) for source in self.operands[2:])
        return DimensionRule(operands, [dims[: self.shape.rank]])

    def evaluate(self, *operands: Any) -> Array:
        wide = np.float64 if self.element_type.kind is Kind.FLOAT else np.int64
        pairs = zip(operands[:2], self.part_types, strict=True)
        lhs, rhs = (x[..., None].copy().view(part.dtype).astype(wide) for x, part in pairs)
        within = len(self.label_sizes)
        result = range(self.shape.rank)
        with np.errstate(all="ignore"):
            total = np.einsum(
                lhs, [*self.lhs_labels, within], rhs, [*self.rhs_labels, within], result
            )
            total = total != 0 if self.element_type is ElementType.PRED else total
            return np.asarray(total).astype(self.element_type.dtype)


class Transform(Instruction, opcode="transform"):
    """Multiplies by one small matrix along each of some dimensions, as Winograd's method does."""

    arity = 1
    operand = Operand(0)
    numerators: tuple[tuple[int, ...], ...] = attribute(Syntax.INT_LISTS)
    denominator: int = attribute(Syntax.INT, 1)
    dimensions: tuple[int, ...] = attribute(Syntax.INTS)

    @property
    def matrix(self) -> list[list[Fraction]]:
        return [[Fraction(n, self.denominator) for n in row] for row in self.numerators]

    def infer_shape(self) -> Shape:
        _check_static(self)
        checks.dimensions(self, "dimensions", self.dimensions, self.operand)
        lengths = {*map(len, self.numerators), *(self.operand.dims[d] for d in self.dimensions)}
        if len(lengths) != 1 or 0 in lengths or not (self.numerators and self.denominator):
            self.fail("its matrix needs a denominator, and a column for each element")
        if self.operand.element_type not in (ElementType.F32, ElementType.F64):
            self.fail(f"takes f32 or f64, but {checks.describe(self.operand)}")
        sizes = enumerate(self.operand.dims)
        rows = len(self.numerators)
        return self.operand.shape.with_dims(rows if d in self.dimensions else n for d, n in sizes)

    def dimension_rule(self) -> DimensionRule:
        operand = kept(self.operand.dims, self.dimensions)
        own = enumerate(whole(self.dims))
        return DimensionRule(
            [operand], [[x if d in self.dimensions else operand[d] for d, x in own]]
        )

    def evaluate(self, *operands: Any) -> Array:
        x, matrix = operands[0], np.array(self.numerators) / self.denominator
        with np.errstate(all="ignore"):
            for d in self.dimensions:
                x = np.moveaxis(np.tensordot(matrix, x, (1, d)), 0, d)
            return np.asarray(x, self.element_type.dtype)


class Prefix(Reduction, opcode="prefix"):
    """Running totals along one dimension; each includes its own element."""

    dimension: int = attribute(Syntax.INT)
    to_apply: Computation = attribute(Syntax.COMPUTATION)

    def infer_shape(self) -> Shape:
        _check_static(self)
        shape = self._infer(checks.extents)
        checks.dimensions(self, "dimension", (self.dimension,), self.operand)
        return shape

    def dimension_rule(self) -> DimensionRule:
        return pointwise(self, but=[self.dimension])

    def _reduce(self, xs: Sequence[Array], inits: Sequence[Array], combine: Lifted) -> list[Array]:
        totals = [np.moveaxis(x, self.dimension, 0) for x in xs]
        distance = 1
        while distance < len(totals[0]):
            merged = combine([t[:-distance] for t in totals] + [t[distance:] for t in totals])
            totals = [
                np.concatenate([t[:distance], m]) for t, m in zip(totals, merged, strict=True)
            ]
            distance *= 2
        return [np.moveaxis(total, 0, self.dimension) for total in totals]


class Uninitialized(Instruction, opcode="uninitialized"):
    """An array whose every element is overwritten before it is read."""

    arity = 0
    declares_shape = True

    def infer_shape(self) -> Shape:
        return checks.array_result(self)

    def dimension_rule(self) -> DimensionRule:
        return pointwise(self)

    def evaluate(self, *operands: Any) -> Array:
        return np.ones(self.dims, self.element_type.dtype)  # Not the zeros that it stands for.


class Blocks(Fusion, opcode="blocks"):
    """A kernel: fusions that all split into the same `rows`, run `block_rows` rows at a time.

    A block needs only its own rows of the values between the fusions, so those stay in cache, and
    blocks can run on different threads. `output_to_operand_aliasing` names the operands that it
    updates in place, which it does not otherwise read.
    """

    kind: str = attribute(Syntax.WORD, "kCustom")
    rows: int = attribute(Syntax.INT, 1)
    block_rows: int = attribute(Syntax.INT, 1)
    may_overwrite: tuple[OperandAlias, ...] = attribute(Syntax.ALIASING, ())
    """Outputs that may share the buffer of an operand that is not needed afterwards."""

    @property
    def fusions(self) -> list[Fusion]:
        """In the order in which they run."""
        return [node for node in self.calls if isinstance(node, Fusion)]

    @property
    def blocks(self) -> int:
        return -(-self.rows // self.block_rows)


class Parts(Caller, opcode="parts"):
    """Calls `body` on the operand and each number below `count`, in any order or all at once.

    The body gives a tuple of arrays, and each is stacked along a new first dimension.
    """

    arity = 1
    operand = Operand(0)
    count: int = attribute(Syntax.INT)
    body: Computation = attribute(Syntax.COMPUTATION)

    def infer_shape(self) -> Shape:
        each = checks.signature(self, self.body, [self.operand.shape, Shape(ElementType.S64)])
        is_plain = all(x.is_array and x.is_row_major and not x.dynamic for x in each.elements)
        if self.count < 1 or not each.is_tuple or not is_plain:
            self.fail("needs a count, and a body that gives a tuple of row-major arrays")
        if self.body.has_side_effect:
            self.fail("its body may have no side effect")
        return Shape.tuple_of(Shape(x.element_type, (self.count, *x.dims)) for x in each.elements)

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        numbers = (np.asarray(number, np.int64) for number in range(self.count))
        results = [evaluator.call(self.body, [*operands, number]) for number in numbers]
        return tuple(map(np.stack, zip(*results, strict=True)))


class Layer(Caller, opcode="layer"):
    """A stage of one call of `body`, which a model repeats: its results from `first` on.

    They depend only on the parameters that it is given, which are the first ones. The stages of a
    call have one `number`, and other work runs between them, as between a layer and its gradient.
    """

    declares_shape = True
    body: Computation = attribute(Syntax.COMPUTATION)
    number: int = attribute(Syntax.INT)
    first: int = attribute(Syntax.INT, 0)

    originals: Sequence[Sequence[Instruction]] = ()
    """Each instruction that `body` was made from, in every call: for names and source lines."""

    def infer_shape(self) -> Shape:
        later = self.body.parameters[len(self.operands) :]
        results = checks.signature(self, self.body, [x.shape for x in (*self.operands, *later)])
        return Shape.tuple_of(results.elements[self.first :][: len(self.shape.elements)])

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        later = (
            np.zeros(x.dims, x.element_type.dtype) for x in self.body.parameters[len(operands) :]
        )
        results = evaluator.call(self.body, [*operands, *later])
        return results[self.first :][: len(self.shape.elements)]
