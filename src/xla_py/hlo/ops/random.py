"""Random numbers."""

from __future__ import annotations

from typing import Any

from xla_py.hlo.attributes import Syntax, attribute
from xla_py.hlo.dimensions import (
    DimensionRule,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import Effect, pointwise, unrelated
from xla_py.hlo.reference import random_bits
from xla_py.hlo.reference.conversion import from_bits
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Array, ElementType, Kind


class Rng(Effect, opcode="rng"):
    """Uniform numbers in [a, b), or normal ones of mean a and deviation b, from no fixed seed."""

    arity = 2
    declares_shape = True
    a = Operand(0)
    b = Operand(1)
    distribution: str = attribute(Syntax.WORD, choices=("rng_uniform", "rng_normal"))

    def infer_shape(self) -> Shape:
        kinds = Kind.FLOAT if self.distribution == "rng_normal" else Kind.REAL | Kind.PRED
        for operand in self.operands:
            checks.array(self, operand, kinds)
            checks.operand_is(self, "each operand", operand, Shape(self.element_type))
        return self.shape

    def dimension_rule(self) -> DimensionRule:
        return pointwise(self)

    def evaluate(self, *operands: Any) -> Array:
        draw = random_bits.normal if self.distribution == "rng_normal" else random_bits.uniform
        return draw(operands[0], operands[1], self.dims)


class RngBitGenerator(Instruction, opcode="rng-bit-generator"):
    """Gives the next state, and bits that the state `u64[key, counter...]` fully determines."""

    arity = 1
    declares_shape = True
    operand = Operand(0)
    algorithm: str = attribute(Syntax.WORD, choices=("rng_default", "rng_three_fry", "rng_philox"))

    def infer_shape(self) -> Shape:
        state = checks.array(self, self.operand)
        if state.dynamic:
            self.fail(f"the size of the state cannot vary, but {checks.describe(self.operand)}")
        if self.shape.is_array:  # XLA allows leaving out the next state.
            return self.shape
        if len(self.shape.elements) != 2 or not self.shape.elements[1].is_array:
            self.fail(f"gives a state and an array, but its shape is written {self.shape}")
        return Shape.tuple_of([state.without_layouts(), self.shape.elements[1]])

    def dimension_rule(self) -> DimensionRule:
        """The bits depend on their position, and the next state on their number."""
        return unrelated(self)

    def evaluate(self, *operands: Any) -> Any:
        output = self.shape.elements[1] if self.shape.is_tuple else self.shape
        state, element_type = self.operand.shape, output.element_type
        if state.element_type is not ElementType.U64 or state.dims not in ((2,), (3,)):
            self.unsupported(f"the state must be u64[2] or u64[3], but is {state}")
        if element_type.kind not in Kind.REAL:
            self.unsupported(f"cannot make random {element_type} elements")
        generate = (
            random_bits.three_fry if self.algorithm == "rng_three_fry" else random_bits.philox
        )
        next_state, words = generate(operands[0], output.dims, element_type.bits == 64)
        bits = from_bits(words, element_type)
        return (next_state, bits) if self.shape.is_tuple else bits


class RngGetAndUpdateState(Effect, opcode="rng-get-and-update-state"):
    """Reads a hidden 128-bit counter, and then adds `delta` to it."""

    arity = 0
    delta: int = attribute(Syntax.INT)

    def infer_shape(self) -> Shape:
        return Shape(ElementType.U64, (2,))

    def dimension_rule(self) -> DimensionRule:
        return unrelated(self)

    def evaluate(self, *operands: Any) -> Array:
        return random_bits.advance_hidden_counter(self.delta)
