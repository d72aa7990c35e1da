"""Narrow operands two to a word, for instructions that multiply and add two pairs at once."""

from __future__ import annotations

import math

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo import ops
from xla_py.hlo.builder.value import Value
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.lowering.einsum import Factors


def dot_in_pairs(node: ops.Dot, machine: Cpu) -> Factors | None:
    sides = ((node.lhs, node.lhs_free_dims), (node.rhs, node.rhs_free_dims))
    shorter = min(math.prod(x.dims[d] for d in free) for x, free in sides)
    if shorter < machine.packing_uses or not node.lhs_contracting_dims:
        return None
    return _in_pairs(node, node.lhs_contracting_dims[-1], node.rhs_contracting_dims[-1], machine)


def convolution_in_pairs(node: ops.Convolution, machine: Cpu) -> Factors | None:
    labels = node.dim_labels
    features = node.dims[labels.output_feature]
    is_grouped = node.feature_group_count * node.batch_group_count > 1
    if is_grouped or min(features, node.shape.size // max(1, features)) < machine.packing_uses:
        return None
    return _in_pairs(node, labels.input_feature, labels.kernel_input_feature, machine)


def _in_pairs(
    node: ops.Dot | ops.Convolution, lhs_dim: int, rhs_dim: int, machine: Cpu
) -> Factors | None:
    half = _pair_type(node, machine)
    if half is None or node.lhs.dims[lhs_dim] < machine.min_pair_depth:
        return None
    total_type = ElementType.F32 if half is ElementType.BF16 else ElementType.S32
    return _paired(node.lhs, lhs_dim, half), _paired(node.rhs, rhs_dim, half), total_type


def _pair_type(node: ops.Dot | ops.Convolution, machine: Cpu) -> ElementType | None:
    """What to make pairs of, if the machine has the instruction."""
    types = {node.lhs.element_type, node.rhs.element_type}
    if types == {ElementType.BF16} and node.element_type in (ElementType.BF16, ElementType.F32):
        return ElementType.BF16 if machine.has_bf16_dot else None
    fits = all(t.kind in Kind.INTEGER and (t.bits < 16 or t is ElementType.S16) for t in types)
    is_s32_enough = node.element_type.kind in Kind.INTEGER and node.element_type.bits <= 32
    return ElementType.S16 if fits and is_s32_enough and machine.has_int8_dot else None


def _paired(array: Instruction, dimension: int, type: ElementType) -> Value:
    """Neighbours along `dimension` in one u32, the first in its low half."""
    x = Value(array).astype(type)
    if x.dims[dimension] % 2:
        x = x.pad((0, int(d == dimension)) for d in range(x.rank))
    size = x.dims[dimension]
    if dimension == x.rank - 1:
        words = x.shape.with_dims((*x.dims[:-1], size // 2)).with_type(ElementType.U32)
        return Value(ops.Bitcast(x.node, shape=words))
    low, high = (
        x.slice_along(dimension, first, size, 2).view(ElementType.U16).astype(ElementType.U32)
        for first in (0, 1)
    )
    return low | (high << 16)
