"""Which library calls are left when the pipeline has run."""

import numpy as np
import pytest

import xla_py
from xla_py.backends import cpu
from xla_py.hlo import ops
from xla_py.passes.library.calls import attributes_of

EIGH = """(f64[5,3,3]{1,2,0}, f64[5,3], s32[5]) custom-call(a),
  custom_call_target="lapack_dsyevd_ffi", operand_layout_constraints={f64[5,3,3]{1,2,0}},
  output_to_operand_aliasing={{0}: (0, {})}, api_version=API_VERSION_TYPED_FFI,
  backend_config={mode = 86 : ui8, uplo = 76 : ui8}"""
SVD = """(f64[5,3,3]{1,2,0}, f64[5,3], f64[5,3,3]{1,2,0}, f64[5,3,3]{1,2,0}, s32[5]) custom-call(a),
  custom_call_target="lapack_dgesdd_ffi", operand_layout_constraints={f64[5,3,3]{1,2,0}},
  api_version=API_VERSION_TYPED_FFI, backend_config={mode = 83 : ui8}"""


def calls_of(body):
    """Also checks the values, which are the module's first result."""
    calls = []

    def look(module):
        calls.extend(n for c in module.computations for n in c if isinstance(n, ops.CustomCall))
        return False

    text = f"a = f64[5,3,3] parameter(0)\n{body}"
    a = np.random.default_rng(0).random((5, 3, 3)) + 4 * np.eye(3)
    got = xla_py.compile(text, pipeline=[*cpu.PIPELINE, look])(a)
    np.testing.assert_allclose(got[0], xla_py.compile(text, backend="interpreter")(a)[0], 1e-12)
    return calls


@pytest.mark.parametrize(
    "call",
    [
        EIGH,
        SVD,
        "f64[5,3,3] cholesky(a), lower=true",
        "f64[5,3,3] triangular-solve(a, a), left_side=true, lower=true, transpose_a=NO_TRANSPOSE",
    ],
    ids=["eigh", "svd", "cholesky", "triangular-solve"],
)
def test_identical_calls_run_once(call):
    first = "get-tuple-element(x), index=1" if call.startswith("(") else "copy(x)"
    assert len(calls_of(f"x = {call}\ny = {call}\nv = {first}\nROOT r = tuple(v, x, y)")) == 1


@pytest.mark.parametrize(("call", "vectors", "mode"), [(EIGH, 0, "V"), (SVD, 3, "S")])
def test_vectors_are_computed_only_if_read(call, vectors, mode):
    def modes(results):
        body = f"""x = {call}\ny = {call}
            values = get-tuple-element(x), index=1
            vectors = get-tuple-element(y), index={vectors}
            ROOT r = tuple({results})"""
        return [chr(attributes_of(node)["mode"]) for node in calls_of(body)]

    assert modes("values") == ["N"]
    assert modes("values, vectors") == modes("values, y") == [mode]
