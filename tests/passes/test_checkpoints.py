"""What `jax.checkpoint` computes again is not alive until the gradient needs it."""

from dataclasses import replace

import numpy as np
import pytest

import xla_py
from xla_py import passes
from xla_py.backends import cpu
from xla_py.hlo import ops
from xla_py.testing import assert_near

jax = pytest.importorskip("jax")
jnp = jax.numpy


def squashing(p, x):
    return jnp.tanh(jnp.tanh(x @ p[0]) @ p[1])


def residual(p, x):
    return x + jax.nn.gelu(x @ p[0]) @ p[1]


def attending(p, x):
    h = x.reshape(2, -1, x.shape[1] // 32, 32)
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", h, h))
    return residual(p, x + jnp.einsum("bhqk,bkhd->bqhd", weights, h).reshape(x.shape))


def gradient(layer, count, rows, width):
    def loss(layers, x):
        for p in layers:
            x = jax.checkpoint(layer)(p, x)
        return (x**2).mean()

    up, down, x = (
        jax.ShapeDtypeStruct(dims, "f4")
        for dims in ((width, 8 * width), (8 * width, width), (rows, width))
    )
    return xla_py.parse_hlo(jax.jit(jax.grad(loss)).lower([(up, down)] * count, x).as_text("hlo"))


@pytest.mark.parametrize("layer", [squashing, residual, attending])
@pytest.mark.parametrize("least_repeat", [100, 10**9])
def test_a_further_layer_keeps_little_but_its_input(layer, least_repeat):
    machine = replace(cpu.current_cpu(), cores=2, min_repeated_instructions=least_repeat)
    few, many = (cpu.lower(gradient(layer, n, 4096, 256), machine).plan for n in (6, 12))
    assert many.arena_bytes - few.arena_bytes <= 6 * 2 * (4096 * 256 * 4)


@pytest.mark.parametrize("layer", [squashing, attending])
@pytest.mark.parametrize("backend", ["cpu", "cuda-sim"])
def test_barriers_change_no_value(layer, backend):
    module, rng = gradient(layer, 3, 256, 32), np.random.default_rng(0)
    arguments = [rng.standard_normal(p.dims, "f4") / 16 for p in module.entry.parameters]
    expected = xla_py.compile(module, "interpreter")(*arguments)
    assert_near(xla_py.compile(module, backend)(*arguments), expected, rtol=1e-3, atol=1e-6)


def test_weights_stay_outside_a_barrier():
    module = gradient(residual, 3, 256, 64)
    passes.run(module, "inline-calls", "thin-barriers")
    barriers = [node for node in module.entry if isinstance(node, ops.OptBarrier)]
    assert {shape.dims for node in barriers for shape in node.shape.elements} == {(256, 64)}


def test_a_filters_gradient_frees_its_images_though_it_ends_in_a_branch():
    def layer(kernel, x):
        labels = "NHWC", "HWIO", "NHWC"
        return jnp.tanh(jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, labels))

    def arena_bytes(count):
        def loss(kernels, x):
            for kernel in kernels:
                x = jax.checkpoint(layer)(kernel, x)
            return x.sum()

        kernel, x = (jax.ShapeDtypeStruct(d, "f4") for d in ((3, 3, 64, 64), (4, 64, 64, 64)))
        text = jax.jit(jax.grad(loss)).lower([kernel] * count, x).as_text("hlo")
        lowered = cpu.lower(xla_py.parse_hlo(text), replace(cpu.current_cpu(), cores=2))
        assert "Winograd, in tiles" in lowered.decisions()
        return lowered.plan.arena_bytes

    assert arena_bytes(8) - arena_bytes(4) <= 4 * 1.25 * (4 * 64**3 * 4)
