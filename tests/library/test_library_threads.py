"""Which code does the linear algebra, and on whose threads."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import cython_lapack
from test_library_lanes import eigh, qr, run, svd
from test_library_lapack import info, positive_definite, random

from xla_py.runtime import custom_calls, threads
from xla_py.runtime.library import lapack, serial_blas

F64 = np.dtype("d")
SCIPY = ctypes.CDLL(cython_lapack.__file__)
needs_wheel = pytest.mark.skipif(
    not hasattr(SCIPY, "scipy_openblas_get_num_threads"), reason="needs the OpenBLAS of a wheel"
)


def factorisations(count, n):
    """Every routine that has both lanes and blocks."""
    a = positive_definite(F64, (count,), n)
    packed, taus = qr(a)
    return [
        *run("potrf", [a], [a, info(count)], uplo="L"),
        *run("getrf", [a], [a, info((count, n)), info(count)]),
        *run("trsm", [a, a], [a], side="L", uplo="L", trans_x="N", diag="N"),
        *run("orgqr", [packed, taus], [a]),
        packed,
    ]


@needs_wheel
def test_bits_depend_on_neither_our_threads_nor_scipys():
    medium, tall = random(F64, 3, 130, 130), random(F64, 1, 3000, 40)
    large = random(F64, 1, 450, 450)

    def results(count):
        threads.set_num_threads(count)
        SCIPY.scipy_openblas_set_num_threads(count)
        found = [*factorisations(1, 600), *factorisations(3, 200), *factorisations(300, 5)]
        found += [*eigh(medium), *svd(medium), *qr(tall), *svd(tall)]
        found += [*eigh(large), *svd(large)]
        assert SCIPY.scipy_openblas_get_num_threads() == count
        assert serial_blas.find("openblas_get_num_threads")() == 1
        return [hash(x.tobytes()) for x in found]

    ours = threads.get_num_threads()
    try:
        assert results(1) == results(2) == results(7)
    finally:
        threads.set_num_threads(ours)


def trace():
    """Prints the calls of LAPACK that some targets make. A process looks up a routine only once."""
    calls, spies = [], []
    SCIPY.scipy_openblas_set_num_threads(3)
    for name in ("potrf", "getrf", "trsm", "geqrf", "orgqr", "syevd", "gesdd"):
        lapack.prepare(f"lapack_d{name}_ffi")

    def spy_on(name, count, order_at):
        kind = ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int)] * count)
        real = ctypes.cast(serial_blas.find(name), kind)

        def spy(*arguments):
            calls.append([name, arguments[order_at][0], SCIPY.scipy_openblas_get_num_threads()])
            real(*arguments)

        spies.append(kind(spy))
        for symbol in (name, f"threaded {name}"):
            custom_calls.provide_symbol(symbol, spies[-1])

    for signature in [
        *(("dpotrf", 5, 1), ("dgetrf", 6, 1), ("dtrsm", 11, 4), ("dgeqrf", 8, 1)),
        *(("dorgqr", 9, 1), ("dsyevd", 11, 2), ("dgesdd", 14, 1)),
    ]:
        spy_on(*signature)

    def calls_of(function, *arguments):
        calls.clear()
        function(*arguments)
        return calls.copy()

    large, small = random(F64, 1, 300, 300), random(F64, 20, 10, 10)
    odd = small.copy()
    odd[7] *= 1e-300
    cases = {
        "small": calls_of(factorisations, 20, 12) + calls_of(eigh, small) + calls_of(svd, small),
        "odd": calls_of(eigh, odd),
        "large": calls_of(factorisations, 1, 300) + calls_of(eigh, large) + calls_of(svd, large),
    }
    print(json.dumps(cases))


@pytest.fixture(scope="module")
def calls():
    command = [sys.executable, "-c", f"import {__name__} as tests; tests.trace()"]
    command[-1] = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); {command[-1]}"
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@needs_wheel
def test_small_batches_stay_in_lanes(calls):
    assert calls["small"] == []
    assert [name for name, *_ in calls["odd"]] == ["dsyevd"] * 2  # A query, and the one matrix.


@needs_wheel
def test_large_matrices_reach_lapack_in_blocks(calls):
    assert {name for name, *_ in calls["large"]} == {"dpotrf", "dgetrf"}
    assert max(order for _, order, _ in calls["large"]) <= 128


@needs_wheel
def test_scipy_keeps_its_threads_during_a_call(calls):
    assert {count for *_, count in calls["large"] + calls["odd"]} == {3}
