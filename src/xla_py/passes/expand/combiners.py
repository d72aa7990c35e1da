"""Maps, and the ops that take a scalar computation, when that is more than elementwise ops.

Kernels inline only straight-line scalar code. Code that cannot be made so, such as a loop or a
custom call, runs in a `while` instead, one element at a time.
"""

from __future__ import annotations

import math

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, constant, gather, make_tuple, select
from xla_py.hlo.builder.value import combiner
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType
from xla_py.passes.expand.idioms import (
    called,
    for_loop,
    operands_of,
    packed_as,
    slice_at,
    update_at,
    weighted_iota,
)
from xla_py.passes.expand.scalar_code import is_straight_line, on_elements
from xla_py.passes.expand.windows import fold_taps, padded_for
from xla_py.passes.rules import RuleSet

RULES = RuleSet("combiners")

_PLAIN = (ops.Elementwise, ops.Parameter, ops.Constant, ops.BitcastConvert)


@RULES.rule(ops.Map)
def expand_map(node: ops.Map) -> Instruction:
    return on_elements(node.to_apply, operands_of(node))[0].node


@RULES.rule(ops.Scatter)
def subtract_by_adding(node: ops.Scatter) -> Instruction | None:
    """Backends take care over sums."""
    if not node.subtracts:
        return None
    operands = node.operand, node.indices, ops.Negate(node.updates[0])
    return node.clone(operands, to_apply=combiner(ops.Add, node.element_type))


def _is_plain(computation: Computation) -> bool:
    """Only scalar elementwise ops, and a tuple at the root if there are several results."""
    root = computation.root
    return all(
        (isinstance(node, _PLAIN) and not node.shape.dims and not node.shape.elements)
        or (node is root and type(node) is ops.Tuple and len(node.operands) > 1)
        for node in computation
    )


@RULES.rule(ops.Reduction, ops.Scatter, ops.Sort)
def flatten_combiner(node: ops.Reduction | ops.Scatter | ops.Sort) -> Instruction | None:
    old = node.to_apply
    if _is_plain(old):
        return None
    if is_straight_line(old):
        new = Computation(old.name, [parameter.clone() for parameter in old.parameters])
        results = on_elements(old, [Value(parameter) for parameter in new.parameters])
        new.root = (make_tuple(*results) if len(results) > 1 else results[0]).node
        return node.clone(to_apply=new)
    if isinstance(node, ops.Reduce):
        return packed_as(node, _reduce_in_a_loop(node))
    if isinstance(node, ops.ReduceWindow):
        return packed_as(node, _reduce_window_in_a_loop(node))
    if isinstance(node, ops.Scatter):
        return packed_as(node, _scatter_in_a_loop(node))
    return None  # How to sort is the backend's choice.


def _reduce_in_a_loop(node: ops.Reduce) -> list[Value]:
    kept = [node.operand.dims[d] for d in node.kept_dims]
    length = math.prod(node.operand.dims[d] for d in node.dimensions)
    order = (*sorted(node.dimensions), *node.kept_dims)
    rows = [Value(x).transpose(order).reshape(length, *kept) for x in node.inputs]

    def step(i: Value, totals: list[Value], rows: list[Value]) -> list[Value]:
        return on_elements(node.to_apply, totals + [slice_at(x, i) for x in rows])

    return for_loop(length, step, [Value(init).broadcast_to(kept) for init in node.inits], rows)


def _reduce_window_in_a_loop(node: ops.ReduceWindow) -> list[Value]:
    places = next(node.shape.leaves())[1].dims
    totals = [Value(init).broadcast_to(places) for init in node.inits]
    if 0 in places:
        return totals
    pairs = zip(node.inputs, node.inits, strict=True)
    return fold_taps(
        node.window,
        places,
        [padded_for(node.window, Value(x), Value(init)) for x, init in pairs],
        lambda _, totals, taps: on_elements(node.to_apply, totals + taps),
        totals,
    )


def _scatter_in_a_loop(node: ops.Scatter) -> list[Value]:
    size, count = node.operand.shape.size, node.updates[0].shape.size
    if not (size and count):
        return [Value(x) for x in node.inputs]

    def step(i: Value, arrays: list[Value], inputs: list[Value]) -> list[Value]:
        target, *updates = (slice_at(x, i) for x in inputs)
        current = [slice_at(x, target) for x in arrays]
        combined = called(node.to_apply, current + updates)
        return [
            update_at(x, target, select(target < 0, old, new))
            for x, old, new in zip(arrays, current, combined, strict=True)
        ]

    order = node.update_scatter_dims + node.update_window_dims
    inputs = [_scatter_targets(node), *map(Value, node.updates)]
    results = for_loop(
        count,
        step,
        [Value(x).reshape(size) for x in node.inputs],
        [x.transpose(order).reshape(count) for x in inputs],
    )
    return [result.reshape(node.operand.dims) for result in results]


def _scatter_targets(node: ops.Scatter) -> Value:
    """The flat position that each update goes to, or -1 if its window is dropped."""
    dims, indices, update = node.operand.dims, Value(node.indices), node.updates[0]
    window = [1] * len(dims)
    for d, position in zip(node.window_dims, node.update_window_dims, strict=True):
        window[d] = update.dims[position]
    targets = gather(
        weighted_iota(ElementType.S64, dims, Shape(ElementType.S64, dims).strides),
        indices,
        offset_dims=node.update_window_dims,
        collapsed_slice_dims=node.inserted_window_dims,
        start_index_map=node.scatter_dims_to_operand_dims,
        operand_batching_dims=node.input_batching_dims,
        start_indices_batching_dims=node.scatter_indices_batching_dims,
        index_vector_dim=node.index_vector_dim,
        slice_sizes=window,
    )
    along = node.index_vector_dim
    starts = indices.astype(ElementType.U64)  # A negative start becomes a huge one.
    starts = starts[..., None] if along == starts.rank else starts
    limits = [dims[d] - window[d] for d in node.scatter_dims_to_operand_dims]
    fits = starts <= constant(limits, ElementType.U64).broadcast_to(starts.dims, [along])
    return select(fits.all(along).broadcast_to(update.dims, node.update_scatter_dims), targets, -1)
