"""`lower-to-library`: what it recognises, and that the compiled result is the interpreter's."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import xla_py
from xla_py.backends.cpu.library import lower_to_library
from xla_py.errors import VerificationError
from xla_py.hlo import ops
from xla_py.hlo.builder import (
    apply,
    compare,
    conditional,
    constant,
    iota,
    select,
    sort,
    take,
    trace,
)
from xla_py.hlo.builder.arrays import cholesky, fft, topk, triangular_solve
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.hlo.verifier import verify
from xla_py.passes.library.comparators import lexicographic_keys

RNG = np.random.default_rng(0)
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 1.5, 2, -3]


def module_of(function, *arrays):
    return Module("test", trace(function, *(Shape(x.dtype, x.shape) for x in arrays)))


def both(function, *arrays):
    module = module_of(function, *arrays)
    results = [xla_py.compile(module, backend=b)(*arrays) for b in ("cpu", "interpreter")]
    return zip(*(r if isinstance(r, tuple) else (r,) for r in results), strict=True)


def check_bits(function, *arrays):
    for got, expected in both(function, *arrays):
        assert got.shape == expected.shape
        assert got.tobytes() == expected.tobytes()


def lowered(function, *arrays):
    module = module_of(function, *arrays)
    assert lower_to_library(module)
    verify(module)
    return module.entry


def the_call(function, *arrays):
    (call,) = (node for node in lowered(function, *arrays) if isinstance(node, ops.CustomCall))
    return call


def eq(a, b):
    return compare(a, b, "EQ")


def jax_less(a, b, *_):
    a, b = (select(~eq(x, x), np.nan, select(eq(x, 0), 0, x)) for x in (a, b))
    return compare(a, b, "LT", total_order=True)


@pytest.mark.parametrize(
    ("less", "expected"),
    [
        (lambda a, b, c, d: a < b, "0<"),
        (lambda a, b, c, d: d < c, "1>"),
        (lambda a, b, c, d: ~(a >= b), "0<"),
        (lambda a, b, c, d: a >= b, "0>"),
        (lambda a, b, c, d: (a < b) | (eq(a, b) & (c > d)), "0< 1>"),
        (lambda a, b, c, d: select(eq(c, d), a > b, c < d), "1< 0>"),
        (lambda a, b, c, d: select(eq(a < b, b < a), c < d, a < b), "0< 1<"),
        (lambda a, b, c, d: (a < b) | (~(b < a) & (c <= d)), "0< 1<"),
        (lambda a, b, c, d: a * c + 1 > 1 + d * b, "add>"),
        (lambda a, b, c, d: constant(False), ""),
        (lambda a, b, c, d: (a < b) & (c < d), None),
        (lambda a, b, c, d: (a < b) | (c < d), None),
        (lambda a, b, c, d: a < d, None),
        (lambda a, b, c, d: a < a, None),
        (lambda a, b, c, d: a + 1 < b + 2, None),
        (lambda a, b, c, d: a - b < 0, None),
        (lambda a, b, c, d: a - c < d - b, None),
        (lambda a, b, c, d: eq(a, b), None),
        (lambda a, b, c, d: (a < b) | (eq(a, b) & (c < 0)), None),
    ],
)
def test_recognises_comparators_by_meaning(less, expected):
    keys = lexicographic_keys(trace(less, *["s32[]"] * 4))

    def spell(key):
        node = key.expression
        name = node.number // 2 if isinstance(node, ops.Parameter) else node.opcode
        return f"{name}{'>' if key.descending else '<'}"

    assert (keys if keys is None else " ".join(map(spell, keys))) == expected


def test_recognises_hundreds_of_keys():
    def less(*pairs):
        result = constant(False)
        for a, b in zip(pairs[-2::-2], pairs[::-2], strict=True):
            result = (a < b) | (eq(a, b) & result)
        return result

    keys = lexicographic_keys(trace(less, *["s32[]"] * 1000))
    assert [key.expression.number // 2 for key in keys] == list(range(500))


@pytest.mark.parametrize("ascending", [False, True])
def test_positions_as_a_key(ascending):
    def less(a, b, i, j):
        return select(eq(a, b), i < j if ascending else i > j, a < b)

    def function(x):
        return sort([x, iota("s64[50]")], 0, less)[1]

    x = RNG.integers(4, size=50)
    assert len(the_call(function, x).operands) == (1 if ascending else 2)
    check_bits(function, x)


def test_argsort_moves_no_payload():
    x = np.zeros((4, 100), np.float32)
    call = the_call(lambda x: sort([x, iota("s32[4,100]", 1)], 1, jax_less)[1], x)
    assert (len(call.operands), str(call.shape)) == (1, "(s32[4,100])")


def test_a_sliced_sort_is_a_top_k():
    def function(x):
        values, indices = sort([x, iota("s32[2000,3]", 0)], 0, lambda a, b, *_: a > b)
        return values[:4], indices[2:6]

    x = RNG.standard_normal((2000, 3), np.float32)
    assert str(the_call(function, x).shape) == "(f32[3,6], s32[3,6])"
    check_bits(function, x)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_special_floats_keep_their_bits_and_order(dtype):
    def function(x, ordinary):
        total = sort(x, 0, lambda a, b: compare(a, b, "GT", total_order=True))
        return sort(x, 1, jax_less), total, sort(ordinary, 1, lambda a, b: a < b), *topk(x, 9)

    x, ordinary = (RNG.choice(values, (20, 30)).astype(dtype) for values in (SPECIAL, SPECIAL[2:]))
    check_bits(function, x, ordinary)


@pytest.mark.parametrize(
    "name", ["pred", "s4", "u2", "f4e2m1fn", "f6e3m2fn", "f8e5m3fnu", "f8e8m0fnu"]
)
def test_narrow_keys(name):
    t = xla_py.ElementType.of(name)
    x = RNG.integers(-4, 4, (3, 40)).astype(np.int8)
    x = (abs(x) + 1 if t.is_unsigned_float else x).astype(t.dtype)
    check_bits(lambda x: (sort(x, 1, lambda a, b: a > b), *topk(x, 5, largest=False)), x)


def test_complex_keys_and_payloads():
    def less(a, b, *_):
        return (a.real < b.real) | (eq(a.real, b.real) & (a.imag > b.imag))

    z = RNG.integers(3, size=(2, 30, 3)) + 1j * RNG.integers(9, size=(2, 30, 3))
    check_bits(lambda z, p: tuple(sort([z, p], 1, less)), z, z.real > z.imag)


@pytest.mark.parametrize(
    "less",
    [
        lambda a, b, c, d: a - b < 0,
        lambda a, b, c, d: take(constant([4, 1, 0, 3, 1]), a) < take(constant([4, 1, 0, 3, 1]), b),
        lambda a, b, c, d: conditional(a < b, [lambda x: True, lambda x: x > 9], a),
    ],
    ids=["elementwise", "lookup", "branch"],
)
@pytest.mark.parametrize(("dims", "axis"), [((37,), 0), ((2, 64, 3), 1)])
def test_any_comparator_sorts_stably(less, dims, axis):
    def function(x, y):
        return tuple(sort([x, y], axis, less))

    arrays = RNG.integers(5, size=dims, dtype=np.int32), RNG.random(dims)
    assert any(isinstance(node, ops.While) for node in lowered(function, *arrays))
    check_bits(function, *arrays)


def test_an_inconsistent_comparator_still_permutes():
    x = np.arange(101, dtype=np.int32)
    module = module_of(lambda x: sort(x, 0, lambda a, b: (a * 7 + b * 3) % 5 < 2), x)
    np.testing.assert_array_equal(np.sort(xla_py.compile(module)(x)), x)


def test_empty_operands():
    def function(x, z):
        return sort(x, 1), sort(x, 0), *topk(x, 2), fft(z, "IRFFT", [4]), cholesky(x[:, :0])

    check_bits(function, np.zeros((0, 3), np.float32), np.zeros((0, 3), np.complex64))


def test_top_k_call():
    def function(x, shape):
        return apply(ops.CustomCall, x, custom_call_target="TopK", shape=shape)

    x = RNG.standard_normal((3, 500), np.float32)
    check_bits(lambda x: function(x, topk(x, 7).shape), x)
    with pytest.raises(VerificationError, match="gives the first of its values"):
        lowered(lambda x: function(x, Shape("f32", (3, 7))), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fft_kinds(dtype):
    def function(x):
        z = fft(x, "RFFT", [6, 9])
        return z, fft(z, "FFT", [2, 6, 5]), fft(z, "IFFT", [5]), fft(z, "IRFFT", [6, 8])

    for got, expected in both(function, RNG.standard_normal((2, 6, 9)).astype(dtype)):
        np.testing.assert_allclose(got, expected, 0, 10 * np.finfo(dtype).eps * abs(expected).max())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("dims", [(24, 128), (3, 10, 140), (256, 256)])
def test_real_transforms_of_planes_with_long_rows(dtype, dims):
    def function(x):
        z = fft(x, "RFFT", dims[-2:])
        return z, fft(z * z, "IRFFT", dims[-2:])

    for got, expected in both(function, RNG.standard_normal(dims).astype(dtype)):
        np.testing.assert_allclose(got, expected, 0, 10 * np.finfo(dtype).eps * abs(expected).max())


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16"])
@pytest.mark.parametrize("n", [3, 40])
def test_cholesky_and_triangular_solve(dtype, n):
    def function(a, b, bad):
        options = itertools.product([0, 1], [0, 1], ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
        solutions = [
            triangular_solve(
                a,
                b if left else b.transpose(0, 2, 1),
                left_side=bool(left),
                lower=bool(lower),
                unit_diagonal=left == lower,
                transpose_a=transposition,
            )
            for left, lower, transposition in options
        ]
        return cholesky(bad, lower=True), cholesky(bad, lower=False), *solutions

    noise = RNG.standard_normal((5, n, n + 2, 2)) @ [1, 1j if dtype == "c16" else 0] / n / 4
    a, b = (2 * np.eye(n) + noise[..., :n]).astype(dtype), noise[..., n:].astype(dtype)
    bad = a.copy()
    bad[1, 1, 1], bad[2, 0, 1], bad[2, 1, 0] = -1, np.nan, np.nan
    for got, expected in both(function, a, b, bad):
        np.testing.assert_allclose(
            got, expected, 0, 4 * np.finfo(dtype).eps * np.nanmax(abs(expected))
        )
