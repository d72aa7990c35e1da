"""Which run-time sizes an op needs to agree, and which of its results' dimensions get one.

A dimension has a size *of its own* if that came from an argument or from an op that sets sizes.
Any other, even if it is written `<=`, is at its bound until an op ties it to one that has.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.attributes import WindowDim
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.targets import MATH_TARGETS
from xla_py.hlo.shape import Shape

Place = tuple[int, int]
"""The number of an operand, and one of its dimensions."""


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


def ties(node: Instruction) -> Iterator[Tie]:
    """In the order in which they are to be settled."""
    everyone = range(len(node.operands))
    match node:
        case ops.Elementwise() | ops.Map() | ops.Reduction() | ops.Sort():
            yield from _alike(node, [i for i in everyone if node.operands[i].dims])
        case ops.Concatenate():
            yield from (t for d, t in enumerate(_alike(node, everyone)) if d != node.dimension)
        case ops.Scan():
            yield Tie([(i, node.dimension) for i in range(len(node.inputs))])
        case ops.Dot() | ops.ScaledDot() | ops.RaggedDot():
            yield from _paired(node.lhs_batch_dims, node.rhs_batch_dims)
            yield from _paired(node.lhs_contracting_dims, node.rhs_contracting_dims)
        case ops.Convolution(feature_group_count=1, dim_labels=labels):
            yield from _paired([labels.input_feature], [labels.kernel_input_feature])
        case ops.Cholesky():
            yield Tie([(0, node.shape.rank - 2), (0, node.shape.rank - 1)])
        case ops.TriangularSolve():
            *batch, rows, columns = range(node.shape.rank)
            yield from _paired(batch, batch)
            yield Tie([(0, rows), (0, columns), (1, rows if node.left_side else columns)])
        case ops.BatchNorm():
            arrays = [0, 4] if isinstance(node, ops.BatchNormGrad) else [0]
            yield from _alike(node, arrays)
            yield Tie([(i, node.feature_index if i in arrays else 0) for i in everyone])
        case ops.SelectAndScatter():
            yield from (Tie([(1, d)], (0, d), w) for d, w in enumerate(node.window))
        case ops.Gather():
            yield from _paired(node.operand_batching_dims, node.start_indices_batching_dims)
        case ops.Scatter():
            yield from _scatter_ties(node)


def _alike(node: Instruction, numbers: Sequence[int]) -> list[Tie]:
    rank = node.operands[numbers[0]].shape.rank if numbers else 0
    return [Tie([(i, d) for i in numbers]) for d in range(rank)]


def _paired(first: Iterable[int], second: Iterable[int]) -> list[Tie]:
    return [Tie([(0, a), (1, b)]) for a, b in zip(first, second, strict=True)]


def _scatter_ties(node: ops.Scatter) -> Iterator[Tie]:
    count, update = len(node.inputs), node.updates[0]
    updates = range(count + 1, len(node.operands))
    yield from _alike(node, range(count))
    yield from _alike(node, updates)
    batching = dict(zip(node.scatter_indices_batching_dims, node.input_batching_dims, strict=True))
    listed = (d for d in range(node.indices.shape.rank) if d != node.index_vector_dim)
    for d, position in zip(listed, node.update_scatter_dims, strict=True):
        leader = (0, batching[d]) if d in batching else None
        yield Tie([(count, d), *((i, position) for i in updates)], leader)
    for d, position in zip(node.window_dims, node.update_window_dims, strict=True):
        if update.dims[position] == node.operand.dims[d]:
            yield Tie([(i, position) for i in updates], (0, d))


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
