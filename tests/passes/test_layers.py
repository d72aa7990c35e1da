"""Repeated layers are lowered and fused once, and each still computes with its own arrays."""

import random
from dataclasses import replace

import numpy as np
import pytest

import xla_py
from xla_py import passes
from xla_py.backends import cpu
from xla_py.hlo.ops.internal import Layer
from xla_py.passes.layers import inline_layers
from xla_py.passes.planning.plan import launches_in
from xla_py.testing import assert_near

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

EAGER = replace(
    cpu.current_cpu(), min_repeated_instructions=2, max_seam_share=1e9, min_waiting_bytes=1
)
ROWS, WIDTH = 12, 16


def block(p, x, mask=True):
    h = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1)
    q, k, v = (h @ p[name] for name in "qkv")
    x += jax.nn.softmax(jnp.where(mask & jnp.tri(len(x), dtype=bool), q @ k.T, -1e9)) @ v
    return x + jnp.tanh(x @ p["up"]) @ p["down"]


def model(layers, x):
    for p in layers:
        x = block(p, x)
    return x


def loss(layers, x):
    return (model(layers, x) ** 2).mean()


def clipped_step(layers, x):
    gradients = jax.grad(loss)(layers, x)
    norm = jnp.sqrt(sum((g**2).sum() for g in jax.tree.leaves(gradients)))
    return jax.tree.map(lambda p, g: p - g / (1 + norm), layers, gradients)


def cached(layers, x):
    caches = []
    for p in layers:
        caches.append(lax.dynamic_update_slice(p["down"], x[:2] @ p["k"], (x[0, 0].astype(int), 0)))
        x = block(p | {"down": caches[-1]}, x)
    return x, caches


def alternating_masks(layers, x):
    near = jnp.arange(ROWS)[:, None] - jnp.arange(ROWS)
    for i, p in enumerate(layers):
        x = block(p, x, near < (3, 7)[i % 2]) * (1 + i / 8)
    return x


def long_skips(layers, x):
    states = []
    for p in layers:
        states.append(x := block(p, x))
    for state in reversed(states):
        x = jnp.tanh(x + state)
    return x


def with_a_library_call(layers, x):
    for p in layers:
        x = block(p, x + jnp.sort(x @ p["k"]))
    return x


def looped(layers, x):
    return lax.fori_loop(0, 2, lambda _, x: model(layers, x) / 4, x)


PROGRAMS = {
    "forward": model,
    "gradient": jax.grad(loss, (0, 1)),
    "clipped step": clipped_step,
    "caches": cached,
    "alternating masks": alternating_masks,
    "long skips": long_skips,
    "tied weights": lambda layers, x: model(layers[:1] * len(layers), x),
    "a library call": with_a_library_call,
    "in a loop": looped,
}


def arguments_for(count, rows=ROWS, width=WIDTH):
    rng = np.random.default_rng(count)
    shapes = dict.fromkeys("qkv", (width, width))
    shapes |= {"up": (width, 2 * width), "down": (2 * width, width)}
    layers = [
        {name: rng.standard_normal(dims, "f4") / width for name, dims in shapes.items()}
        for _ in range(count)
    ]
    return layers, rng.standard_normal((rows, width), "f4")


def module_for(function, arguments, debug_info=False):
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    return xla_py.parse_hlo(lowered.as_text("hlo", debug_info=debug_info))


def outlined(module, machine):
    module = module.clone()
    before = cpu.PIPELINE[: cpu.PIPELINE.index(inline_layers, 2)]
    passes.run_pipeline(module, before, verify_all=True, machine=machine)
    return module


def stages_in(module):
    return [node for each in module.computations for node in each if isinstance(node, Layer)]


def check(function, arguments, machine=EAGER):
    module, leaves = module_for(function, arguments), jax.tree.leaves(arguments)
    expected = xla_py.compile(module, "interpreter")(*leaves)
    assert_near(xla_py.compile(module, machine=machine)(*leaves), expected, rtol=2e-3, atol=2e-4)
    return module


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("count", [3, 5])
def test_layers_share_their_kernels_and_keep_their_values(name, count):
    stages = stages_in(outlined(check(PROGRAMS[name], arguments_for(count)), EAGER))
    assert len({stage.number for stage in stages}) >= count - 1


def test_a_layer_and_its_gradient_are_two_stages_of_one_call():
    stages = stages_in(outlined(module_for(PROGRAMS["gradient"], arguments_for(4)), EAGER))
    assert [stage.number for stage in stages] in (
        [0, 1, 2, 3, 3, 2, 1, 0],
        [3, 2, 1, 0, 0, 1, 2, 3],
    )
    assert len({stage.body for stage in stages}) == 1


def test_an_outlined_module_can_be_printed_read_and_interpreted():
    arguments = arguments_for(3)
    module, leaves = module_for(clipped_step, arguments), jax.tree.leaves(arguments)
    expected = xla_py.compile(module, "interpreter")(*leaves)
    passes.run_pipeline(module, [*passes.OPTIMIZATIONS, "outline-layers"], machine=EAGER)
    module = xla_py.parse_hlo(str(module))
    assert stages_in(module)
    assert_near(xla_py.compile(module, "interpreter")(*leaves), expected)
    assert_near(xla_py.compile(module)(*leaves), expected, rtol=2e-3, atol=2e-4)


def test_only_the_residual_stream_passes_between_real_layers():
    module = outlined(
        module_for(loss, arguments_for(4, 64, 512)), replace(EAGER, max_seam_share=0.02)
    )
    stages = stages_in(module)
    assert [[x.dims for x in stage.shape.elements] for stage in stages] == [[(64, 512)]] * 4


def test_brief_layers_are_fused_with_one_another():
    machine = replace(cpu.current_cpu(), min_repeated_instructions=2)
    assert not stages_in(outlined(module_for(loss, arguments_for(8)), machine))


def test_each_kernel_names_its_own_layer():
    def scoped(layers, x):
        for i, p in enumerate(layers):
            x = jax.named_scope(f"block{i}")(block)(p, x)
        return x

    module = module_for(scoped, arguments_for(4), debug_info=True)
    assert stages_in(outlined(module, EAGER))
    launches = launches_in(cpu.lower(module, EAGER).plan.steps)
    notes = [x.annotation("metadata") for launch, _ in launches for x in launch.kernel.fusions]
    products = [sum(f"block{i}/dot_general" in note for note in notes) for i in range(4)]
    assert products[0] > 0 and len(set(products)) == 1


STEPS = [
    lambda p, x, y: x @ p["q"],
    lambda p, x, y: jnp.tanh(x @ p["up"]) @ p["down"],
    lambda p, x, y: jax.nn.softmax(x @ y.T) @ (y @ p["v"]),
    lambda p, x, y: (x + y) / 2,
    lambda p, x, y: jnp.sin(x) * jnp.cos(y),
    lambda p, x, y: x - y.mean(0) + p["k"][0],
    lambda p, x, y: x / (1 + jnp.sqrt(1 + (y**2).sum())),
    lambda p, x, y: jnp.concatenate([x[:, 5:], y[:, :5]], 1),
    lambda p, x, y: x.at[3].set(y[1]),
    lambda p, x, y: x.at[jnp.arange(ROWS) * 5 % 7].add(y / 2),
    lambda p, x, y: jnp.cumsum(x, 0) / ROWS + y.reshape(WIDTH, ROWS).T,
    lambda p, x, y: jnp.where(jnp.tri(ROWS, WIDTH, dtype=bool), x, y),
    lambda p, x, y: lax.cond(p["k"][0, 0] > 0, jnp.sin, lambda x: x @ p["k"], x),
    lambda p, x, y: lax.fori_loop(0, 2, lambda _, x: jnp.tanh(x @ p["v"]), y) + x,
    lambda p, x, y: jax.checkpoint(lambda x: jnp.tanh(x @ p["k"]) * y)(x),
]


def random_program(seed):
    """Equal layers that read values of any age, but for a rare step that one does otherwise."""
    rng = random.Random(seed)
    count, length = rng.randint(2, 6), rng.randint(2, 7)
    recipe = [
        (rng.choice(STEPS[: 3 if not i else None]), rng.randint(1, 2 * length))
        for i in range(length)
    ]
    recipes = [
        [(rng.choice(STEPS), 1) if rng.random() < 0.04 else step for step in recipe]
        for _ in range(count)
    ]
    kept = slice(rng.randrange(length), None, rng.choice([length, length + 1, 99]))

    wrap = rng.choice([jax.checkpoint, lambda step: step, lambda step: step])

    def forward(layers, x):
        values = [x] * 2 * length
        for p, steps in zip(layers, recipes, strict=True):
            for step, age in steps:
                values.append(wrap(step)(p, values[-1], values[-age]))
        return (values[-1] ** 2).mean(), values[2 * length :][kept]

    def train(layers, x):
        gradients, values = jax.grad(forward, has_aux=True)(layers, x)
        norm = sum((g**2).sum() for g in jax.tree.leaves(gradients)) if seed % 2 else 0
        return jax.tree.map(lambda p, g: p - g / (1 + norm), layers, gradients), values

    return rng.choice([forward, train, train]), arguments_for(count)


@pytest.mark.parametrize("seed", range(24))
def test_random_stacks(seed):
    check(*random_program(seed))


def test_products_that_only_mirror_each_other_are_no_stack():
    module = xla_py.parse_hlo("""
        x = c64[8,8,9] parameter(0)
        w = c64[31,2,8] parameter(1)
        v = c64[8,8,9] parameter(2)
        turned = transpose(x), dimensions={2,0,1}
        y = convolution(turned, w), window={size=2 stride=3 pad=1_0 rhs_dilate=3},
            dim_labels=b0f_o0i->0fb
        z = multiply(x, v)
        both = tuple(y, z)""")
    arguments = [np.full(p.dims, 1 + 2j, np.complex64) for p in module.entry.parameters]
    compiled = xla_py.compile(module, machine=replace(EAGER, min_repeated_instructions=1))
    assert_near(compiled(*arguments), xla_py.compile(module, "interpreter")(*arguments))
