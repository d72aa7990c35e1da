"""Ops on the run-time sizes of dynamic dimensions.

To `evaluate`, such an array is an array of its run-time size, without padding up to the bound.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xla_py.errors import ExecutionError
from xla_py.hlo.attributes import Syntax, attribute
from xla_py.hlo.dimensions import (
    DimensionRule,
    kept,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import pointwise, unrelated
from xla_py.hlo.reference import windows
from xla_py.hlo.shape import UNBOUNDED, Shape
from xla_py.hlo.types import Array, ElementType

_SIZE = Shape(ElementType.S32)


def checked_size(node: Instruction, size: Array, bound: int) -> int:
    if size < 0 or size > bound != UNBOUNDED:
        message = f"{node.opcode} {node.name}: the size {size} is not between 0 and {bound}"
        raise ExecutionError(message, node.location)
    return int(size)


class _OnDimension(Instruction):
    operand = Operand(0)
    dimensions: tuple[int, ...] = attribute(Syntax.INTS)

    @property
    def dimension(self) -> int:
        return self.dimensions[0]


class GetDimensionSize(_OnDimension, opcode="get-dimension-size"):
    arity = 1

    def infer_shape(self) -> Shape:
        checks.one_dimension(self, self.dimensions, self.operand)
        return _SIZE

    def dimension_rule(self) -> DimensionRule:
        return DimensionRule([kept(self.operand.dims, but=self.dimensions)], [()])

    def evaluate(self, *operands: Any) -> Array:
        return np.asarray(operands[0].shape[self.dimension], np.int32)


class SetDimensionSize(_OnDimension, opcode="set-dimension-size"):
    """Makes a dimension dynamic. Elements beyond its former size are zeros."""

    arity = 2
    size = Operand(1)

    def infer_shape(self) -> Shape:
        d, shape = checks.one_dimension(self, self.dimensions, self.operand), self.operand.shape
        checks.operand_is(self, "the size", self.size, _SIZE)
        return Shape(shape.element_type, shape.dims, None, tuple(sorted({d, *shape.dynamic})))

    def dimension_rule(self) -> DimensionRule:
        return pointwise(self, but=self.dimensions)

    def evaluate(self, *operands: Any) -> Array:
        x, size = operands
        dims = list(x.shape)
        dims[self.dimension] = checked_size(self, size, self.dims[self.dimension])
        return windows.resized(x, dims)


class DynamicReshape(Instruction, opcode="dynamic-reshape"):
    """A reshape to the sizes that the other operands give."""

    declares_shape = True
    operand = Operand(0)

    @property
    def sizes(self) -> tuple[Instruction, ...]:
        return self.operands[1:]

    def infer_shape(self) -> Shape:
        checks.at_least(self, 1)
        source, shape = checks.array(self, self.operand), checks.array_result(self)
        checks.one_per_dimension(self, "the list of sizes", self.sizes, self)
        for size in self.sizes:
            checks.operand_is(self, "each size", size, _SIZE)
        if source.size != shape.size and UNBOUNDED not in source.dims + shape.dims:
            self.fail(f"{shape} holds {shape.size} elements, but {checks.describe(self.operand)}")
        return checks.retyped(shape, source.element_type)

    def dimension_rule(self) -> DimensionRule:
        return unrelated(self)

    def evaluate(self, *operands: Any) -> Array:
        x, *sizes = operands
        dims = [checked_size(self, *pair) for pair in zip(sizes, self.dims, strict=True)]
        return windows.resized(x.reshape(-1), [math.prod(dims)]).reshape(dims)
