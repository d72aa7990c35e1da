"""Large matrices, whose blocks are tasks on the pool."""

import itertools

import numpy as np
import pytest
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
@pytest.mark.parametrize(("order", "systems"), [(150, 140), (700, 3), (20, 3000)])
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
