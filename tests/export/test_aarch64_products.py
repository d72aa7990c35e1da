"""The specialised products, on emulated AArch64."""

import numpy as np
import pytest
from export_checks import Program, needs
from quantised_styles import STYLES, any_bits, integer_product, quantised

import xla_py
from xla_py.backends import cpu

pytestmark = [pytest.mark.unsanitized, needs("qemu-aarch64", "aarch64-linux-gnu-g++")]

CONVOLUTION = """
    x = f32[2,24,24,64] parameter(0)
    w = f32[3,3,64,64] parameter(1)
    y = f32[2,24,24,64] convolution(x, w), window={size=3x3 pad=1_1x1_1},
        dim_labels=b01f_01io->b01f"""

FILTER_GRADIENT = """
    x = f32[2,24,24,64] parameter(0)
    e = f32[2,24,24,64] parameter(1)
    g = f32[3,3,64,64] convolution(x, e), window={size=24x24 pad=1_1x1_1},
        dim_labels=f01b_i01o->01bf"""

GROUPED = """
    x = f32[70,40] parameter(0)  w = f32[4,40,36] parameter(1)
    sizes = s32[4] constant({33, 0, 1, 30})
    y = f32[70,36] ragged-dot(x, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1},
        lhs_ragged_dims={0}, rhs_group_dims={0}
    g = f32[4,40,36] ragged-dot(x, y, sizes), lhs_contracting_dims={0}, rhs_contracting_dims={0},
        lhs_ragged_dims={0}"""

NARROW = """
    x = f32[70,130] parameter(0)  w = f32[130,50] parameter(1)
    a = bf16[70,130] convert(x)  b = bf16[130,50] convert(w)
    y = f32[70,50] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""


def check(modules, folder, tolerance=0):
    """They share a library, since building one takes seconds."""
    calls, arguments = [], []
    builder = xla_py.Builder("all")
    for module in modules:
        parameters = [builder.parameter(p.shape) for p in module.entry.parameters]
        calls.append(xla_py.hlo.builder.call(module.entry, *parameters))
        arguments += any_bits(module)
    whole = builder.build(tuple(calls))
    results = Program(str(whole), folder, arch="aarch64", cpu="neoverse-n1")(*arguments)
    expected = xla_py.compile(whole, "interpreter")(*arguments)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance)


def test_quantised_products(tmp_path):
    modules = [quantised(style, rows) for style in STYLES for rows in (1, 5)]
    modules += [integer_product(("s8", "s8"), 4, transposed) for transposed in (False, True)]
    check(modules, tmp_path)


def test_grouped_and_bf16_products(tmp_path):
    check(map(xla_py.parse_hlo, (GROUPED, NARROW)), tmp_path)


@pytest.mark.parametrize("text", [CONVOLUTION, FILTER_GRADIENT], ids=["forwards", "gradient"])
def test_winograd(text, tmp_path):
    module = xla_py.parse_hlo(text)
    decisions = cpu.lower(module.clone(), cpu.cpu_named("neoverse-n1", "aarch64")).decisions()
    assert "convolution: Winograd" in decisions
    check([module], tmp_path, tolerance=2e-3)
