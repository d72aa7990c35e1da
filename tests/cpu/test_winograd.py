"""3 x 3 convolutions by Winograd's method: when it is chosen, its error, and NaN and infinity."""

from dataclasses import replace

import numpy as np
import pytest
from cpu_checks import module_of
from machines import AVX2, AVX512

import xla_py
from xla_py.backends import cpu
from xla_py.hlo import builder as b
from xla_py.passes.planning.plan import launches_in

BOUND = 2e-5
"""Of the largest sum of magnitudes in a tile; see docs/numerics.md."""

FORMS = {
    "same": ("[2,13,18,20]", "[3,3,20,70]", {"padding": "SAME"}),
    "valid": ("[1,10,10,32]", "[3,3,32,16]", {}),
    "cropped": ("[1,15,12,16]", "[3,3,16,16]", {"padding": [(2, -1), (-1, 3)]}),
    "features first": (
        "[2,24,9,11]",
        "[40,24,3,3]",
        {"padding": "SAME", "dim_labels": "bf01_oi01->bf01"},
    ),
    "filter's gradient": (
        "[3,9,14,20]",
        "[3,9,14,33]",
        {"padding": [(1, 1), (1, 1)], "dim_labels": "f01b_i01o->01bf"},
    ),
}


def convolution(lhs, rhs, attributes, type="f32"):
    return module_of(lambda x, w: b.convolution(x, w, **attributes), type + lhs, type + rhs)


def eager(side):
    """A machine that takes tiles of this side for any convolution."""
    transform = 0 if side == 4 else 1e6
    settings = {"winograd_overhead": 0, "winograd_margin": 1e-12, "winograd_transform": transform}
    return replace(cpu.current_cpu(), **settings)


def compiled(module, side):
    assert f"tiles of {side} x {side}" in chosen(module, eager(side))
    return xla_py.compile(module, machine=eager(side))


def chosen(module, machine):
    lines = cpu.lower(module.clone(), machine).decisions().splitlines()
    return "".join(line.split("rather")[0] for line in lines if "convolution:" in line)


def normal(module):
    rng = np.random.default_rng(0)
    return [rng.normal(size=p.dims).astype(p.element_type.dtype) for p in module.entry.parameters]


def exact(form, arguments):
    module = convolution(*FORMS[form], type="f64")
    return xla_py.compile(module, "interpreter")(*(x.astype(np.float64) for x in arguments))


@pytest.mark.usefixtures("any_target")
@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("form", FORMS)
def test_the_error_is_within_the_bound(form, side):
    module = convolution(*FORMS[form])
    exe, (x, w) = compiled(module, side), normal(module)
    for arguments in ((x, w), (abs(x) + 100, abs(w)), (x**9, w**5)):
        scale = exact(form, map(abs, arguments)).max()
        assert abs(exe(*arguments) - exact(form, arguments)).max() <= BOUND * scale


@pytest.mark.parametrize("form", FORMS)
def test_nan_and_infinity_reach_only_their_own_results(form):
    module = convolution(*FORMS[form])
    exe, rng = compiled(module, 4), np.random.default_rng(1)
    for special in (np.nan, np.inf, -np.inf):
        for place in (0, -1, *rng.integers(0, 1000, 3)):
            x, w = normal(module)
            x.flat[place] = special
            np.testing.assert_allclose(exe(x, w), exact(form, (x, w)), atol=1e-3)


def test_a_transform_that_overflows_does_not_show():
    module = convolution(*FORMS["valid"])
    x, w = normal(module)
    x, w = np.sign(x) * np.float32(3e38), w * np.float32(1e-30)
    np.testing.assert_allclose(compiled(module, 4)(x, w), exact("valid", (x, w)), atol=1e5)


def test_narrow_floats_round_once():
    module = convolution(*FORMS["same"], type="bf16")
    arguments = normal(module)
    result = compiled(module, 4)(*arguments).astype(np.float64)
    np.testing.assert_allclose(result, exact("same", arguments), rtol=2**-8, atol=1e-3)


LAYER = "[8,56,56,64]", "[3,3,64,64]"


@pytest.mark.parametrize("machine", [AVX2, AVX512], ids=["avx2", "avx512"])
def test_a_wide_layer_takes_large_tiles(machine):
    assert "tiles of 4 x 4" in chosen(convolution(*LAYER, {"padding": "SAME"}), machine)


@pytest.mark.parametrize(
    "module",
    [
        convolution(*LAYER, {"operand_precision": ("highest", "highest")}),
        convolution(*LAYER, {"strides": 2}),
        convolution(*LAYER, {}, type="f64"),
        convolution(*LAYER, {}, type="s32"),
        convolution("[8,224,224,3]", "[3,3,3,64]", {}),
        convolution("[1,512,512,1]", "[3,3,1,1]", {}),
    ],
)
def test_others_stay_direct(module):
    assert not chosen(module, AVX512)


def test_cores_share_the_transform_of_a_filter_with_one_panel():
    def convolve(x, w):
        return b.convolution(x, w, dim_labels="b01f_01io->b01f")

    lowered = cpu.lower(module_of(convolve, "f32[1,58,58,64]", "f32[3,3,64,64]"), AVX512)
    kernels = [launch.kernel for launch, _ in launches_in(lowered.plan.steps)]
    (transform,) = (kernel for kernel in kernels if kernel.shape.dims == (1, 6, 6, 64, 64))
    assert transform.blocks >= 4
