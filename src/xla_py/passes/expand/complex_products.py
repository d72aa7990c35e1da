"""A product of complex arrays as real ones that read the larger operand once, as it lies."""

from __future__ import annotations

from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, stack
from xla_py.passes.expand.complex_math import Pair


class Interleaved(NamedTuple):
    """A complex array as a real one, with each real part beside its imaginary part."""

    both: Value
    """Its last dimension is 2."""


def complex_dot(
    node: ops.Dot, lhs: Pair, rhs: Pair, large: Interleaved | None
) -> Pair | Interleaved:
    """`large` is the operand that `large_side` names, if it is in memory already.

    There are four real multiplications for each complex one: the three of Karatsuba's form would
    lose the smaller part's accuracy.
    """
    side = large_side(node)
    parts, small = (lhs, rhs) if side == 0 else (rhs, lhs)
    summed = (node.lhs_contracting_dims, node.rhs_contracting_dims)
    last = parts.re.rank - 1

    def product(x: Value, y: Value) -> Value:
        """Of a form of the large operand and of the small one, which has a new last dimension."""
        operands = (x.node, y.node) if side == 0 else (y.node, x.node)
        twin = node.clone(operands, node.shape.with_type(x.element_type))
        twin.shape = twin.infer_shape()
        return Value(twin)

    # Where the small operand's new dimension comes in a result.
    rows = len(node.lhs_batch_dims) + len(node.lhs_free_dims)
    own = node.shape.rank if side == 0 else rows

    def pick(result: Value, part: int, d: int = own) -> Value:
        return result[(*[slice(None)] * (d % result.rank), part)]

    if large and last in summed[side]:
        # Each sum runs along real and imaginary parts in turn, against (re, -im) or (im, re).
        d = summed[1 - side][summed[side].index(last)]
        turned = (small.re, -small.im), (small.im, small.re)
        dims = [size * (1 + (i == d)) for i, size in enumerate(small.re.dims)]
        blocks = stack([stack(row, d + 1).reshape(dims) for row in turned], -1)
        result = product(large.both.reshape(*parts.re.dims[:-1], -1), blocks)
        return Interleaved(result) if side == 0 else Pair(pick(result, 0), pick(result, 1))
    both = stack([small.re, small.im], -1)
    if large and last in (node.lhs_free_dims, node.rhs_free_dims)[side]:
        result = product(large.both, both)
        by_re, by_im = (pick(result, part, -1 if side else rows) for part in range(2))
    else:
        by_re, by_im = product(parts.re, both), product(parts.im, both)
    return Pair(pick(by_re, 0) - pick(by_im, 1), pick(by_re, 1) + pick(by_im, 0))


def large_side(node: ops.Dot) -> int:
    return int(node.rhs.shape.size > node.lhs.shape.size)
