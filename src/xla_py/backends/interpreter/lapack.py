"""JAX's linear-algebra custom calls, defined on logical arrays through SciPy's wrappers.

Each routine here takes one matrix of a batch, and the call's attributes as keywords.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xla_py.errors import ExecutionError, XlaError
from xla_py.hlo.ops import CustomCall
from xla_py.hlo.types import Array
from xla_py.runtime import ffi_attributes

Results = tuple[Any, ...]
"""A result that is None is left as zeros, as are those past the end."""

_LOWER, _LEFT, _UNIT, _VECTORS, _NONE, _ALL = b"LLUVNA"
_NOT_FINITE = -4
"""The `info` of an iterative routine that is given an infinity or a NaN."""


def _lapack(name: str, like: Array) -> Any:
    """The routine for this array's type; `name` is that of the real one."""
    from scipy.linalg import lapack

    if like.dtype.kind == "c":
        name = {"or": "un", "sy": "he"}.get(name[:2], name[:2]) + name[2:]
    return getattr(lapack, "sdcz"["fdFD".index(like.dtype.char)] + name)


def _potrf(a: Array, *, uplo: int) -> Results:
    return tuple(_lapack("potrf", a)(a, lower=uplo == _LOWER, clean=False))


def _getrf(a: Array) -> Results:
    lu, pivots, info = _lapack("getrf", a)(a)
    return lu, pivots + 1, info


def _trsm(a: Array, b: Array, *, side: int, uplo: int, trans_x: int, diag: int) -> Results:
    from scipy.linalg import get_blas_funcs

    options = {"side": side != _LEFT, "lower": uplo == _LOWER, "diag": diag == _UNIT}
    return (get_blas_funcs("trsm", (a,))(1, a, b, trans_a=b"NTC".index(trans_x), **options),)


def _geqrf(a: Array) -> Results:
    return tuple(_lapack("geqrf", a)(a)[:2])


def _geqp3(a: Array, pinned: Array) -> Results:
    """Columns where `pinned` is not zero come first. SciPy's wrapper cannot ask for that."""
    order = np.arange(a.shape[1])
    for front, column in enumerate(np.flatnonzero(pinned).tolist()):
        order[[front, column]] = order[[column, front]]
    a, taus = a[:, order], np.zeros(min(a.shape), a.dtype)
    k = min(int(np.count_nonzero(pinned)), len(taus))
    if k:
        a[:, :k], taus[:k] = _geqrf(a[:, :k])
    if 0 < k < a.shape[1]:
        (a[:, k:],) = _ormqr(a[:, :k], taus[:k], a[:, k:], left=True, transpose=True)
    if k < len(taus):
        a[k:, k:], pivots, taus[k:], _, _ = _lapack("geqp3", a)(a[k:, k:])
        a[:k, k:], order[k:] = a[:k, k:][:, pivots - 1], order[k:][pivots - 1]
    return a, order + 1, taus


def _orgqr(a: Array, taus: Array) -> Results:
    if not taus.size:
        return (np.eye(*a.shape),)
    return (_lapack("orgqr", a)(a, taus)[0],)


def _ormqr(a: Array, taus: Array, c: Array, *, left: bool, transpose: bool) -> Results:
    if not taus.size:
        return (c,)
    operation = ("C" if a.dtype.kind == "c" else "T") if transpose else "N"
    side = "L" if left else "R"
    return (_lapack("ormqr", a)(side, operation, a[:, : len(taus)], taus, c, max(c.shape))[0],)


def _svd(name: str, a: Array, *, mode: int) -> Results:
    """The first result is workspace, whose contents are not defined."""
    if not np.isfinite(a).all():
        return None, None, None, None, _NOT_FINITE
    u, s, vt, info = _lapack(name, a)(a, compute_uv=mode != _NONE, full_matrices=mode == _ALL)
    return (None, s, None, None, info) if mode == _NONE else (None, s, u, vt, info)


def _syevd(a: Array, *, mode: int, uplo: int) -> Results:
    values, vectors, info = _lapack("syevd", a)(a, compute_v=mode == _VECTORS, lower=uplo == _LOWER)
    return vectors, values, info


def _complex_eigenvectors(packed: Array, imaginary_parts: Array) -> Array:
    """LAPACK stores a conjugate pair of vectors as a real and an imaginary column."""
    vectors = packed.astype(complex)
    first = np.flatnonzero(imaginary_parts > 0)
    vectors[:, first] += 1j * packed[:, first + 1]
    vectors[:, first + 1] = vectors[:, first].conj()
    return vectors


def _geev(a: Array, *, compute_left: int, compute_right: int) -> Results:
    is_real = a.dtype.kind == "f"
    if not np.isfinite(a).all():
        return *[None] * (4 if is_real else 3), _NOT_FINITE
    wanted = compute_left == _VECTORS, compute_right == _VECTORS
    *values, left, right, info = _lapack("geev", a)(a, *wanted)
    vectors = [
        (_complex_eigenvectors(v, values[1]) if is_real else v) if want and not info else None
        for v, want in zip((left, right), wanted, strict=True)
    ]
    return *values, *vectors, info


def _gees(a: Array, *, mode: int, sort: int) -> Results:
    if sort != _NONE:
        raise ValueError("sorting the eigenvalues is not supported")
    gees = _lapack("gees", a)
    form, selected, *values, vectors, _, info = gees(lambda *_: 0, a, compute_v=mode == _VECTORS)
    return form, vectors if mode == _VECTORS else None, *values, selected, info


def _gehrd(a: Array, *, low: int, high: int) -> Results:
    if len(a) == 1:
        return (a,)
    return tuple(_lapack("gehrd", a)(a, lo=low - 1, hi=high - 1))


def _sytrd(a: Array, *, uplo: int) -> Results:
    if len(a) == 1:
        return a.real, a[0].real
    return tuple(_lapack("sytrd", a)(a, lower=uplo == _LOWER))


def _gtsv(below: Array, diagonal: Array, above: Array, b: Array) -> Results:
    """All three diagonals have n entries: `below[0]` and `above[-1]` are outside the matrix."""
    if len(b) == 1:
        singular = diagonal[0] == 0
        return below, diagonal, above, b if singular else b / diagonal, singular
    below, above = below.copy(), above.copy()
    below[1:], diagonal, above[:-1], x, info = _lapack("gtsv", b)(
        below[1:], diagonal, above[:-1], b
    )
    return below, diagonal, above, x, info


def _tridiagonal_solve_perturbed(below: Array, diagonal: Array, above: Array, b: Array) -> Results:
    """Elimination with scaled pivoting, then substitution that enlarges any pivot that would
    overflow, as LAPACK's xLAGTF and xLAGTS do."""
    n, x, limits = len(b), b.copy(), np.finfo(b.dtype)
    u = np.diag(diagonal) + np.diag(below[1:], -1) + np.diag(above[:-1], 1)
    for k in range(n - 1):
        pair = [k, k + 1]
        if u[k + 1, k] != 0:
            own, other = abs(u[pair, k]) / abs(u[pair]).sum(axis=1)
            if u[k, k] == 0 or other > own:
                u[pair], x[pair] = u[pair[::-1]], x[pair[::-1]]
            factor = u[k + 1, k] / u[k, k]
            u[k + 1] -= factor * u[k]
            u[k + 1, k] = 0
            x[k + 1] -= factor * x[k]
    for k in reversed(range(n)):
        pivot, row = u[k, k], x[k] - u[k, k + 1 : k + 3] @ x[k + 1 : k + 3]
        step = np.copysign(max(limits.eps * abs(u).max(), limits.tiny), pivot.real)
        while abs(pivot) < 1 and (pivot == 0 or abs(row).max() * limits.tiny > abs(pivot)):
            pivot, step = pivot + step, 2 * step
        x[k] = row / pivot
    return (x,)


def call(node: CustomCall, *operands: Array) -> Any:
    """Nothing has checked the call, so the routine's own errors mean that it does not fit."""
    try:
        return TARGETS[node.custom_call_target](node, list(operands))
    except (XlaError, MemoryError):
        raise
    except Exception as error:
        problem = f"does not fit its operands, results or attributes: {error}"
        raise ExecutionError(f'"{node.custom_call_target}" {problem}', node.location) from error


def _largest_integer(target: str, dims: tuple[int, ...], attributes: dict[str, int]) -> int:
    """A bound on the sizes and workspace lengths that SciPy's wrappers work out, unchecked."""
    m, n = dims[-2:]
    routine, k = target.removeprefix("lapack_")[1:].removesuffix("_ffi"), min(m, n)
    has_vectors = attributes.get("mode") != _NONE
    if routine in ("syevd", "heevd"):
        return 1 + 6 * n + 2 * n * n * has_vectors
    if routine in ("gesdd", "gesvd"):
        squares = 2 * m * n if routine == "gesvd" else (5 if target[7] in "cz" else 4) * k * k
        return max(m, n) + 14 * k + 1000 + squares * has_vectors
    if routine in ("geqrf", "geqp3", "ormqr", "unmqr"):  # Their blocks are 16 to 64 wide.
        side = m if attributes.get("left") == 0 else n
        return max(m, n, (side + 65) * (3 if k <= 16 else 66))
    return max(m, n)


def _run_batch(routine: Callable[..., Results], node: CustomCall, operands: list[Array]) -> Any:
    attributes = {
        name: int(value) for name, value in ffi_attributes.parse(node.backend_config).items()
    }
    matrices = max(reversed(operands), key=np.ndim)
    if _largest_integer(node.custom_call_target, matrices.shape, attributes) >= 2**31:
        problem = "the matrices are too large for LAPACK's 32-bit integers"
        raise ExecutionError(f'"{node.custom_call_target}": {problem}', node.location)
    results = [np.zeros(shape.dims, shape.element_type.dtype) for _, shape in node.shape.leaves()]
    for i in np.ndindex(matrices.shape[:-2]) if matrices.size else ():
        with np.errstate(all="ignore"):
            values = routine(*(operand[i] for operand in operands), **attributes)
        for result, value in zip(results, values, strict=False):
            if value is not None:
                result[i] = value
    return tuple(results) if node.shape.is_tuple else results[0]


def _csr_times_dense(node: CustomCall, operands: list[Array]) -> Array:
    values, row_starts, columns, dense = operands
    result = np.zeros(node.dims, values.dtype)
    for row in range(len(result)):
        entries = slice(row_starts[row], row_starts[row + 1])
        result[row] = values[entries] @ dense[columns[entries]]
    return result


_ROUTINES: list[tuple[str, str, Callable[..., Results]]] = [
    ("sdcz", "potrf", _potrf),
    ("sdcz", "getrf", _getrf),
    ("sdcz", "trsm", _trsm),
    ("sdcz", "geqrf", _geqrf),
    ("sdcz", "geqp3", _geqp3),
    ("sdcz", "gesdd", partial(_svd, "gesdd")),
    ("sdcz", "gesvd", partial(_svd, "gesvd")),
    ("sdcz", "geev", _geev),
    ("sdcz", "gees", _gees),
    ("sdcz", "gehrd", _gehrd),
    ("sdcz", "gtsv", _gtsv),
    ("sd", "orgqr", _orgqr),
    ("cz", "ungqr", _orgqr),
    ("sd", "ormqr", _ormqr),
    ("cz", "unmqr", _ormqr),
    ("sd", "syevd", _syevd),
    ("cz", "heevd", _syevd),
    ("sd", "sytrd", _sytrd),
    ("cz", "hetrd", _sytrd),
]

TARGETS: dict[str, Callable[[CustomCall, list[Array]], Any]] = {
    **{
        f"lapack_{prefix}{name}_ffi": partial(_run_batch, routine)
        for prefixes, name, routine in _ROUTINES
        for prefix in prefixes
    },
    "tridiagonal_solve_perturbed_ffi": partial(_run_batch, _tridiagonal_solve_perturbed),
    "cpu_csr_sparse_dense_ffi": _csr_times_dense,
}
