"""Turns dots into calls of cuBLASLt, and convolutions into calls of cuDNN."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from xla_py.backends.cuda.library.targets import CONVOLUTION, GEMM, MAX_ELEMENTS
from xla_py.backends.cuda.machine import Gpu
from xla_py.hlo import ops
from xla_py.hlo.attributes import WindowDim
from xla_py.hlo.builder import Value
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType
from xla_py.passes.library.calls import attributes_of, call
from xla_py.passes.rules import RuleSet

RULES = RuleSet("cuda-products")

PLAIN, BIAS, ADDEND = range(3)
"""What a product adds to its result: nothing, one row, or a whole array."""

_HALVES = (ElementType.F16, ElementType.BF16)
_FLOATS = (*_HALVES, ElementType.F32, ElementType.F64)
_MAX_BATCH = 65535


def _uses_tf32(node: ops.Dot | ops.Convolution) -> bool:
    if node.lhs.element_type is not ElementType.F32:
        return False
    if isinstance(node, ops.Dot) and node.algorithm:
        return node.algorithm == "dot_tf32_tf32_f32"
    is_exact = "highest" in map(str.lower, node.operand_precision)
    return os.environ.get("XLA_PY_CUDA_TF32") == "1" and not is_exact


def _fits(node: Instruction) -> bool:
    return all(0 < value.shape.size <= MAX_ELEMENTS for value in (node, *node.operands))


@RULES.rule(ops.Dot, takes_machine=True)
def lower_dot(node: ops.Dot, machine: Gpu) -> Instruction | None:
    """cuBLAS reads by columns, so it is asked for the transposed product: rhs' times lhs'."""
    kind, result = node.lhs.element_type, node.element_type
    is_served = kind in (*_FLOATS, ElementType.C64, ElementType.C128) and (
        result is kind or (kind in _HALVES and result is ElementType.F32)
    )
    if not (is_served and node.rhs.element_type is kind and _fits(node)):
        return None
    batch, rows, depth = (
        math.prod(node.lhs.dims[d] for d in group)
        for group in (node.lhs_batch_dims, node.lhs_free_dims, node.lhs_contracting_dims)
    )
    columns = node.shape.size // (batch * rows)
    is_small = rows * columns * depth < machine.min_library_product
    if is_small or min(rows, columns, depth) == 1 or batch > _MAX_BATCH:
        return None
    b, transpose_b = _matrices(
        node.lhs, node.lhs_batch_dims, node.lhs_free_dims, node.lhs_contracting_dims
    )
    a, transpose_a = _matrices(
        node.rhs, node.rhs_batch_dims, node.rhs_contracting_dims, node.rhs_free_dims
    )
    (product,) = call(
        GEMM,
        [a, b],
        [node.shape],
        m=columns,
        n=rows,
        k=depth,
        batch=batch,
        transpose_a=transpose_a,
        transpose_b=transpose_b,
        lda=depth if transpose_a else columns,
        ldb=rows if transpose_b else depth,
        stride_a=depth * columns,
        stride_b=rows * depth,
        epilogue=PLAIN,
        tf32=_uses_tf32(node),
    )
    return product.node


def _matrices(x: Instruction, *groups: Sequence[int]) -> tuple[Value, bool]:
    """`x` as a batch of matrices, given its batch, row and column dimensions; and whether those
    matrices are stored transposed, which saves moving them."""
    while isinstance(x, ops.Transpose):
        groups = tuple([x.dimensions[d] for d in group] for group in groups)
        x = x.operand
    batch, rows, columns = groups
    transposed = max(rows) > max(columns)
    order = (*batch, *columns, *rows) if transposed else (*batch, *rows, *columns)
    return _in_order(Value(x), order), transposed


def _in_order(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else x.transpose(order)


@RULES.rule(ops.Add)
def fuse_epilogue(node: ops.Add) -> Instruction | None:
    """Only where the result is as wide as the sums, so that no rounding is skipped. ReLU stays
    outside, as cuBLASLt does not promise that it keeps a NaN."""
    if node.element_type is not ElementType.F32:
        return None
    for product, other in (node.operands, reversed(node.operands)):
        gemm = product.operand if isinstance(product, ops.GetTupleElement) else None
        if not (isinstance(gemm, ops.CustomCall) and gemm.custom_call_target == GEMM):
            continue
        is_root = node.parent is not None and node.parent.root in (product, gemm)
        if is_root or len(gemm.operands) > 2 or len(gemm.users) > 1 or len(product.users) > 1:
            continue
        attributes, row = attributes_of(gemm), _repeated_row(other)
        if row is not None and row.shape.size == attributes["m"] and attributes["batch"] == 1:
            attributes["epilogue"], other = BIAS, row
        elif other is product or isinstance(other, ops.Broadcast):
            continue
        else:
            attributes["epilogue"] = ADDEND
        operands = [Value(x) for x in (*gemm.operands, other)]
        return call(GEMM, operands, [node.shape], **attributes)[0].node
    return None


def _repeated_row(x: Instruction) -> Instruction | None:
    """The array whose elements, repeated end to end, are those of a broadcast."""
    if not isinstance(x, ops.Broadcast):
        return None
    row, kept = x.operand, [d for d in x.dimensions if x.dims[d] > 1]
    is_trailing = kept and kept == sorted(kept) and math.prod(x.dims[kept[0] :]) == row.shape.size
    return row if is_trailing and math.prod(x.dims[d] for d in kept) == row.shape.size else None


@RULES.rule(ops.Convolution, takes_machine=True)
def lower_convolution(node: ops.Convolution, machine: Gpu) -> Instruction | None:
    """One or two spatial dimensions, channels last. cuDNN pads only evenly, and dilates only the
    filter; a `pad` does the rest."""
    labels, window = node.dim_labels, node.window
    kinds = {value.element_type for value in (node, *node.operands)}
    if len(kinds) > 1 or node.element_type not in _FLOATS or not _fits(node):
        return None
    if len(window) not in (1, 2) or node.batch_group_count > 1:
        return None
    depth = node.rhs.shape.size // node.dims[labels.output_feature]
    is_depthwise = node.feature_group_count > 1 and node.rhs.dims[labels.kernel_input_feature] == 1
    if is_depthwise or node.shape.size * depth < machine.min_library_product:
        return None
    if math.prod(w.base_dilation for w in window) > machine.max_split_dilation:
        return None  # The input is dilated in memory.

    x = _in_order(
        Value(node.lhs), (labels.input_batch, *labels.input_spatial, labels.input_feature)
    )
    filters = _in_order(
        Value(node.rhs),
        (labels.kernel_output_feature, *labels.kernel_spatial, labels.kernel_input_feature),
    )
    if flipped := [d for d, w in enumerate(window, 1) if w.reversed]:
        filters = filters.reverse(flipped)
    even = [max(0, min(w.pad_low, w.pad_high, w.size - 1)) for w in window]
    rest = [
        (w.pad_low - pad, w.pad_high - pad, w.base_dilation - 1)
        for w, pad in zip(window, even, strict=True)
    ]
    if any(map(any, rest)):
        x = x.pad([(0, 0, 0), *rest, (0, 0, 0)])
    if not 0 < x.shape.size <= MAX_ELEMENTS:
        return None

    order = (labels.output_batch, *labels.output_spatial, labels.output_feature)
    dims = tuple(node.dims[d] for d in order)
    height, width = (WindowDim(1), *window)[-2:]
    (y,) = call(
        CONVOLUTION,
        [x.reshape(_planar(x.dims)), filters.reshape(_planar(filters.dims))],
        [Shape(node.element_type, _planar(dims))],
        pad_h=(0, *even)[-2],
        pad_w=even[-1],
        stride_h=height.stride,
        stride_w=width.stride,
        dilation_h=height.window_dilation,
        dilation_w=width.window_dilation,
        groups=node.feature_group_count,
        tf32=_uses_tf32(node),
    )
    return _in_order(y.reshape(dims), [order.index(d) for d in range(len(order))]).node


def _planar(dims: tuple[int, ...]) -> tuple[int, ...]:
    return dims if len(dims) == 4 else (dims[0], 1, *dims[1:])
