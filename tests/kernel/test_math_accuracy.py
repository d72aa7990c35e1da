"""A short run of bench/accuracy.py, and the inputs that random samples would miss."""

import math
import runpy
from pathlib import Path

import ml_dtypes
import mpmath
import numpy as np
import pytest

import xla_py
from xla_py.backends.cpu import current_cpu
from xla_py.hlo.types import ElementType
from xla_py.kernel.expr import Type
from xla_py.kernel.math import coefficients

ROOT = Path(__file__).parents[2]
F32, F64 = ElementType.F32, ElementType.F64
SWEEP = runpy.run_path(str(ROOT / "bench" / "accuracy.py"))


def compute(name, t, *operands):
    arrays = [np.array(operand, t.dtype) for operand in operands]
    return SWEEP["compile_function"](name, t, len(arrays[0]))(*arrays)


def assert_within_bound(name, t, x):
    with np.errstate(all="ignore"):
        x = np.array(x, t.dtype)
        function = SWEEP["FUNCTIONS"][name]
        found = SWEEP["errors"](
            function, x, compute(name, t, x), *SWEEP["reference"](function, [x])
        )
    assert found.max() <= SWEEP["BOUNDS"][t], f"at {x[found.argmax()]!r}"


@pytest.mark.parametrize(("t", "count"), [(F32, 1 << 16), (F64, 1 << 10)], ids=["f32", "f64"])
@pytest.mark.parametrize("name", SWEEP["FUNCTIONS"])
def test_error_is_within_the_bound(name, t, count):
    (worst,) = SWEEP["worst_errors"](name, t, count)
    assert 0.4 < worst <= SWEEP["BOUNDS"][t]


@pytest.mark.parametrize("name", ["sine", "cosine", "tan"])
def test_arguments_nearest_a_multiple_of_half_pi(name):
    multiples = [k * 2.0**e * math.pi / 2 for k in (1, 3, 29, 355) for e in range(0, 60, 2)]
    assert_within_bound(name, F32, [*multiples, 16367173 * 2.0**72])
    assert_within_bound(name, F64, [*multiples, 6381956970095103 * 2.0**797])


@pytest.mark.parametrize("t", [F32, F64], ids=str)
@pytest.mark.parametrize("name", ["exponential", "exponential-minus-one", "logistic", "cosh"])
def test_the_edges_of_the_exponential(name, t):
    info = np.finfo(t.dtype)
    underflow = np.linspace(math.log(info.smallest_subnormal) - 4, math.log(info.tiny) + 1, 200)
    overflow = math.log(info.max) + np.linspace(-1, 2, 100)
    assert_within_bound(name, t, np.concatenate([underflow, overflow]))


@pytest.mark.parametrize("t", [F32, F64], ids=str)
def test_the_edges_of_exp2(t):
    info = np.finfo(t.dtype)
    underflow = np.linspace(info.minexp - info.nmant - 3, info.minexp + 1, 200)
    assert_within_bound("exp2", t, [*underflow, *(info.maxexp + np.linspace(-1, 2, 100))])


@pytest.mark.parametrize("backend", ["interpreter", "cpu", "cuda-sim"])
@pytest.mark.parametrize("name", ["f8e5m2", "f16", "bf16", "f32", "f64", "c64", "c128"])
def test_exp2_and_log2_are_exact_on_powers_of_two(name, backend):
    t = ElementType.of(name)
    info = ml_dtypes.finfo(t.dtype)
    whole = np.arange(info.minexp - info.nmant, info.maxexp)
    whole = whole[whole.astype(t.dtype) == whole]
    n, powers = whole.astype(t.dtype), np.ldexp(1.0, whole).astype(t.dtype)
    text = "".join(f"p{i} = {t}[{len(n)}] parameter({i}) " for i in range(2))
    got = xla_py.compile(f"{text} e = exp2(p0) l = log2(p1) r = tuple(e, l)", backend)(n, powers)
    np.testing.assert_array_equal(got, (powers, n))


def around(points, t):
    """Each point's nearest floats, and others at every scale of distance from it."""
    steps = 2.0 ** np.arange(-np.finfo(t.dtype).nmant - 1, -1, 1.5)
    return np.outer(points, [1, *(1 + steps), *(1 - steps)]).ravel()


@pytest.mark.parametrize("t", [F32, F64], ids=str)
@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("lgamma", [1, 2, -2.4570247382208006, -2.7476826467274127, -3.9552942848585979]),
        ("lgamma", [-0.75, 0.25, 1.25, 2.25, 3.25, 8.25]),
        ("digamma", [1.4616321449683622, -0.5040830082644554, -1.5734984731623904, 1, 3]),
        *((name, [-1, -2, -7, -16, -171, -(2.0**20) - 0.5]) for name in ("lgamma", "digamma")),
    ],
)
def test_gamma_functions_near_their_zeros_seams_and_poles(name, points, t):
    assert_within_bound(name, t, around(points, t))


@pytest.mark.parametrize("t", [F32, F64], ids=str)
@pytest.mark.parametrize("name", ["lgamma", "digamma"])
def test_gamma_functions_of_the_tiny_and_the_huge(name, t):
    info = np.finfo(t.dtype)
    sizes = np.outer([info.smallest_subnormal, info.max / 2.0**60], 2.0 ** np.arange(60))
    assert_within_bound(name, t, [*sizes.ravel(), *-sizes.ravel()])


@pytest.mark.parametrize("t", [F32, F64], ids=str)
def test_a_power_that_is_a_float_is_exact(t):
    limit = 2 ** np.finfo(t.dtype).nmant
    cases = [(b, e, b**e) for b in range(2, 300) for e in range(53) if b**e < limit]
    cases += [(b * b, 0.5, b) for b in range(300)] + [(2, e, 2.0**e) for e in range(-149, 128)]
    base, exponent, expected = zip(*cases, strict=True)
    np.testing.assert_array_equal(compute("power", t, base, exponent), np.array(expected, t.dtype))


@pytest.mark.parametrize("t", [F32, F64], ids=str)
@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exponential", [0, -math.inf, -1e9], [1, 0, 0]),
        ("logistic", [0, 50, -math.inf], [0.5, 1, 0]),
        ("tanh", [20, -math.inf, 2.0**-40], [1, -1, 2.0**-40]),
        ("erf", [6, -math.inf], [1, -1]),
        ("log", [1], [0]),
        ("lgamma", [1, 2, 0, -0.0, -3, math.inf, -math.inf], [0, 0, *[math.inf] * 5]),
        ("digamma", [0, -0.0, math.inf], [-math.inf, math.inf, math.inf]),
        ("digamma", [-3, -1e30, -math.inf], [math.nan] * 3),
        ("cosine", [0, 1e-9, math.pi], [1, 1, -1]),
        ("cosh", [0], [1]),
        ("cbrt", [-27, 8, 1000, 0.125], [-3, 2, 10, 0.5]),
    ],
)
def test_familiar_values_are_exact(name, x, expected, t):
    np.testing.assert_array_equal(compute(name, t, x), expected)


def test_the_f32_coefficients_are_those_that_the_script_derives():
    script = runpy.run_path(str(ROOT / "tools" / "derive_coefficients.py"))
    with mpmath.workdps(script["DIGITS"]):
        for fit in script["fits"]("F32"):
            derived, _ = script["derive"](fit, script["PRECISIONS"]["F32"])
            assert tuple(derived) == getattr(coefficients, fit.name)[Type.F32], fit.name


@pytest.mark.skipif(not current_cpu().has_scaling, reason="this CPU has one way to scale")
@pytest.mark.parametrize("count", [1, 2, 3, 8, 4096])
@pytest.mark.parametrize("t", [F32, F64], ids=str)
def test_exp_has_the_same_bits_with_the_scaling_instruction(t, count, monkeypatch):
    info = np.finfo(t.dtype)
    ordinary = np.linspace(math.log(info.smallest_subnormal) - 2, math.log(info.max) + 2, 4089)
    x = np.array([*ordinary, 0, np.nan, np.inf, -np.inf, info.max, info.min, -1e9], t.dtype)
    pieces = x[len(x) % count :].reshape(-1, count)
    results = []
    for target in ("native", "haswell"):
        monkeypatch.setenv("XLA_PY_CPU_TARGET", target)
        exp = SWEEP["compile_function"]("exponential", t, count)
        results.append(np.concatenate([exp(piece) for piece in pieces]))
    np.testing.assert_array_equal(*results)
