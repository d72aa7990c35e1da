"""No size wraps on its way into LAPACK. An empty batch has the sizes without the memory."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
from scipy.linalg import cython_lapack
from test_library_lapack import node_of

from xla_py.backends.binding import bind_custom_call
from xla_py.backends.interpreter.lapack import call
from xla_py.errors import ExecutionError, UnsupportedError
from xla_py.runtime.library import lapack

V, N, S, L = b"VNSL"


def natively(node, *operands):
    lapack.prepare(node.custom_call_target)
    return bind_custom_call(node).as_function()(*operands)


def empty(dtype, *dims):
    return np.zeros((0, *dims), dtype)


def eigh(dtype, n, mode=V):
    a = empty(dtype, n, n)
    return "syevd", [a], [a, empty(a.real.dtype, n), empty("i")], {"mode": mode, "uplo": L}


def svd(name, dtype, m, n, mode=S):
    a, k = empty(dtype, m, n), min(m, n)
    results = [a, empty(a.real.dtype, k), empty(dtype, m, k), empty(dtype, k, n), empty("i")]
    return name, [a], results, {"mode": mode}


def qr(m, n):
    return "geqrf", [empty("f", m, n)], [empty("f", m, n), empty("f", min(m, n))], {}


def reflection(k, columns):
    c = empty("f", k, columns)
    return "ormqr", [empty("f", k, k), empty("f", k), c], [c], {"left": True, "transpose": False}


# Each is the largest of its kind that fits, or one well inside, and then one that does not.
LIMITS = {
    "real eigh": (eigh("f", 32766), eigh("f", 32767)),
    "complex eigh": (eigh("D", 32766), eigh("D", 32767)),
    "eigh past the second wrap": (eigh("d", 50_000, N), eigh("d", 50_000)),
    "real svd": (svd("gesdd", "d", 10**7, 23_000), svd("gesdd", "d", 23_200, 23_200)),
    "complex svd": (svd("gesdd", "F", 20_600, 20_600), svd("gesdd", "F", 20_800, 20_800)),
    "singular values": (svd("gesvd", "f", 10**8, 40, N), svd("gesvd", "f", 10**8, 40)),
    "wide qr": (qr(2, 10**8), qr(200, 10**8)),
    "tall qr": (qr(2**31 - 1, 200), qr(2**31, 2)),
    "reflections": (reflection(4, 10**8), reflection(40, 10**8)),
}


@pytest.mark.parametrize("run", [natively, call])
@pytest.mark.parametrize("name", LIMITS)
def test_a_size_that_would_wrap_is_refused(name, run):
    def attempt(routine, operands, results, attributes):
        return run(node_of(routine, operands, results, **attributes), *operands)

    fitting, too_large = LIMITS[name]
    attempt(*fitting)
    with pytest.raises(ExecutionError, match="too large for LAPACK's 32-bit integers"):
        attempt(*too_large)


@pytest.mark.slow
def test_a_row_whose_workspace_query_wraps_is_factored():
    a = np.ones((2, 70_000_000), np.float32, order="F")
    r, _ = natively(node_of("geqrf", [a], [a, np.zeros(2, np.float32)]), a)
    np.testing.assert_allclose(r[:, -1], [-np.sqrt(2), 0], atol=1e-6)


def test_a_scipy_with_wide_integers_is_refused(monkeypatch):
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    signature = b"void (char *, int64_t *, float *, int64_t *, int64_t *)"
    capsule = new(("PyCapsule_New", ctypes.pythonapi))(1, signature, None)
    monkeypatch.setitem(cython_lapack.__pyx_capi__, "spotrf", capsule)
    with pytest.raises(UnsupportedError, match="SciPy's has 64-bit ones"):
        lapack.prepare.__wrapped__("lapack_spotrf_ffi")


def test_a_library_that_writes_wide_integers_is_never_called():
    """This is all that an exported library can know. A process looks up a routine only once."""
    program = """if True:
        import ctypes, numpy as np, xla_py
        from xla_py.runtime.custom_calls import provide_symbol

        @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int64)] * 3)
        def version(major, minor, patch):
            major[0], minor[0], patch[0] = 3, 12, 0

        factor = xla_py.compile("a = f32[40,40] parameter(0)  l = cholesky(a)")
        provide_symbol("ilaver", version)
        factor(np.eye(40, dtype="f"))"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "this LAPACK has 64-bit integers" in done.stderr
