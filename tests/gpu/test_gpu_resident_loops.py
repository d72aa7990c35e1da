"""Loops that run as one kernel, against the interpreter."""

import numpy as np
import pytest

import xla_py
from xla_py.backends.cuda import Gpu, Lowered
from xla_py.backends.cuda.artifact import Launch, While
from xla_py.testing import assert_equal

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

pytestmark = pytest.mark.parametrize(
    "backend", ["cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)]
)

RNG = np.random.default_rng(0)


def integers(*dims, high=7):
    return RNG.integers(0, high, dims, np.int32)


def grids(backend, function, *arguments, **settings):
    """Checks the results, and gives the blocks of each loop's kernel; None if it has launches."""
    text, machine = jax.jit(function).lower(*arguments).as_text("hlo"), Gpu(**settings)
    expected = xla_py.compile(text, "interpreter")(*arguments)
    assert_equal(xla_py.compile(text, backend, machine=machine)(*arguments), expected)
    loops = [s for s in Lowered(xla_py.parse_hlo(text), machine=machine).steps if type(s) is While]
    return [
        None if loop.body else next(s.grid for s in loop.condition if type(s) is Launch)
        for loop in loops
    ]


def orbit(y, steps=19):
    def step(y, _):
        y = jnp.stack([y[1], (y[0] * y[1] + 3) % 1009])
        return y, y

    return lax.scan(step, y, length=steps)


@pytest.mark.parametrize("batch", [256, 331])
@pytest.mark.parametrize("longest_launch_ns", [2e7, 4e3])
def test_each_block_makes_all_the_trips_of_its_rows(backend, batch, longest_launch_ns):
    y = integers(batch, 2)
    (blocks,) = grids(backend, jax.vmap(orbit), y, longest_launch_ns=longest_launch_ns)
    assert blocks > 1


def test_a_dynamic_program_and_its_way_back(backend):
    def decode(weights, observed):
        def forward(score, symbol):
            candidates = score[:, None] + weights
            return candidates.max(0) + weights[symbol], candidates.argmax(0)

        score, pointers = lax.scan(forward, weights[0], observed)
        return lax.scan(lambda at, row: (row[at], at), score.argmax(), pointers, reverse=True)

    forward, back = grids(backend, jax.vmap(decode, (None, 0)), integers(24, 24), integers(130, 9))
    assert forward > back > 1


def test_state_that_all_rows_share_is_repeated_by_each_block(backend):
    def run(x, common):
        def step(state, i):
            x, common = state
            x = lax.switch(i % 4 - 1, [lambda: x + common, lambda: x[:, ::-1], lambda: x * 3 % 101])
            return (x, jnp.roll(common, 1) + i), common.sum()

        return lax.scan(step, (x, common), jnp.arange(11))

    (blocks,) = grids(backend, run, integers(96, 5), integers(5))
    assert blocks > 1


def test_rows_update_their_own_tables(backend):
    def run(table, places):
        return lax.fori_loop(1, 9, lambda i, t: t.at[i].set(t[i - 1] + t[places[i]]), table)

    (blocks,) = grids(backend, jax.vmap(run), integers(200, 9), integers(200, 9))
    assert blocks > 1


def test_an_update_out_of_bounds_reads_no_other_threads_element(backend):
    def run(row, place):
        return lax.fori_loop(0, 9, lambda i, r: r.at[place].add(r[0] + i, mode="drop"), row)

    places = np.arange(17, dtype=np.int32) % 3
    assert grids(backend, jax.vmap(run), integers(17, 2), places) == [1]


@pytest.mark.parametrize("size", [50, 1935, 12_000])
def test_rows_that_meet_stay_in_one_block(backend, size):
    def run(x):
        return lax.while_loop(lambda x: x.max() < 500, lambda x: x + jnp.roll(x, 1), x)

    assert grids(backend, run, integers(size), launch_ns=1e5) == [1]


def test_a_large_loop_whose_rows_meet_keeps_its_launches(backend):
    def run(x):
        return lax.while_loop(lambda x: x[0] < 9, lambda x: x + jnp.roll(x, 1) + 1, x)

    assert grids(backend, run, integers(400_000)) == [None]
