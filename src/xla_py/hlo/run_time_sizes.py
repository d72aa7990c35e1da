"""Which run-time sizes an op needs to agree, and which of its results' dimensions get one.

A dimension has a size *of its own* if that came from an argument or from an op that sets sizes.
Any other, even if it is written `<=`, is at its bound until an op ties it to one that has.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.attributes import WindowDim
from xla_py.hlo.dimensions import Place
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.targets import MATH_TARGETS
from xla_py.hlo.shape import Shape


class Tie(NamedTuple):
    """Dimensions that must have one size."""

    places: list[Place]
    leader: Place | None = None
    """Its size binds the others, but theirs never cuts it."""
    window: WindowDim = WindowDim(1)
    """The others count the places of this window in the leader."""


def disagreement(node: Instruction, place: Place) -> str:
    """How an error begins; the two sizes follow."""
    return f"run-time sizes differ in dimension {place[1]} of {node.operands[place[0]].name}:"


OVERHANG = "the update is longer than the operand in dimension {}:"
MISCOUNT = "the operand and the result differ in their numbers of elements:"
NOT_STATIC = "dimension {} is static, but its size and its bound differ:"


_TIED_BY_RULE = (
    *(ops.Elementwise, ops.Map, ops.Reduction, ops.Sort, ops.Concatenate, ops.Gather),
    *(ops.Dot, ops.Convolution, ops.Cholesky, ops.TriangularSolve, ops.BatchNorm),
)
"""Ops whose operands must agree wherever their dimension rule gives them the same factors."""


def ties(node: Instruction) -> Iterator[Tie]:
    """In the order in which they are to be settled."""
    match node:
        case ops.Scan():
            yield Tie([(i, node.dimension) for i in range(len(node.inputs))])
        case ops.ScaledDot() | ops.RaggedDot():
            lhs = node.lhs_batch_dims + node.lhs_contracting_dims
            rhs = node.rhs_batch_dims + node.rhs_contracting_dims
            yield from (Tie([(0, a), (1, b)]) for a, b in zip(lhs, rhs, strict=True))
        case ops.SelectAndScatter():
            yield from (Tie([(1, d)], (0, d), w) for d, w in enumerate(node.window))
        case ops.Scatter():
            yield from _scatter_ties(node)
        case _ if isinstance(node, _TIED_BY_RULE) and (rule := node.dimension_rule()):
            yield from (Tie(places) for places in rule.operand_places().values() if len(places) > 1)


def _scatter_ties(node: ops.Scatter) -> Iterator[Tie]:
    """The inputs lead: neither indices nor updates cut them."""
    count = len(node.inputs)
    for places in node.dimension_rule().operand_places().values():
        inputs, others = [p for p in places if p[0] < count], [p for p in places if p[0] >= count]
        if inputs:
            yield Tie(inputs)
        if others:
            yield Tie(others, inputs[0] if inputs else None)


def sets_sizes(node: Instruction) -> bool:
    return isinstance(node, ops.SetDimensionSize | ops.DynamicReshape) or (
        isinstance(node, ops.CustomCall) and node.custom_call_target == "SliceToDynamic"
    )


def sized_dims(node: Instruction, sized: Sequence[Collection[int]]) -> list[set[int]]:
    """For each array of the result, the dimensions with a size of their own.

    `sized` has those of each operand, once the ties are settled.
    """
    match node:
        case ops.SetDimensionSize(size=size, dimension=d):
            # The constant bound is how XLA makes a dimension static again.
            is_static = isinstance(size, ops.Constant) and size.value == node.dims[d]
            return [{*sized[0]} - {d} if is_static else {*sized[0], d}]
        case ops.CustomCall() if node.custom_call_target in MATH_TARGETS:
            return [{*sized[0]}]
        case ops.DynamicReshape() | ops.CustomCall():
            return [
                {*leaf.dynamic} if sets_sizes(node) else set() for _, leaf in node.shape.leaves()
            ]
        case ops.Broadcast():
            return [{node.dimensions[d] for d in sized[0]}]
        case ops.Reshape():
            return [{varying for _, _, varying in node.varying_runs(sized[0])}]
        case ops.Slice():
            return [{d for d in sized[0] if node.dims[d] != 1 or d in node.shape.dynamic}]
    marked = [
        x.clone(shape=Shape(x.element_type, x.dims, None, tuple(sorted(dims))))
        if x.shape.is_array
        else x
        for x, dims in zip(node.operands, sized, strict=True)
    ]
    return [{*leaf.dynamic} for _, leaf in node.clone(marked).infer_shape().leaves()]
