"""Programs that between them reach each of the compiler's decisions, as HLO text by name."""

import importlib.util
import itertools
import random
import sys
from pathlib import Path

import xla_py
from xla_py.hlo import builder as b
from xla_py.hlo.builder.tracing import trace

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / folder) for folder in ("bench", "tests", "tests/fuzz")]

SIDES = (1, 3, 10, 16, 50, 64, 200, 768, 1000, 4096)
LARGEST = 1 << 24


def sample_programs():
    yield "training step", (ROOT / "examples" / "training_step.hlo").read_text()
    rng = random.Random(0)
    yield from itertools.chain(products(rng), convolutions(rng), rows_and_columns(rng), fuzzed())
    if importlib.util.find_spec("jax"):
        yield from benchmarks()


def named(name, function, *shapes):
    return f"{name} {' '.join(shapes)}", str(xla_py.Module("sample", trace(function, *shapes)))


def products(rng):
    for _ in range(90):
        m, k, n = rng.choices(SIDES, k=3)
        operands, result = rng.choice([("f32", "f32")] * 5 + [("f64",) * 2, ("s8", "s32")])
        left, right = rng.choices((0, 1), k=2)
        lhs, rhs = [k, m] if left == 0 else [m, k], [k, n] if right == 0 else [n, k]
        yield named(
            f"dot {left}{right}",
            lambda x, y, dims=(left, right), type=result: b.dot(x, y, dims, element_type=type) + 1,
            f"{operands}{lhs}",
            f"{operands}{rhs}",
        )
    for batch, side in ((5000, 3), (300, 8), (32, 64), (8, 300)):
        yield named(
            "batched dot", lambda x: b.dot(x, x, (2, 1), (0, 0)), f"f32{[batch, side, side]}"
        )


def convolutions(rng):
    for _ in range(16):
        batch, side, taps = rng.choice((1, 8)), rng.choice((7, 28, 56)), rng.choice((1, 3, 5))
        inputs, outputs = rng.choice((3, 32, 128)), rng.choice((8, 64, 256))
        yield named(
            "convolution",
            lambda x, w: b.convolution(x, w, padding="SAME").maximum(0),
            f"f32{[batch, side, side, inputs]}",
            f"f32{[taps, taps, inputs, outputs]}",
        )


def softmax(x):
    powers = (x - x.max(1, keepdims=True)).exp()
    return powers / powers.sum(1, keepdims=True)


def rows_and_columns(rng):
    functions = {
        "softmax": softmax,
        "row sum": lambda x: (x * x).sum(1),
        "column sum": lambda x: x.sum(0),
        "centred columns": lambda x: x - x.mean(0, keepdims=True),
        "transpose": lambda x: x.transpose() * 2,
        "map": lambda x: (x * x + 1).log().tanh(),
        "padded": lambda x: b.concatenate([x, x.pad([(0, 0), (1, -1)])], 1) + 1,
        "running sum": lambda x: b.reduce_window(
            x, 0, lambda a, c: a + c, (1, x.dims[1]), padding=[(0, 0), (x.dims[1] - 1, 0)]
        ),
    }
    shapes = [d for d in itertools.product((*SIDES, 100_000), repeat=2) if d[0] * d[1] <= LARGEST]
    for name, function in functions.items():
        for dims in (*rng.sample(shapes, 9), (4096, 4096)):
            yield named(name, function, f"f32{list(dims)}")


def fuzzed():
    from fuzz_cases import build, recipe_of
    from fuzz_control import STEPS

    names = [step.__name__ for step in STEPS]
    for seed in range(120):
        rng, scale = random.Random(seed), ("tiny", "awkward", "awkward", "large")[seed % 4]
        steps = rng.choices(names, list(STEPS.values()), k=6)
        yield f"fuzzed {seed}", str(build(recipe_of(scale, steps, seed)).module)


def benchmarks():
    import jax
    from programs import PROGRAMS

    for name, make in PROGRAMS.items():
        function, arguments = make(jax, jax.numpy)
        yield name, jax.jit(function).lower(*arguments).as_text("hlo")
