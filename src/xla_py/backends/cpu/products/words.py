"""Narrow operands two or four to a word, for instructions that multiply and add them at once."""

from __future__ import annotations

import math
import operator
from functools import reduce

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo import ops
from xla_py.hlo.builder.value import Value
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.lowering.einsum import Factors

_S8, _U8, _S32 = ElementType.S8, ElementType.U8, ElementType.S32


def dot_in_words(node: ops.Dot, machine: Cpu) -> Factors | None:
    if not _repays_words(node, machine):
        return None
    dims = node.lhs_contracting_dims[-1], node.rhs_contracting_dims[-1]
    if (moved := _moved_operand(node, machine)) is None:
        return _in_words(node, *dims, machine)
    operands = list(map(_unwidened, node.operands))
    parts = [x.element_type for x in operands]
    words = list(map(_packed, operands, dims, parts))
    words[moved] ^= 0x8080_8080
    parts[moved] = _U8 if parts[moved] is _S8 else _S8
    return Factors(words[0], words[1], _S32, tuple(parts))


def _repays_words(node: ops.Dot, machine: Cpu) -> bool:
    depth = node.lhs.dims[node.lhs_contracting_dims[-1]] if node.lhs_contracting_dims else 0
    if depth < machine.min_pair_depth:
        return False
    sides = (
        (node.lhs, node.lhs_free_dims, node.lhs_contracting_dims),
        (node.rhs, node.rhs_free_dims, node.rhs_contracting_dims),
    )
    (shorter, _), (longer, lies_in_words) = sorted(
        (math.prod(x.dims[d] for d in free), summed[-1] == len(x.dims) - 1)
        for x, free, summed in sides
    )
    is_large = longer * depth >= machine.min_banded_bytes and longer >= machine.min_run
    # A matrix that is read once has its words made in registers, unless it would need padding.
    if _suits_s32(node):
        return shorter >= machine.packing_uses or (is_large and depth % 4 == 0)
    # Pairing two rows of bf16 there costs more than widening them.
    is_read_once = is_large and shorter <= machine.max_banded_rows and not lies_in_words
    return shorter >= machine.packing_uses and not is_read_once


def convolution_in_words(node: ops.Convolution, machine: Cpu) -> Factors | None:
    labels = node.dim_labels
    features = node.dims[labels.output_feature]
    is_grouped = node.feature_group_count * node.batch_group_count > 1
    if is_grouped or min(features, node.shape.size // max(1, features)) < machine.packing_uses:
        return None
    if node.lhs.dims[labels.input_feature] < machine.min_pair_depth:
        return None
    return _in_words(node, labels.input_feature, labels.kernel_input_feature, machine)


def _moved_operand(node: ops.Dot, machine: Cpu) -> int | None:
    """The byte instruction takes one unsigned operand and one signed. So of two alike, the larger
    is moved by 128."""
    lhs, rhs = map(_unwidened, node.operands)
    if (lhs.element_type, rhs.element_type) not in ((_S8, _S8), (_U8, _U8)):
        return None
    is_used = _suits_s32(node) and machine.has_int8_dot and _repays_words(node, machine)
    return int(rhs.shape.size > lhs.shape.size) if is_used else None


def corrected(product: Value, node: ops.Dot, machine: Cpu) -> Value:
    """128 times the sums of the operand that was not moved make up for moving the other."""
    if (moved := _moved_operand(node, machine)) is None:
        return product
    batch, free, summed, first = (
        (
            node.rhs_batch_dims,
            node.rhs_free_dims,
            node.rhs_contracting_dims,
            len(node.lhs_free_dims),
        ),
        (node.lhs_batch_dims, node.lhs_free_dims, node.lhs_contracting_dims, 0),
    )[moved]
    other = Value(_unwidened(node.operands[1 - moved]))
    sums = other.astype(_S32).sum(summed).transpose(map(sorted(batch + free).index, batch + free))
    places = [*range(len(batch)), *(len(batch) + first + i for i in range(len(free)))]
    shift = -128 if other.element_type is _S8 else 128
    return product + (sums * shift).broadcast_to(node.dims, places)


def _unwidened(operand: Instruction) -> Instruction:
    """Programs often convert narrow integers to the type of the result first."""
    if isinstance(operand, ops.Convert) and operand.element_type is _S32:
        source = operand.operand.element_type
        if source.kind in Kind.INTEGER and source.bits < 32:
            return operand.operand
    return operand


def _suits_s32(node: Instruction) -> bool:
    return node.element_type.kind in Kind.INTEGER and node.element_type.bits <= 32


def _in_words(
    node: ops.Dot | ops.Convolution, lhs_dim: int, rhs_dim: int, machine: Cpu
) -> Factors | None:
    if not (parts := _part_types(node, machine)):
        return None
    lhs, rhs = map(_packed, map(_unwidened, node.operands), (lhs_dim, rhs_dim), parts)
    return Factors(lhs, rhs, ElementType.F32 if parts[0].kind is Kind.FLOAT else _S32, parts)


def _part_types(
    node: ops.Dot | ops.Convolution, machine: Cpu
) -> tuple[ElementType, ElementType] | None:
    """What to fill the words of each operand with, if the machine has the instruction."""
    lhs, rhs = types = _unwidened(node.lhs).element_type, _unwidened(node.rhs).element_type
    if lhs is rhs is ElementType.BF16 and node.element_type in (lhs, ElementType.F32):
        return types if machine.has_bf16_dot else None
    if not _suits_s32(node) or not all(type.kind in Kind.INTEGER for type in types):
        return None
    for unsigned, signed in ((lhs, rhs), (rhs, lhs)) if machine.has_int8_dot else ():
        fits_u8 = unsigned.kind is Kind.UNSIGNED and unsigned.bits <= 8
        if fits_u8 and (signed.bits < 8 or signed is _S8):
            return (_U8, _S8) if (unsigned, signed) == types else (_S8, _U8)
    fit_s16 = all(type.bits < 16 or type is ElementType.S16 for type in types)
    return (ElementType.S16,) * 2 if fit_s16 and machine.has_s16_dot else None


def _packed(array: Instruction, dimension: int, type: ElementType) -> Value:
    """Neighbours along `dimension` in one u32, the first in its lowest bits."""
    x, count = Value(array).astype(type), 32 // type.bits
    if spare := -x.dims[dimension] % count:
        x = x.pad((0, spare * (d == dimension)) for d in range(x.rank))
    size = x.dims[dimension]
    if dimension == x.rank - 1:
        words = x.shape.with_dims((*x.dims[:-1], size // count)).with_type(ElementType.U32)
        return Value(ops.Bitcast(x.node, shape=words))
    first, *others = (
        x.slice_along(dimension, i, size, count).view(f"u{type.bits}").astype(ElementType.U32)
        for i in range(count)
    )
    return reduce(operator.or_, (part << type.bits * i for i, part in enumerate(others, 1)), first)
