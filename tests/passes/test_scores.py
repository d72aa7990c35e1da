"""Attention's scores are put in order and run in stripes, and give what they gave before."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import xla_py
from xla_py import passes
from xla_py.backends.cpu import current_cpu
from xla_py.hlo import ops
from xla_py.hlo.verifier import verify

jax = pytest.importorskip("jax")
jnp = jax.numpy

EAGER = replace(current_cpu(), min_striped_bytes=(1, 1), stripe_rows=8, l2_bytes=64, l3_bytes=64)
RNG = np.random.default_rng(0)


def probabilities(q, k, bias=0):
    scores = jnp.einsum("qhd,khd->hqk", q, k) + bias
    return jax.nn.softmax(jnp.where(jnp.tri(len(q), len(k), dtype=bool), scores, -1e9))


def attend(q, k, v, bias=0):
    return jnp.einsum("hqk,khd->qhd", probabilities(q, k, bias), v)


def gradients(function, count=3):
    return jax.value_and_grad(lambda *xs: (function(*xs) ** 2).sum(), tuple(range(count)))


def dropped(q, k, v):
    kept = jax.random.bernoulli(jax.random.key(0), 0.8, (2, len(q), len(k)))
    return jnp.einsum("hqk,khd->qhd", probabilities(q, k) * kept, v)


def cross_entropy(x, w, b):
    labels = jnp.arange(len(x))[:, None] * 7 % len(b)
    return jnp.take_along_axis(jax.nn.log_softmax(x @ w + b), labels, 1).mean()


def doubly_normalised(q, k, v):
    return jnp.einsum("hqk,khd->qhd", jax.nn.softmax(probabilities(q, k), 1), v)


def heads(rows, keys=None):
    return [(rows, 2, 3), (keys or rows, 2, 3), (keys or rows, 2, 3)]


CASES = {
    "causal": (gradients(attend), heads(48), 1),
    "a prime number of rows": (gradients(attend), heads(43, 50), 1),
    "two layers": (gradients(lambda q, k, v: attend(attend(q, k, v), k, q)), heads(48), 2),
    "one array thrice": (gradients(lambda x: attend(x, x, x), 1), heads(48)[:1], 1),
    "a bias for each key": (gradients(attend, 4), [*heads(48), (48,)], 1),
    "a bias for each pair": (gradients(attend, 4), [*heads(48), (48, 48)], 1),
    "dropout": (gradients(dropped), heads(48), 1),
    "logits": (jax.value_and_grad(cross_entropy, (0, 1, 2)), [(40, 3), (3, 60), (60,)], 1),
    "forwards only": (attend, heads(48), 0),
    "normalised both ways": (gradients(doubly_normalised), heads(48), 0),
    "scores returned": (lambda *x: (gradients(attend)(*x), probabilities(*x[:2])), heads(48), 0),
}


def lowered(function, shapes, dtype=np.float32):
    arguments = [RNG.normal(size=dims).astype(dtype) for dims in shapes]
    flat = jax.jit(lambda *xs: tuple(jax.tree.leaves(function(*xs))))
    return flat.lower(*arguments).as_text("hlo"), arguments


def loops_added(text):
    module = xla_py.parse_hlo(text)
    passes.run_pipeline(module, [passes.lookup("inline-calls"), *passes.OPTIMIZATIONS])
    before = sum(isinstance(node, ops.While) for node in module.entry)
    passes.lookup("stripe-wide-products")(module, EAGER)
    verify(module)
    return sum(isinstance(node, ops.While) for node in module.entry) - before


@pytest.mark.parametrize("name", CASES)
def test_stripes_give_the_same_results(name):
    function, shapes, loops = CASES[name]
    text, arguments = lowered(function, shapes)
    assert loops_added(text) == loops
    results = xla_py.compile(text, machine=EAGER)(*arguments)
    for got, want in zip(results, xla_py.compile(text, "interpreter")(*arguments), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4 * np.abs(want).max())


def test_a_narrow_gradient_is_rounded_once():
    text = """q = bf16[2,4096,2] parameter(0)  k = bf16[2,16,2] parameter(1)
        s = bf16[2,4096,16] dot(q, k), lhs_batch_dims={0}, rhs_batch_dims={0},
            lhs_contracting_dims={2}, rhs_contracting_dims={2}
        a = bf16[2,16,2] dot(s, q), lhs_batch_dims={0}, rhs_batch_dims={0},
            lhs_contracting_dims={1}, rhs_contracting_dims={1}"""
    assert loops_added(text) == 1
    q, k = np.ones((2, 4096, 2), jnp.bfloat16), np.ones((2, 16, 2), jnp.bfloat16)
    assert (xla_py.compile(text, machine=EAGER)(q, k) == 8192).all()


def test_scratch_grows_with_the_length_and_not_its_square():
    def scratch(length):
        shapes = [jax.ShapeDtypeStruct((length, 4, 32), np.float32)] * 3
        text = jax.jit(gradients(attend)).lower(*shapes).as_text("hlo")
        return xla_py.compile(text, machine=replace(current_cpu(), cores=2)).memory.temp_bytes

    assert scratch(8192) < 5 * scratch(2048) < 5 * 4 * 2048**2 * 4 // 3


def attend_in_many_steps(q, k, v):
    """With its gradient, it has more fusions than a kernel usually takes."""
    q, k = (x / jnp.linalg.norm(x, axis=-1, keepdims=True) for x in (q, k))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k)
    powers = jnp.exp(scores - scores.max(-1, keepdims=True))
    return jnp.einsum("bhqk,bkhd->bqhd", powers / powers.sum(-1, keepdims=True), v)


@pytest.mark.parametrize("attention", [jax.nn.dot_product_attention, attend_in_many_steps])
@pytest.mark.parametrize("l2_bytes, length", [(1 << 20, 256), (512 << 10, 160)])
def test_short_sequences_are_left_to_row_fusion(attention, l2_bytes, length):
    """Short means that one sequence's scores, for all its heads, stay in the cache."""
    machine = replace(current_cpu(), cores=2, l2_bytes=l2_bytes, l3_bytes=32 * l2_bytes)
    shapes = [jax.ShapeDtypeStruct((128, length, 8, 32), np.float32)] * 3
    text = jax.jit(gradients(attention)).lower(*shapes).as_text("hlo")
    assert xla_py.compile(text, machine=machine).memory.temp_bytes < 250e3 * length


def grouped(scores, mixed, merges_heads=False):
    def function(q, k, v):
        s = jnp.einsum(f"btkgh,bskh->{scores}", q.reshape(*k.shape[:3], -1, k.shape[3]), k)
        flat = s.reshape(*q.shape[:3], -1) if merges_heads else s
        bias = jnp.arange(flat.shape[-1], dtype=s.dtype) % 7
        weights = jax.nn.softmax(jnp.tanh(flat) + bias, axis=scores.index("s") - s.ndim)
        return jnp.einsum(f"{scores},bskh->{mixed}", weights.reshape(s.shape), v)

    return function


def normalised_last(q, k, v):
    s = jnp.einsum("btkgh,bskh->bkgts", q.reshape(*k.shape[:3], -1, k.shape[3]), k)
    powers = jnp.exp(s - s.max(-1, keepdims=True))
    return jnp.einsum("bkgts,bskh->bkgth", powers, v) / powers.sum(-1, keepdims=True)


STYLES = {
    "normalised last": normalised_last,
    "JAX's own": partial(jax.nn.dot_product_attention, is_causal=True),
    "heads first": grouped("bkgts", "btkgh"),
    "tokens first": grouped("btkgs", "bkgth"),
    "keys first": grouped("sbkgt", "hbtkg"),
    "heads merged": grouped("btkgs", "btkgh", merges_heads=True),
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("batch, key_heads", [(1, 2), (3, 1), (2, 6)])
@pytest.mark.parametrize("machine", [current_cpu(), EAGER], ids=["whole", "in stripes"])
def test_grouped_queries_give_the_same_results(style, batch, key_heads, machine):
    shapes = [(batch, 40, count, 3) for count in (6, key_heads, key_heads)]
    text, arguments = lowered(gradients(STYLES[style]), shapes)
    results = xla_py.compile(text, machine=machine)(*arguments)
    for got, want in zip(results, xla_py.compile(text, "interpreter")(*arguments), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4 * np.abs(want).max())


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("transform", [lambda f: f, gradients], ids=["forwards", "backwards"])
def test_grouped_queries_store_no_scores(style, transform):
    shapes = [jax.ShapeDtypeStruct((1, 2048, count, 32), np.float32) for count in (8, 2, 2)]
    text = jax.jit(transform(STYLES[style])).lower(*shapes).as_text("hlo")
    executable = xla_py.compile(text, machine=replace(current_cpu(), cores=2))
    assert executable.artifact.arena_bytes < 8 * 2048**2 * 4 // 4


def test_a_checkpoint_saves_memory():
    def scratch(wrap):
        def loss(weights, x):
            for w in weights:
                x = wrap(lambda w, x: jnp.tanh(jnp.sin(jnp.tanh(x @ w) @ w) @ w))(w, x)
            return x.sum()

        w, x = (jax.ShapeDtypeStruct((rows, 128), np.float32) for rows in (128, 1 << 18))
        text = jax.jit(jax.grad(loss)).lower([w] * 8, x).as_text("hlo")
        return xla_py.compile(text).artifact.arena_bytes

    assert scratch(jax.checkpoint) < 0.6 * scratch(lambda function: function)


REPEATS = {
    "repeat": lambda k: k.repeat(3, axis=2),
    "one head": lambda k: jnp.broadcast_to(k[:, :, :1], (*k.shape[:2], 6, 16)),
    "one sequence": lambda k: jnp.broadcast_to(k[:1].repeat(3, axis=2), (2, 512, 6, 16)),
    "widened": lambda k: k.astype("bfloat16").repeat(3, axis=2).astype("float32"),
}


def decoding(repeat):
    return lambda q, k, v: jax.nn.dot_product_attention(q, repeat(k), repeat(v))


@pytest.mark.parametrize("style", REPEATS)
def test_repeated_keys_are_read_in_place(style):
    text, arguments = lowered(decoding(REPEATS[style]), [(2, 1, 6, 16), *[(2, 512, 2, 16)] * 2])
    module = xla_py.parse_hlo(text)
    passes.run(module, "inline-calls", "simplify", "share-repeated-operands")
    assert max(node.shape.size for node in module.entry if isinstance(node, ops.Dot)) == 6144
    operands = (x for node in module.entry if isinstance(node, ops.Dot) for x in node.operands)
    assert max(x.shape.size for x in operands) <= arguments[1].size
    got, want = (xla_py.compile(text, each)(*arguments) for each in ("cpu", "interpreter"))
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    "repeat", [lambda k: jnp.tile(k, (3, 1)), lambda k: k.repeat(4, 2)[:, :, 1:7]]
)
def test_keys_that_repeat_unevenly_are_not_shared(repeat):
    text, arguments = lowered(decoding(repeat), [(2, 1, 6, 16), *[(2, 512, 2, 16)] * 2])
    got, want = (xla_py.compile(text, each)(*arguments) for each in ("cpu", "interpreter"))
    np.testing.assert_allclose(got, want, atol=1e-5)
