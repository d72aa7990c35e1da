"""A scatter of gathered rows is sorted by its rows, and gives what it gave before."""

from dataclasses import replace

import numpy as np
import pytest

import xla_py
from xla_py import passes
from xla_py.backends.cpu import current_cpu
from xla_py.hlo import ops
from xla_py.hlo.verifier import verify

jax = pytest.importorskip("jax")
jnp = jax.numpy

EAGER = replace(current_cpu(), l2_bytes=16, min_sorted_row_bytes=1)
NODES = 5


def passed(x, sources, targets, weights):
    return jax.ops.segment_sum(x[sources], targets, NODES)


def weighted(x, sources, targets, weights):
    return x.at[targets].add(jnp.abs(x[sources] - x[targets]) * weights[:, None] + x[0])


def shared(x, sources, targets, weights):
    messages = x[sources] * 2
    return x.at[targets].add(messages), messages


CASES = {
    "sum": (passed, 1),
    "weighted": (weighted, 1),
    "two layers": (lambda x, *edges: passed(passed(x, *edges), *edges), 1),
    "gradient": (jax.grad(lambda x, *edges: (passed(x, *edges) ** 2).sum()), 2),
    "maximum": (lambda x, s, t, w: x.at[t].max(x[s]), 1),
    "the last one wins": (lambda x, s, t, w: x.at[t].set(x[s]), 1),
    "heads": (lambda x, s, t, w: passed(x.reshape(NODES, 4, 4), s, t, w), 1),
    "stored updates": (lambda x, s, t, w: x.at[t].add(x[s] @ (x.T @ x)), 0),
    "updates that others read": (shared, 0),
    "said to be sorted": (lambda x, s, t, w: x.at[t * 0].add(x[s], indices_are_sorted=True), 0),
}


def sorts_added(text, machine):
    module = xla_py.parse_hlo(text)
    passes.run_pipeline(module, [passes.lookup("inline-calls"), *passes.OPTIMIZATIONS])
    passes.lookup("sort-scatters")(module, machine)
    verify(module)
    return sum(isinstance(node, ops.CustomCall) for node in module.entry)


def program(name, edges):
    rng = np.random.default_rng(edges)
    sources, targets = rng.integers(-2 * NODES, 2 * NODES, (2, edges), np.int32)
    x, weights = (rng.integers(-3, 4, dims).astype(np.float32) for dims in ((NODES, 16), edges))
    arguments = x, sources, targets, weights
    flat = jax.jit(lambda *xs: tuple(jax.tree.leaves(CASES[name][0](*xs))), keep_unused=True)
    return flat.lower(*arguments).as_text("hlo"), arguments


@pytest.mark.parametrize("name", CASES)
def test_which_scatters_are_sorted(name):
    text, _ = program(name, 700)
    assert sorts_added(text, EAGER) == CASES[name][1]
    assert sorts_added(text, current_cpu()) == 0


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("edges", [10, 700])
def test_results_are_the_same(name, edges):
    text, arguments = program(name, edges)
    got = xla_py.compile(text, machine=EAGER)(*arguments)
    np.testing.assert_equal(got, xla_py.compile(text, "interpreter")(*arguments))
