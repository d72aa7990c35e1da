"""Matrix products that are written as a broadcast, a multiplication and a sum.

The mean of each example's gradient is one, and so is a `vmap` of a `vmap` of `(u * v).sum()`.
"""

from __future__ import annotations

import math

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, arrays
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.types import ElementType
from xla_py.passes.combiners import operator_of
from xla_py.passes.constants import uniform_number
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet
from xla_py.passes.simplify.views import as_spread

RULES = RuleSet()

_TYPES = ElementType.F32, ElementType.F64, ElementType.S32
"""A narrower float would round each product, which a dot does not."""

_SHORTEST_SIDE, _FEWEST_PRODUCTS = 16, 1 << 18


@register("find-products")
def find_products(module: Module) -> bool:
    """Makes a dot of a large sum of products in which each factor is used many times."""
    return RULES.apply(module)


@RULES.rule(ops.Reduce)
def sum_of_products(node: ops.Reduce) -> Instruction | None:
    terms: Instruction = node.operand
    order = tuple(range(terms.shape.rank))
    if isinstance(terms, ops.Transpose):
        order, terms = terms.dimensions, terms.operand
    if type(terms) is not ops.Multiply or terms.shape.size < _FEWEST_PRODUCTS:
        return None
    is_sum = operator_of(node.to_apply) is ops.Add and uniform_number(node.inits[0]) == 0
    left, right = map(as_spread, terms.operands)
    if not (is_sum and left and right and terms.element_type in _TYPES):
        return None
    summed, kept = (
        [order[d] for d in dims if node.operand.dims[d] > 1]
        for dims in (node.dimensions, node.kept_dims)
    )
    batch = [d for d in kept if d in left.axes and d in right.axes]
    rows, columns = ([d for d in x.axes if d in kept and d not in batch] for x in (left, right))
    sides = (math.prod(terms.dims[d] for d in dims) for dims in (rows, columns, summed))
    is_whole = len(batch + rows + columns) == len(kept) and {*summed} <= {*left.axes} & {
        *right.axes
    }
    if not is_whole or min(sides) < _SHORTEST_SIDE:
        return None
    lhs, rhs = (Value(x.source).reshape([terms.dims[d] for d in x.axes]) for x in (left, right))
    contracted, batched = (
        ([left.axes.index(d) for d in dims], [right.axes.index(d) for d in dims])
        for dims in (summed, batch)
    )
    product = arrays.dot(lhs, rhs, contracted, batched)
    return product.transpose(map((batch + rows + columns).index, kept)).reshape(node.dims).node
