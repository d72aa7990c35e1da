"""Small matrices, one in each vector lane."""

import itertools

import numpy as np
import pytest
from test_library_lapack import check, info, node_of, positive_definite, random

from xla_py.backends.binding import bind_custom_call

each_real_type = pytest.mark.parametrize("dtype", [*map(np.dtype, "fd")], ids=str)


def run(name, operands, results, **attributes):
    return bind_custom_call(node_of(name, operands, results, **attributes)).as_function()(*operands)


def eigh(a, mode="V", uplo="L"):
    return run("syevd", [a], [a, a[:, 0].real, info(len(a))], mode=mode, uplo=uplo)


def svd(a, mode="S"):
    count, m, n = a.shape
    k = min(m, n)
    u, vt = ((m, m), (n, n)) if mode == "A" else ((m, k), (k, n))
    vectors = [np.zeros((count, *dims), a.dtype) for dims in (u, vt)]
    return run("gesdd", [a], [a, a[:, 0, :k].real, *vectors, info(count)], mode=mode)[1:]


def qr(a):
    return run("geqrf", [a], [a, a[:, 0, : min(a.shape[1:])]])


def awkward(dtype, m, n):
    """Matrices of low rank, with equal values, with zeros, and of every scale."""
    x, limits = random(dtype, 40, m, n), np.finfo(dtype)
    special = [np.zeros((m, n)), np.ones((m, n)), np.eye(m, n), -np.eye(m, n)[::-1]]
    special += [np.eye(m, n, 1), np.eye(m, n) + limits.eps * x[0], np.triu(x[1])]
    scaled = [x[2] * float(limits.max) ** power for power in (-0.95, -0.6, -0.3, 0.3, 0.6, 0.95)]
    graded = [x[3] * np.logspace(0, -digits, n) for digits in (3, 6, 12, 30)]
    groups = [x, special, scaled, graded, np.round(x * 0.7), x[:, :, :1] * x[:, :1]]
    return np.concatenate(groups).astype(dtype)


def assert_near(got, expected, scale, dtype):
    assert (np.abs(got - expected) <= 100 * np.finfo(dtype).eps * np.float64(scale)).all()


def assert_orthonormal(q):
    assert_near(q.conj().mT @ q, np.eye(q.shape[-1]), max(1, q.shape[-2] / 100), q.dtype)


@each_real_type
@pytest.mark.parametrize("n", [1, 2, 3, 4, 7, 16])
def test_eigh_of_awkward_matrices(dtype, n):
    a = awkward(dtype, n, n)
    a = a + a.mT
    expected = np.linalg.eigvalsh(a.astype("d"))
    scale = np.abs(expected).max(-1, keepdims=True)
    unread = np.triu(np.full((n, n), np.nan, dtype), 1)
    for uplo, given in [("L", a + unread), ("U", a + unread.T)]:
        vectors, values, failed = eigh(given, uplo=uplo)
        assert not failed.any()
        assert_near(values, expected, scale, dtype)
        assert_near(eigh(given, "N", uplo)[1], expected, scale, dtype)
        assert_orthonormal(vectors)
        assert_near(a @ vectors, vectors * values[:, None], scale[:, None], dtype)


@pytest.mark.parametrize("n", [2, 3, 4, 6, 11])
@pytest.mark.parametrize("uplo", "LU")
def test_eigenvectors_have_lapacks_signs(n, uplo):
    a = random(np.dtype("d"), 50, n, n)
    a[0], a[1] = np.eye(n), np.diag(np.arange(n, 0, -1) // 2)
    check("syevd", [a], [a, a[:, 0], info(50)], mode="V", uplo=uplo)


@each_real_type
@pytest.mark.parametrize(("m", "n"), [(1, 1), (2, 2), (3, 3), (5, 1), (9, 4), (3, 8), (12, 12)])
def test_svd_of_awkward_matrices(dtype, m, n):
    a, k = awkward(dtype, m, n), min(m, n)
    expected = np.linalg.svd(a.astype("d"), compute_uv=False)
    for mode in "NSA":
        s, u, vt, failed = svd(a, mode)
        assert not failed.any()
        assert (s >= 0).all()
        assert (np.diff(s) <= 0).all()
        assert_near(s, expected, expected[:, :1], dtype)
        if mode != "N":
            assert_orthonormal(u)
            assert_orthonormal(vt.mT)
            assert_near(u[..., :k] * s[:, None] @ vt[:, :k], a, expected[:, :1, None], dtype)


@each_real_type
@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 3), (9, 4), (3, 8), (20, 20)])
def test_qr_of_awkward_matrices(dtype, m, n):
    a, k = awkward(dtype, m, n), min(m, n)
    packed, taus = qr(a)
    (q,) = run("orgqr", [packed[..., :k], taus], [a[..., :k]])
    assert_orthonormal(q)
    assert_near(q @ np.triu(packed[:, :k]), a, np.abs(a).max((1, 2), keepdims=True), dtype)


@each_real_type
@pytest.mark.parametrize("n", [3, 10])
def test_a_result_does_not_depend_on_its_neighbours(dtype, n):
    def cholesky(a):
        return run("potrf", [a], [a, info(len(a))], uplo="L")

    def lu(a):
        return run("getrf", [a], [a, info((len(a), n)), info(len(a))])

    a = positive_definite(dtype, (21,), n)
    a[2], a[4] = np.eye(n), np.diag(np.arange(n) + 1) + 1e-3
    others = [0, np.nan, np.inf, np.finfo(dtype).tiny, -1]
    for routine, other in itertools.product([eigh, svd, qr, cholesky, lu], others):
        mixed = a.copy()
        mixed[1::2] = other
        for x, y in zip(routine(a), routine(mixed[::-1]), strict=True):
            assert x[::2].tobytes() == y[::-2].tobytes(), (routine, other)


@each_real_type
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_fares_as_it_would_alone(dtype, value):
    a = positive_definite(dtype, (9,), 4)
    a[3, 2, 1] = value
    for together, alone in zip(eigh(a), eigh(a[3:4]), strict=True):
        np.testing.assert_array_equal(together[3:4], alone)
    assert svd(a)[-1].tolist() == [-4 * (i == 3) for i in range(9)]
    assert not np.isfinite(qr(a)[0][3]).all()
