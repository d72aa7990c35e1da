"""Dots whose operands repeat, mirror each other or are one-hot, in small whole numbers."""

import fuzz_movement
from fuzz_scope import T, computed, moved, require

from xla_py.hlo import ops
from xla_py.hlo.shape import Shape


def _small(scope, dims, type):
    return scope.whole(scope.like(dims, type), 3)


def _dot(scope, x, summed, y=None, batch=()):
    """With `y`, or else with a new array on either side."""
    sizes = [x.dims[d] for d in summed]
    others = summed
    if y is None:
        dims = [*sizes, *(scope.some_size(6) for _ in range(scope.rng.randint(0, 2)))]
        order = scope.shuffled(range(len(dims)))
        y = _small(scope, [dims[i] for i in order], x.type)
        others = [order.index(i) for i in range(len(summed))]
    (lhs, left), (rhs, right) = scope.shuffled([(x, summed), (y, others)])
    attributes = {"lhs_batch_dims": batch, "rhs_batch_dims": batch}
    node = ops.Dot(
        lhs.node, rhs.node, lhs_contracting_dims=left, rhs_contracting_dims=right, **attributes
    )
    require(node.shape.size <= scope.scale.most and not scope.is_dynamic)
    node.shape = node.shape.with_type(T.F64 if x.type is T.F64 else T.F32)
    return computed(node, bound=9 * x.size, summed=True)


def _float(scope):
    return scope.rng.choice((T.F32, T.F32, T.F64, T.BF16))


def _spread(scope, dims, type):
    axes = [d for d in range(len(dims)) if scope.chance(0.6)]
    x = _small(scope, [dims[d] for d in axes], type)
    return moved(ops.Broadcast(x.node, dimensions=axes, shape=Shape(type, dims)), x)


def repeated_dot(scope):
    scope.next_pick = _small(scope, scope.some_dims(2), type := _float(scope))
    x = scope.rng.choice((fuzz_movement.gather, fuzz_movement.broadcast))(scope)
    require(x.rank)
    if scope.chance(0.4):
        mask, other = _spread(scope, x.dims, T.PRED), _spread(scope, x.dims, type)
        x = moved(ops.Select(mask.node, x.node, other.node), x, other)
    if scope.chance(0.3):
        scope.next_pick = x
        x = scope.rng.choice((fuzz_movement.transpose, fuzz_movement.reshape))(scope)
        require(x.rank and x.type is type)
    d, pieces = scope.rng.choice((x.rank - 1, scope.rng.randrange(x.rank))), [x]
    for _ in range(scope.rng.choice((0, 0, 1, 3))):
        dims = [scope.some_size(8) if i == d else size for i, size in enumerate(x.dims)]
        pieces.append(scope.rng.choice((_small, _spread))(scope, dims, type))
    pieces = scope.shuffled(pieces)
    whole = ops.Concatenate(*(piece.node for piece in pieces), dimensions=[d])
    return _dot(scope, moved(whole, *pieces), [d])


def one_hot_dot(scope):
    dims, type = scope.some_dims(2), scope.rng.choice((T.S32, T.S32, T.U8, T.S8, T.S64, T.U32))
    d, shape = scope.rng.randrange(len(dims)), Shape(type, dims)
    others = [i for i in range(len(dims)) if i != d]
    indices = scope.index(tuple(dims[i] for i in others), dims[d], type)
    sides = (
        ops.Broadcast(indices.node, dimensions=others, shape=shape),
        ops.Iota(iota_dimension=d, shape=shape),
    )
    is_hot = ops.Compare(*scope.shuffled(sides), direction="EQ")
    hot = computed(ops.Convert(is_hot, shape=shape.with_type(_float(scope))), bound=1)
    return _dot(scope, hot, scope.rng.choice(([d], scope.shuffled(others))))


def symmetric_dot(scope):
    x = _small(scope, scope.some_dims(2), _float(scope))
    _, *axes = scope.shuffled(range(x.rank))
    count = scope.rng.randint(1, len(axes))
    return _dot(scope, x, axes[:count], x, axes[count:])


STEPS = {repeated_dot: 0.7, one_hot_dot: 0.4, symmetric_dot: 0.4}
