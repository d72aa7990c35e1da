"""Dots whose operands repeat, mirror each other or are one-hot."""

import numpy as np
import pytest

import xla_py
from xla_py import passes
from xla_py.hlo import ops
from xla_py.machine.costs import multiplications
from xla_py.testing import assert_equal

jax = pytest.importorskip("jax")
jnp = jax.numpy

RNG = np.random.default_rng(0)


def small(*dims, dtype=np.float32):
    return RNG.integers(-2, 3, dims).astype(dtype)


def indices(count, *dims):
    """A few are out of range."""
    return RNG.integers(-2, count + 2, dims).astype(np.int32)


def edges(nodes, features, senders, w):
    return jnp.concatenate([nodes[senders], features, nodes[senders[::-1]]], 1) @ w


def pairs(x, w):
    sides = jnp.broadcast_arrays(x[:, None], x[None])
    return jnp.concatenate([*sides, (x @ x.T)[..., None] % 3], -1) @ w


# For each: a function, its arguments, and the most of its multiplications that may be left.
CASES = {
    "edges": (edges, [small(100, 64), small(900, 64), indices(100, 900), small(192, 48)], 0.45),
    "pairs": (pairs, [small(40, 32), small(65, 48)], 0.06),
    "filled lookups": (
        lambda table, i, w: jnp.einsum("dhk,btd->hbkt", w, jnp.take(table, i, 0)),
        [small(30, 64), indices(30, 8, 300), small(64, 4, 16)],
        0.05,
    ),
    "bf16 lookups": (
        lambda table, i, w: table[i] @ w,
        [small(30, 512, dtype=jnp.bfloat16), indices(30, 200), small(512, 32, dtype=jnp.bfloat16)],
        0.2,
    ),
    "one-hot": (lambda i, w: jax.nn.one_hot(i, 200) @ w, [indices(200, 8, 50), small(200, 40)], 0),
    "one-hot, summed": (
        lambda i, x: jnp.einsum("btn,btv->nv", x, jax.nn.one_hot(i, 200)),
        [indices(200, 8, 50), small(8, 50, 40)],
        0,
    ),
    "columns with columns": (lambda x: x.T @ x, [small(2500, 300)], 0.7),
    "rows with rows": (lambda x: jnp.einsum("bik,bjk->bij", x, x), [small(3, 200, 400)], 0.8),
}


def module_of(function, arguments):
    return xla_py.parse_hlo(jax.jit(function).lower(*arguments).as_text("hlo"))


def share_left(module):
    def count():
        return sum(multiplications(node) for node in module.entry if isinstance(node, ops.Dot))

    passes.run(module, "inline-calls", "simplify", "cse")
    before = count()
    passes.run(module, "spare-multiplications")
    return count() / before


@pytest.mark.parametrize("name", CASES)
def test_multiplications_are_spared(name):
    function, arguments, most = CASES[name]
    assert share_left(module_of(function, arguments)) <= most


@pytest.mark.parametrize("odd", [(), (np.inf,), (np.inf, -np.inf, np.nan, -0.0)], ids=len)
@pytest.mark.parametrize("name", CASES)
def test_values_and_where_nan_and_infinity_reach(name, odd):
    function, arguments, _ = CASES[name]
    arguments = [array.copy() for array in arguments]
    for array in (x for x in arguments if x.dtype != np.int32):
        array.flat[RNG.integers(0, array.size, 2 * len(odd))] = odd * 2
    module = module_of(function, arguments)
    with np.errstate(invalid="ignore"):
        expected = xla_py.compile(module, "interpreter")(*arguments)
    assert_equal(xla_py.compile(module)(*arguments), expected)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda table, i, w: table[i] @ w, [small(5000, 64), indices(5000, 900), small(64, 64)]),
        (lambda i, w: jax.nn.one_hot(i, 10) @ w, [indices(10, 9000), small(10, 64)]),
        (lambda x: x @ x.T, [small(2000, 64)]),
        (lambda x: x @ x, [small(512, 512)]),
    ],
    ids=["a larger table", "few classes", "a large result", "a square"],
)
def test_others_stay_as_they_are(function, arguments):
    assert share_left(module_of(function, arguments)) == 1
