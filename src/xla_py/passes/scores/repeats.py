"""A product reads a repeated operand once, as when keys are repeated for each head of queries."""

from __future__ import annotations

import math

from xla_py.hlo import ops
from xla_py.hlo.builder import Value
from xla_py.hlo.index import Axis, flatten
from xla_py.hlo.indexing import VIEWS, behind_views
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.passes import simplify
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet
from xla_py.passes.scores.sides import Side, product_of, sides_of

RULES = RuleSet()

_SMALLEST_OPERAND = 4096


@register("share-repeated-operands")
def share_repeated_operands(module: Module) -> bool:
    """Makes rows of the part of a dot's batch along which the other operand repeats."""
    return simplify.rewrite_and_simplify(module, RULES)


@RULES.rule(ops.Dot)
def batch_as_rows(node: ops.Dot) -> Instruction | None:
    """Problems of the batch that have the same matrix become one, with more rows. With many
    rows, reading the matrix again would cost nothing."""
    for position, batch in enumerate((node.lhs_batch_dims, node.rhs_batch_dims)):
        operand = node.operands[position]
        others = node.operands[1 - position].shape.size + node.shape.size
        if batch and operand.shape.size > max(_SMALLEST_OPERAND, others) and _is_broadcast(operand):
            repeats = _repeats(operand)
            for name, d in enumerate(batch):
                if repeats[d] > 1:
                    return _shared(node, position, name, repeats[d])
    return None


def _is_broadcast(node: Instruction) -> bool:
    while isinstance(node, (*VIEWS, ops.Convert)) and type(node) is not ops.Broadcast:
        node = node.operands[0]
    return type(node) is ops.Broadcast


def _repeats(view: Instruction) -> list[int]:
    """For each dimension, the length of its runs of equal elements."""
    axes, node, point = behind_views(view, ops.Convert)
    offset = flatten(point, node.dims)

    def run(axis: Axis) -> int:
        divisors = (d.divisor for d in offset.divisions() if axis in d.axes)
        length = math.gcd(axis.extent, *divisors)
        number, within = Axis("run", axis.extent // length), Axis("within", length)
        split = offset.substitute({axis: number.index * length + within.index})
        return 1 if within in split.axes else length

    return [1] * len(axes) if offset.opaques() else list(map(run, axes))


def _shared(dot: ops.Dot, position: int, name: int, length: int) -> Instruction:
    sides, size = list(sides_of(dot)), dot.dims[name]
    (repeated, names), (other, other_names) = sides[position], sides[1 - position]
    sides[position] = Side(
        Value(repeated).slice_along(names.index(name), 0, size, length).node, names
    )
    d, within = other_names.index(name), dot.shape.rank
    split = Value(other).reshape(*other.dims[:d], -1, length, *other.dims[d + 1 :])
    sides[1 - position] = Side(split.node, [*other_names[: d + 1], within, *other_names[d + 1 :]])
    product, names = product_of(dot, sides[0], sides[1], list(range(len(dot.lhs_batch_dims))))
    order = [*range(name + 1), within, *range(name + 1, within)]
    return Value(product).transpose(map(names.index, order)).reshape(dot.dims).node
