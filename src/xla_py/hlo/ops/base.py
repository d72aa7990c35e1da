"""Base classes for ops of several families."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from xla_py.hlo.dimensions import (
    DimensionRule,
    Role,
    dimension,
    kept,
    whole,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.reference.calling import Evaluator
from xla_py.hlo.shape import Shape


class Caller(Instruction):
    """An op whose meaning depends on the computations that it calls."""

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        """As `evaluate`, with a way to run the callees."""
        return self.evaluate(*operands)


class Identity(Instruction):
    """An op whose value is its first operand's."""

    arity = 1
    operand = Operand(0)
    __match_args__ = ("operand",)

    def infer_shape(self) -> Shape:
        return self.operand.shape.without_layouts()

    def dimension_rule(self) -> DimensionRule:
        return passing_on(self)

    def evaluate(self, *operands: Any) -> Any:
        return operands[0]


class Effect(Instruction):
    """An op that must run even if nothing uses its result."""

    @property
    def has_side_effect(self) -> bool:
        return True


def pointwise(node: Instruction, but: Collection[int] = ()) -> DimensionRule:
    """The rule of an op whose arrays, scalars aside, share all dimensions: kept, `but` some."""
    results = [leaf for _, leaf in node.shape.leaves()]
    dims = kept(results[0].dims, but)
    return DimensionRule([dims if x.dims else () for x in node.operands], [dims] * len(results))


def passing_on(node: Instruction) -> DimensionRule:
    """The rule of an op whose results, if any, are the first arrays of its operands."""
    arrays = [kept(leaf.dims) for x in node.operands for _, leaf in x.shape.leaves()]
    return DimensionRule(arrays, arrays[: len(list(node.shape.leaves()))])


def on_rows(node: Instruction, inner: int, role: Role = Role.KEPT) -> DimensionRule:
    """The rule of an op that needs the `inner` last dimensions of its largest operand whole.

    The dimensions before those lead every operand and result.
    """
    largest = max((x.dims for x in node.operands), key=len)
    rows = [dimension(size, role) for size in largest[: len(largest) - inner]]
    return DimensionRule(
        [[*rows, *whole(x.dims[len(rows) :])] for x in node.operands],
        [[*rows, *whole(leaf.dims[len(rows) :])] for _, leaf in node.shape.leaves()],
    )


def unrelated(node: Instruction) -> DimensionRule:
    """The rule of an op that can be cut nowhere."""
    operands = [whole(leaf.dims) for x in node.operands for _, leaf in x.shape.leaves()]
    return DimensionRule(operands, [whole(leaf.dims) for _, leaf in node.shape.leaves()])


def pack(values: Sequence[Any]) -> Any:
    """A variadic op's results: a tuple, unless there is just one."""
    return values[0] if len(values) == 1 else tuple(values)


def blank(shape: Shape) -> Any:
    """A value whose contents do not matter, such as an asynchronous op's context."""
    if shape.is_tuple:
        return tuple(map(blank, shape.elements))
    return np.zeros(shape.dims, shape.element_type.dtype) if shape.is_array else None
