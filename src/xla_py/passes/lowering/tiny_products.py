"""Products that are too small, in one way or another, for a register tile or a library."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from xla_py.hlo import ops
from xla_py.hlo.builder import arrays
from xla_py.hlo.builder.value import Value
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.types import Kind
from xla_py.machine import Machine
from xla_py.passes.for_machine import for_machine
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet

RULES = RuleSet()


@register("lower-tiny-products")
@for_machine(Machine)
def lower_tiny_products(module: Module, machine: Machine) -> bool:
    """Applies a tiny matrix along any axes as elementwise ops, and a short FFT as a product."""
    return RULES.on(machine).apply(module)


@RULES.rule(ops.Dot)
def complex_inner_product(node: ops.Dot) -> Instruction | None:
    """With no operand to reuse, one nest sums both parts, fused with what makes the operands."""
    is_complex = (
        node.element_type.kind is Kind.COMPLEX and node.lhs.element_type is node.element_type
    )
    if not is_complex or node.lhs_free_dims or node.rhs_free_dims:
        return None
    lhs = Value(node.lhs).transpose(node.lhs_batch_dims + node.lhs_contracting_dims)
    rhs = Value(node.rhs).transpose(node.rhs_batch_dims + node.rhs_contracting_dims)
    return (lhs * rhs).sum(range(node.shape.rank, lhs.rank)).node


@RULES.rule(ops.Dot, takes_machine=True)
def unroll_gate(node: ops.Dot, machine: Machine) -> Instruction | None:
    is_transposed = [type(user) for user in node.users] == [ops.Transpose]
    return None if is_transposed else _unrolled(node, range(node.shape.rank), machine)


@RULES.rule(ops.Transpose, takes_machine=True)
def unroll_transposed_gate(node: ops.Transpose, machine: Machine) -> Instruction | None:
    """It puts the gate's axes back where they were, so that nothing moves."""
    dot = node.operand
    if not isinstance(dot, ops.Dot) or len(dot.users) > 1:
        return None
    return _unrolled(dot, node.dimensions, machine)


def _unrolled(node: ops.Dot, order: Sequence[int], machine: Machine) -> Instruction | None:
    """A *gate*: a tiny matrix applied to some axes of a large array, in one pass over it."""
    type, small = node.element_type, min(node.operands, key=lambda x: x.shape.size)
    depth = [node.lhs.dims[d] for d in node.lhs_contracting_dims]
    is_plain = type.kind in Kind.INEXACT and type.bits >= 32 and not node.lhs_batch_dims
    is_plain = is_plain and node.lhs.element_type is node.rhs.element_type is type
    is_tiny = (
        1 < math.prod(depth) <= machine.tiny_extent and small.shape.size <= math.prod(depth) ** 2
    )
    if not (is_plain and is_tiny and node.shape.size >= machine.small_array):
        return None
    dims, left = [node.dims[d] for d in order], len(node.lhs_free_dims)

    def factor(array: Instruction, summed: Sequence[int], at: Sequence[int], first: int) -> Value:
        fixed = dict(zip(summed, at, strict=True))
        free = Value(array)[tuple(fixed.get(d, slice(None)) for d in range(len(array.dims)))]
        places = [order.index(first + d) for d in range(free.rank)]
        return free.transpose(np.argsort(places)).broadcast_to(dims, sorted(places))

    terms = (
        factor(node.lhs, node.lhs_contracting_dims, at, 0)
        * factor(node.rhs, node.rhs_contracting_dims, at, left)
        for at in itertools.product(*map(range, depth))
    )
    total = (reduce(operator.add, terms) + 0).node  # As in any product, a sum of -0s is 0.
    total.decisions = (Decision(node.name, Option("unrolled"), reason="its matrix is tiny"),)
    return total


@RULES.rule(ops.Fft, takes_machine=True)
def short_fft_as_product(node: ops.Fft, machine: Machine) -> Instruction | None:
    """A short row fills few vectors, so its matrix is cheaper than turning rows into lanes."""
    lengths, x = node.fft_length, Value(node.operand)
    if max(lengths) > machine.max_fft_product or node.fft_type == "IRFFT" or not x.shape.size:
        return None
    for d, length in zip(range(x.rank - 1, -1, -1), reversed(lengths), strict=False):
        matrix = np.fft.fft(np.eye(length, dtype=np.longdouble))[:, : node.dims[d]]
        matrix = matrix.conj() / length if node.fft_type == "IFFT" else matrix
        if x.element_type is node.element_type:
            x = arrays.dot(x, matrix.astype(x.element_type.dtype), (d, 0))
        else:
            parts = (part.astype(x.element_type.dtype) for part in (matrix.real, matrix.imag))
            x = arrays.make_complex(*(arrays.dot(x, part, (d, 0)) for part in parts))
        x = x.transpose([*range(d), x.rank - 1, *range(d, x.rank - 1)])
    return x.node
