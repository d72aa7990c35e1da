"""Elementwise ops in the forms that kernels do not take."""

from __future__ import annotations

import functools
import operator

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, concatenate, iota, make_complex, select, stack
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.editing import element, make_tuple
from xla_py.passes.expand.idioms import at_least_f32, operands_of, unsigned
from xla_py.passes.rules import RuleSet

RULES = RuleSet("conversions")


@RULES.rule(ops.Select, ops.Clamp)
def broadcast_scalar_operands(node: Instruction) -> Instruction | None:
    first, _, last = node.operands
    if first.shape.dims == last.shape.dims == node.shape.dims:
        return None
    return node.clone([x.broadcast_to(node.dims).node for x in operands_of(node)])


@RULES.rule(ops.Shuffle)
def rotate_by_slices(node: ops.Shuffle) -> Instruction:
    x = Value(node.operand)
    for d, shift in zip(node.dimensions, node.shifts, strict=True):
        before, cut = (slice(None),) * d, shift % max(x.dims[d], 1)
        x = concatenate([x[(*before, slice(cut, None))], x[(*before, slice(cut))]], d)
    return x.node


@RULES.rule(ops.Constant)
def split_tuple_constant(node: ops.Constant) -> Instruction | None:
    if node.shape.is_array:
        return None
    if node.shape.is_token:
        return ops.AfterAll()
    count = len(node.shape.elements)
    return make_tuple([ops.Constant(literal=node.literal[i]) for i in range(count)])


@RULES.rule(ops.Copy)
def split_tuple_copy(node: ops.Copy) -> Instruction | None:
    if node.shape.is_array:
        return None
    if not node.shape.is_tuple:
        return node.operand
    shapes = enumerate(node.shape.elements)
    return make_tuple([ops.Copy(element(node.operand, i), shape=shape) for i, shape in shapes])


@RULES.rule(ops.StochasticConvert)
def expand_stochastic_convert(node: ops.StochasticConvert) -> Instruction:
    if node.element_type.kind not in Kind.INTEGER:
        node.unsupported("only conversion to integers is defined")
    x, random = operands_of(node)
    x = x.astype(at_least_f32(x.element_type))
    whole, word = abs(x).floor(), unsigned(x.element_type.bits)
    threshold = ((abs(x) - whole) * 2.0**random.element_type.bits).astype(word)
    rounded = select(random.astype(word) < threshold, whole + 1, whole)
    return select(x < 0, -rounded, rounded).astype(node.element_type).node


@RULES.rule(ops.BitcastConvert)
def expand_resizing_bitcast(node: ops.BitcastConvert) -> Instruction | None:
    """Shifts, which fuse with their neighbours and need no packed form of sub-byte types."""
    x, target = Value(node.operand), node.element_type
    before, after = x.element_type.bits, target.bits
    if before == after:
        return None
    if target.kind is Kind.COMPLEX:
        return _resized_complex(x, target).node
    is_pred = x.element_type is ElementType.PRED
    words = x.astype(ElementType.U8) if is_pred else x.view(unsigned(before))
    if after < before:
        shifts = iota(Shape(words.element_type, node.dims), x.rank) * after
        bits = (words.broadcast_to(node.dims, range(x.rank)) >> shifts).astype(unsigned(after))
    else:
        pieces = [words[..., i].astype(unsigned(after)) << i * before for i in range(x.dims[-1])]
        bits = functools.reduce(operator.or_, pieces)
    return (bits.astype(target) if target is ElementType.PRED else bits.view(target)).node


def _resized_complex(x: Value, target: ElementType) -> Value:
    parts = stack([x.real, x.imag], -1).view(target.component)
    return make_complex(parts[..., 0], parts[..., 1])
