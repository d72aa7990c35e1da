"""The native sort and FFT, called directly and compared with NumPy."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import xla_py
from xla_py.backends.binding import bind_custom_call
from xla_py.backends.cpu import current_cpu
from xla_py.errors import ExecutionError
from xla_py.hlo import ops
from xla_py.hlo.builder import Value
from xla_py.hlo.reference.conversion import total_order
from xla_py.hlo.shape import Shape
from xla_py.passes.library.calls import call
from xla_py.runtime.library import prepare


def run(target, arrays, results, **attributes):
    operands = [
        Value(ops.Parameter(number=i, shape=Shape(x.dtype, x.shape))) for i, x in enumerate(arrays)
    ]
    shapes = [Shape(dtype, dims) for dtype, dims in results]
    node = call(target, operands, shapes, **attributes)[0].node.operand
    prepare(target, current_cpu().vector_bytes)
    return bind_custom_call(node).as_function()(*arrays)


@pytest.fixture(params=[1, 3])
def threads(request):
    before = xla_py.get_num_threads()
    xla_py.set_num_threads(request.param)
    yield
    xla_py.set_num_threads(before)


def patterns(dtype, dims):
    """Random bits, which include NaNs, and the inputs that slow or break quicksorts and filters."""
    rng = np.random.default_rng(dims[-1])
    size = np.dtype(dtype).itemsize
    bits = rng.integers(256, size=(*dims, size), dtype=np.uint8).view(dtype)[..., 0]
    ascending = np.take_along_axis(bits, np.argsort(total_order(bits)), -1)
    yield bits
    yield ascending
    yield ascending[..., ::-1]
    yield rng.choice([*bits.flat[:3], ascending.flat[0], ascending.flat[-1]], dims)
    for extreme in (0, 0xFF):
        constant = np.full((*dims, size), extreme, np.uint8).view(dtype)[..., 0]
        yield np.where(rng.random(dims) < 0.002, bits, constant)


def check_sort(keys, order, k):
    ranks = [
        total_order(x) if c == "<" else ~total_order(x) for x, c in zip(keys, order, strict=True)
    ]
    expected = np.lexsort(ranks[::-1])[..., :k]
    x, values = keys[0], (keys[0].dtype, expected.shape)
    got, positions = run("xla_py.sort", [*keys, x], [values, ("s32", expected.shape)], order=order)
    np.testing.assert_array_equal(positions, expected)
    assert got.tobytes() == np.take_along_axis(x, expected, -1).tobytes()
    assert run("xla_py.sort", [*keys, x], [values], order=order)[0].tobytes() == got.tobytes()


KEY_TYPES = ["i1", "u1", "i2", "f2", ml_dtypes.bfloat16, "i4", "u4", "f4", "i8", "u8", "f8"]


@pytest.mark.parametrize("dtype", KEY_TYPES)
def test_sorts_and_selects_rows(dtype):
    for n, k in [
        (1, 1),
        (3, 2),
        (16, 16),
        (17, 17),
        (300, 300),
        (300, 1),
        (1500, 1500),
        (5003, 40),
    ]:
        for x, order in zip(patterns(dtype, (2, n)), "<>><<>", strict=True):
            check_sort([x], order, k)


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_every_length_around_the_networks(dtype):
    rng = np.random.default_rng(0)
    for n in range(2, 530):
        x = rng.integers(-(2**31), 2**31, n).astype(dtype)
        (got,) = run("xla_py.sort", [x, x], [(dtype, (n,))], order="<")
        np.testing.assert_array_equal(got, np.sort(x))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_one_long_row(dtype, threads):
    for x in patterns(dtype, (70001,)):
        check_sort([x], "<", x.size)
        check_sort([x], ">", 1000)


@pytest.mark.parametrize(("n", "k"), [(50, 50), (3000, 3000), (3000, 7), (100000, 100000)])
def test_later_keys_break_ties(n, k, threads):
    rng = np.random.default_rng(0)
    close = (
        1 + rng.integers(9, size=n) * 1e-15 + rng.integers(3, size=n) * 1e9 * (rng.random(n) < 0.1)
    )
    keys = [
        rng.integers(2, size=n, dtype=np.int8),
        close,
        rng.integers(50, size=n, dtype=np.uint32),
    ]
    check_sort(keys, "><>", k)


@pytest.mark.parametrize(("n", "k"), [(2, 2), (7, 3), (16, 16), (90, 90)])
def test_many_short_rows(n, k, threads):
    for x in patterns("f4", (1001, n)):
        check_sort([x], ">", k)


def test_sort_refuses_results_that_do_not_fit():
    x = np.zeros((2, 5), np.float32)
    with pytest.raises(ExecutionError, match="result 0 has 5 elements, but needs 10"):
        run("xla_py.sort", [x, x], [("f32", (1, 5))], order="<")


def check_fft(dims, rank, dtype):
    rng = np.random.default_rng(0)
    axes, half = range(-rank, 0), (*dims[:-1], dims[-1] // 2 + 1)
    re, im = rng.standard_normal((2, *dims)).astype(dtype)
    z = re + 1j * im.astype(np.float64)
    low = z[..., : half[-1]]
    for inverse, operands, expected in [
        (False, [re, im], np.fft.fftn(z, axes=axes)),
        (True, [re, im], np.fft.ifftn(z, axes=axes)),
        (False, [re], np.fft.rfftn(z.real, axes=axes)),
        (
            True,
            [low.real.astype(dtype), low.imag.astype(dtype)],
            np.fft.irfftn(low, dims[-rank:], axes),
        ),
    ]:
        parts = [expected.real, expected.imag] if expected.dtype.kind == "c" else [expected]
        results = [(dtype, expected.shape)] * len(parts)
        got = run("xla_py.fft", operands, results, rank=rank, inverse=inverse)
        error = np.linalg.norm(np.subtract(got, parts)) / np.linalg.norm(parts)
        assert error < 5 * np.finfo(dtype).eps, (dims, inverse, len(operands))
        # With either side's parts side by side, the bits are the same.
        pairs = np.result_type(dtype, 1j)
        whole = [operands[0] + 1j * operands[1]] if len(operands) == 2 else operands
        np.testing.assert_array_equal(
            run("xla_py.fft", whole, results, rank=rank, inverse=inverse), got
        )
        if len(parts) == 2:
            (both,) = run(
                "xla_py.fft", whole, [(pairs, expected.shape)], rank=rank, inverse=inverse
            )
            np.testing.assert_array_equal([both.real, both.imag], got)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fft_of_every_short_length(dtype):
    for n in [*range(1, 160), 314, 316]:
        check_fft((19 if n % 3 else 1, n), 1, dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("dims", "rank"),
    [
        ((1 << 17,), 1),
        ((40009,), 1),
        ((3, 151 * 59 * 2), 1),
        ((157, 6), 2),
        ((20, 2165), 1),
        ((17, 829), 1),
        ((2, 163 * 64), 1),
        ((157 * 163 * 2,), 1),
        ((647, 18), 2),
        ((100, 1024), 1),
        ((67, 3), 2),
        ((4096, 2), 2),
        ((300, 260), 2),
        ((2, 5, 71, 12), 3),
        ((1, 1, 1), 3),
    ],
)
def test_fft_of_long_lines_and_several_axes(dims, rank, dtype, threads):
    check_fft(dims, rank, dtype)


def test_fft_keeps_rows_apart():
    x = np.ones((20, 32), np.float32)
    x[3, 5] = np.nan
    re, im = run("xla_py.fft", [x], [("f32", (20, 17))] * 2, rank=1, inverse=False)
    np.testing.assert_array_equal(np.delete(re + 1j * im, 3, 0), [[32] + [0] * 16] * 19)


def test_fft_bits_do_not_depend_on_threads(threads):
    for dims in [(100003,), (3, 100000), (500, 360)]:
        x = np.random.default_rng(0).standard_normal(dims, np.float32)
        arguments = "xla_py.fft", [x, x], [("f32", dims)] * 2
        shared = run(*arguments, rank=1, inverse=False)
        before = xla_py.get_num_threads()
        xla_py.set_num_threads(2)
        np.testing.assert_array_equal(run(*arguments, rank=1, inverse=False), shared)
        xla_py.set_num_threads(before)


@pytest.mark.parametrize("cpu", ["haswell", "x86-64"])
def test_lesser_cpus(cpu):
    """The instruction set is chosen once, so each needs a process of its own."""
    here = Path(__file__)
    chosen = "(rows or every or (long_row and 3) or small_matrices) and not lesser"
    files = [here, here.with_name("test_library_lapack.py")]
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-k", chosen]
    environment = os.environ | {"XLA_PY_CPU_TARGET": cpu}
    done = subprocess.run([*command, *files], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
