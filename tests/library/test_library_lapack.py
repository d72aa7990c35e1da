"""The native handlers of JAX's linear-algebra targets, against the interpreter's definitions."""

import itertools

import numpy as np
import pytest

from xla_py.backends.binding import bind_custom_call
from xla_py.backends.cpu import current_cpu
from xla_py.backends.interpreter.lapack import TARGETS
from xla_py.errors import ExecutionError
from xla_py.hlo import ops
from xla_py.hlo.attributes import OperandAlias
from xla_py.hlo.shape import Shape
from xla_py.runtime import custom_calls
from xla_py.runtime.library import prepare

pytestmark = pytest.mark.filterwarnings("error")
each_type = pytest.mark.parametrize("dtype", [*map(np.dtype, "fdFD")], ids=str)

# Alone and small, in vector lanes with a part-filled last tile, and in LAPACK.
BATCHES = [((), 1), ((2,), 5), ((3, 7), 3), ((18,), 13), ((2,), 40)]


def random(dtype, *dims):
    re, im = np.random.default_rng(dims).standard_normal((2, *dims))
    return (re + 1j * im if dtype.kind == "c" else re).astype(dtype)


def positive_definite(dtype, batch, n):
    a = random(dtype, *batch, n, n)
    return a @ a.conj().mT / n + np.eye(n, dtype=dtype)


def info(batch):
    return np.zeros(batch, np.int32)


def node_of(name, operands, results, alias=None, **attributes):
    """The call as JAX writes it. `results` are arrays with the results' shapes."""
    dtype, rank = operands[0].dtype, max(x.ndim for x in operands)

    def shape(x):
        is_matrix = x.ndim == rank and name.startswith(("lapack", "tri"))
        order = (rank - 2, rank - 1, *reversed(range(rank - 2))) if is_matrix else None
        return Shape(x.dtype, x.shape, order)

    if not name.endswith("_ffi"):
        if dtype.kind == "c":
            name = {"or": "un", "sy": "he"}.get(name[:2], name[:2]) + name[2:]
        name = f"lapack_{'sdcz'['fdFD'.index(dtype.char)]}{name}_ffi"
    config = (f"{k} = {ord(v) if isinstance(v, str) else v:d} : ui8" for k, v in attributes.items())
    prepare(name, current_cpu().vector_bytes)
    return ops.CustomCall(
        *(ops.Parameter(number=i, shape=shape(x)) for i, x in enumerate(operands)),
        shape=Shape.tuple_of(map(shape, results)),
        custom_call_target=name,
        api_version="API_VERSION_TYPED_FFI",
        operand_layout_constraints=tuple(map(shape, operands)),
        output_to_operand_aliasing=() if alias is None else (OperandAlias((0,), alias),),
        backend_config="{" + ", ".join(config) + "}",
    )


def check(name, operands, results, skip=(), **attributes):
    node = node_of(name, operands, results, **attributes)
    got = bind_custom_call(node).as_function()(*operands)
    expected = TARGETS[node.custom_call_target](node, operands)
    tolerance = 3000 * np.finfo(operands[0].dtype).eps
    for i, (x, y) in enumerate(zip(got, expected, strict=True)):
        if i not in skip:
            scale = np.abs(y[np.isfinite(y)]).max(initial=0) * (y.dtype.kind != "i")
            np.testing.assert_allclose(x, y, 0, tolerance * scale, err_msg=f"{node!r}, result {i}")
    return got


def test_both_backends_have_every_target():
    assert len(TARGETS) == 62
    assert set(TARGETS) <= set(custom_calls.target_names())


@each_type
@pytest.mark.parametrize(("batch", "n"), BATCHES)
def test_small_matrices_and_large(dtype, batch, n):
    a = positive_definite(dtype, batch, n)
    for uplo in "LU":
        check("potrf", [a], [a, info(batch)], alias=0, uplo=uplo)
    for side, uplo, trans, diag in itertools.product("LR", "LU", "NTC", "NU"):
        b = random(dtype, *batch, *((n, 2) if side == "L" else (2, n)))
        check("trsm", [a, b], [b], side=side, uplo=uplo, trans_x=trans, diag=diag)
    for m in (n, n + 2, max(n - 2, 1)):
        x, k = random(dtype, *batch, m, n), min(m, n)
        check("getrf", [x], [x, info((*batch, k)), info(batch)])
        packed, taus = check("geqrf", [x], [x, x[..., 0, :k]], alias=0)
        for count in (k, k // 2):
            check("orgqr", [packed[..., :k], taus[..., :count]], [x[..., :k]])


@each_type
@pytest.mark.parametrize("n", [4, 12, 40])
def test_small_matrices_fail_alone(dtype, n):
    a = positive_definite(dtype, (20,), n)
    a[5, 2, 2] = -1
    _, failed = check("potrf", [a], [a, info(20)], skip=[0], uplo="L")
    assert failed.tolist() == [3 * (i == 5) for i in range(20)]
    a[5, :, 1] = 0
    *_, failed = check("getrf", [a], [a, info((20, n)), info(20)])
    assert failed.tolist() == [2 * (i == 5) for i in range(20)]


@each_type
@pytest.mark.parametrize("exponent", [-0.9, 0.9])
def test_qr_neither_overflows_nor_underflows(dtype, exponent):
    a = random(dtype, 4, 3) * np.finfo(dtype).max ** exponent
    check("geqrf", [a], [a, a[0]])


@each_type
@pytest.mark.parametrize(("m", "n"), [(1, 1), (6, 4), (4, 6)])
def test_rectangular_factorisations(dtype, m, n):
    a, k = random(dtype, 3, m, n), min(m, n)
    pinned = np.zeros((3, n), np.int32)
    pinned[1, -1] = pinned[2, 1::2] = 1
    packed, _, taus = check("geqp3", [a, pinned], [a, pinned, a[:, 0, :k]])
    for left, transpose in itertools.product([False, True], repeat=2):
        c = random(dtype, 3, *((m, 2) if left else (2, m)))
        check("ormqr", [packed, taus, c], [c], alias=2, left=left, transpose=transpose)
    finite = a.copy()
    a[1, 0, 0] = np.inf
    for name, mode in itertools.product(["gesdd", "gesvd"], "ASN"):
        u, vt = (
            random(dtype, 3, m, k if mode == "S" else m),
            random(dtype, 3, k if mode == "S" else n, n),
        )
        results = [a, a.real[:, 0, :k], u, vt, info(3)]
        check(name, [finite], results, skip=[0, 2, 3] if mode == "N" else [0], mode=mode)
        *_, failed = check(name, [a], results, skip=range(4), mode=mode)
        assert failed.tolist() == [0, -4, 0]


@each_type
@pytest.mark.parametrize("n", [1, 6])
def test_eigenproblems(dtype, n):
    a, hermitian = random(dtype, 3, n, n), positive_definite(dtype, (3,), n)
    row, short = a[:, 0], a[:, 0, 1:]
    values = [row] * (1 if dtype.kind == "c" else 2)
    for uplo in "LU":
        check("syevd", [hermitian], [a, row.real, info(3)], mode="V", uplo=uplo)
        check("sytrd", [hermitian], [a, row.real, short.real, short, info(3)], uplo=uplo)
    check("gehrd", [a], [a, short, info(3)], low=1, high=n)
    for mode in "VN":
        check("gees", [a], [a, a, *values, info(3), info(3)], mode=mode, sort="N")
    a[1, 0, 0] = np.nan
    vectors = a.astype(np.result_type(dtype, np.complex64))
    for left, right in ("VV", "NV", "VN"):
        results = [*values, vectors, vectors, info(3)]
        check("geev", [a], results, compute_left=left, compute_right=right)


@each_type
@pytest.mark.parametrize("n", [1, 2, 9])
def test_tridiagonal_solves(dtype, n):
    below, diagonal, above = random(dtype, 3, 4, n)
    operands = [below, diagonal, above, b := random(dtype, 4, n, 2)]
    check("gtsv", operands, [*operands, info(4)])
    check("tridiagonal_solve_perturbed_ffi", operands, [b])
    below[2] = diagonal[2, 0] = 0
    *_, failed = check("gtsv", operands, [*operands, info(4)], skip=range(4))
    assert failed.tolist() == [0, 0, 1, 0]
    (x,) = check("tridiagonal_solve_perturbed_ffi", operands, [b])
    assert np.isfinite(x).all()


@each_type
def test_sparse_product(dtype):
    starts, columns = np.int32([0, 2, 2, 5]), np.int32([0, 3, 1, 2, 3])
    for dense in (random(dtype, 4), random(dtype, 4, 6)):
        operands = [random(dtype, 5), starts, columns, dense]
        node = node_of("cpu_csr_sparse_dense_ffi", operands, [dense[:3]])
        node.shape = node.shape.elements[0]
        got = bind_custom_call(node).as_function()(*operands)
        np.testing.assert_allclose(got, TARGETS[node.custom_call_target](node, operands), 1e-5)


@pytest.mark.parametrize("dims", [(0, 3, 3), (2, 0, 0)])
def test_empty_operands(dims, capfd):
    a, failed = np.zeros(dims), info(dims[0])
    check("potrf", [a], [a, failed], uplo="L")
    check("getrf", [a], [a, info(dims[:2]), failed])
    check("syevd", [a], [a, a.sum(-1), failed], mode="V", uplo="L")
    check("gesdd", [a], [a, a.sum(-1), a, a, failed], mode="A")
    check("trsm", [a, a], [a], side="L", uplo="L", trans_x="N", diag="N")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("dims", "result", "uplo", "message"),
    [
        ((3, 4), np.zeros((3, 4)), "L", "must be square"),
        ((3, 3), np.zeros((2, 2)), "L", "result 0 has 4 elements, but needs 9"),
        ((3, 3), np.zeros((3, 3), np.float32), "L", "result 0 has the wrong element type"),
        ((3, 3), np.zeros((3, 3)), "X", "uplo must be the code of one of the letters LU"),
    ],
)
def test_bad_calls_are_errors(dims, result, uplo, message):
    node = node_of("potrf", [np.zeros(dims)], [result, info(())], uplo=uplo)
    with pytest.raises(ExecutionError, match=message):
        bind_custom_call(node).as_function()(np.zeros(dims))
