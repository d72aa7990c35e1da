"""Steps that rearrange elements, at places fixed or computed."""

import math

import numpy as np
from fuzz_elementwise import combined
from fuzz_scope import T, Value, computed, exact_limit, moved, require, scalar_computation

from xla_py.hlo import ops
from xla_py.hlo.attributes import PadDim, SliceDim
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Kind

_INDEX_TYPES = (T.S32, T.S32, T.S32, T.S32, T.S64, T.U32, T.S8, T.U8, T.U64)


def parameter(scope):
    dims = scope.pick().dims if scope.chance(0.5) else scope.some_dims()
    return scope.fresh(dims, scope.some_type())


def iota(scope):
    dims = scope.pick(min_rank=1).dims
    axis, element_type = scope.rng.randrange(len(dims)), scope.some_type(Kind.REAL)
    node = ops.Iota(iota_dimension=axis, shape=Shape(element_type, dims))
    return computed(node, bound=dims[axis])


def broadcast(scope):
    x = scope.pick()
    require(x.rank < 5)
    dims, axes = list(x.dims), list(range(x.rank))
    for _ in range(scope.rng.randint(1, 2)):
        place = scope.rng.randint(0, len(dims))
        dims.insert(place, scope.some_size(scope.scale.most // max(1, math.prod(dims))))
        axes = [axis + (axis >= place) for axis in axes]
    return moved(ops.Broadcast(x.node, dimensions=axes, shape=Shape(x.type, dims)), x)


def reshape(scope):
    x = scope.pick()
    dims = list(x.dims)
    for _ in range(scope.rng.randint(1, 2)):
        i, how = scope.rng.randint(0, len(dims)), scope.rng.choice("+-//**")
        if how == "+" and len(dims) < 5:
            dims.insert(i, 1)
        elif how == "-":
            dims = [size for size in dims if size != 1]
        elif how == "*" and dims:
            i = max(0, i - 2)
            dims[i : i + 2] = [math.prod(dims[i : i + 2])]
        elif 0 < len(dims) < 5:
            size = dims[i - 1]
            factor = scope.rng.choice([f for f in range(2, 18) if size % f == 0] or [1])
            dims[i - 1] = size // factor
            dims.insert((i - 1) % len(dims) + scope.rng.randint(0, 1), factor)
    return moved(ops.Reshape(x.node, shape=Shape(x.type, dims)), x)


def transpose(scope):
    x = scope.pick(min_rank=2)
    return moved(ops.Transpose(x.node, dimensions=scope.shuffled(range(x.rank))), x)


def reverse(scope):
    x = scope.pick(min_rank=1)
    return moved(ops.Reverse(x.node, dimensions=scope.some_axes(x.rank, 1)), x)


def _part(scope, size):
    """The size of a window into a dimension."""
    choices = (size, size, size - 1, size - 2, size // 2, 1, scope.rng.randint(0, size))
    return min(size, max(1, scope.rng.choice(choices)))


def slice_(scope):
    x = scope.pick(min_rank=1)
    cuts = []
    for size in x.dims:
        length = _part(scope, size)
        start = scope.rng.randint(0, size - length)
        cuts.append(SliceDim(start, start + length, scope.rng.choice((1, 1, 1, 1, 2, 3))))
    return moved(ops.Slice(x.node, slice=cuts), x)


def pad(scope):
    x = scope.pick(min_rank=1)
    fill, padding = scope.like((), x.type), []
    for size in x.dims:
        low, high = (scope.rng.choice((0, 0, 0, 1, 2, 5, -1, -2)) for _ in range(2))
        interior = scope.rng.choice((0, 0, 0, 0, 1, 2))
        fits = size + low + high >= min(size, 1)
        padding.append(PadDim(low, high, interior) if fits else PadDim(0, 0))
    return moved(ops.Pad(x.node, fill.node, padding=padding), x, fill)


def concatenate(scope):
    x = scope.pick(min_rank=1)
    axis, pieces = scope.rng.randrange(x.rank), [x]
    for _ in range(scope.rng.choice((1, 1, 2, 4))):
        dims = list(x.dims)
        dims[axis] = _part(scope, dims[axis])
        pieces.append(scope.like(dims, x.type))
    pieces = scope.shuffled(pieces)
    return moved(ops.Concatenate(*(piece.node for piece in pieces), dimensions=[axis]), *pieces)


def roll(scope):
    """Slices of one array joined again, in order or not."""
    x = scope.pick(min_rank=1)
    axis, pieces = scope.rng.randrange(x.rank), []
    middle = scope.rng.randint(0, x.dims[axis])
    for part in scope.shuffled((SliceDim(0, middle), SliceDim(middle, x.dims[axis]))):
        cuts = [part if d == axis else SliceDim(0, size) for d, size in enumerate(x.dims)]
        pieces.append(ops.Slice(x.node, slice=cuts))
    return moved(ops.Concatenate(*pieces, dimensions=[axis]), x)


def chain(scope):
    """Views of views, which is what the index algebra and most rewrite rules are about."""
    steps = (broadcast, reshape, reshape, transpose, reverse, slice_, slice_, pad, concatenate)
    for step in scope.rng.choices(steps, k=scope.rng.randint(2, 4)):
        scope.next_pick = scope.add(step(scope))
    return scope.next_pick


def copy(scope):
    """A copy into some layout, perhaps read back as the bytes that it is."""
    x = scope.pick()
    node = ops.Copy(x.node, shape=scope.with_random_layout(x.node.shape))
    if scope.chance(0.5):
        shape = scope.with_random_layout(Shape(x.type, scope.shuffled(x.dims)))
        node = ops.Bitcast(node, shape=shape)
    return moved(node, x)


def _starts(scope, dims, sizes):
    index_type = scope.rng.choice(_INDEX_TYPES)
    spare = (length - size for length, size in zip(dims, sizes, strict=True))
    return [scope.index((), limit, index_type).node for limit in spare]


def dynamic_slice(scope):
    x = scope.pick(min_rank=1)
    sizes = [_part(scope, size) for size in x.dims]
    starts = _starts(scope, x.dims, sizes)
    return moved(ops.DynamicSlice(x.node, *starts, dynamic_slice_sizes=sizes), x)


def dynamic_update_slice(scope):
    x = updated(scope, scope.pick(min_rank=1))
    if scope.chance(0.15):
        sizes = x.node.update.dims if scope.chance(0.5) else [_part(scope, n) for n in x.dims]
        scope.add(moved(ops.DynamicSlice(x.node, *x.node.starts, dynamic_slice_sizes=sizes), x))
    return x


def updated(scope, x, most=math.inf):
    """An update of `x`, often by a function of `x` itself: the hard case for writing in place."""
    sizes = [min(_part(scope, size), most) for size in x.dims]
    starts, update = _starts(scope, x.dims, sizes), scope.like(sizes, x.type)
    if scope.chance(0.5):
        places = starts if scope.chance(0.5) else _starts(scope, x.dims, sizes)
        old = moved(ops.DynamicSlice(x.node, *places, dynamic_slice_sizes=sizes), x)
        if x.rank and scope.chance(0.3):
            old = moved(ops.Reverse(old.node, dimensions=scope.some_axes(x.rank, 1)), x)
        update = combined(scope, old, update) if scope.chance(0.7) else old
    return moved(ops.DynamicUpdateSlice(x.node, update.node, *starts), x, update)


class _Indexing:
    """What gather and scatter share: windows of an array, at the places that indices give."""

    def __init__(self, scope, x, distinct=False, crowded=False):
        require(x.size and x.rank)
        axes = scope.shuffled(range(x.rank))
        self.batching = [axes.pop()] if x.rank > 1 and not distinct and scope.chance(0.25) else []
        self.indexed = axes[: 1 if distinct else scope.rng.choice((1, 1, 1, 2, 3))]
        sizes = [_part(scope, size) for size in x.dims]
        self.dropped = sorted(d for d in self.indexed if distinct or scope.chance(0.7))
        for d in self.dropped + self.batching:
            sizes[d] = 1
        self.sizes = sizes
        window = [size for d, size in enumerate(sizes) if d not in self.dropped + self.batching]

        batch = [x.dims[d] for d in self.batching]
        for _ in range(scope.rng.choice((0, 1, 1, 1, 2))):
            most = scope.scale.most // max(1, math.prod(window + batch))
            batch.append(scope.some_size(min(most, x.dims[axes[0]]) if distinct else most))
        self.count = math.prod(batch)
        dims, self.vector_dim = list(batch), len(batch)
        if len(self.indexed) > 1 or scope.chance(0.7):
            self.vector_dim = scope.rng.choice((len(batch), scope.rng.randint(0, len(batch))))
            dims.insert(self.vector_dim, len(self.indexed))
        self.index_batching = [int(self.vector_dim == 0)] * len(self.batching)
        limit = scope.rng.choice([x.dims[d] - sizes[d] for d in self.indexed])
        limit = min(limit, scope.rng.choice((0, 2, 9))) if crowded else limit
        if distinct:
            places = scope.numpy_rng().permutation(max(self.count, limit + 2))[: self.count] - 1
            self.indices = scope.argument(places.astype(np.int32).reshape(dims))
        else:
            self.indices = scope.index(tuple(dims), limit, scope.rng.choice(_INDEX_TYPES))

        rank = len(batch) + len(window)
        last = range(len(batch), rank)
        self.window_dims = sorted(scope.rng.sample(range(rank), len(window)))
        self.window_dims = list(last) if scope.chance(0.7) else self.window_dims
        self.dims = [(window if d in self.window_dims else batch).pop(0) for d in range(rank)]

    def scatter(self, x, update, op, **attributes):
        return ops.Scatter(
            x.node,
            self.indices.node,
            update.node,
            update_window_dims=self.window_dims,
            inserted_window_dims=self.dropped,
            scatter_dims_to_operand_dims=self.indexed,
            input_batching_dims=self.batching,
            scatter_indices_batching_dims=self.index_batching,
            index_vector_dim=self.vector_dim,
            to_apply=scalar_computation([x.type] * 2, op or (lambda old, new: new)),
            **attributes,
        )


def gather(scope):
    x = scope.pick(min_rank=1)
    plan = _Indexing(scope, x)
    node = ops.Gather(
        x.node,
        plan.indices.node,
        offset_dims=plan.window_dims,
        collapsed_slice_dims=plan.dropped,
        start_index_map=plan.indexed,
        operand_batching_dims=plan.batching,
        start_indices_batching_dims=plan.index_batching,
        index_vector_dim=plan.vector_dim,
        slice_sizes=plan.sizes,
    )
    return moved(node, x)


def scatter(scope):
    return scattered(scope, scope.pick(min_rank=1))


def scattered(scope, x):
    """Repeated indices meet in no fixed order, so they get a combiner to which that is all one."""
    op = scope.rng.choice((ops.Add, ops.Add, ops.Maximum, None))
    require(op is not ops.Maximum or x.kind is not Kind.COMPLEX)
    plan = _Indexing(scope, x, distinct=op is None)
    update = scope.like(plan.dims, x.type, whole=op is ops.Add)
    if op is ops.Add and plan.count > 1:
        share = exact_limit(x.type) // (plan.count + 1)
        x, update = scope.whole(x, share), scope.whole(update, share)
    node = plan.scatter(x, update, op, unique_indices=op is None and scope.chance(0.5))
    if op is None:
        return moved(node, x, update)
    known = x.bound is not None and update.bound is not None
    return computed(node, x, update, bound=x.bound + plan.count * update.bound if known else None)


def scatter_sum(scope):
    """Many updates meet. Their total is exact in a wider type, and must round only once."""
    element_type = scope.rng.choice((T.BF16, T.BF16, T.F16, T.F8E4M3FN, T.F8E5M2))
    x = scope.whole(scope.converted(scope.pick(min_rank=1), element_type), 100)
    plan = _Indexing(scope, x, crowded=True)
    update = scope.whole(scope.like(plan.dims, x.type, whole=True), 100)
    require(x.bound + plan.count * update.bound <= exact_limit(T.F32))
    if scope.chance(0.7):
        update = computed(ops.Abs(update.node), update)
    op = ops.Subtract if scope.chance(0.2) else ops.Add
    return computed(plan.scatter(x, update, op), summed=True)


def random_bits(scope):
    dims, algorithm = scope.pick().dims, scope.rng.choice(("rng_three_fry", "rng_philox"))
    state = scope.fresh((2,), T.U64)
    shape = Shape.tuple_of([state.node.shape, Shape(scope.rng.choice((T.U32, T.U8, T.U64)), dims)])
    node = ops.RngBitGenerator(state.node, algorithm=algorithm, shape=shape)
    return Value(ops.GetTupleElement(node, index=1))


STEPS = {
    parameter: 2,
    iota: 1,
    broadcast: 3,
    reshape: 4,
    transpose: 4,
    reverse: 1.5,
    slice_: 3,
    pad: 2,
    concatenate: 2.5,
    roll: 1,
    chain: 5,
    copy: 1,
    dynamic_slice: 2,
    dynamic_update_slice: 4,
    gather: 2.5,
    scatter: 2.5,
    scatter_sum: 1,
    random_bits: 0.1,
}
