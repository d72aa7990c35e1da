"""Ragged, scaled and sparse dots, and products of mixed types, as plain ones."""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, dot, full, iota, select
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.encodings import Blocking, Sparsity
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.expand.idioms import at_least_f32, for_loop, operands_of, slice_at, update_at
from xla_py.passes.rules import RuleSet

RULES = RuleSet("products")

_FAMILIES = (Kind.INTEGER, Kind.FLOAT, Kind.COMPLEX)


@RULES.rule(ops.Dot, ops.Convolution)
def unify_operand_types(node: ops.Dot | ops.Convolution) -> Instruction | None:
    """Leaves operands of one type, and a result of the same family: integer, float or complex."""
    lhs, rhs, result = node.lhs.element_type, node.rhs.element_type, node.element_type
    if lhs is rhs and any(lhs.kind in kinds and result.kind in kinds for kinds in _FAMILIES):
        return None
    common = _common_type([lhs, rhs, result])
    operands = [x.astype(common).node for x in operands_of(node)]
    return Value(node.clone(operands, Shape(common, node.dims))).astype(result).node


def _common_type(types: Sequence[ElementType]) -> ElementType:
    """The type to multiply in, given those of the operands and, last, of the result."""
    if not any(t.kind in Kind.INEXACT for t in types):
        # Integers wrap alike in the result's type. A pred asks whether the true sum is zero.
        if types[-1].kind in Kind.INTEGER:
            return types[-1]
        return ElementType.S32 if set(types) == {ElementType.PRED} else ElementType.S64
    double = any(t.component is ElementType.F64 for t in types)
    if any(t.kind is Kind.COMPLEX for t in types):
        return ElementType.C128 if double else ElementType.C64
    return ElementType.F64 if double else ElementType.F32


def _plain_dot(
    node: ops.RaggedDot | ops.ScaledDot | ops.DotGeneral, lhs: Value, rhs: Value
) -> Value:
    """`rhs` lacks the group dimension, if `node` has one."""
    dropped = node.rhs_group_dims if isinstance(node, ops.RaggedDot) else ()

    def in_rhs(dimensions: Sequence[int]) -> list[int]:
        return [d - sum(group < d for group in dropped) for d in dimensions]

    return dot(
        lhs,
        rhs,
        (node.lhs_contracting_dims, in_rhs(node.rhs_contracting_dims)),
        (node.lhs_batch_dims, in_rhs(node.rhs_batch_dims)),
        node.element_type,
    )


@RULES.rule(ops.ScaledDot)
def expand_scaled_dot(node: ops.ScaledDot) -> Instruction:
    lhs, rhs, lhs_scale, rhs_scale = operands_of(node)
    wide = at_least_f32(node.element_type)

    def scaled(x: Value, scale: Value) -> Value:
        blocks = scale.dims or (1,) * x.rank
        split = [
            n for size, count in zip(x.dims, blocks, strict=True) for n in (count, size // count)
        ]
        factors = scale.astype(wide).broadcast_to(split, range(0, 2 * scale.rank, 2))
        return x.astype(wide) * factors.reshape(x.dims)

    return _plain_dot(node, scaled(lhs, lhs_scale), scaled(rhs, rhs_scale)).node


@RULES.rule(ops.DotGeneral)
def expand_dot_general(node: ops.DotGeneral) -> Instruction:
    operands = operands_of(node)
    dense = operands[:2]
    for i, (scaling, sparsity) in enumerate(node.encodings):
        x = dense[i]
        if scaling:
            parts = [operands[k] for k in (scaling.scale, scaling.zero) if k is not None]
            wide = _common_type([*(each.element_type for each in (x, *parts)), node.element_type])
            scale, *zero = (_spread(p.astype(wide), scaling.blockings, x.dims) for p in parts)
            x = (x.astype(wide) - zero[0] if zero else x.astype(wide)) * scale
        dense[i] = _densified(x, operands[sparsity.slots], sparsity) if sparsity else x
    return _plain_dot(node, *dense).node


def _spread(x: Value, blockings: Sequence[Blocking], dims: Sequence[int]) -> Value:
    """From one number for each block to one for each element."""
    for d, (b, length) in enumerate(zip(blockings, dims, strict=True)):
        count = -(-length // b.size)
        turns = (count // b.woven, b.woven)
        x = _repeated(x.slice_along(d, 0, count), d, *turns, b.size // b.step)
        x = _repeated(x, d, x.dims[d], 1, b.step).slice_along(d, 0, length)
    return x


def _repeated(x: Value, d: int, runs: int, run: int, times: int) -> Value:
    """Cuts dimension `d` into runs, and follows each with copies of itself."""
    before, after = x.dims[:d], x.dims[d + 1 :]
    copies = x.reshape(*before, runs, 1, run, *after)
    copies = copies.broadcast_to([*before, runs, times, run, *after])
    return copies.reshape(*before, runs * times * run, *after)


def _densified(x: Value, slots: Value, sparsity: Sparsity) -> Value:
    d, stride = sparsity.dimension, sparsity.stride
    x, slots = (_repeated(y, d, y.dims[d] // stride, stride, sparsity.group) for y in (x, slots))
    slot = iota(Shape(ElementType.S64, x.dims), d) / stride % sparsity.group
    return select(slots.astype(ElementType.S64) == slot, x, 0)


@RULES.rule(ops.RaggedDot)
def expand_ragged_dot(node: ops.RaggedDot) -> Instruction:
    """One masked dot for each group, in a loop, so that memory does not grow with their number."""
    lhs, rhs, sizes = operands_of(node)
    (ragged,) = node.lhs_ragged_dims
    if ragged in node.lhs_batch_dims:
        return _plain_dot(node, lhs, rhs).node
    contracted = ragged in node.lhs_contracting_dims
    lhs_order = node.lhs_batch_dims + (
        node.lhs_contracting_dims if contracted else node.lhs_free_dims
    )
    position = lhs_order.index(ragged)

    def step(group: Value, state: list[Value], inputs: list[Value]) -> list[Value]:
        (result, start), (lhs, rhs, sizes) = state, inputs
        end = start + slice_at(sizes, group, sizes.rank - 1)

        def inside(x: Value, order: Sequence[int]) -> Value:
            """The lists of sizes run over the first of `order`, before the ragged dimension."""
            low, high = (bound.broadcast_to(x.dims, order[: bound.rank]) for bound in (start, end))
            index = iota(Shape(start.element_type, x.dims), order[position])
            return (low <= index) & (index < high)

        if contracted:
            rhs = select(inside(rhs, node.rhs_batch_dims + node.rhs_contracting_dims), rhs, 0)
            part = _plain_dot(node, select(inside(lhs, lhs_order), lhs, 0), rhs)
            return [update_at(result, group, part), end]
        part = _plain_dot(node, lhs, slice_at(rhs, group, node.rhs_group_dims[0]))
        return [select(inside(part, range(part.rank)), part, result), end]

    start = full(Shape(ElementType.S64, sizes.dims[:-1]), 0)
    inputs = [lhs, rhs, sizes.astype(ElementType.S64)]
    return for_loop(sizes.dims[-1], step, [full(node.shape, 0), start], inputs)[0].node
