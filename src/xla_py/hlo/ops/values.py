"""Ops that make values, or only group and pass them on: constants, tuples and tokens."""

from __future__ import annotations

from typing import Any

import numpy as np

from xla_py.hlo.attributes import Syntax, attribute
from xla_py.hlo.dimensions import (
    DimensionRule,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.literal import Literal
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import Identity, pointwise, unrelated
from xla_py.hlo.reference.conversion import convert
from xla_py.hlo.shape import TOKEN, Shape
from xla_py.hlo.types import Array


class Constant(Instruction, opcode="constant"):
    arity = 0
    literal: Literal = attribute(Syntax.INLINE)

    @property
    def value(self) -> Any:
        """The array, or nested tuples of arrays."""
        return self.literal.value

    def infer_shape(self) -> Shape:
        return self.literal.shape

    def dimension_rule(self) -> DimensionRule:
        return unrelated(self)

    def evaluate(self, *operands: Any) -> Any:
        return self.value


class Iota(Instruction, opcode="iota"):
    """Each element is its own index along `iota_dimension`."""

    arity = 0
    declares_shape = True
    iota_dimension: int = attribute(Syntax.INT)

    def infer_shape(self) -> Shape:
        shape = checks.array_result(self)
        checks.dimensions(self, "iota_dimension", (self.iota_dimension,), self)
        return shape

    def dimension_rule(self) -> DimensionRule:
        return pointwise(self, but=[self.iota_dimension])

    def evaluate(self, *operands: Any) -> Array:
        if not self.shape.size:
            return np.empty(self.dims, self.element_type.dtype)
        line = [size if d == self.iota_dimension else 1 for d, size in enumerate(self.dims)]
        indices = np.arange(self.dims[self.iota_dimension]).reshape(line)
        return np.broadcast_to(convert(indices, self.element_type), self.dims)


class Tuple(Instruction, opcode="tuple"):
    """Its elements are its operands' own buffers, so its inferred shape keeps their layouts."""

    def infer_shape(self) -> Shape:
        return Shape.tuple_of([operand.shape for operand in self.operands])

    def evaluate(self, *operands: Any) -> Any:
        return operands


class GetTupleElement(Instruction, opcode="get-tuple-element"):
    """As with `tuple`, the inferred shape keeps the element's layout."""

    arity = 1
    operand = Operand(0)
    index: int = attribute(Syntax.INT)
    __match_args__ = ("operand", "index")

    def infer_shape(self) -> Shape:
        shape = self.operands[0].shape
        if not shape.is_tuple:
            self.fail(f"needs a tuple, but {checks.describe(self.operand)}")
        if not 0 <= self.index < len(shape.elements):
            self.fail(f"index {self.index} is out of range, since {checks.describe(self.operand)}")
        return shape.elements[self.index]

    def evaluate(self, *operands: Any) -> Any:
        return operands[0][self.index]


class AfterAll(Instruction, opcode="after-all"):
    """A token that follows its operands, which are tokens or data. A token evaluates to None."""

    def infer_shape(self) -> Shape:
        return TOKEN

    def evaluate(self, *operands: Any) -> None:
        return None


class AddDependency(Identity, opcode="add-dependency"):
    """Its first operand, but only once the second is ready."""

    arity = 2


class OptBarrier(Identity, opcode="opt-barrier"):
    """Its operand, which optimisations may not look through."""


class Domain(Identity, opcode="domain"):
    """Its operand, at the border between two shardings."""

    domain: str = attribute(Syntax.VERBATIM)


class Copy(Identity, opcode="copy"):
    """Its operand in a new buffer, perhaps in another layout."""
