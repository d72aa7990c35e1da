"""Ops that apply a scalar computation across an array: maps, reductions, windows and sorts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xla_py.hlo.attributes import Syntax, WindowDim, attribute
from xla_py.hlo.computation import Computation
from xla_py.hlo.dimensions import (
    DimensionRule,
    Role,
    kept,
    windowed,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import Caller, on_rows, pack, pointwise
from xla_py.hlo.ops.elementwise import Add
from xla_py.hlo.reference import conversion, reductions, sorting, windows
from xla_py.hlo.reference.calling import Evaluator, Lifted
from xla_py.hlo.shape import UNBOUNDED, Shape
from xla_py.hlo.types import Array, ElementType, Kind

_PRED = Shape(ElementType.PRED)


def sole_op(combiner: Computation) -> type[Instruction] | None:
    """The op of a combiner that only applies one to its two parameters."""
    root = combiner.root
    is_plain = len(combiner) == 3 and set(root.operands) == set(combiner.parameters)
    return type(root) if is_plain else None


def is_sum(combiner: Computation) -> bool:
    return sole_op(combiner) is Add


class Map(Caller, opcode="map"):
    """Applies a scalar computation to each element."""

    operand = Operand(0)
    dimensions: tuple[int, ...] = attribute(Syntax.INTS, ())
    to_apply: Computation = attribute(Syntax.COMPUTATION)

    def infer_shape(self) -> Shape:
        checks.at_least(self, 1)
        shape = checks.common_dims(self, self.operands)
        scalars = [Shape(operand.element_type) for operand in self.operands]
        result = checks.signature(self, self.to_apply, scalars)
        if result.dims or not result.is_array:
            self.fail(f"{self.to_apply.name} must give a scalar, but gives {result}")
        return shape.with_type(result.element_type)

    def dimension_rule(self) -> DimensionRule:
        return pointwise(self)

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        return evaluator.lift(self.to_apply)(operands)[0]


class Reduction(Caller):
    """Takes some inputs, then an init value for each, which must be an identity of `to_apply`."""

    operand = Operand(0)
    to_apply: Computation

    @property
    def inputs(self) -> tuple[Instruction, ...]:
        return self.operands[: len(self.operands) // 2]

    @property
    def inits(self) -> tuple[Instruction, ...]:
        return self.operands[len(self.operands) // 2 :]

    def _infer(self, result_extents: Callable[[Shape], list[checks.Extent]]) -> Shape:
        if not self.operands or len(self.operands) % 2:
            self.fail(
                f"takes inputs and an init value for each, but has {len(self.operands)} operands"
            )
        inputs = self.inputs
        parts = result_extents(checks.common_dims(self, inputs))
        for operand, init in zip(inputs, self.inits, strict=True):
            checks.operand_is(self, "the init value", init, Shape(operand.element_type))
        checks.combiner(self, self.to_apply, inputs)
        return checks.one_or_tuple([checks.shape_of(x.element_type, parts) for x in inputs])

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        if self.operand.element_type.kind in Kind.INEXACT and is_sum(self.to_apply):
            x, init = map(conversion.precise, operands)
            (total,) = self._reduce([x], [init], lambda pair: [np.asarray(pair[0] + pair[1])])
            return conversion.convert(total, self.element_type)
        count = len(operands) // 2
        return pack(self._reduce(operands[:count], operands[count:], evaluator.lift(self.to_apply)))

    def _reduce(self, xs: Sequence[Array], inits: Sequence[Array], combine: Lifted) -> list[Array]:
        raise NotImplementedError


class Reduce(Reduction, opcode="reduce"):
    dimensions: tuple[int, ...] = attribute(Syntax.INTS)
    to_apply: Computation = attribute(Syntax.COMPUTATION)

    @property
    def kept_dims(self) -> tuple[int, ...]:
        """The input dimensions that the result has."""
        return checks.other_dims(self.operand.shape.rank, self.dimensions)

    def infer_shape(self) -> Shape:
        shape = self._infer(lambda base: checks.extents(base, self.kept_dims))
        checks.dimensions(self, "dimensions", self.dimensions, self.operand)
        return shape

    def dimension_rule(self) -> DimensionRule:
        dims, count = kept(self.operand.dims, self.dimensions, Role.CONTRACTED), len(self.inputs)
        results = [[dims[d] for d in self.kept_dims]] * count
        inits = range(count, 2 * count)
        return DimensionRule([*[dims] * count, *[()] * count], results, self.to_apply, seeds=inits)

    def _reduce(self, xs: Sequence[Array], inits: Sequence[Array], combine: Lifted) -> list[Array]:
        return reductions.reduce(xs, inits, self.dimensions, combine)


class ReduceWindow(Reduction, opcode="reduce-window"):
    """Reduces each place of a sliding window. Padding and holes hold the init value."""

    window: tuple[WindowDim, ...] = attribute(Syntax.WINDOW, ())
    to_apply: Computation = attribute(Syntax.COMPUTATION)

    def infer_shape(self) -> Shape:
        return self._infer(lambda base: checks.windowed(self, checks.extents(base), self.window))

    def dimension_rule(self) -> DimensionRule:
        count, (_, result) = len(self.inputs), next(self.shape.leaves())
        base, places = windowed(self.operand.dims, self.window, result.dims)
        return DimensionRule([*[base] * count, *[()] * count], [places] * count)

    def _reduce(self, xs: Sequence[Array], inits: Sequence[Array], combine: Lifted) -> list[Array]:
        return reductions.reduce_window(xs, inits, self.window, combine)


class SelectAndScatter(Caller, opcode="select-and-scatter"):
    """Picks an element in each place of a window, and combines that place's source into it."""

    arity = 3
    operand = Operand(0)
    source = Operand(1)
    init = Operand(2)
    window: tuple[WindowDim, ...] = attribute(Syntax.WINDOW, ())
    select: Computation = attribute(Syntax.COMPUTATION)
    scatter: Computation = attribute(Syntax.COMPUTATION)

    def infer_shape(self) -> Shape:
        shape = checks.array(self, self.operand)
        scalar = Shape(shape.element_type)
        places = checks.windowed(self, checks.extents(shape), self.window)
        source = checks.shape_of(shape.element_type, places)
        checks.operand_is(self, "the source", self.source, source)
        checks.operand_is(self, "the init value", self.init, scalar)
        checks.signature(self, self.select, [scalar, scalar], _PRED)
        checks.combiner(self, self.scatter, [self.source])
        return shape.without_layouts()

    def dimension_rule(self) -> DimensionRule:
        base, places = windowed(self.dims, self.window, self.source.dims)
        return DimensionRule([base, places, ()], [base])

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        x, source, init = operands
        picks = windows.select_in_windows(x, self.window, evaluator.lift(self.select))
        picks = windows.cut(picks, map(slice, source.shape))  # A dynamic source may be shorter.
        combine = None if is_sum(self.scatter) else evaluator.lift(self.scatter)
        found = picks >= 0
        start = np.broadcast_to(init, x.shape)
        return reductions.combine_at([start], picks[found], [source[found]], combine)[0]


class Sort(Caller, opcode="sort"):
    """Sorts its operands together. The comparator takes two elements of each, in turn."""

    operand = Operand(0)
    dimensions: tuple[int, ...] = attribute(Syntax.INTS)
    is_stable: bool = attribute(Syntax.BOOL, False)
    to_apply: Computation = attribute(Syntax.COMPUTATION)

    @property
    def dimension(self) -> int:
        return self.dimensions[0]

    def infer_shape(self) -> Shape:
        checks.at_least(self, 1)
        checks.common_dims(self, self.operands)
        checks.one_dimension(self, self.dimensions, self.operand)
        scalars = [Shape(operand.element_type) for operand in self.operands for _ in range(2)]
        checks.signature(self, self.to_apply, scalars, _PRED)
        return checks.one_or_tuple([operand.shape.without_layouts() for operand in self.operands])

    def dimension_rule(self) -> DimensionRule:
        return pointwise(self, but=self.dimensions)

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        return pack(sorting.sort(operands, self.dimension, evaluator.lift(self.to_apply)))


class Topk(Instruction, opcode="topk"):
    """The first k values and indices along the last dimension, in the total order."""

    arity = 1
    operand = Operand(0)
    k: int = attribute(Syntax.INT)
    largest: bool = attribute(Syntax.BOOL, True)
    is_stable: bool = attribute(Syntax.BOOL, True)  # Ours always is: the lower index wins a tie.

    def infer_shape(self) -> Shape:
        shape = checks.array(self, self.operand, Kind.REAL | Kind.PRED)
        if not shape.dims or self.k < 0 or self.k > shape.dims[-1] != UNBOUNDED:
            self.fail(
                f"k={self.k} must fit the last dimension, but {checks.describe(self.operand)}"
            )
        parts = [*checks.extents(shape)[:-1], (self.k, shape.rank - 1 in shape.dynamic)]
        values = checks.shape_of(shape.element_type, parts)
        return Shape.tuple_of([values, values.with_type(ElementType.S32)])

    def dimension_rule(self) -> DimensionRule:
        return on_rows(self, inner=1)

    def evaluate(self, *operands: Any) -> Any:
        return sorting.top_k(operands[0], self.k, self.largest)
