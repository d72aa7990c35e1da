"""Steps that combine many elements: reductions, windows, sorts, dots and convolutions."""

import math

from fuzz_elementwise import approximated, combined
from fuzz_scope import T, Value, computed, exact_limit, moved, require, scalar_computation

from xla_py.hlo import ops
from xla_py.hlo.attributes import DimLabels, WindowDim
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Kind
from xla_py.passes.constants import constant, integer_limits, wrapped

_WITH_INFINITY = (T.F16, T.BF16, T.F32, T.F64)
_MAX_PRODUCTS = 3 * 10**7


def _extremes(element_type):
    if element_type.kind is Kind.FLOAT:
        require(element_type in _WITH_INFINITY)
        return -math.inf, math.inf
    return integer_limits(element_type)


def monoid(scope, x, count):
    """An op, its identity, and an `x` for which the order of `count` terms cannot matter."""
    choices = [ops.Add] * 3
    if x.kind is not Kind.COMPLEX:
        choices += [ops.Maximum, ops.Maximum, ops.Minimum]
    if x.kind not in Kind.INEXACT:
        choices += [ops.Multiply, ops.And, ops.Or, ops.Xor]
    op = scope.rng.choice(choices)
    if op in (ops.Maximum, ops.Minimum):
        identity = _extremes(x.type)[op is ops.Minimum]
    else:
        identity = {ops.Multiply: 1, ops.And: wrapped(-1, x.type)}.get(op, 0)
    if op is ops.Add:
        x = scope.whole(x, exact_limit(x.type) // max(count, 1))
    return op, constant(identity, x.type), x


def total(node, op, x, count, meets_identity=False):
    if op is ops.Add:
        return computed(node, x, bound=x.bound and x.bound * count, summed=True)
    return computed(node, x, bound=None if meets_identity or not count else x.bound)


def _axes(scope, rank):
    return (rank - 1,) if scope.chance(0.4) else scope.some_axes(rank, 1)


def reduced(scope, x, axes):
    count = math.prod(x.dims[d] for d in axes)
    op, init, x = monoid(scope, x, count)
    combiner = scalar_computation([x.type] * 2, op)
    node = ops.Reduce(x.node, init, dimensions=axes, to_apply=combiner)
    return total(node, op, x, count, meets_identity=scope.is_dynamic)


def reduce(scope):
    x = scope.pick(min_rank=1)
    return reduced(scope, x, _axes(scope, x.rank))


def normalize(scope):
    """Reduce, broadcast back and combine, as softmax and layer norm do, up to three times."""
    x = scope.pick(min_rank=1)
    axes = _axes(scope, x.rank)
    kept = [d for d in range(x.rank) if d not in axes]
    for _ in range(scope.rng.randint(1, 3)):
        summary = reduced(scope, x, axes)
        if scope.chance(0.3):
            summary = combined(scope, summary, scope.like(summary.dims, summary.type))
        if scope.chance(0.3):
            summary = scope.add(summary)
        back = ops.Broadcast(summary.node, dimensions=kept, shape=Shape(x.type, x.dims))
        x = combined(scope, x, moved(back, summary))
        if x.type in (T.F32, T.F64) and scope.chance(0.4):
            x = approximated(scope, x)
        if scope.chance(0.2):
            x = scope.add(x)
    return reduced(scope, x, axes) if scope.chance(0.2) else x


def reduce_pair(scope):
    x = scope.pick(min_rank=1)
    axes = _axes(scope, x.rank)
    count = math.prod(x.dims[d] for d in axes)
    f, x_init, x = monoid(scope, x, count)
    g, y_init, y = monoid(scope, scope.like(x.dims, scope.some_type()), count)
    combiner = scalar_computation(
        [x.type, y.type] * 2, lambda a, b, c, d: ops.Tuple(f(a, c), g(b, d))
    )
    both = ops.Reduce(x.node, y.node, x_init, y_init, dimensions=axes, to_apply=combiner)
    scope.add(total(ops.GetTupleElement(both, index=0), f, x, count, scope.is_dynamic))
    return total(ops.GetTupleElement(both, index=1), g, y, count, scope.is_dynamic)


def argmax(scope):
    """JAX's combiner, which commutes unless two NaNs meet."""
    x = scope.without_nans(scope.pick(Kind.REAL, min_rank=1))
    axis, direction = scope.rng.randrange(x.rank), scope.rng.choice(("GT", "LT"))

    def better(a, i, b, j):
        wins = ops.Or(ops.Compare(a, b, direction=direction), ops.Compare(a, a, direction="NE"))
        ties = ops.And(ops.Compare(a, b, direction="EQ"), ops.Compare(i, j, direction="LT"))
        return ops.Tuple(ops.Select(wins, a, b), ops.Select(ops.Or(wins, ties), i, j))

    both = ops.Reduce(
        x.node,
        ops.Iota(iota_dimension=axis, shape=Shape(T.S32, x.dims)),
        constant(_extremes(x.type)[direction == "LT"], x.type),
        constant(integer_limits(T.S32)[1], T.S32),
        dimensions=[axis],
        to_apply=scalar_computation([x.type, T.S32] * 2, better),
    )
    if scope.chance(0.5):
        scope.add(computed(ops.GetTupleElement(both, index=0), summed=True))
    return Value(ops.GetTupleElement(both, index=1))


def _window_dim(scope, size, dilate):
    pick = scope.rng.choice
    pads = (0, 0, 0, 1, 2, -1) if dilate and size > 2 else (0, 0, 1)
    dilations = (1, 1, 1, 1, 2, 3) if dilate else (1,)
    taps, stride = pick((1, 2, 3, 3, 5)), pick((1, 1, 1, 2, 3))
    return WindowDim(
        min(taps, size + 1), stride, pick(pads), pick(pads), *map(pick, [dilations] * 2)
    )


def _window(scope, dims, dilate):
    axes = scope.some_axes(len(dims), 1)[:2]
    return [
        _window_dim(scope, n, dilate) if d in axes else WindowDim(1) for d, n in enumerate(dims)
    ]


def reduce_window(scope):
    x = scope.pick(min_rank=1)
    require(x.size)
    window = _window(scope, x.dims, dilate=True)
    if scope.chance(0.3):  # A cumulative sum, forwards or backwards.
        window, axis = [WindowDim(1)] * x.rank, scope.rng.randrange(x.rank)
        window[axis] = WindowDim(x.dims[axis], 1, *scope.shuffled((x.dims[axis] - 1, 0)))
    count = math.prod(dim.size for dim in window)
    op, init, x = monoid(scope, x, count)
    combiner = scalar_computation([x.type] * 2, op)
    node = ops.ReduceWindow(x.node, init, window=window, to_apply=combiner)
    return total(node, op, x, count, meets_identity=True)


def select_and_scatter(scope):
    x = scope.without_nans(scope.pick(Kind.REAL, min_rank=1))
    require(x.size)
    window, zero = _window(scope, x.dims, dilate=False), constant(0, x.type)
    # A window of nothing but padding picks nothing, and XLA does not say where its source goes.
    window = [w if w.size > 1 else w._replace(pad_low=0, pad_high=0) for w in window]
    add = scalar_computation([x.type] * 2, ops.Add)
    count = math.prod(dim.size for dim in window)
    dims = ops.ReduceWindow(x.node, zero, window=window, to_apply=add).dims
    source = scope.whole(scope.like(dims, x.type, whole=True), exact_limit(x.type) // count)
    direction = scope.rng.choice(("GE", "GE", "LE", "GT"))
    select = scalar_computation([x.type] * 2, lambda a, b: ops.Compare(a, b, direction=direction))
    node = ops.SelectAndScatter(
        x.node, source.node, zero, window=window, select=select, scatter=add
    )
    return total(node, ops.Add, source, count)


def sort(scope):
    keys = scope.with_known_bits(scope.pick(Kind.REAL, min_rank=1))
    require(keys.size < 200_000 and (keys.kind is not Kind.FLOAT or keys.type in _WITH_INFINITY))
    if scope.chance(0.3):
        k = min(keys.dims[-1], scope.rng.choice((1, 2, 5, 40)))
        both = ops.Topk(keys.node, k=k, largest=scope.chance(0.8))
        scope.add(Value(ops.GetTupleElement(both, index=1)))
        return moved(ops.GetTupleElement(both, index=0), keys)
    columns = [keys] + [scope.like(keys.dims, scope.some_type())] * scope.rng.randint(0, 1)
    order = {
        "direction": scope.rng.choice(("LT", "GT")),
        "type": "TOTALORDER" if keys.kind is Kind.FLOAT else "",
    }
    node = ops.Sort(
        *(column.node for column in columns),
        dimensions=[scope.rng.randrange(keys.rank)],
        is_stable=len(columns) > 1,
        to_apply=scalar_computation(
            [column.type for column in columns for _ in range(2)],
            lambda a, b, *_: ops.Compare(a, b, **order),
        ),
    )
    if len(columns) == 1:
        return moved(node, keys)
    scope.add(moved(ops.GetTupleElement(node, index=0), keys))
    return moved(ops.GetTupleElement(node, index=1), columns[1])


def _factor(scope, min_rank):
    x = scope.pick(Kind.NUMBER, min_rank)
    if scope.chance(0.2):
        x = moved(ops.Transpose(x.node, dimensions=scope.shuffled(range(x.rank))), x)
    return scope.converted(x, T.F32) if x.type.bits < 8 or scope.chance(0.2) else x


def _product(scope, op, x, y, count, **attributes):
    """Whole numbers, small enough that no partial sum of `count` products rounds."""
    wider = {T.BF16: T.F32, T.F16: T.F32, T.S8: T.S32, T.U8: T.S32}.get(x.type, x.type)
    if x.kind is Kind.FLOAT and x.type.bits == 8:
        wider = T.F32
    count *= 2 if x.kind is Kind.COMPLEX else 1
    limit = math.isqrt(exact_limit(wider) // max(count, 1))
    x, y = scope.whole(x, limit), scope.whole(y, limit)
    node = op(x.node, y.node, **attributes)
    require(node.shape.size * count <= _MAX_PRODUCTS // (1 if x.kind is Kind.FLOAT else 10))
    if scope.chance(0.5):
        node.shape = node.shape.with_type(wider)
    bound = x.bound * y.bound * count if x.kind in Kind.INEXACT else None
    return computed(node, bound=bound, summed=True)


def dot(scope):
    x = _factor(scope, 1)
    axes = scope.shuffled(range(x.rank))
    count = min(x.rank, scope.rng.choice((1, 1, 1, 1, 1, 1, 2, 0)))
    contracting, rest = axes[:count], axes[count:]
    batch = rest[: scope.rng.choice((0, 0, 0, 1, 1, 2))]
    sizes = [x.dims[d] for d in batch + contracting]
    terms = math.prod(x.dims[d] for d in contracting)
    rows = x.size // max(terms, 1)
    for _ in range(scope.rng.choice((0, 1, 1, 1, 1, 2))):
        columns = math.prod(sizes[len(batch) + count :])
        room = scope.scale.most // max(1, math.prod(sizes), rows * columns)
        sizes.append(scope.some_size(min(room, _MAX_PRODUCTS // max(1, x.size * columns))))
    order = scope.shuffled(range(len(sizes)))
    y = scope.like([sizes[i] for i in order], x.type, whole=True)
    places = [order.index(i) for i in range(len(batch) + count)]
    sides = [(x, batch, contracting), (y, places[: len(batch)], places[len(batch) :])]
    (lhs, lhs_batch, lhs_contracting), (rhs, rhs_batch, rhs_contracting) = scope.shuffled(sides)
    result = _product(
        scope,
        ops.Dot,
        lhs,
        rhs,
        terms,
        lhs_batch_dims=lhs_batch,
        lhs_contracting_dims=lhs_contracting,
        rhs_batch_dims=rhs_batch,
        rhs_contracting_dims=rhs_contracting,
    )
    if scope.chance(0.2):
        order = scope.shuffled(range(len(batch))) + scope.shuffled(range(len(batch), result.rank))
        return moved(ops.Transpose(result.node, dimensions=order), result)
    return result


def convolution(scope):
    x = _factor(scope, scope.rng.choice((3, 3, 4)))
    require(x.size and x.rank <= 5)
    channels_last = [0, x.rank - 1, *range(1, x.rank - 1)]
    inputs, kernel, outputs = (
        usual if scope.chance(0.6) else scope.shuffled(usual)
        for usual in (channels_last, [x.rank - 2, x.rank - 1, *range(x.rank - 2)], channels_last)
    )
    window = [
        _window_dim(scope, x.dims[d], dilate=True)._replace(reversed=scope.chance(0.1))
        for d in inputs[2:]
    ]
    batch, features = x.dims[inputs[0]], x.dims[inputs[1]]
    grouped, total = scope.rng.choice([("feature", features)] * 3 + [("batch", batch)])
    groups = scope.rng.choice([1, 1] + [g for g in (2, 3, total) if total % g == 0])
    depth = features // groups if grouped == "feature" else features
    count = depth * math.prod(dim.size for dim in window)
    room = scope.scale.most // (groups * max(count, x.size // features))
    sizes = [depth, groups * scope.some_size(room), *(dim.size for dim in window)]
    y = scope.like([sizes[kernel.index(d)] for d in range(x.rank)], x.type, whole=True)
    roles = [part for dims in (inputs, kernel, outputs) for part in (*dims[:2], tuple(dims[2:]))]
    return _product(
        scope,
        ops.Convolution,
        x,
        y,
        count,
        window=window,
        dim_labels=DimLabels(*roles),
        **{f"{grouped}_group_count": groups},
    )


STEPS = {
    reduce: 6,
    normalize: 4,
    reduce_pair: 0.7,
    argmax: 1,
    reduce_window: 2,
    select_and_scatter: 0.5,
    sort: 0.8,
    dot: 6,
    convolution: 2.5,
}
