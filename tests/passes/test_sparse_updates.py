"""In a loop an update costs its own size, whatever is written round it, and no bit changes."""

import numpy as np
import pytest

import xla_py
from xla_py.backends import cpu
from xla_py.hlo import builder as b
from xla_py.hlo.builder.tracing import trace
from xla_py.hlo.iteration import loops_of
from xla_py.pass_testing import assert_same_bits
from xla_py.passes.planning.plan import Conditional, Launch, Move, While
from xla_py.passes.sparse import sink_into_updates

ROWS, WIDTH, TRIPS = 500, 6, 12


def zeros():
    return b.full(f"f32[{ROWS},{WIDTH}]", 0)


def row(array, at, values):
    return b.dynamic_update_slice(array, values, [at, at * 0])


def scattered(array, at, values, combine=lambda x, y: x + y):
    """Three rows, of which the first two meet."""
    return b.scatter(
        array,
        b.stack([at, at, at + 1]),
        b.concatenate([values[:1], values]),
        combine,
        update_window_dims=(1,),
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,),
        index_vector_dim=1,
    )


def per_column(array, at, values):
    """As `vmap` writes an update: each column at its own row."""
    return b.scatter(
        array,
        b.iota(f"s32[{WIDTH}]") + at,
        values[0],
        lambda _, y: y,
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,),
        input_batching_dims=(1,),
        scatter_indices_batching_dims=(0,),
        index_vector_dim=1,
    )


# Each gives the next total from the total, an index, two rows of values and a scale.
STEPS = {
    "add a row": lambda x, i, u, s: x + row(zeros(), i, u),
    "subtract it": lambda x, i, u, s: x - row(zeros(), i, u),
    "add it twice": lambda x, i, u, s: row(zeros(), i + 1, u) + (x + row(zeros(), i, u)),
    "add a sum": lambda x, i, u, s: x + (row(zeros(), i, u) + row(zeros(), i - 1, u[:1] * 2)),
    "add a chain": lambda x, i, u, s: x + row(row(zeros(), i, u), i + 1, -u),
    "scale": lambda x, i, u, s: x + row(zeros(), i, u) * s,
    "scale by columns": lambda x, i, u, s: x + u[1] * row(zeros(), i, u),
    "negate": lambda x, i, u, s: x + -row(zeros(), i, u),
    "mask": lambda x, i, u, s: x + b.select(s > 0, row(zeros(), i, u), zeros()),
    "pad": lambda x, i, u, s: x + u.pad([(3, ROWS - 5), (0, 0)]),
    "scatter": lambda x, i, u, s: x + scattered(zeros(), i, u),
    "batched": lambda x, i, u, s: x + per_column(zeros(), i, u) * s,
    "set, then add": lambda x, i, u, s: row(x, i + 2, u) + row(zeros(), i, u),
    "select": lambda x, i, u, s: b.select(u[0] > 0, row(x, i, u), x),
    "select a chain": lambda x, i, u, s: b.select(u[0] > 0, x, row(row(x, i, u), i + 1, u * 2)),
    "select either": lambda x, i, u, s: b.select(s > 0, row(x, i, u), row(x, i - 1, -u)),
    "select a scatter": lambda x, i, u, s: b.select(u[0] > 0, per_column(x, i, u), x),
    "select a maximum": lambda x, i, u, s: b.select(
        u[0] > 0, scattered(x, i, u, lambda p, q: p.maximum(q)), x
    ),
}


def module_of(step, from_zero):
    def loop(start, indices, values, scales):
        def body(trip, x):
            at, u, s = (b.take(each, trip) for each in (indices, values, scales))
            return trip + 1, step(x, at, u, s)

        init = zeros() if from_zero else start
        return b.while_loop(lambda trip, _: trip < TRIPS, body, np.int32(0), init)[1]

    shapes = f"f32[{ROWS},{WIDTH}]", f"s32[{TRIPS}]", f"f32[{TRIPS},2,{WIDTH}]", f"f32[{TRIPS}]"
    return xla_py.Module("test", trace(loop, *shapes))


def largest_step(steps):
    """In elements. Of a branch, only the side that is usually taken counts."""
    sizes = [0]
    for step in steps:
        if isinstance(step, Launch):
            sizes += (loops_of(fusion.calls).volume for fusion in step.kernel.fusions)
        elif isinstance(step, Move) and not step.is_void:
            sizes.append(step.source.nbytes // 4)
        elif isinstance(step, Conditional):
            sizes.append(largest_step(step.branches[1]))
    return max(sizes)


@pytest.mark.parametrize("from_zero", [True, False])
@pytest.mark.parametrize("name", STEPS)
def test_a_trip_costs_its_update_and_changes_no_bit(name, from_zero):
    module = module_of(STEPS[name], from_zero)
    (loop,) = (step for step in cpu.lower(module.clone()).plan.steps if isinstance(step, While))
    assert largest_step(loop.body) <= 4 * WIDTH

    compiled, interpreted = (xla_py.compile(module, backend) for backend in ("cpu", "interpreter"))
    rng = np.random.default_rng(0)
    for numbers, places, scales in [
        ([1, -2, 3, 0.0, -0.0], [-3, 0, 1, 2, 3, ROWS - 2, ROWS - 1, ROWS + 5], [2, -1]),
        ([-0.0], [4], [1]),
        ([-0.0], [4, 5], [-1]),
        ([0.0, -0.0], [4, 4, 4, 9], [-1, 0.0, 1]),
        ([1, -0.0], [1, 7], [1, 1, 1, np.inf]),
    ]:
        pools = numbers, places, numbers, scales
        arguments = [
            rng.choice(pool, p.dims).astype(p.element_type.dtype)
            for pool, p in zip(pools, module.entry.parameters, strict=True)
        ]
        assert_same_bits(compiled(*arguments), interpreted(*arguments))


def test_a_total_that_starts_at_zero_needs_no_branch():
    steps = cpu.lower(module_of(STEPS["add it twice"], from_zero=True)).plan.steps
    (loop,) = (step for step in steps if isinstance(step, While))
    assert not any(isinstance(step, Conditional) for step in loop.body)


def test_a_complex_total_loses_its_negative_zeros():
    def body(trip, x):
        return trip + 1, x + row(x.full_like(0), trip, x[:1])

    def loop(start):
        return b.while_loop(lambda trip, _: trip < 2, body, np.int32(0), start)[1]

    module = xla_py.Module("test", trace(loop, f"c64[{ROWS},{WIDTH}]"))
    sink_into_updates(module)
    total = xla_py.compile(module, "interpreter")(-np.zeros((ROWS, WIDTH), np.complex64))
    assert not np.signbit(total[2:].view(np.float32)).any()
