"""Grouped products, and products that leave their loop, on the CPU and on the simulated GPU."""

import numpy as np
import pytest

import xla_py
from xla_py import passes
from xla_py.hlo import ops
from xla_py.testing import assert_equal

BACKENDS = ["cpu", "cuda-sim"]
RNG = np.random.default_rng(0)


def small(*dims, dtype=np.float32):
    return RNG.integers(-1, 2, dims).astype(dtype)


def agrees(module, arguments, backend):
    expected = xla_py.compile(module, "interpreter")(*arguments)
    assert_equal(xla_py.compile(module, backend)(*arguments), expected)


def after(text, *names):
    passes.run(module := xla_py.parse_hlo(text), *names)
    return module


RAGGED = {
    "rows": ("70,20", "9,20,6", "70,6", "1", "1", "0", "0"),
    "turned": ("20,70,2", "6,20,9", "70,2,6", "0", "1", "1", "2"),
    "summed": ("70,20", "70,6", "9,20,6", "0", "0", "0", ""),
    "summed, turned": ("5,3,70", "3,70,4", "9,5,4", "2,1", "1,0", "2", ""),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("form", RAGGED)
@pytest.mark.parametrize("type", ["f32", "bf16", "s32"])
def test_each_row_meets_only_its_group(backend, form, type):
    lhs, rhs, result, lhs_summed, rhs_summed, ragged, group = RAGGED[form]
    text = f"""a = {type}[{lhs}] parameter(0)  b = {type}[{rhs}] parameter(1)
        n = s32[9] parameter(2)
        c = {type}[{result}] ragged-dot(a, b, n), lhs_contracting_dims={{{lhs_summed}}},
            rhs_contracting_dims={{{rhs_summed}}}, lhs_ragged_dims={{{ragged}}},
            rhs_group_dims={{{group}}}"""
    assert "ragged-dot(" not in str(after(text, "group-products"))
    module = xla_py.parse_hlo(text)
    a, b = (small(*x.dims, dtype=x.element_type.dtype) for x in module.signature.parameters[:2])
    if type != "s32":
        a.flat[33] = np.nan
    exe, judge = xla_py.compile(module, backend), xla_py.compile(module, "interpreter")
    even, short, long = [8] * 8 + [6], [0, 1, 17, 0, 0, 9, 1, 3, 0], [1, 60, 30, 0, 5, 0, 0, 0, 1]
    for sizes in (even, short, long, [0] * 9, [0] * 8 + [70], [1] * 8 + [62]):
        assert_equal(exe(a, b, np.int32(sizes)), judge(a, b, np.int32(sizes)))


def recurrence(steps, batch=3, width=64):
    """The gradients of a recurrent layer, as HLO, and arguments on which its sums are exact."""
    jax = pytest.importorskip("jax")

    def loss(weights, xs):
        def cell(h, x):
            h = (x @ weights[0] + h @ weights[1]) % 3
            return h, h.sum()

        return jax.lax.scan(cell, xs[0], xs)[1].sum()

    sparse = [np.roll(np.eye(width, dtype=np.float32), i, 0) for i in (1, 5)]
    arguments = [*sparse, small(steps, batch, width)]
    function = jax.jit(lambda u, v, xs: jax.value_and_grad(loss)((u, v), xs))
    return function.lower(*arguments).as_text("hlo"), arguments


def products_in_loops(text):
    module = after(text, "inline-calls", "batch-loop-products", "simplify", "simplify-loops", "dce")
    bodies = [node.body for node in module.entry if isinstance(node, ops.While)]
    return [sum(isinstance(node, ops.Dot) for node in body) for body in bodies]


@pytest.mark.parametrize("backend", BACKENDS)
def test_only_the_recurrent_products_stay_in_a_scan(backend):
    text, arguments = recurrence(steps=9)
    assert products_in_loops(text) == [1, 1]
    agrees(text, arguments, backend)


def test_a_scan_of_large_batches_keeps_its_products():
    assert products_in_loops(recurrence(steps=9, batch=100)[0]) == [2, 3]


def test_a_scan_that_saves_memory_keeps_doing_so():
    jax = pytest.importorskip("jax")
    shapes = [jax.ShapeDtypeStruct(dims, np.float32) for dims in [(16, 8192), (1000, 32, 16)]]
    function = jax.jit(lambda w, xs: jax.lax.map(lambda x: (x @ w).max(), xs))
    assert products_in_loops(function.lower(*shapes).as_text("hlo")) == [1]


@pytest.mark.parametrize("dims", ["0", "1", "2", "1,2"])
def test_a_sum_of_broadcast_products_is_a_dot(dims):
    kept = ",".join(size for d, size in enumerate(("2", "64", "48", "56")) if str(d) not in dims)
    text = f"""add {{ x = f32[] parameter(0)  y = f32[] parameter(1)  z = add(x, y) }}
        ENTRY main {{ a = f32[2,48,64] parameter(0)  b = f32[2,56,64] parameter(1)
        l = f32[2,48,56,64] broadcast(a), dimensions={{0,1,3}}
        r = f32[2,48,56,64] broadcast(b), dimensions={{0,2,3}}
        m = multiply(l, r)  t = transpose(m), dimensions={{0,3,1,2}}  zero = f32[] constant(0)
        s = f32[{kept}] reduce(t, zero), dimensions={{{dims}}}, to_apply=add }}"""
    assert (" dot(" in str(after(text, "find-products"))) == (dims == "1")
    agrees(text, [small(2, 48, 64), small(2, 56, 64)], "cpu")
    rounded = text.replace(
        "t = transpose(m)",
        "p = reduce-precision(m), exponent_bits=8, mantissa_bits=23  t = transpose(p)",
    )
    assert " dot(" not in str(after(rounded, "simplify", "find-products"))


def test_a_weight_is_not_stacked_for_each_trip():
    jax = pytest.importorskip("jax")

    def there_and_back(u, v, xs):
        """What some versions of JAX make of a gradient, when the weights are in the state."""

        def forwards(state, x):
            h, u, v = state
            w = jax.numpy.concatenate([u, v], 1)
            return ((x + h) @ w % 3, u, v), w

        (h, _, _), ws = jax.lax.scan(forwards, (xs[0], u, v), xs)
        return jax.lax.scan(lambda h, w: (h @ w.T, h), h, ws, reverse=True)

    u, v = np.split(np.roll(np.eye(64, dtype=np.float32), 1, 0), 2, 1)
    arguments = [u.copy(), v.copy(), small(50, 2, 64)]
    text = jax.jit(there_and_back).lower(*arguments).as_text("hlo")
    assert "f32[50,64,64]" in text
    assert "f32[50,64,64]" not in str(after(text, "inline-calls", *passes.OPTIMIZATIONS))
    agrees(text, arguments, "cpu")


def test_a_few_rows_read_their_groups_matrices_in_place():
    text = """a = f32[24,128] parameter(0)  b = f32[8,128,256] parameter(1)  n = s32[8] parameter(2)
        c = f32[24,256] ragged-dot(a, b, n), lhs_contracting_dims={1}, rhs_contracting_dims={1},
            lhs_ragged_dims={0}, rhs_group_dims={0}"""
    arguments = [small(24, 128), small(8, 128, 256), np.int32([3, 0, 9, 1, 1, 2, 0, 7])]
    agrees(text, arguments, "cpu")
    assert xla_py.compile(text).memory.temp_bytes < arguments[1].nbytes / 2


def test_the_plugin_is_given_ragged_products_whole():
    jax = pytest.importorskip("jax")
    arguments = small(40, 8), small(5, 8, 6), np.int32([3, 0, 20, 9, 7])
    gradient = jax.jit(jax.grad(lambda *xs: (jax.lax.ragged_dot(*xs) ** 2).sum(), (0, 1)))
    ours = jax.device_put(arguments, jax.devices("xla_py")[0])
    assert "ragged" in gradient.lower(*ours).as_text()
    assert_equal(jax.device_get(gradient(*ours)), jax.device_get(gradient(*arguments)))
