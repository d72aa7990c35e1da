"""Steps that call other computations, and the table of the steps that any module may have."""

from dataclasses import replace
from functools import partial

import fuzz_custom_calls
import fuzz_elementwise
import fuzz_library
import fuzz_movement
import fuzz_products
import fuzz_reductions
import numpy as np
from fuzz_elementwise import combined, comparison
from fuzz_movement import scattered, updated
from fuzz_scope import NotApplicable, Scope, T, Value, computed, moved, require, scalar_computation

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Kind
from xla_py.passes.constants import constant, filled


def take_step(scope, step):
    try:
        scope.add(step(scope))
    except NotApplicable:
        return


def _take_steps(scope, most):
    steps, count = scope.steps, scope.rng.randint(0, most)
    for step in scope.rng.choices(list(steps), list(steps.values()), k=count):
        take_step(scope, step)


def _inner_scope(scope):
    require(scope.depth < 2)
    return Scope(scope.scale, scope.rng, scope)


def _close(inner, root):
    """The inner scope as a computation of one tuple, and that tuple as the outer scope has it."""
    operand = ops.Tuple(*(value.node for value in inner.inputs))
    inner.state.shape = operand.shape
    computation = Computation("inner", [inner.state, *inner.effects])
    computation.root = root
    return computation, operand


def _successor(scope, x, others):
    """A value to take the place of `x`: itself, another's, an update of it, or anything."""
    twins = [other for other in others if other is not x and other.node.shape == x.node.shape]
    how = scope.rng.choice(
        ("same", "swap", "swap", "update", "update", "scatter", "mix", "mix", "new")
    )
    if how == "same":
        return x
    if how == "swap" and twins:
        return scope.rng.choice(twins)
    if how in ("update", "scatter") and x.rank:
        return scope.add((updated if how == "update" else scattered)(scope, x))
    new = scope.like(x.dims, x.type)
    return new if how == "new" else scope.add(combined(scope, x, new))


def _sparse_successor(scope, x):
    """An update of `x` that is written with whole arrays, as in a gradient or under `vmap`."""
    require(x.rank and x.kind in ops.Add.accepts)
    for _ in range(scope.rng.randint(1, 2)):
        update = partial(updated, most=2) if scope.chance(0.7) else scattered
        if scope.chance(0.3):
            new, mask = update(scope, x), comparison(scope, scope.like(x.dims, x.type))
            x = moved(ops.Select(mask.node, new.node, x.node), new, x)
            continue
        term = update(scope, scope.number(0, x))
        if scope.chance(0.3):
            term = combined(scope, term, scope.uniform(x.dims, x.type))
        x = computed(ops.Add(x.node, term.node), x, term)
    return x


def _some_values(scope):
    values = [scope.pick()]
    for _ in range(scope.rng.randint(0, 2)):
        twin = scope.chance(0.6)
        values.append(scope.like(values[0].dims, values[0].type) if twin else scope.pick())
    return values


def _flags(left):
    return ops.Compare(left, filled(constant(0, T.S32), left.dims), direction="GT")


def _for_each_row(flags, new, old):
    spread = ops.Broadcast(
        flags, dimensions=(0,), shape=old.shape.with_type(T.PRED).without_layouts()
    )
    return ops.Select(spread, new, old)


def _until_rows_finish(scope, body, state, carries):
    """As under `vmap`: each row makes its own number of trips. Gives the loop's test."""
    rows = carries[0].dims[:1]
    require(rows)
    trips = np.array([scope.rng.randint(0, 3) for _ in range(rows[0])], np.int32)
    left = body.imported(scope.argument(trips)).node
    flags = _flags(left)
    state.append(_for_each_row(flags, ops.Add(left, filled(constant(-1, T.S32), rows)), left))
    olds = [ops.GetTupleElement(body.state, index=0, shape=state[0].shape), state[1]]
    for i, old in enumerate((*olds, *(carry.node for carry in carries))):
        if scope.chance(0.9):  # Otherwise it sees how long the others take.
            state[i] = _for_each_row(flags, state[i], old) if old.dims[:1] == rows else old
    either = scalar_computation([T.PRED] * 2, ops.Or)

    def test(seen):
        flags = _flags(ops.GetTupleElement(seen, index=len(state) - 1))
        return ops.Reduce(flags, constant(False, T.PRED), dimensions=(0,), to_apply=either)

    return test


def loop(scope, is_sparse=False, is_batched=False):
    body = _inner_scope(scope)
    start, step = scope.rng.choice(((0, 1), (0, 1), (0, 1), (-2, 1), (1, 2), (4, -1)))
    trips = scope.rng.choice((0, 1, 2, 2, 3, 3, 4, 9) if not scope.depth else (0, 2, 3))
    end = np.int32(start + trips * step)
    limit = scope.argument(np.asarray(end)) if scope.chance(0.4) else Value(constant(end, T.S32))
    counter, bound = body.imported(Value(constant(start, T.S32))), body.imported(limit)
    body.values.append(counter)

    # What is known of a carry must hold on every trip, so its successor is made to conform.
    carries = []
    for init in _some_values(scope):
        inexact = init.kind in Kind.INEXACT
        known = init.bound is not None and inexact and not is_sparse and scope.chance(0.5)
        carry = Value(
            body.imported(init).node, max(init.bound, 3) if known else None, inexact, inexact
        )
        carries.append(carry)
    body.values += carries
    if scope.chance(0.5):
        body.values.append(body.imported(scope.pick()))
    _take_steps(body, 3)
    nexts = [
        _sparse_successor(body, x) if is_sparse else _successor(body, x, carries) for x in carries
    ]
    # A chain of temporaries, which starts from a value made outside.
    if not is_sparse and scope.chance(0.4):
        first = carries[0]
        body.next_pick = body.add(combined(body, first, body.fresh(first.dims, first.type)))
        mixed = body.add(fuzz_reductions.normalize(body)) if first.rank else body.pick()
        nexts[0] = updated(body, mixed) if mixed.node.shape == first.node.shape else nexts[0]
    _take_steps(body, 1)  # These may read a carry after it was updated.
    if not is_sparse and scope.chance(0.5):
        nexts[-1] = combined(body, nexts[-1], body.like(nexts[-1].dims, nexts[-1].type))
    nexts = [
        new if carry.bound is None else body.whole(new, carry.bound)
        for carry, new in zip(carries, nexts, strict=True)
    ]

    state = [ops.Add(counter.node, constant(step, T.S32)), bound.node, *(x.node for x in nexts)]
    for index, value in list(enumerate(body.inputs))[len(state) :]:
        state.append(ops.GetTupleElement(body.state, index=index, shape=value.node.shape))
    test = _until_rows_finish(scope, body, state, carries) if is_batched else None
    computation, operand = _close(body, ops.Tuple(*state))
    seen = ops.Parameter(number=0, shape=operand.shape)
    condition = Computation("condition", [seen])
    condition.root = (
        test(seen)
        if test
        else ops.Compare(
            *(ops.GetTupleElement(seen, index=i) for i in range(2)),
            direction=scope.rng.choice(("LT" if step > 0 else "GT",) * 3 + ("NE",)),
        )
    )
    node = ops.While(operand, condition=condition, body=computation)
    results = [
        replace(x, node=ops.GetTupleElement(node, index=2 + i)) for i, x in enumerate(carries)
    ]
    return scope.offer(results)


def sparse_loop(scope):
    return loop(scope, is_sparse=True)


def batched_loop(scope):
    return loop(scope, is_sparse=scope.chance(0.2), is_batched=True)


def mapping_loop(scope, xs=None, has_carry=False):
    """As `lax.map`: each trip makes one row of the result, from one of the input."""
    xs, body = xs or scope.pick(), _inner_scope(scope)
    require(xs.rank and xs.node.shape.size and xs.dims[0] <= 40)
    trips, step = xs.dims[0], scope.rng.choice((1, 1, -1))
    first = 0 if step > 0 else trips - 1
    counter, rows = body.imported(Value(constant(first, T.S32))), body.imported(xs)
    outputs = body.imported(scope.like(xs.dims, xs.type))
    starts = [counter.node, *[constant(0, T.S32)] * (xs.rank - 1)]
    sizes = (1, *xs.dims[1:])
    carries = [body.imported(scope.like(sizes, xs.type)).node for _ in range(has_carry)]
    row = body.add(moved(ops.DynamicSlice(rows.node, *starts, dynamic_slice_sizes=sizes), rows))
    body.values.append(counter)
    _take_steps(body, 3)
    row = combined(body, row, body.like(sizes, xs.type))
    state = [ops.Add(counter.node, constant(step, T.S32)), rows.node]
    for carry in carries:
        inexact = xs.kind in Kind.INEXACT
        row = combined(body, row, Value(carry, None, inexact, inexact))
    state.append(ops.DynamicUpdateSlice(outputs.node, row.node, *starts))
    state += [row.node for _ in carries]
    for index, value in list(enumerate(body.inputs))[len(state) :]:
        state.append(ops.GetTupleElement(body.state, index=index, shape=value.node.shape))
    computation, operand = _close(body, ops.Tuple(*state))
    condition = Computation("condition", [seen := ops.Parameter(number=0, shape=operand.shape)])
    end = constant(first + trips * step, T.S32)
    condition.root = ops.Compare(ops.GetTupleElement(seen, index=0), end, direction="NE")
    node = ops.While(operand, condition=condition, body=computation)
    return replace(row, node=ops.GetTupleElement(node, index=2))


def scanning_loop(scope):
    """Its inputs are expanded from smaller arrays, and only reductions read its outputs."""
    dims, type = scope.some_dims(min_rank=2), scope.some_type()

    def spread():
        axes = sorted(scope.some_axes(len(dims)))[: len(dims) - 1]
        small = scope.like([dims[d] for d in axes], type)
        return moved(ops.Broadcast(small.node, dimensions=axes, shape=Shape(type, dims)), small)

    ys = mapping_loop(scope, combined(scope, spread(), spread()), scope.chance(0.8))
    if scope.chance(0.5):
        ys = combined(scope, ys, spread() if scope.chance(0.7) else scope.like(dims, type))
    if scope.chance(0.3):
        order = scope.shuffled(range(len(dims)))
        ys = moved(ops.Transpose(ys.node, dimensions=order), ys)
    sums = (fuzz_reductions.reduced(scope, ys, scope.some_axes(len(dims), 1)) for _ in range(2))
    return scope.offer(list(sums)[: scope.rng.randint(1, 2)])


def conditional(scope):
    values = _some_values(scope)
    if scope.chance(0.6):
        count, selector = 2, comparison(scope, scope.like((), scope.some_type()))
    else:
        count = scope.rng.randint(1, 3)
        selector = scope.index((), count - 1, T.S32)
    branches, outcomes = [], []
    for _ in range(count):
        inner = _inner_scope(scope)
        inner.is_in_step = False
        inner.values += (own := [inner.imported(value) for value in values])
        _take_steps(inner, 2)
        outcomes.append([_successor(inner, value, own) for value in own])
        branches.append(_close(inner, ops.Tuple(*(value.node for value in outcomes[-1]))))
    computations, operands = zip(*branches, strict=True)
    node = ops.Conditional(selector.node, *operands, branch_computations=computations)
    results = [
        moved(ops.GetTupleElement(node, index=i), *choices)
        for i, choices in enumerate(zip(*outcomes, strict=True))
    ]
    return scope.offer(results)


def call(scope):
    inner = _inner_scope(scope)
    inner.values += map(inner.imported, _some_values(scope))
    _take_steps(inner, 3)
    result = inner.values[-1]
    computation, operand = _close(inner, result.node)
    if scope.chance(0.2):
        operand = ops.OptBarrier(operand, shape=operand.shape)
    if scope.chance(0.3):
        return moved(ops.Fusion(operand, kind="kLoop", calls=computation), result)
    return moved(ops.Call(operand, to_apply=computation), result)


def map_(scope):
    x = scope.pick(Kind.REAL)
    y = scope.like(x.dims, x.type)
    body = scope.rng.choice(
        (
            lambda a, b: ops.Subtract(b, a),
            lambda a, b: b,
            lambda a, b: constant(1, x.type),
            lambda a, b: ops.Maximum(ops.Multiply(a, a), b),
        )
    )
    to_apply = scalar_computation([x.type] * 2, body)
    node = ops.Map(x.node, y.node, dimensions=list(range(x.rank)), to_apply=to_apply)
    return computed(node, x, y)


STEPS = {
    **fuzz_elementwise.STEPS,
    **fuzz_movement.STEPS,
    **fuzz_reductions.STEPS,
    **fuzz_products.STEPS,
    **fuzz_library.STEPS,
    **fuzz_custom_calls.STEPS,
    loop: 6,
    sparse_loop: 2,
    batched_loop: 2,
    mapping_loop: 1,
    scanning_loop: 1,
    conditional: 2.5,
    call: 1,
    map_: 0.5,
}
"""Each step with its weight, the simplest first."""
