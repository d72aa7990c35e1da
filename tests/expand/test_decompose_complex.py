import itertools
import operator

import mpmath
import numpy as np
import pytest
from expansion_judge import integers, module_of, nodes_of

import xla_py
from xla_py import passes
from xla_py.hlo import builder as hlo
from xla_py.hlo import ops
from xla_py.hlo.builder import Value, control
from xla_py.hlo.types import Kind
from xla_py.passes.expand import EXPANSIONS
from xla_py.testing import assert_equal, assert_equal_shapes_and_layouts

BOUNDARY = ops.Parameter | ops.Bitcast | ops.CustomCall | ops.Tuple | ops.GetTupleElement


def decomposed(module):
    module = module.clone()
    passes.run(module, "inline-calls", *EXPANSIONS, "cpu-layout-assignment", "normalize-layouts")
    assert passes.run(module, "decompose-complex")
    assert not passes.run(module, "decompose-complex")
    for node in nodes_of(module):
        if any(leaf.element_type.kind is Kind.COMPLEX for _, leaf in node.shape.leaves()):
            assert isinstance(node, BOUNDARY), node
    return xla_py.compile(module, "interpreter")


def run(function, *arguments):
    return decomposed(module_of(function, *arguments))(*arguments)


def on_cpu(function, *arguments):
    return xla_py.compile(module_of(function, *arguments))(*arguments)


def check(function, *arguments):
    expected = xla_py.compile(module_of(function, *arguments), "interpreter")(*arguments)
    assert_equal(run(function, *arguments), expected)
    assert_equal(on_cpu(function, *arguments), expected)


def whole_numbers(*dims, seed=0):
    return (integers(*dims, seed=seed) + 1j * integers(*dims, seed=seed + 9)).astype(np.complex64)


def grid(values, dtype):
    return np.array([complex(x, y) for x, y in itertools.product(values, repeat=2)], dtype)


def awkward_points(dtype):
    """Near the axes, 1 and the unit circle, and across the whole range."""
    info = np.finfo(dtype)
    eps, tiny, huge = float(info.eps), float(info.tiny), float(info.max)
    sizes = [tiny * 8, tiny**0.5 / 8, eps / 8, 1e-3, 0.6, 0.8, 1 - eps, 1, 1 + eps, np.pi / 2]
    sizes += [np.pi, 30, np.log(huge) + 0.2, huge**0.5 * 8, huge * 0.9]
    return grid([*sizes, *(-x for x in sizes[::2])], dtype)


C99_NAMES = ["sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
C99_NAMES += ["asin", "acos", "asinh", "acosh", "atanh"]
NAMES = [*C99_NAMES, "cbrt", "expm1", "log1p"]

FUNCTIONS = {
    "abs": (abs, abs),
    "sign": (Value.sign, mpmath.sign),
    "reciprocal": (lambda z: (3 - 2j) / z, lambda z: (3 - 2j) / z),
    "rsqrt": (Value.rsqrt, lambda z: 1 / mpmath.sqrt(z)),
    "log2": (Value.log2, lambda z: mpmath.log(z, 2)),
    "logistic": (Value.logistic, lambda z: 1 / (1 + mpmath.exp(-z))),
    **{name: (getattr(Value, name), getattr(mpmath, name)) for name in NAMES},
}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate_over_the_whole_range(name, dtype):
    function, exact = FUNCTIONS[name]
    points, info = awkward_points(dtype)[::7], np.finfo(dtype)
    with mpmath.workprec(3 * info.maxexp):
        for z, got in zip(points, on_cpu(function, points), strict=True):
            want = mpmath.mpc(exact(mpmath.mpc(complex(z))))
            if max(abs(want.real), abs(want.imag)) < float(info.max):
                error = abs(mpmath.mpc(complex(got)) - want)
                bound = 4 * float(info.eps) * abs(want) + 4 * float(info.smallest_subnormal)
                assert error <= bound, (z, got, complex(want))


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_exp2_keeps_its_angle(dtype, backend):
    points, eps = grid([0, 1e-20, -0.3, 2.2662, -90.5, 127.9], dtype), np.finfo(dtype).eps
    results = xla_py.compile(module_of(Value.exp2, points), backend)(points)
    with mpmath.workprec(200):
        for z, got in zip(points, results, strict=True):
            want = 2 ** mpmath.mpc(complex(z))
            assert abs(complex(got) - want) <= 4 * float(eps) * abs(want), z


SPECIAL = grid([0.0, -0.0, 0.5, -0.5, 1, -1, 4, -4, np.inf, -np.inf, np.nan], np.complex128)


@pytest.mark.parametrize("name", ["abs", *C99_NAMES])
def test_zeros_infinities_and_branch_cuts_follow_c99(name):
    with np.errstate(all="ignore"):
        want = getattr(np, name)(SPECIAL).astype(np.complex128).view(np.float64).reshape(-1, 2)
    if name == "acosh":  # C17 has NaN + i pi/2 here, and older NumPy wheels have C99's NaN + i NaN.
        want[(SPECIAL.real == 0) & np.isnan(SPECIAL.imag), 1] = np.pi / 2
    got = run(FUNCTIONS[name][0], SPECIAL).astype(np.complex128).view(np.float64).reshape(-1, 2)
    # Where the argument is not finite, C leaves some signs open.
    for z, ours, theirs in zip(SPECIAL, got, want, strict=True):
        sign_is_open = np.isnan(z) or (np.isinf(z) and (np.isnan(theirs).any() or 0 in theirs))
        if sign_is_open:
            ours, theirs = np.abs(ours), np.abs(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-14, err_msg=str(z))
        assert np.isnan(theirs).any() or (np.signbit(ours) == np.signbit(theirs)).all(), z


@pytest.mark.parametrize("function", [Value.exp2, Value.log2])
def test_base_two_has_the_special_cases_of_base_e(function):
    points = SPECIAL[~np.isnan(SPECIAL) & np.isfinite(SPECIAL.imag)]
    want = xla_py.compile(module_of(function, points), "interpreter")(points)
    np.testing.assert_allclose(on_cpu(function, points).view(float), want.view(float), rtol=1e-14)


def test_underflow_does_not_hide_an_unknown_angle():
    z = np.complex64([complex(-1e4, np.inf), complex(-1e4, np.nan)])
    assert np.isnan(run(Value.exp, z).view(np.float32)).all()


def test_logarithms_keep_a_tiny_real_part():
    z = np.exp(1j * np.linspace(0.1, 6, 40)).astype(np.complex64)
    np.testing.assert_allclose(run(Value.log, z).real, np.log(z.astype(complex)).real, rtol=1e-5)


def test_division_at_the_extremes():
    inf, big = np.inf, 3e38
    z = np.complex64([1 + 1j, complex(inf, inf), 1, complex(big, big), 1e-30 + 1e-30j])
    w = np.complex64([0, 2, complex(inf, -inf), complex(big, -big), 1e-30 - 1e-30j])
    assert_equal(run(operator.truediv, z, w), np.complex64([complex(inf, inf)] * 2 + [0, 1j, 1j]))


def test_power_and_atan2():
    z, w = (x.reshape(-1) for x in np.meshgrid(*[grid([0, 1, -2, 0.5], np.complex64)] * 2))
    for function in (operator.pow, Value.atan2):
        expected = xla_py.compile(module_of(function, z, w), "interpreter")(z, w)
        defined = np.isfinite(expected) & ((z * z + w * w != 0) | (function is operator.pow))
        got = run(function, z, w)
        np.testing.assert_allclose(got[defined], expected[defined], rtol=2e-6, atol=1e-6)


def test_arithmetic_comparisons_and_conversions():
    def mixed(z, w):
        return (
            *(z + w, z - w, -z * w, z.maximum(w), z.minimum(w), hlo.clamp(w, z, 2 + 1j)),
            *(z == w, z != w, z < w, z >= w, hlo.select(z.real > 0, z, w)),
            *(z.astype(t) for t in ["pred", "s8", "f64", "c128"]),
            hlo.make_complex(z.imag, w.real) + z.real.astype("s32").astype("c64"),
            hlo.iota("c64[5,8]", 1) * whole_numbers(5, 8, seed=5),
        )

    check(mixed, whole_numbers(5, 8), whole_numbers(5, 8, seed=1))


def test_movement():
    def moved(z, i):
        return (
            hlo.concatenate([z.T[::-1], z.reshape(4, 3)]).pad([(1, -1, 1), (0, 1)], 2j),
            hlo.dynamic_update_slice(z, hlo.dynamic_slice(z, [i, i], [2, 2]), [0, i]),
            hlo.take(z[0].broadcast_to([2, 4]), np.int32([3, 0]), 1),
            z[:0],
        )

    check(moved, whole_numbers(3, 4), np.int32(1))


@pytest.mark.parametrize(("combine", "init"), [(operator.add, 0), (operator.mul, 1)])
def test_reductions_and_scatter(combine, init):
    def reduced(z):
        dims = {"update_window_dims": [1], "inserted_window_dims": [0]}
        return (
            hlo.reduce(z, init, combine, 1),
            hlo.reduce_window(z, init, combine, [2, 2], padding="SAME"),
            hlo.scatter(
                z, np.int32([[2], [2], [9]]), z, combine, scatter_dims_to_operand_dims=[0], **dims
            ),
        )

    check(reduced, whole_numbers(3, 4))


def test_variadic_ops_with_mixed_operands():
    def mixed(z, x):
        return (
            hlo.reduce(
                [x, z, x], [0, 0, 9], lambda a, z, b, c, w, d: (a + c, z + w, b.minimum(d)), 0
            ),
            hlo.reduce(x, 0, lambda a, b: (a.astype("c64") + b.astype("c64")).real),
            hlo.sort([x, z], 1, lambda a, b, z, w: z.imag < w.imag),
        )

    check(mixed, whole_numbers(3, 4), integers(3, 4))


def test_products():
    def products(z, w):
        return (
            z @ w.transpose(0, 2, 1),
            hlo.convolution(z, w.transpose(0, 2, 1)),
            z.real[0].T @ w[0],
        )

    check(products, whole_numbers(2, 3, 4), whole_numbers(2, 3, 4, seed=1))


def test_control_flow():
    def iterated(z):
        def step(i, nested):
            z = hlo.conditional(i % 2 == 0, [lambda z: z * 1j, lambda z: z + 1], nested[0])
            return i + 1, (z, nested[1] + z.real)

        lone = hlo.while_loop(lambda z: z.real.sum() < 50, lambda z: z + (3 + 1j), z)
        return hlo.while_loop(lambda i, _: i < 3, step, 0, (z, z.imag)), lone

    check(iterated, whole_numbers(4))


def test_layouts_and_tuples_at_the_boundary():
    text = """HloModule m,
          entry_computation_layout={((c64[2,3]{0,1}, s32[]))->(c64[2,3]{0,1}, c64[2,3]{1,0})}
        ENTRY main {
          p = (c64[2,3], s32[]) parameter(0)
          z = c64[2,3] get-tuple-element(p), index=0
          w = c64[2,3] multiply(z, z)
          ROOT t = (c64[2,3], c64[2,3]) tuple(w, z) }"""
    z = whole_numbers(2, 3)
    result = decomposed(xla_py.parse_hlo(text))((z, np.int32(0)))
    assert_equal(result, (z * z, z))
    assert_equal_shapes_and_layouts(result, (np.asfortranarray(z), z))


def test_what_only_passes_between_boundaries_is_not_taken_apart():
    def calls(z):
        first = control.custom_call("first", [z], z)
        return control.custom_call("second", [first], z), hlo.constant(1j)

    module = module_of(calls, whole_numbers(4))
    assert passes.run(module, "decompose-complex")
    second = module.entry.root.operands[0]
    assert second.operand.operand is module.entry.parameters[0]
