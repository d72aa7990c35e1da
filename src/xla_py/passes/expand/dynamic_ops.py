"""What each op does to padded arrays: which garbage it must mask, and which sizes it gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from xla_py.hlo import ops
from xla_py.hlo.builder import (
    Value,
    clamp,
    constant,
    dynamic_slice,
    dynamic_update_slice,
    full,
    iota,
    select,
    sort,
    stack,
    take,
)
from xla_py.hlo.builder.literals import highest, lowest
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.collective import Collective
from xla_py.hlo.ops.movement import equal_runs
from xla_py.hlo.ops.targets import MARKERS
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.constants import uniform_number
from xla_py.passes.expand.batch_norm import batch_norm
from xla_py.passes.expand.idioms import called, index_type, unpacked, unsigned
from xla_py.passes.expand.padded import Padded, Sizes, dilated, static, window_places
from xla_py.passes.expand.select_and_scatter import select_and_scatter

Rule = Callable[..., Padded | list[Padded]]
"""From an instruction and its operands to its result, or to the elements of its tuple.

Operands have one size already wherever they must agree."""

AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[type, Rule] = {}


def _rule(*op_classes: type[Instruction]) -> Callable[[AnyRule], AnyRule]:
    def decorate(function: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(op_classes, function))
        return function

    return decorate


def _carried(node: Instruction, operands: Sequence[Padded], result: int = 0) -> Sizes:
    """The sizes that one of the results takes from the operands, by the op's dimension rule."""
    rule = node.dimension_rule()
    assert rule
    pairs = zip(operands, rule.operands, strict=True)
    known = {dims[d]: size for x, dims in pairs for d, size in x.sizes.items()}
    for places in rule.factors:
        if places.window and places.over and (size := known.get((places.over,))) is not None:
            known[places,] = window_places(size, places.window)
    return {d: known[dim] for d, dim in enumerate(rule.results[result]) if dim in known}


def _redo(node: Instruction, operands: Iterable[Padded | Value], sizes: Sizes) -> list[Padded]:
    """`node` on static operands; each of its results has these sizes."""
    nodes = [(x.data if isinstance(x, Padded) else x).node for x in operands]
    twin = Value(node.clone(nodes, static(node.shape)))
    return [Padded(result, sizes) for result in unpacked(twin)]


def _require_static(node: Instruction, x: Padded, dimensions: Iterable[int]) -> None:
    for d in dimensions:
        if d in x.sizes:
            node.unsupported(f"dimension {d} of its operand {x.data.shape} cannot be dynamic")


# Sizes themselves


@_rule(ops.GetDimensionSize)
def _get_size(node: ops.GetDimensionSize, x: Padded) -> Padded:
    return Padded(x.size(node.dimension))


@_rule(ops.SetDimensionSize)
def _set_size(node: ops.SetDimensionSize, x: Padded, size: Padded) -> Padded:
    sizes = x.sizes | {node.dimension: size.data}
    if uniform_number(size.data.node) == x.data.dims[node.dimension]:
        del sizes[node.dimension]  # This is how XLA makes a dimension static again.
    return Padded(x.masked(0, [node.dimension]), sizes)


@_rule(ops.CustomCall)
def _custom_call(node: ops.CustomCall, *operands: Padded) -> list[Padded]:
    target, leaves = node.custom_call_target, [static(leaf) for _, leaf in node.shape.leaves()]
    if target in MARKERS and leaves == [x.data.shape for x in operands]:
        return list(operands)
    if operands:
        x, *sizes = operands
        whole = [x.data.shape, *[Shape(ElementType.S32)] * x.data.rank]
        if target == "PadToStatic" and leaves == whole:
            return [Padded(x.masked(0)), *(Padded(x.size(d)) for d in range(x.data.rank))]
        if target == "SliceToDynamic" and leaves + [size.data.shape for size in sizes] == whole:
            return [Padded(x.masked(0), {d: sizes[d].data for d in node.shape.dynamic})]
    node.unsupported(
        f'the target "{target}" cannot take or give these dynamic dimensions',
        'convert with "PadToStatic" and "SliceToDynamic" around the call',
    )


# Ops to which garbage does no harm


@_rule(ops.Elementwise, ops.Map, ops.Broadcast, ops.Transpose, ops.BitcastConvert)
@_rule(ops.Fft, ops.Cholesky, ops.TriangularSolve)
def _independent(node: Instruction, *operands: Padded) -> list[Padded]:
    """Along a kept or batched factor, garbage gives only garbage."""
    rule = node.dimension_rule()
    assert rule
    for x, dims in zip(operands, rule.operands, strict=True):
        _require_static(node, x, (d for d, (f,) in enumerate(dims) if not f.role.is_parallel))
    return _redo(node, operands, _carried(node, operands))


@_rule(ops.Constant, ops.Iota, ops.Rng, ops.RngBitGenerator)
def _source(node: Instruction, *operands: Padded) -> list[Padded]:
    for x in operands:
        _require_static(node, x, x.sizes)
    return _redo(node, operands, {})


@_rule(ops.AllReduce, ops.AllGather, ops.AllToAll, ops.ReduceScatter)
@_rule(ops.CollectiveBroadcast, ops.CollectivePermute)
def _collective(node: Collective, *operands: Padded) -> list[Padded]:
    pairs = zip(_redo(node, operands, {}), operands[: len(node.data)], strict=True)
    return [Padded(result.data, x.sizes) for result, x in pairs]


@_rule(ops.Slice)
def _slice(node: ops.Slice, x: Padded) -> list[Padded]:
    sizes = {
        d: (clamp(start, x.sizes[d], limit) - start + (stride - 1)) / stride
        for d, (start, limit, stride) in enumerate(node.slice)
        if d in x.sizes and (node.dims[d] != 1 or d in node.shape.dynamic)
    }
    return _redo(node, [x.masked(0, sorted(x.sizes.keys() - sizes))], sizes)


# Movement that depends on the sizes


@_rule(ops.Reverse)
def _reverse(node: ops.Reverse, x: Padded) -> Padded:
    dims, shifted = x.data.dims, x.sizes.keys() & node.dimensions
    starts = [bound - x.sizes[d] if d in shifted else 0 for d, bound in enumerate(dims)]
    room = [(0, bound if d in shifted else 0) for d, bound in enumerate(dims)]
    return Padded(dynamic_slice(x.data.reverse(node.dimensions).pad(room), starts, dims), x.sizes)


@_rule(ops.Pad)
def _pad(node: ops.Pad, x: Padded, fill: Padded) -> list[Padded]:
    sizes = {
        d: (dilated(x.sizes[d], interior + 1) + (low + high)).maximum(0)
        for d, (low, high, interior) in enumerate(node.padding)
        if d in x.sizes
    }
    return _redo(node, [x.masked(fill.data), fill], sizes)


@_rule(ops.Concatenate)
def _concatenate(node: ops.Concatenate, *operands: Padded) -> list[Padded]:
    along, sizes = node.dimension, {d: n for x in operands for d, n in x.sizes.items()}
    if along not in sizes:
        return _redo(node, operands, sizes)
    result, end = full(static(node.shape), 0), constant(0)
    for x in operands:  # Each overwrites the garbage of the one before.
        starts = [end if d == along else 0 for d in range(result.rank)]
        result, end = dynamic_update_slice(result, x.data, starts), end + x.size(along)
    return [Padded(result, sizes | {along: end})]


@_rule(ops.Reshape)
def _reshape(node: ops.Reshape, x: Padded) -> Padded:
    sizes, dims = Sizes(), node.dims
    for before, after, varying in node.varying_runs(x.sizes):
        fixed = math.prod(dims[d] for d in after if d != varying)
        sizes[varying] = math.prod(map(x.size, before), start=constant(1)) / fixed
    return _reshaped(x, dims, sizes, by_runs=True)


@_rule(ops.DynamicReshape)
def _dynamic_reshape(node: ops.DynamicReshape, x: Padded, *sizes: Padded) -> Padded:
    return _reshaped(x, node.dims, {d: sizes[d].data for d in node.shape.dynamic}, by_runs=False)


def _reshaped(x: Padded, dims: tuple[int, ...], sizes: Sizes, by_runs: bool) -> Padded:
    """If `by_runs`, each run of dimensions is known to keep its number of elements."""
    bounds, result = x.data.dims, Padded(x.data.reshape(dims), sizes)
    runs = equal_runs(bounds, dims) if by_runs else [(range(len(bounds)), range(len(dims)))]
    if not x.data.shape.size or all(
        _garbage_is_last(x, before) and _garbage_is_last(result, after) for before, after in runs
    ):
        return result
    # From each position in the result, to its rank among the valid elements, to its source.
    index = Shape(index_type(x.data.shape.size), dims)
    rank = source = full(index, 0)
    for d in range(len(dims)):
        rank = rank * result.size(d).astype(index.element_type) + iota(index, d)
    for d in reversed(range(len(bounds))):
        size = x.size(d).astype(index.element_type)
        source, rank = source + rank % size * math.prod(bounds[d + 1 :]), rank / size
    return Padded(take(x.data.reshape(-1), source), sizes)


def _garbage_is_last(x: Padded, run: range) -> bool:
    return all(math.prod(x.data.dims[run.start : d]) == 1 for d in run if d in x.sizes)


# Computed indices


def _as_size(index: Value) -> Value:
    """An index of any type as an s32; those that do not fit are out of range either way."""
    if index.element_type.kind is Kind.UNSIGNED:
        return index.astype(ElementType.U64).minimum(2**31 - 1).astype(ElementType.S32)
    return clamp(-1, index.astype(ElementType.S64), 2**31 - 1).astype(ElementType.S32)


def _clamped(x: Padded, starts: Sequence[Padded], window: Sequence[Value | int]) -> list[Value]:
    pairs = enumerate(zip(starts, window, strict=True))
    return [_as_size(start.data).minimum(x.size(d) - n).maximum(0) for d, (start, n) in pairs]


@_rule(ops.DynamicSlice)
def _dynamic_slice(node: ops.DynamicSlice, x: Padded, *starts: Padded) -> list[Padded]:
    window = node.dynamic_slice_sizes
    sizes = {d: size for d, size in x.sizes.items() if window[d] == x.data.dims[d] > 1}
    data = x.masked(0, sorted(x.sizes.keys() - sizes))  # The window may be the longer.
    return _redo(node, [data, *_clamped(x, starts, window)], sizes)


@_rule(ops.DynamicUpdateSlice)
def _update(node: Instruction, x: Padded, update: Padded, *starts: Padded) -> Padded:
    dims, window = x.data.dims, update.data.dims
    at = _clamped(x, starts, [update.size(d) for d in range(len(dims))])
    # The update's garbage may hang over the edge.
    roomy = x.data.pad((0, n if d in update.sizes else 0) for d, n in enumerate(window))
    result = dynamic_update_slice(roomy, update.masked(dynamic_slice(roomy, at, window)), at)
    return Padded(result.slice((0, bound) for bound in dims), x.sizes)


def _index_limits(indices: Value, along: int, limits: Sequence[Value]) -> Value:
    """The limit of each entry of each index vector."""
    if along == indices.rank:
        return limits[0].broadcast_to(indices.dims)
    return stack(limits).broadcast_to(indices.dims, [along])


@_rule(ops.Gather)
def _gather(node: ops.Gather, x: Padded, indices: Padded) -> list[Padded]:
    along, starts, window = node.index_vector_dim, indices.data, node.slice_sizes
    _require_static(node, indices, [along])
    if x.sizes.keys() & node.start_index_map:
        limits = [x.size(d) - window[d] for d in node.start_index_map]
        starts = _as_size(starts).minimum(_index_limits(starts, along, limits))
    kept = [
        *node.operand_batching_dims,
        *(d for d in node.window_dims if window[d] == x.data.dims[d]),
    ]
    data = x.masked(0, sorted(x.sizes.keys() - kept))  # The window may be the longer.
    return _redo(node, [data, starts], _carried(node, [x, indices]))


@_rule(ops.Scatter)
def _scatter(node: ops.Scatter, *operands: Padded) -> list[Padded]:
    """Whatever must not be written gets an index that is out of bounds."""
    count, along = len(node.inputs), node.index_vector_dim
    x, indices, update = operands[0], operands[count], operands[count + 1]
    _require_static(node, indices, [along])
    window: dict[int, Value] = {}
    for d, position in zip(node.window_dims, node.update_window_dims, strict=True):
        window[d] = update.size(position)
        if d not in x.sizes or update.data.dims[position] != x.data.dims[d]:
            _require_static(node, update, [position])
    starts = _as_size(indices.data)
    batch = [d for d in range(starts.rank) if d != along]
    if node.scatter_dims_to_operand_dims:
        limits = [x.size(d) - window.get(d, 1) for d in node.scatter_dims_to_operand_dims]
        starts = select(starts <= _index_limits(starts, along, limits), starts, -1)
    else:
        batch = [d for d in batch if d not in node.scatter_indices_batching_dims]
        _require_static(node, indices, batch)
    node = node.clone(indices_are_sorted=False, unique_indices=False)
    starts = Padded(starts, indices.sizes).masked(-1)
    return _redo(node, [*operands[:count], starts, *operands[count + 1 :]], x.sizes)


# Reductions


@_rule(ops.Reduce, ops.ReduceWindow)
def _reduce(node: ops.Reduction, *operands: Padded) -> list[Padded]:
    inputs, inits = operands[: len(operands) // 2], [x.data for x in operands[len(operands) // 2 :]]
    reduced = node.dimensions if isinstance(node, ops.Reduce) else range(inputs[0].data.rank)
    masked = [x.masked(init, reduced) for x, init in zip(inputs, inits, strict=True)]
    return _redo(node, masked + inits, _carried(node, operands))


@_rule(ops.SelectAndScatter)
def _select_and_scatter(
    node: ops.SelectAndScatter, x: Padded, source: Padded, init: Padded
) -> Padded:
    result = select_and_scatter(node, x.data, source.data, init.data, x.valid(), source.valid())
    return Padded(result, x.sizes)


@_rule(ops.BatchNorm)
def _batch_norm(node: ops.BatchNorm, *operands: Padded) -> list[Padded]:
    results = batch_norm(node, [x.data for x in operands], operands[0].valid(node.batch_dims))
    return [Padded(result, _carried(node, operands, i)) for i, result in enumerate(results)]


@_rule(ops.Dot)
def _dot(node: ops.Dot, lhs: Padded, rhs: Padded) -> list[Padded]:
    """Both sides are masked, since garbage times zero may be NaN."""
    masked = [lhs.masked(0, node.lhs_contracting_dims), rhs.masked(0, node.rhs_contracting_dims)]
    return _redo(node, masked, _carried(node, [lhs, rhs]))


@_rule(ops.Convolution)
def _convolution(node: ops.Convolution, x: Padded, kernel: Padded) -> list[Padded]:
    labels = node.dim_labels
    inputs, outputs = labels.kernel_input_feature, labels.kernel_output_feature
    _require_static(node, kernel, labels.kernel_spatial)
    if node.feature_group_count > 1 or node.batch_group_count > 1:
        _require_static(node, kernel, [inputs, outputs])
        grouped = labels.input_feature if node.feature_group_count > 1 else labels.input_batch
        _require_static(node, x, [grouped])
    masked = [x.masked(0), kernel.masked(0, [inputs])]
    return _redo(node, masked, _carried(node, [x, kernel]))


@_rule(ops.Sort)
def _sort(node: ops.Sort, *operands: Padded) -> list[Padded]:
    sizes, valid = operands[0].sizes, operands[0].valid([node.dimension])
    if valid is None:
        return _redo(node, operands, sizes)

    def garbage_last(a_valid: Value, b_valid: Value, *elements: Value) -> Value:
        return a_valid & (~b_valid | called(node.to_apply, elements)[0])

    arrays = [valid, *(x.data for x in operands)]
    _, *results = sort(arrays, node.dimension, garbage_last, node.is_stable)
    return [Padded(result, sizes) for result in results]


@_rule(ops.Topk)
def _topk(node: ops.Topk, x: Padded) -> list[Padded]:
    """Garbage becomes the value that comes last, and loses ties by its higher index."""
    last, element_type = x.data.rank - 1, x.data.element_type
    if last not in x.sizes:
        return _redo(node, [x], x.sizes)
    if element_type.kind is Kind.FLOAT:
        # The ends of the total order are the patterns of all ones, with and without the sign.
        ones = (1 << element_type.bits - (not node.largest)) - 1
        fill = constant(ones, unsigned(element_type.bits)).view(element_type)
    else:
        fill = constant((lowest if node.largest else highest)(element_type), element_type)
    return _redo(node, [x.masked(fill, [last])], x.sizes | {last: x.sizes[last].minimum(node.k)})
