"""Steps for modules that several devices run."""

import math

from fuzz_reductions import monoid, total
from fuzz_scope import T, Value, moved, require, scalar_computation

from xla_py.hlo import ops
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.shape import Shape

GRIDS = (Grid(2, 1), Grid(3, 1), Grid(4, 1), Grid(1, 2), Grid(1, 4), Grid(2, 2), Grid(2, 3))


def _mode(scope, has_global_ids):
    """Attributes, how many ids the groups divide, and how many devices an id stands for."""
    require(scope.is_in_step)
    replicas, partitions = scope.grid
    channel = {"channel_id": scope.rng.randrange(1, 2**30)}
    modes = [({}, replicas, 1), (channel, partitions, 1)]
    if has_global_ids:
        everyone = channel | {"use_global_device_ids": True}
        modes[1:] = [(channel, replicas, partitions), (everyone, replicas * partitions, 1)]
    return scope.rng.choices(modes, [count * each for _, count, each in modes])[0]


def _listed(groups):
    return "{" + ",".join("{" + ",".join(map(str, group)) + "}" for group in groups) + "}"


def _groups(scope, has_global_ids=True, may_differ=False, may_omit=False):
    """Attributes, and the size of the largest group."""
    attributes, count, each = _mode(scope, has_global_ids)
    size = scope.rng.choice([count, *(n for n in range(1, count + 1) if count % n == 0)])
    ids, rows = scope.shuffled(range(count)), count // size
    forms = [
        _listed(ids[start : start + size] for start in range(0, count, size)),
        f"[{rows},{size}]<=[{count}]",
        f"[{rows},{size}]<=[{size},{rows}]T(1,0)",
        f"mesh['x'={size},'y'={rows}] {{'x'}}",
        *["{}"] * (size == count),
    ]
    if may_differ and count > 2 and scope.chance(0.3):
        size = count - 1
        forms = [_listed([ids[1:]] if may_omit else [ids[:1], ids[1:]])]
    return attributes | {"replica_groups": scope.rng.choice(forms)}, size * each


def _operands(scope, x):
    others = scope.rng.choice((0, 0, 0, 1, 2))
    return [x, *(scope.like(x.dims, x.type) for _ in range(others))]


def _parts(node):
    count = len(node.shape.elements)
    return [ops.GetTupleElement(node, index=i) for i in range(count)] if count else [node]


def _moved(scope, node, xs):
    return scope.offer([moved(part, *xs) for part in _parts(node)])


def _one_or_tuple(shape, count):
    return shape if count == 1 else Shape.tuple_of([shape] * count)


def _divisible(scope, size):
    """A value, and one of its dimensions that `size` divides."""
    x = scope.pick(min_rank=1)
    axis = scope.rng.randrange(x.rank)
    if x.dims[axis] % size:
        x = scope.like(_scaled(x, axis, lambda n: math.ceil(n / size) * size).dims, x.type)
    return x, axis


def _scaled(x, axis, change):
    return Shape(x.type, [change(n) if d == axis else n for d, n in enumerate(x.dims)])


def device_id(scope):
    """Added to a value, so that devices also differ in their scalars, indices and branches."""
    x = scope.converted(scope.pick(), T.U32)
    own = scope.rng.choice((ops.ReplicaId, ops.PartitionId))()
    return Value(ops.Add(x.node, ops.Broadcast(own, shape=Shape(T.U32, x.dims))))


def all_reduce(scope):
    attributes, size = _groups(scope, may_differ=True)
    op, _, x = monoid(scope, scope.pick(), size)
    xs = [x, scope.fresh(x.dims, x.type, whole=True)][: scope.rng.choice((1, 1, 2))]
    xs[1:] = [scope.whole(other, x.bound or 1) for other in xs[1:]]
    attributes["to_apply"] = scalar_computation([x.type] * 2, op)
    if scope.chance(0.2):
        node = ops.AllReduceDone(ops.AllReduceStart(*(x.node for x in xs), **attributes))
    else:
        node = ops.AllReduce(*(x.node for x in xs), **attributes)
    pairs = zip(_parts(node), xs, strict=True)
    return scope.offer([total(part, op, x, size) for part, x in pairs])


def reduce_scatter(scope):
    attributes, size = _groups(scope)
    x, axis = _divisible(scope, size)
    op, _, x = monoid(scope, x, size)
    node = ops.ReduceScatter(
        x.node,
        shape=_scaled(x, axis, lambda n: n // size),
        dimensions=[axis],
        to_apply=scalar_computation([x.type] * 2, op),
        **attributes,
    )
    return total(node, op, x, size)


def all_gather(scope):
    attributes, size = _groups(scope)
    xs = _operands(scope, scope.pick(min_rank=1))
    axis, nodes = scope.rng.randrange(xs[0].rank), [x.node for x in xs]
    shape = _one_or_tuple(_scaled(xs[0], axis, lambda n: n * size), len(xs))
    if scope.chance(0.8):
        return _moved(
            scope, ops.AllGather(*nodes, shape=shape, dimensions=[axis], **attributes), xs
        )
    both = Shape.tuple_of([_one_or_tuple(Shape(xs[0].type, xs[0].dims), len(xs)), shape])
    start = ops.AllGatherStart(*nodes, shape=both, dimensions=[axis], **attributes)
    return _moved(scope, ops.AllGatherDone(start), xs)


def all_to_all(scope):
    attributes, size = _groups(scope, has_global_ids=False)
    if scope.chance(0.6):
        x, axis = _divisible(scope, size)
        return moved(ops.AllToAll(x.node, dimensions=[axis], **attributes), x)
    x = scope.pick()
    xs = [x, *(scope.like(x.dims, x.type) for _ in range(size - 1))]
    return _moved(scope, ops.AllToAll(*(x.node for x in xs), **attributes), xs)


def collective_permute(scope):
    attributes, count, _ = _mode(scope, has_global_ids=False)
    pairs = list(enumerate(scope.shuffled(range(count))))
    attributes["source_target_pairs"] = scope.shuffled(pairs)[scope.rng.choice((0, 0, 1)) :]
    xs = _operands(scope, scope.pick())
    if scope.chance(0.8):
        return _moved(scope, ops.CollectivePermute(*(x.node for x in xs), **attributes), xs)
    start = ops.CollectivePermuteStart(*(x.node for x in xs), **attributes)
    return _moved(scope, ops.CollectivePermuteDone(start), xs)


def collective_broadcast(scope):
    attributes, size = _groups(scope, has_global_ids=False, may_differ=True, may_omit=True)
    xs = _operands(scope, scope.pick())
    nodes = [x.node for x in xs]
    if scope.chance(0.3):
        nodes.append(
            scope.argument(scope.numpy_rng().integers(size, size=len(xs), dtype="i4")).node
        )
        attributes["has_dynamic_root"] = True
    return _moved(scope, ops.CollectiveBroadcast(*nodes, **attributes), xs)


STEPS = {
    device_id: 3,
    all_reduce: 10,
    reduce_scatter: 6,
    all_gather: 6,
    all_to_all: 6,
    collective_permute: 6,
    collective_broadcast: 4,
}
