"""What newer versions of XLA write: `fma`, which rounds once, attributes and types."""

import numpy as np
import pytest

import xla_py

INF, NAN = np.inf, np.nan
CASES = {
    "f32": [
        (1 + 2.0**-12, 1 + 2.0**-12, -1, 2.0**-11 + 2.0**-24),
        (1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80, 1 + 2.0**-11 + 2.0**-23),  # Just past a tie.
        (2.0**127, 2, -(2.0**127), 2.0**127),
    ],
    "f64": [
        (1 + 2.0**-30, 1 + 2.0**-30, -1, 2.0**-29 + 2.0**-60),
        (1e300, 1e300, -INF, -INF),
        (1e300, -1e300, 1, -INF),
    ],
}
SPECIAL = [(INF, 0, 1, NAN), (-0.0, 1, -0.0, -0.0), (2, 3, -6, 0.0), (1, 1, NAN, NAN)]


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize("kind", CASES)
def test_fma(kind, backend):
    *operands, want = np.array(CASES[kind] + SPECIAL, f"float{kind[1:]}").T
    text = "".join(f"p{i} = {kind}[7] parameter({i})\n" for i in range(3))
    got = xla_py.compile(f"{text} r = {kind}[7] fma(p0, p1, p2)", backend)(*operands)
    assert list(map(repr, got)) == list(map(repr, want))


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
@pytest.mark.parametrize(("order", "want"), [("TOTAL", True), ("PARTIAL", False)])
def test_comparison_order(order, want, backend):
    text = "x = f32[2] parameter(0) y = f32[2] parameter(1) r = pred[2] compare(x, y)"
    less = xla_py.compile(f"{text}, direction=LT, order={order}", backend)
    assert less(np.float32([-0.0, INF]), np.float32([0, NAN])).tolist() == [want, want]


@pytest.mark.parametrize("stable", ["true", "false"])
def test_topk_may_say_whether_it_is_stable(stable):
    text = f"x = f32[4] parameter(0) r = (f32[2], s32[2]) topk(x), k=2, is_stable={stable}"
    assert xla_py.compile(text)(np.float32([1, 5, 5, 5]))[1].tolist() == [1, 2]


def test_stable_topk():
    top = xla_py.compile(
        "x = s32[3] parameter(0) r = (s32[2], s32[2]) topk(x), k=2, is_stable=true"
    )
    assert top(np.int32([1, 5, 5]))[1].tolist() == [1, 2]


@pytest.mark.parametrize("backend", ["interpreter", "cpu", "cuda-sim"])
@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("f6e2m3fn", [0.25, -2, 7.5]),
        ("f6e3m2fn", [0.3125, -2, 28]),
        ("f8e5m3fnu", [0.3125, NAN, NAN]),
    ],
)
def test_newer_floats(name, want, backend):
    text = f"x = f32[3] parameter(0) y = {name}[3] convert(x) z = f32[3] convert(y)"
    np.testing.assert_array_equal(xla_py.compile(text, backend)(np.float32([0.3, -2, 1e9])), want)


def test_six_bits_do_not_divide_a_byte():
    with pytest.raises(xla_py.VerificationError, match="the widths do not divide"):
        xla_py.parse_hlo("x = u8[3] parameter(0) y = f6e2m3fn[3,1] bitcast-convert(x)")
