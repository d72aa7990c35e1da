"""Large stacks that a scan makes and uses up row by row."""

from dataclasses import replace

import numpy as np
import pytest
from machines import AVX512

import xla_py
from xla_py import passes
from xla_py.backends import cpu
from xla_py.testing import assert_equal

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

STEPS, WIDTH, STATES = 96, 512, 16
STACK_BYTES = STEPS * WIDTH * STATES * 4


def states(u, b, reverse=False):
    inputs = jnp.einsum("td,tn->ndt", u, b).transpose(2, 1, 0)

    def step(h, x):
        h = (jnp.roll(h, 1, 0) + x) % 5
        return h, h

    return lax.scan(step, jnp.zeros((WIDTH, STATES)), inputs, reverse=reverse)[1]


def two_stacks(u, b):
    def step(h, x):
        h = (jnp.roll(h, 1, 0) + x) % 5
        return h, (h, h.T - 1)

    first, second = lax.scan(step, jnp.ones((WIDTH, STATES)), u[..., None] * b[:, None])[1]
    return (first * second.swapaxes(1, 2)).sum((1, 2))


def centred(u, b):
    h = states(u, b)
    return (h - h.max(2, keepdims=True)).sum(2)


FUSED = {
    "contracted": lambda u, b: jnp.einsum("tdn,tn->dt", states(u, b), b),
    "backwards": lambda u, b: jnp.einsum("tdn,td->tn", states(u, b, reverse=True), u),
    "summed over the steps": lambda u, b: states(u, b).sum(0),
    "summed whole": lambda u, b: ((states(u, b) - u[..., None]) ** 2).sum(),
    "two readers": lambda u, b: ((h := states(u, b)).max((0, 2)), h[:, ::8, 3]),
    "two stacks": two_stacks,
    "centred": centred,
}
KEPT = {
    "returned too": lambda u, b: ((h := states(u, b)).sum(2), h),
    "steps that meet": lambda u, b: jnp.diff(states(u, b), axis=0).sum(2),
    "needs the last step": lambda u, b: ((h := states(u, b)) * h[-1]).sum(2),
    "needs a total": lambda u, b: ((h := states(u, b)) - h.max(0)).sum(2),
}


def case(function):
    rng = np.random.default_rng(0)
    arguments = [rng.integers(-1, 2, (STEPS, n)).astype(np.float32) for n in (WIDTH, STATES)]
    return xla_py.parse_hlo(jax.jit(function).lower(*arguments).as_text("hlo")), arguments


@pytest.mark.parametrize("name", [*FUSED, *KEPT])
def test_values(name):
    module, arguments = case((FUSED | KEPT)[name])
    expected = xla_py.compile(module, "interpreter")(*arguments)
    assert_equal(xla_py.compile(module)(*arguments), expected)


@pytest.mark.parametrize("name", FUSED)
def test_no_stack_of_states_is_stored(name):
    assert cpu.lower(case(FUSED[name])[0], AVX512).plan.arena_bytes < STACK_BYTES // 4


@pytest.mark.parametrize("kind", ["strided targets", "a large matrix", "short columns"])
def test_work_that_would_be_slow_row_by_row_stays_outside(kind):
    def function(x, y):
        h = lax.scan(lambda h, x: (jnp.tanh(jnp.roll(h, 1) + x),) * 2, x[0], x)[1]
        if kind == "short columns":
            return h.reshape(len(h), -1, 3).max(1)
        return (h.T * y).sum(0) if kind == "strided targets" else h @ y[:, :32]

    shapes = [jax.ShapeDtypeStruct(dims, np.float32) for dims in [(128, 49152), (49152, 128)]]
    module = xla_py.parse_hlo(jax.jit(function).lower(*shapes).as_text("hlo"))
    assert cpu.lower(module, AVX512).plan.arena_bytes >= 128 * 49152 * 4


def test_a_total_over_many_steps_is_as_close_as_a_sum():
    def total(x):
        return lax.scan(lambda h, _: (jnp.roll(h, 1),) * 2, x, length=20_000)[1].sum(0)

    x = np.full(256, 0.1, np.float32)
    executable = xla_py.compile(jax.jit(total).lower(x).as_text("hlo"))
    assert executable.memory.temp_bytes < 1 << 16
    np.testing.assert_allclose(executable(x), 2000, rtol=2e-7)


def test_stacked_weights_are_widened_layer_by_layer():
    def network(x, w):
        return lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, w.astype(x.dtype))[0]

    arguments = np.ones((1, 512), np.float32), np.ones((8, 512, 512), np.int8)
    module = xla_py.parse_hlo(jax.jit(network).lower(*arguments).as_text("hlo"))
    assert cpu.lower(module, AVX512).plan.arena_bytes < 512 * 512


@pytest.mark.parametrize("kind", ["problems", "trips"])
def test_a_sum_stays_outside_a_loop_that_cores_take_apart(kind):
    def loss(x, w):
        if kind == "trips":
            return lax.map(lambda x: jnp.sin(x @ w), x).sum(0)
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, x[0], x)[1].sum((1, 2))

    arguments = np.ones((400, 64, 32), np.float32), np.ones((32, 32), np.float32)
    module = xla_py.parse_hlo(jax.jit(loss).lower(*arguments).as_text("hlo"))
    assert " parts(" in cpu.lower(module, replace(AVX512, cores=2)).hlo()


def test_arithmetic_on_broadcasts_is_done_in_the_order_that_is_wanted():
    module = xla_py.parse_hlo("""x = f32[5] parameter(0)  y = f32[7] parameter(1)
        a = f32[5,7] broadcast(x), dimensions={0}  b = f32[5,7] broadcast(y), dimensions={1}
        c = f32[5,7] multiply(a, b)  d = f32[7,5] transpose(c), dimensions={1,0}""")
    passes.run(module, "simplify")
    assert "transpose(" not in str(module)
    x, y = np.arange(5, dtype=np.float32), np.arange(7, dtype=np.float32)
    assert_equal(xla_py.compile(module)(x, y), np.outer(y, x))
