"""Our reader of StableHLO's bytecode, against jaxlib's converter."""

import numpy as np
import pytest

import xla_py
from xla_py import passes, stablehlo
from xla_py.hlo.verifier import verify
from xla_py.testing import assert_equal

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

from jaxlib.mlir.dialects import stablehlo as dialect  # noqa: E402

from xla_py.jax.plugin.reading import read  # noqa: E402

RNG = np.random.default_rng(0)
X, IMAGE = RNG.normal(size=(6, 6)).astype("f4"), RNG.normal(size=(2, 7, 8, 4)).astype("f4")
WHERE = np.int32([4, 0, 4, 2])


def bytecode(function, *arguments, **options):
    lowered = jax.jit(function, keep_unused=True, **options).lower(*arguments)
    return artifact(lowered.compiler_ir())


def artifact(module):
    return dialect.serialize_portable_artifact(module, dialect.get_current_version(), True)


def convolved(x):
    filters = x.reshape(-1)[: 2 * 3 * 2 * 6].reshape(6, 2, 2, 3)
    order = ("NHWC", "OIHW", "NCHW")
    return lax.conv_general_dilated(x, filters, (2, 1), ((1, 2), (0, 3)), (1, 2), (3, 1), order, 2)


def pooled(x):
    sizes, strides, padding = (1, 2, 3, 1), (1, 2, 1, 1), ((0, 0), (1, 0), (0, 2), (0, 0))
    return lax.reduce_window(x, -np.inf, lax.max, sizes, strides, padding).sum()


def nested_loops(x):
    def row(total, i):
        return lax.while_loop(
            lambda t: t.sum() < 40 * x[0, 0] ** 2, lambda t: t + x[i] ** 2, total
        ), i

    return lax.scan(row, jnp.zeros(6), jnp.arange(3))


def branches(x):
    ways = [lambda: (x * 2, 1), lambda: (jnp.ones_like(x), 2), lambda: (x @ x.T, 3)]
    return lax.map(lambda i: lax.switch(i, ways), jnp.arange(-1, 4))


inner = jax.jit(lambda x, y: (jnp.tanh(x) - y, y))

PROGRAMS = {
    "math": (
        lambda x: [
            f(x) for f in (jnp.exp, jnp.expm1, jnp.sin, jnp.tan, jnp.cbrt, jnp.exp2, jnp.log2)
        ],
        X,
    ),
    "rounding": (lambda x: (jnp.round(x), lax.round(x), lax.reduce_precision(x, 5, 3)), X),
    "bits": (lambda i: (lax.clz(i), i << 2, i >> 1, ~i ^ 5, lax.population_count(i), i % 3), WHERE),
    "scalar operands": (lambda x: lax.clamp(0.0, lax.select(x[0, 0] > 0, x, -x), 0.5), X),
    "stretching": (lambda x: x[:, :1, None] + x[None, :2] + x[:1, :1, None], X),
    "movement": (lambda x: lax.pad(x[1:5:2, ::-1].T, 3.0, [(1, -1, 2), (0, 2, 0)]), X),
    "windows": (lambda x, i: lax.dynamic_update_slice(x, x[i[1]][None], (i[3], 0)), X, WHERE),
    "gather": (lambda x, i: jnp.take_along_axis(x[i], i[:, None], 1), X, WHERE),
    "scatter": (jax.vmap(lambda x, i: x.at[i].mul(3).at[i + 1].add(x[:4]), (0, None)), X, WHERE),
    "products": (lambda x: jnp.einsum("abcd,abed->baec", x, x + 1, precision="highest"), IMAGE),
    "convolution": (convolved, IMAGE),
    "convolution's gradient": (jax.grad(lambda x: convolved(x).sum()), IMAGE),
    "pooling": (jax.value_and_grad(pooled), IMAGE),
    "dilated windows": (
        lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 3), (1, 2), "VALID", (2, 1), (1, 2)),
        X,
    ),
    "reductions": (lambda x: (x.argmax(0), x.sum(1), x.prod(), (x > 0).any(0), x.cumsum(1)), X),
    "sort": (lambda x: (jnp.argsort(x.at[0].set(np.nan), axis=0), jnp.sort(x)), X),
    "complex": (lambda x: abs(jnp.fft.irfft(jnp.fft.rfft2(x) * (1 + 2j))), X),
    "random": (lambda i: jax.random.uniform(jax.random.key(i[0]), (5,)), WHERE),
    "bit generator": (lambda i: lax.rng_bit_generator(i.astype("u4"), (3, 2)), WHERE),
    "loops": (nested_loops, X),
    "one carry": (lambda x: lax.while_loop(lambda s: s < 9, lambda s: s * s + 2, x[0, 0]), X),
    "branches": (branches, X),
    "calls": (lambda x: inner(*inner(x, x.T)), X),
    "checkpoint": (jax.grad(lambda x: jax.checkpoint(lambda y: jnp.sin(y @ y))(x).sum()), X),
    "no results": (lambda x: (), X),
    "empty": (lambda x: jnp.concatenate([x[:0], np.zeros((0, 6), "f4"), x]), X),
    "LAPACK": (lambda x: (jnp.linalg.solve(x, x.T), jnp.linalg.eigh(x @ x.T)), X),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_reads_what_jaxlib_does(name):
    function, *arguments = PROGRAMS[name]
    program = bytecode(function, *arguments)
    ours, theirs = stablehlo.read(program).module, read(program, devices=2).module
    verify(ours)
    assert_equal(*(xla_py.compile(each, "interpreter")(*arguments) for each in (ours, theirs)))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "f2", "bfloat16", "float8_e5m2", "c8"])
@pytest.mark.parametrize("size", [1, 3, 8, 9, 2000])
def test_constants_keep_their_bits(dtype, size):
    dtype = jnp.dtype(dtype)
    for values in (RNG.integers(-3, 3, size), np.zeros(size), np.ones(size), np.arange(size) < 8):
        values = values.astype(dtype)
        with jax.interpreters.mlir.make_ir_context(), jax.interpreters.mlir.ir.Location.unknown():
            value = jax.interpreters.mlir.ir_attribute(values)
            source = f"""func.func @main() -> {value.type} {{
                %0 = stablehlo.constant {value}
                return %0 : {value.type} }}"""
            program = artifact(jax.interpreters.mlir.ir.Module.parse(source))
        result = xla_py.compile(stablehlo.read(program).module, "interpreter")()
        assert result.tobytes() == values.tobytes()


def test_ops_that_stablehlo_lacks_are_read_as_jax_sends_them(device, monkeypatch):
    monkeypatch.setenv("XLA_PY_CACHE", "0")
    monkeypatch.setattr("xla_py.jax.plugin.reading.try_reading", stablehlo.read)

    def function(x):
        grouped = lax.ragged_dot(x, jnp.stack([x, x.T]), jnp.int32([2, 4]))
        return lax.top_k(x, 2), jnp.sinh(x), jnp.arccosh(x * x + 1), grouped

    results = jax.jit(function)(jax.device_put(X, device))
    for got, want in zip(*map(jax.tree.leaves, (results, function(X))), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def test_a_repeated_call_is_read_once():
    def doubled(inner):
        return jax.jit(lambda x: inner(x) * inner(x))

    function = jnp.sin
    for _ in range(20):
        function = doubled(function)
    assert len(stablehlo.read(bytecode(function, X)).module.entry) == 22


def test_a_function_with_a_loop_is_read_once_and_unrolled_once():
    def draws(key):
        return sum(jax.random.uniform(jax.random.fold_in(key, i), (5,)) for i in range(6))

    program = bytecode(draws, jax.random.key(0))
    module = stablehlo.read(program).module
    nodes = [node.opcode for each in module.computations for node in each]
    assert (nodes.count("call"), nodes.count("while")) == (12, 2)
    assert passes.run(module, "unroll-callees") and " while(" not in str(module)
    key = jax.random.key(7)
    assert_equal(xla_py.compile(module)(jax.random.key_data(key)), np.asarray(draws(key)))


def test_calls_of_functions_with_loops_count_towards_the_limits():
    def doubled(inner):
        return jax.jit(lambda x: inner(inner(lax.while_loop(lambda y: y < 0, jnp.abs, x))))

    function = jnp.sin
    for _ in range(20):
        function = doubled(function)
    assert stablehlo.try_reading(bytecode(function, np.float32(1))) is None


@pytest.mark.parametrize("trips", [0, 3])
def test_every_effect_of_a_repeated_call_happens(device, monkeypatch, trips):
    monkeypatch.setattr("xla_py.jax.plugin.reading.try_reading", stablehlo.read)
    seen = []

    @jax.jit
    def noisy(x):
        jax.debug.callback(seen.append, x)
        return lax.fori_loop(0, trips, lambda _, y: y + 1, x) if trips else x + 1

    jax.jit(lambda x: noisy(x) * noisy(x))(jax.device_put(np.float32(2), device))
    jax.effects_barrier()
    assert seen == [2, 2]


def test_donations_are_kept():
    program = bytecode(lambda x, y, z: (y + 1, x.sum()), X, X, WHERE, donate_argnums=1)
    ours, theirs = (read(program, devices).module for devices in (1, 2))
    assert ours.input_output_alias == theirs.input_output_alias != {}


def test_a_digest_follows_the_program_and_not_its_source_lines():
    def digest(function, x=X):
        return stablehlo.read(bytecode(function, x)).digest

    first = digest(lambda x: (x - 2 * x.T).sum(0))
    assert first == digest(lambda y: (y - 2 * y.T).sum(0))
    others = [
        digest(lambda x: (x - 3 * x.T).sum(0)),
        digest(lambda x: (2 * x.T - x).sum(0)),
        digest(lambda x: (x - 2 * x.T).sum(1)),
        digest(lambda x: (x - 2 * x.T).prod(0)),
        digest(lambda x: (x - 2 * x.T).sum(0), X[:5, :5]),
    ]
    assert len({first, *others}) == 6


def test_it_gives_up_on_what_it_does_not_know():
    product = bytecode(lambda x: jnp.dot(x, x, precision="BF16_BF16_F32"), X)
    assert stablehlo.try_reading(product) is None
    assert "algorithm" in str(read(product, devices=1).module)
    whole = bytecode(nested_loops, X)
    assert not any(stablehlo.try_reading(whole[:end]) for end in range(len(whole)))
