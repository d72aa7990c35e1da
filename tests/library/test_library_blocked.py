"""Large matrices, whose blocks are tasks on the pool."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from test_library_lanes import assert_near, assert_orthonormal, eigh, svd
from test_library_lapack import check, each_type, info, positive_definite, random


@each_type
def test_cholesky(dtype):
    a = positive_definite(dtype, (2,), 203)
    a[..., *np.triu_indices(203, 1)] *= 0.5  # Each triangle is a matrix of its own.
    for uplo in "LU":
        check("potrf", [a], [a, info(2)], uplo=uplo)
    a[0, 3, 3] = a[1, 130, 130] = -1
    assert check("potrf", [a], [a, info(2)], skip=[0], uplo="L")[1].tolist() == [4, 131]


@pytest.mark.parametrize("dtype", [*map(np.dtype, "dD")], ids=str)
@pytest.mark.parametrize(("m", "n"), [(192, 192), (270, 200), (200, 205), (200, 333), (256, 300)])
def test_lu(dtype, m, n):
    a = random(dtype, 2, m, n)
    a[1, :, [70, 150]] = 0
    *_, failed = check("getrf", [a], [a, info((2, min(m, n))), info(2)])
    assert failed.tolist() == [0, 71]


@each_type
@pytest.mark.parametrize(
    ("order", "systems"), [(150, 140), (700, 3), (20, 3000), (9, 4), (63, 17), (256, 5)]
)
def test_triangular_solve(dtype, order, systems):
    a = random(dtype, order, order) / order + np.eye(order, dtype=dtype) * 2
    for side, uplo, (trans, diag) in itertools.product("LR", "LU", ["NN", "TU", "CN"]):
        b = random(dtype, *((order, systems) if side == "L" else (systems, order)))
        check("trsm", [a, b], [b], side=side, uplo=uplo, trans_x=trans, diag=diag)


@each_type
@pytest.mark.parametrize(("m", "n"), [(100, 100), (2500, 27), (13, 900), (170, 141)])
def test_qr(dtype, m, n):
    a, k = random(dtype, m, n), min(m, n)
    a[:, 5] = 0
    packed, taus = check("geqrf", [a], [a, a[0, :k]])
    for count in (k, k // 2, 0):
        check("orgqr", [packed[:, :k], taus[:count]], [a[:, :k]])


@each_type
@pytest.mark.parametrize("exponent", [-0.9, -0.45, 0, 0.45, 0.9])
def test_qr_of_long_columns(dtype, exponent):
    a = random(dtype, 20_000, 3)
    a[:, 1] *= np.finfo(dtype).max ** exponent
    packed, taus = check("geqrf", [a], [a, a[0]])
    (q,) = check("orgqr", [packed, taus], [a])
    assert_near(q @ np.triu(packed[:3]), a, 100 * np.abs(a).max(0), dtype)


@pytest.mark.parametrize("dtype", [*map(np.dtype, "dD")], ids=str)
@pytest.mark.parametrize(("n", "uplo"), [(257, "U"), (390, "L")])
def test_eigh_is_lapacks(dtype, n, uplo):
    a = random(dtype, 1, n, n)
    results = [a, a[:, 0].real, info(1)]
    vectors, *_ = check("syevd", [a], results, skip=[0], mode="V", uplo=uplo)
    check("syevd", [a], results, skip=[0], mode="N", uplo=uplo)
    expected = scipy.linalg.eigh(a[0], lower=uplo == "L", driver="evd")[1]
    np.testing.assert_allclose(vectors[0], expected, 0, 1e-9)


@pytest.mark.parametrize("dtype", [*map(np.dtype, "dD")], ids=str)
@pytest.mark.parametrize(("m", "n"), [(300, 257), (256, 280), (600, 60), (60, 600)])
def test_svd_is_lapacks(dtype, m, n):
    a = random(dtype, 1, m, n)
    for mode in "SAN":
        s, u, vt, failed = svd(a, mode)
        expected = scipy.linalg.svd(a[0], full_matrices=mode == "A")
        assert not failed.any()
        for x, y in zip((s, u, vt), (expected[1], *expected[::2]), strict=True):
            if x is s or mode != "N":
                np.testing.assert_allclose(x[0], y, 0, 1e-9)


def degenerate(dtype, m, n):
    x, eye = random(dtype, m, n), np.eye(m, n)
    scaled = [x * np.finfo(dtype).max ** power for power in (-0.9, -0.25, 0.25, 0.9)]
    banded = eye * np.abs(np.arange(n) % 21 - 10) + np.eye(m, n, 1) + np.eye(m, n, -1)
    graded = x * np.logspace(0, -20, n)
    special = [0 * x, eye, np.ones((m, n)), eye * (np.arange(n) % 3), x[:, :1] @ x[:1]]
    return np.array([*special, banded, graded, *scaled], dtype)


@pytest.mark.parametrize("dtype", [*map(np.dtype, "fD")], ids=str)
def test_eigh_of_degenerate_matrices(dtype):
    a = degenerate(dtype, 256, 256)
    a = a + a.conj().mT
    vectors, values, failed = eigh(a + np.triu(np.full_like(a, np.nan), 1))
    assert not failed.any()
    assert (np.diff(values) >= 0).all()
    assert_orthonormal(vectors)
    assert_near(a @ vectors, vectors * values[:, None], abs(values).max(1)[:, None, None], dtype)


@pytest.mark.parametrize("dtype", [*map(np.dtype, "fD")], ids=str)
@pytest.mark.parametrize(("m", "n"), [(256, 260), (2000, 17), (1, 40_000)])
def test_svd_of_degenerate_matrices(dtype, m, n):
    a = degenerate(dtype, m, n)
    s, u, vt, failed = svd(a)
    assert not failed.any()
    assert (np.diff(s) <= 0).all()
    assert_orthonormal(u)
    assert_orthonormal(vt.mT)
    scale = s[:, :1].astype("d") * max(m, n) / 100
    assert_near(u * s[:, None] @ vt, a, scale[:, None], dtype)
    assert_near(svd(a, "N")[0], s, scale, dtype)


@pytest.mark.parametrize(("count", "n"), [(1, 2), (5, 2), (1, 256)])
def test_a_nan_reaches_the_values(count, n):
    a = np.tile(np.eye(n), (count, 1, 1))
    a[:, 0, 0] = np.nan
    np.testing.assert_array_equal(eigh(a, "N")[1], eigh(a)[1])
    assert (svd(a)[-1] == -4).all()
