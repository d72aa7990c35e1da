"""What is packed from an array that cannot change is kept, and goes when the array does."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from new_process import run
from numpy.testing import assert_array_equal

from xla_py.runtime import _pjrt

jax = pytest.importorskip("jax")
jnp = jax.numpy


def integers(*dims, seed=0):
    """Products of these are exact."""
    return np.random.default_rng([seed, *dims]).integers(0, 5, dims).astype(np.float32)


X, W = integers(40, 300), integers(300, 512)


def own(array):
    return jnp.copy(array).block_until_ready()


def product():
    return jax.jit(lambda x, w: x @ w)


def check(function, w, x=X, calls=5):
    """In every state: before the packing is kept, while it is made, and after."""
    expected = x @ np.array(jnp.copy(w))
    for _ in range(calls):
        assert_array_equal(function(x, w), expected)


def overwrite(address, array):
    ctypes.memmove(address, array.ctypes.data, array.nbytes)


@pytest.fixture
def kept(device):
    gc.collect()
    before = _pjrt.packed_bytes()
    yield lambda: _pjrt.packed_bytes() - before
    _pjrt.limit_packed_weights(None)


def test_it_is_kept_from_the_third_call_until_its_array_goes(kept):
    function, w = product(), own(W)
    check(function, w, calls=2)
    assert kept() == 0
    check(function, w)
    assert kept() == W.nbytes
    w.delete()
    assert kept() == 0


def test_later_calls_do_not_read_the_array(kept):
    function, w = product(), own(W)
    address = np.asarray(w).ctypes.data  # The view is gone at once.
    check(function, w)
    overwrite(address, 0 * W)
    assert_array_equal(function(X, w), X @ W)


def test_each_array_has_its_own(kept):
    function, weights = product(), [own(W), own(W + 1)]
    for w in weights * 2:
        check(function, w)
    assert kept() == 2 * W.nbytes


def test_programs_share_one(kept):
    w = own(W)
    for rows in (40, 70):
        check(product(), w, integers(rows, 300))
    assert kept() == W.nbytes


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x[:25] @ w.T[:300],  # Rows that filled vectors would be packed instead.
        lambda x, w: jnp.tile(x, (30, 1)) @ w[:300],
        lambda x, w: (x @ w[:300]) @ w.T + (x @ w[212:]),
        lambda x, w: jax.lax.map(lambda rows: rows @ w[:300], jnp.stack([x, x + 1])),
        lambda x, w: x.astype("bfloat16") @ w[:300].astype("bfloat16"),
    ],
    ids=["transposed", "many rows", "several uses", "hoisted", "narrowed"],
)
def test_results_do_not_depend_on_it(kept, function):
    w, compiled = own(integers(512, 512)), jax.jit(function)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = np.float32(function(jnp.asarray(X), jnp.asarray(integers(512, 512))))
    results = [compiled(X, w) for _ in range(5)]
    np.testing.assert_allclose(np.float32(results[0]), expected, rtol=1e-6)
    for result in results:
        assert_array_equal(result, results[0])
    assert kept() > 0


@pytest.mark.parametrize("outputs_first", [False, True])
@pytest.mark.parametrize(("dtype", "total"), [("int8", "int32"), ("bfloat16", "float32")])
@pytest.mark.parametrize("rows", [12, 13, 16, 24])
def test_narrow_weights_are_kept_narrow(kept, rows, dtype, total, outputs_first):
    x, w = integers(rows, 1024) - 2, integers(1024, 1024) - 2

    @jax.jit
    def function(x, w):
        return jnp.dot(x, w.T if outputs_first else w, preferred_element_type=total)

    weight = own(w.astype(jnp.dtype(dtype)))
    for _ in range(5):
        assert_array_equal(
            function(x.astype(weight.dtype), weight), x @ (w.T if outputs_first else w)
        )
    assert kept() <= weight.nbytes


def test_a_filter_is_transformed_once(kept):
    def convolve(x, w):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout)

    images, w, compiled = (
        own(integers(1, 28, 28, 64)),
        own(integers(3, 3, 64, 64)),
        jax.jit(convolve),
    )
    results = [np.array(compiled(images, w)) for _ in range(5)]
    assert_array_equal(results[-1], results[0])
    assert kept() == 4 * w.nbytes


def test_a_donated_array_takes_its_packing_with_it(kept):
    function, w = product(), own(W)
    check(function, w)
    w = jax.jit(lambda w: w + 1, donate_argnums=0)(w).block_until_ready()
    assert kept() == 0
    check(function, w)


def test_borrowed_memory_may_change(kept):
    room = np.empty(W.size + 16, np.float32)
    host = room[-room.ctypes.data % 64 // 4 :][: W.size].reshape(W.shape)
    function, w = product(), jax.device_put(host)
    for value in (W, W + 1):
        host[...] = value
        check(function, w)
    assert kept() == 0


@pytest.mark.parametrize("lend", [np.from_dlpack, np.asarray, None])
def test_memory_that_was_lent_may_change(kept, lend):
    function, w = product(), own(W)
    check(function, w)
    view = lend(w) if lend else None
    address = view.ctypes.data if lend else w.unsafe_buffer_pointer()
    for value in (W + 1, W + 2):
        overwrite(address, value)
        check(function, w)
    assert kept() == 0


def test_an_address_outlasts_a_view_that_was_alive_when_it_was_taken(kept):
    function, w = product(), own(W)
    view, address = np.asarray(w), w.unsafe_buffer_pointer()
    del view
    for value in (W + 1, W + 2):
        overwrite(address, value)
        check(function, w)
    assert kept() == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x[:4] @ w,
        lambda x, w: (x @ w, w + 1),
        lambda x, w: x @ w.astype("float32"),
    ],
    ids=["few rows", "updated", "widened"],
)
def test_some_weights_are_not_worth_it(kept, function):
    w = own(W.astype(np.int8) if "astype" in function.__code__.co_names else W)
    compiled = jax.jit(function)
    for _ in range(5):
        jax.block_until_ready(compiled(X, w))
    assert kept() == 0


def test_the_limit_holds(kept):
    _pjrt.limit_packed_weights(_pjrt.packed_bytes() + W.nbytes * 3 // 2)
    function, weights = product(), [own(W), own(W + 1)]
    for w in weights:
        check(function, w)
    assert kept() == W.nbytes


def test_threads_may_meet_at_any_stage(kept):
    function = product()
    with ThreadPoolExecutor(4) as pool:
        for seed in range(10):
            w = own(integers(300, 512, seed=seed))
            list(pool.map(check, [function] * 4, [w] * 4, [own(X)] * 4))


def test_a_call_that_fails_keeps_nothing(kept):
    def checked(x):
        if x[0, 0] < 0:
            raise ValueError("negative")
        return x

    function, w = jax.jit(lambda x, w: jax.pure_callback(checked, x, x) @ w), own(W)
    check(function, w, calls=2)
    with pytest.raises(Exception, match="negative"):
        function(-1 - X, w).block_until_ready()
    assert kept() == 0
    check(function, w)


def test_the_variable_turns_it_off():
    source = """
import jax, jax.numpy as jnp
from xla_py.runtime import _pjrt
x, w, product = jnp.ones((40, 300)), jnp.ones((300, 512)), jax.jit(jnp.matmul)
for _ in range(4):
    product(x, w).block_until_ready()
print(_pjrt.packed_bytes())"""
    settings = {"JAX_PLATFORMS": "xla_py,cpu"}
    assert run(source, **settings) == [str(W.nbytes)]
    assert run(source, **settings, XLA_PY_PACKED_WEIGHTS_MIB="0") == ["0"]
