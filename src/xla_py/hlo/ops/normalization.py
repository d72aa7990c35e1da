"""Batch normalisation: statistics over every dimension but the feature dimension."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from xla_py.hlo.attributes import Syntax, attribute
from xla_py.hlo.dimensions import (
    DimensionRule,
    Dimensions,
    kept,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.ops import checks
from xla_py.hlo.reference.conversion import convert, precise
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Array, Kind


class BatchNorm(Instruction):
    operand = Operand(0)
    scale = Operand(1)
    epsilon: float = attribute(Syntax.FLOAT)
    feature_index: int = attribute(Syntax.INT)
    _takes_statistics: ClassVar[bool] = True

    @property
    def batch_dims(self) -> tuple[int, ...]:
        return checks.other_dims(self.operand.shape.rank, (self.feature_index,))

    def _check_vectors(self, vectors: tuple[Instruction, ...]) -> tuple[Shape, Shape]:
        """The shapes of the operand and of a vector with an element per feature."""
        shape = checks.array(self, self.operand, Kind.FLOAT)
        checks.dimensions(self, "feature_index", (self.feature_index,), self.operand)
        vector = checks.shape_of(shape.element_type, checks.extents(shape, (self.feature_index,)))
        for operand in vectors:
            checks.operand_is(self, "an operand with an element per feature", operand, vector)
        return shape.without_layouts(), vector

    def dimension_rule(self) -> DimensionRule:
        dims = kept(self.operand.dims, but=self.batch_dims if self._takes_statistics else ())

        def of(shape: Shape) -> Dimensions:
            return dims if shape.rank > 1 else [dims[self.feature_index]]

        results = [of(leaf) for _, leaf in self.shape.leaves()]
        return DimensionRule([of(x.shape) for x in self.operands], results)

    def _spread(self, vector: Array) -> Array:
        return np.expand_dims(precise(vector), self.batch_dims)

    def _deviation(self, variance: Array) -> Any:
        return np.sqrt(self._spread(variance) + float(np.float32(self.epsilon)))

    def _normalize(self, x: Array, scale: Array, offset: Array, mean: Array, var: Array) -> Any:
        centered = precise(x) - self._spread(mean)
        return centered / self._deviation(var) * self._spread(scale) + self._spread(offset)

    def _mean(self, x: Array) -> Any:
        return x.sum(self.batch_dims) / np.prod([x.shape[d] for d in self.batch_dims])

    def _rounded(self, *results: Array) -> tuple[Array, ...]:
        return tuple(convert(result, self.operand.element_type) for result in results)


class BatchNormInference(BatchNorm, opcode="batch-norm-inference"):
    arity = 5
    _takes_statistics = False
    offset = Operand(2)
    mean = Operand(3)
    variance = Operand(4)

    def infer_shape(self) -> Shape:
        return self._check_vectors(self.operands[1:])[0]

    def evaluate(self, *operands: Any) -> Array:
        return convert(self._normalize(*operands), self.element_type)


class BatchNormTraining(BatchNorm, opcode="batch-norm-training"):
    """Gives the normalised operand, its mean and its variance."""

    arity = 3
    offset = Operand(2)

    def infer_shape(self) -> Shape:
        shape, vector = self._check_vectors(self.operands[1:])
        return Shape.tuple_of([shape, vector, vector])

    def evaluate(self, *operands: Any) -> Any:
        x, scale, offset = map(precise, operands)
        mean = self._mean(x)
        variance = self._mean((x - self._spread(mean)) ** 2)
        return self._rounded(self._normalize(x, scale, offset, mean, variance), mean, variance)


class BatchNormGrad(BatchNorm, opcode="batch-norm-grad"):
    """Gives the gradients of the operand, the scale and the offset."""

    arity = 5
    mean = Operand(2)
    variance = Operand(3)
    grad_output = Operand(4)

    def infer_shape(self) -> Shape:
        shape, vector = self._check_vectors(self.operands[1:4])
        checks.operand_is(self, "the output's gradient", self.grad_output, shape)
        return Shape.tuple_of([shape, vector, vector])

    def evaluate(self, *operands: Any) -> Any:
        x, scale, mean, variance, grad = map(precise, operands)
        deviation = self._deviation(variance)
        unit = (x - self._spread(mean)) / deviation
        along_unit = unit * self._spread(self._mean(grad * unit))
        free = grad - self._spread(self._mean(grad)) - along_unit
        return self._rounded(
            free * self._spread(scale) / deviation,
            (grad * unit).sum(self.batch_dims),
            grad.sum(self.batch_dims),
        )
