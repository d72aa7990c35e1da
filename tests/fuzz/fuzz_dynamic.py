"""Steps that set sizes, and the walk that lets those sizes flow through a finished module.

The other steps know only bounds. Afterwards `spread_sizes` writes `<=` wherever a size arrives,
gives operands one size where they must agree, and makes static what an op cannot take.
"""

import numpy as np
from fuzz_scope import T, Value, moved

from xla_py.hlo import ops
from xla_py.hlo.module import Module
from xla_py.hlo.ops.movement import equal_runs
from xla_py.hlo.ops.targets import math_op
from xla_py.hlo.run_time_sizes import sized_dims, ties
from xla_py.hlo.shape import Shape
from xla_py.passes.constants import constant


def set_size(scope):
    x = scope.pick(min_rank=1)
    for d in scope.some_axes(x.rank, 1)[:2]:
        size = np.array(scope.some_length(x.dims[d]), np.int32)
        size = scope.argument(size).node if scope.chance(0.8) else constant(size, T.S32)
        shape = Shape(x.type, x.dims)
        x = moved(ops.SetDimensionSize(x.node, size, dimensions=[d], shape=shape), x)
    return x


def get_size(scope):
    x = scope.pick(min_rank=1)
    size = ops.GetDimensionSize(x.node, dimensions=[scope.rng.randrange(x.rank)])
    return Value(size)


def dynamic_reshape(scope):
    """To the same sizes in another order, of which two may be merged."""
    x = scope.pick(min_rank=1)
    parts = [(x.dims[d], ops.GetDimensionSize(x.node, dimensions=[d])) for d in range(x.rank)]
    parts = scope.shuffled(parts)
    if len(parts) > 1 and scope.chance(0.5):
        (a, m), (b, n) = parts[:2]
        parts[:2] = [(a * b, ops.Multiply(m, n))]
    bounds, sizes = zip(*parts, strict=True)
    shape = Shape(x.type, bounds, None, tuple(range(len(bounds))))
    return moved(ops.DynamicReshape(x.node, *sizes, shape=shape), x)


STEPS = {set_size: 20, get_size: 2, dynamic_reshape: 4}


def _marked(shape, dimensions):
    return Shape(shape.element_type, shape.dims, shape.layout, tuple(sorted(dimensions)))


def _like(shape, *others):
    """`shape`, dynamic wherever any of the others is."""
    if shape.is_tuple:
        return Shape.tuple_of(map(_like, shape.elements, *(other.elements for other in others)))
    return _marked(shape, {d for other in others for d in other.dynamic})


def _static(x, dimensions):
    for d in set(dimensions).intersection(x.shape.dynamic):
        shape = _marked(x.shape, set(x.shape.dynamic) - {d})
        x = ops.SetDimensionSize(x, constant(x.dims[d], T.S32), dimensions=[d], shape=shape)
    return x


def _within(x, shape=None):
    """`x`, dynamic at most where `shape` is."""
    if not x.shape.is_tuple:
        return _static(x, set(x.shape.dynamic).difference(shape.dynamic if shape else ()))
    if not any(leaf.dynamic for _, leaf in x.shape.leaves()):
        return x
    parts = (ops.GetTupleElement(x, index=i) for i in range(len(x.shape.elements)))
    return ops.Tuple(*(_within(y, shape and shape.elements[i]) for i, y in enumerate(parts)))


def _needs_static(node, xs):
    """Each operand's number with the dimensions in which it cannot be dynamic."""
    rank = xs[0].shape.rank if xs else 0
    match node:
        case ops.Fft():
            return {0: range(rank - len(node.fft_length), rank)}
        case ops.Cholesky() | ops.TriangularSolve():
            return dict.fromkeys(range(len(xs)), (rank - 2, rank - 1))
        case ops.BitcastConvert():
            return {0: range(node.shape.rank, rank)}
        case ops.Reshape():
            runs = equal_runs(xs[0].dims, node.dims) if node.shape.size else ()
            merged = [d for run, to in runs if sum(node.dims[k] > 1 for k in to) < 2 for d in run]
            return {0: set(range(rank)).difference(merged)}
        case ops.Convolution(dim_labels=labels):
            if node.feature_group_count * node.batch_group_count == 1:
                return {1: labels.kernel_spatial}
            return {0: (labels.input_batch, labels.input_feature), 1: range(rank)}
        case ops.SelectAndScatter():
            return {1: range(rank)}
        case ops.DynamicUpdateSlice():
            return {1: xs[0].shape.dynamic}
        case ops.Gather():
            return {1: [node.index_vector_dim]}
        case ops.Scatter():
            return {1: [node.index_vector_dim], 2: node.update_window_dims}
    return {}


def _agreeing(node, xs):
    """Gives the tied dimensions one size. The result is where each operand is then dynamic."""
    sized = [set(x.shape.dynamic) for x in xs]
    for tie in ties(node):
        places = [(i, d) for i, d in filter(None, [tie.leader, *tie.places]) if d in sized[i]]
        own = [(xs[i], d, i) for i, d in places if d in xs[i].shape.dynamic]
        for x, d, i in own[1:]:
            if (x, d) != own[0][:2]:
                size = ops.GetDimensionSize(own[0][0], dimensions=[own[0][1]])
                xs[i] = ops.SetDimensionSize(xs[i], size, dimensions=[d])
        for i, d in tie.places if places else ():
            sized[i].add(d)
    return sized


def spread_sizes(computation, rng):
    """The parameters have their marks already."""
    for node in computation:
        if isinstance(node, ops.Parameter) or not node.operands:
            continue
        xs = list(node.operands)
        node.shape = _result(node, xs, rng)
        computation.set_operands(node, xs)


def drop_some_marks(entry, rng):
    """XLA's text may leave `<=` out, and the size still follows the data."""
    for computation in Module("", entry).computations:
        for node in computation:
            if isinstance(node, ops.Elementwise) and node.users and rng.random() < 0.1:
                node.shape = _marked(node.shape, ())


def _enter(callee, shape, rng):
    (parameter,) = callee.parameters
    parameter.shape = _like(parameter.shape, shape)
    spread_sizes(callee, rng)
    return callee.root.shape


def _result(node, xs, rng):
    """The shape of `node`, once `xs` are changed to operands that it can take."""
    match node:
        case ops.Tuple() | ops.GetTupleElement() | ops.Identity():
            return _like(node.shape, node.infer_shape())
        case ops.Call() | ops.Fusion():
            return _like(node.shape, _enter(next(node.callees), xs[0].shape, rng))
        case ops.Conditional():
            pairs = zip(node.branch_computations, xs[1:], strict=True)
            return _like(node.shape, *[_enter(branch, x.shape, rng) for branch, x in pairs])
        case ops.While():
            counter, limit, carry, *others = xs[0].shape.elements
            if carry.rank and rng.random() < 0.5:  # It may get its size only inside the loop.
                carry = _marked(carry, {*carry.dynamic, rng.randrange(carry.rank)})
            state = Shape.tuple_of([counter, limit, carry, *others])
            _enter(node.condition, state, rng)
            _enter(node.body, state, rng)
            node.body.root = _within(node.body.root, state)
            return _like(node.shape, state)
        case ops.CustomCall() if math_op(node):
            return _like(node.shape, xs[0].shape)
        case ops.CustomCall() | ops.Bitcast() | ops.RngBitGenerator():
            xs[:] = map(_within, xs)
            return node.shape
    for i, dimensions in _needs_static(node, xs).items():
        xs[i] = _static(xs[i], dimensions)
    if isinstance(node, ops.Reshape | ops.Slice):
        node.shape = _marked(node.shape, ())
    marks = sized_dims(node, _agreeing(node, xs))
    if node.shape.is_tuple:
        return Shape.tuple_of(map(_marked, node.shape.elements, marks))
    return _marked(node.shape, marks[0])
