"""JAX's custom calls of `lgamma` and `digamma`, which we run as elementwise ops."""

import numpy as np
import pytest
from scipy import special

import xla_py
from xla_py.backends.cpu import PIPELINE
from xla_py.debugging import check
from xla_py.errors import VerificationError

BACKENDS = ["interpreter", "cpu", "cuda-sim"]
X = np.float32([0.5, 1, 4, 30, -2.5, 1e-3])


def call(name, shape, operands="x", platform="cpu"):
    return (
        f'{shape} custom-call({operands}), custom_call_target="{platform}_{name}_ffi", '
        "api_version=API_VERSION_TYPED_FFI, backend_config={}"
    )


BOTH = f"""
x = f32[6] parameter(0)
a = {call("lgamma", "f32[6]")}
b = {call("digamma", "f32[6]")}
ROOT c = multiply(a, b)"""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("platform", ["cpu", "cu"])
@pytest.mark.parametrize(("name", "exact"), [("lgamma", special.gammaln), ("digamma", special.psi)])
@pytest.mark.parametrize(("t", "tolerance"), [("f16", 1e-3), ("f32", 3e-7), ("f64", 1e-14)])
def test_values(t, tolerance, name, exact, platform, backend):
    x = X.astype(f"float{t[1:]}").reshape(2, 3)
    text = f"x = {t}[2,3] parameter(0) y = {call(name, f'{t}[2,3]', platform=platform)}"
    got = xla_py.compile(text, backend)(x)
    assert got.dtype == x.dtype
    np.testing.assert_allclose(got, exact(x.astype(float)), rtol=tolerance)


def test_they_fuse():
    module = xla_py.parse_hlo(BOTH)
    xla_py.passes.run(module, *PIPELINE)
    assert [node.opcode for node in module.entry] == ["parameter", "blocks"]


def test_the_text_keeps_the_calls():
    module = xla_py.parse_hlo(BOTH)
    xla_py.compile(module)
    assert 'custom_call_target="cpu_lgamma_ffi"' in str(module)


@pytest.mark.parametrize("backend", BACKENDS)
def test_in_a_combiner(backend):
    text = f"""
    f {{ a = f32[] parameter(0) x = f32[] parameter(1) y = {call("lgamma", "f32[]")} }}
    ENTRY e {{ x = f32[6] parameter(0) y = f32[6] map(x, x), dimensions={{0}}, to_apply=f }}"""
    np.testing.assert_allclose(xla_py.compile(text, backend)(X), special.gammaln(X), rtol=1e-6)


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
def test_a_dynamic_dimension(backend):
    run = xla_py.compile(f"x = f32[<=9] parameter(0) y = {call('lgamma', 'f32[<=9]')}", backend)
    np.testing.assert_allclose(run(X), special.gammaln(X), rtol=1e-6)


def test_check_allows_for_their_rounding():
    text = f"x = f64[500] parameter(0) y = {call('digamma', 'f64[500]')}"
    assert check(text, [np.linspace(-3.1, 3.2, 500)]).agree


@pytest.mark.parametrize(
    ("t", "result", "operands"),
    [("s32", "s32[6]", "x"), ("f32", "f32[7]", "x"), ("f32", "f64[6]", "x"), ("f32", "f32[6]", "")],
)
def test_a_wrong_signature_is_named(t, result, operands):
    with pytest.raises(VerificationError, match='"cpu_lgamma_ffi" takes floats, and gives the'):
        xla_py.parse_hlo(f"x = {t}[6] parameter(0) y = {call('lgamma', result, operands)}")
