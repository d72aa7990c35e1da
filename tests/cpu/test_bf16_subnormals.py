"""The bf16 dot instruction flushes subnormals, and products must not.

Few CPUs have it, so a stand-in with its documented arithmetic runs in its place.
"""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from cpu_checks import module_of

import xla_py
from xla_py.backends import cpu
from xla_py.hlo import builder as b
from xla_py.kernel.expr import Expr, Type, cast, primitive, select
from xla_py.kernel.llvm.expressions import Expressions

pytestmark = pytest.mark.usefixtures("any_target")

BF16 = ml_dtypes.bfloat16


@pytest.fixture(params=["stand-in", "real"])
def machine(request, monkeypatch):
    if request.param == "stand-in":
        stand_in(monkeypatch, lambda total: total)
    elif "avx512bf16" not in cpu.current_cpu().target.extensions:
        pytest.skip("this CPU lacks the instruction")
    return replace(cpu.current_cpu(), has_bf16_dot=True)


def stand_in(monkeypatch, finish):
    write = Expressions._write

    def flushed(x):
        return select(primitive("fabs", x) < 2.0**-126, x * 0, x)

    def writing(self, expr: Expr, args):
        if expr.op != "dot2":
            return write(self, expr, args)
        *pairs, total = expr.args
        for halves in ([x & 0xFFFF_0000 for x in pairs], [x << 16 for x in pairs]):
            factors = (flushed(cast("bitcast", half, Type.F32)) for half in halves)
            total = flushed(primitive("fma", *factors, flushed(total)))
        return self.value(finish(total))

    monkeypatch.setattr(Expressions, "_write", writing)


def product(x, y, machine):
    shapes = (f"bf16{list(array.shape)}" for array in (x, y))
    module = module_of(lambda x, y: b.dot(x, y, element_type="f32"), *shapes)
    assert "in pairs" in cpu.lower(module.clone(), machine).decisions()
    return xla_py.compile(module, machine=machine)(x.astype(BF16), y.astype(BF16))


@pytest.mark.parametrize(("left", "right"), [(-130, 100), (100, -133), (-70, -70), (-60, -60)])
def test_tiny_operands_and_tiny_totals(left, right, machine):
    x, y = np.full((50, 64), 2.0**left), np.full((64, 130), -(2.0**right))
    assert (product(x, y, machine) == x @ y).all()


@pytest.mark.parametrize("place", [(0, 0), (199, 74), (100, 1), (7, 73)])
def test_one_subnormal_anywhere(place, machine):
    x, y = np.zeros((200, 75)), np.full((75, 200), 2.0**60)
    x[place] = 2.0**-131
    assert (product(x, y, machine) == x @ y).all()
    assert (product(y.T, x.T, machine) == y.T @ x.T).all()


def test_normal_products_that_cancel_to_a_subnormal(machine):
    x, y = np.zeros((16, 16)), np.zeros((16, 16))
    x[:, :2], y[:2] = np.array([129, -130]) * 2.0**-67, np.array([[129], [128]]) * 2.0**-67
    assert (product(x, y, machine) == 2.0**-134).all()


def test_a_convolution(machine):
    def convolve(x, w):
        return b.convolution(x, w, padding="SAME", element_type="f32")

    module = module_of(convolve, "bf16[2,9,8,12]", "bf16[3,3,12,20]")
    x, w = np.zeros((2, 9, 8, 12), BF16), np.full((3, 3, 12, 20), 2.0**90, BF16)
    x[1, 8, 7, 11] = 2.0**-128
    expected = xla_py.compile(module, "interpreter")(x, w)
    assert expected.any()
    assert (xla_py.compile(module, machine=machine)(x, w) == expected).all()


def test_ordinary_data_keeps_the_instruction(monkeypatch):
    """Zeros, and numbers as small as a softmax gives, are no reason to leave it."""
    stand_in(monkeypatch, lambda total: total + np.nan)
    rng = np.random.default_rng(0)
    x, y = np.exp(-60 * rng.random((64, 64))), rng.standard_normal((64, 64)).clip(0)
    assert np.isnan(product(x, y, replace(cpu.current_cpu(), has_bf16_dot=True))).all()


def test_a_zen_4_has_both_versions():
    module = module_of(lambda x, y: b.dot(x, y, element_type="f32"), *["bf16[256,256]"] * 2)
    assembly = cpu.lower(module, cpu.cpu_named("znver4", "x86_64")).assembly()
    assert all(name in assembly for name in ("vdpbf16ps", "vpminsw", "vfmadd"))
