"""Updates to the rows of a stack, as a decoder makes to its layers' caches."""

import numpy as np
import pytest

import xla_py
from xla_py.testing import assert_equal

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

LAYERS, BATCH, LENGTH, WIDTH = 3, 2, 64, 32
CACHES = np.random.default_rng(0).integers(-9, 9, (LAYERS, BATCH, LENGTH, WIDTH), np.int32)
X = CACHES[0, :, 0] + 1

UPDATES = {
    "a window": lambda c, x, n: lax.dynamic_update_slice(c, x[:, None], (0, n, 0)),
    "narrow starts": lambda c, x, n: lax.dynamic_update_slice_in_dim(
        c, x[:, None], n.astype("i1"), 1
    ),
    "set": lambda c, x, n: c.at[:, n].set(x),
    "twice": lambda c, x, n: c.at[:, n].set(x).at[:, 5].add(x),
    "a place for each": lambda c, x, n: c.at[jnp.arange(BATCH), n + jnp.arange(BATCH)].add(x),
    "vmap": jax.vmap(lambda c, x, n: c.at[n].set(x), (0, 0, None)),
}


def scanned(layer, caches, x, reverse=False):
    return lax.scan(lambda x, cache: layer(cache, x), x, caches, reverse=reverse)


def indexed(layer, caches, x, order=range(LAYERS)):
    for i in order:
        x, cache = layer(caches[i], x)
        caches = caches.at[i].set(cache)
    return x, caches


def looped(layer, caches, x):
    return lax.fori_loop(0, LAYERS, lambda i, s: indexed(layer, s[1], s[0], [i]), (x, caches))


def restacked(layer, caches, x, order=range(LAYERS)):
    new = {}
    for i in order:
        x, new[i] = layer(caches[i], x)
    return x, jnp.stack([new[i] for i in range(LAYERS)])


FORMS = {
    "scan": scanned,
    "reverse scan": lambda *given: scanned(*given, reverse=True),
    "at": indexed,
    "fori_loop": looped,
    "stack": restacked,
    "stack, last first": lambda *given: restacked(*given, order=(2, 0, 1)),
}


def decoder(form, update, rest=lambda old, new: 0):
    def step(caches, x, n):
        def layer(cache, x):
            new = UPDATES[update](cache, x, n)
            return new.sum(1) % 7 + rest(cache, new), new

        return FORMS[form](layer, caches, x)

    return step


def checked(function):
    text = jax.jit(function).lower(CACHES, X, np.int32(0)).as_text("hlo")
    ours, judge = xla_py.compile(text, donate=[0]), xla_py.compile(text, "interpreter")
    for n in map(np.int32, (0, 5, 63, 64, -1, -100)):
        assert_equal(ours(CACHES.copy(), X, n), judge(CACHES, X, n))
    return ours


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("update", UPDATES)
def test_no_layer_is_copied(form, update):
    assert checked(decoder(form, update)).artifact.arena_bytes < CACHES[0].nbytes


@pytest.mark.parametrize("form", FORMS)
def test_the_old_rows_can_still_be_read(form):
    step = decoder(form, "set", lambda old, new: (old * new).sum(1) % 5)

    def function(caches, x, n):
        x, new = step(caches, x + caches[2].sum(1), n)
        return x + (new - caches).sum((0, 2)), new

    checked(function)


def test_rows_that_change_places_are_copied():
    def function(caches, x, n):
        rows = [UPDATES["a window"](cache, x, n) for cache in caches]
        return jnp.stack(rows[::-1]), caches.at[1].set(rows[0]), caches.at[n].set(rows[0])

    checked(function)
