"""Each stored array reaches the parameter that was meant, as the type that was meant."""

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

from xla_py.cli import main
from xla_py.hlo.types import ElementType

ONE_BYTE = [
    t
    for t in ElementType
    if t not in (ElementType.TUPLE, ElementType.TOKEN)
    and t.dtype.isbuiltin == 2
    and t.dtype.itemsize == 1
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(text, words):
    command = f"run - --backend interpreter {words}"
    return CliRunner().invoke(main, command, input=text, catch_exceptions=False)


def received(names, *positional, **named):
    lines = [f"{name} = s32[] parameter({i})" for i, name in enumerate(names)]
    np.savez("a.npz", *map(np.int32, positional), **{k: np.int32(v) for k, v in named.items()})
    result = run("\n".join([*lines, f"t = tuple({', '.join(names)})"]), "a.npz")
    return result.stderr or [int(line.split()[-1]) for line in result.stdout.splitlines()]


def test_positional_names_go_by_their_numbers():
    assert received("xw", arr_1=1, arr_0=0) == [0, 1]
    in_text_order = dict(sorted((f"arr_{i}", i) for i in range(12)))
    assert received("abcdefghijkl", **in_text_order) == list(range(12))


def test_positional_arrays_fill_what_names_leave():
    assert received("xyz", 0, 2, y=1) == [0, 1, 2]


def test_a_name_needs_no_number_from_xla():
    assert received(["x.1", "w.1"], w=1, x=0) == [0, 1]
    assert received(["x.1", "x.2"], **{"x.2": 1, "x.1": 0}) == [0, 1]


def test_other_names_keep_the_stored_order_unless_they_suggest_another():
    assert received("xw", second=0, first=1) == [0, 1]
    assert received("xw", arg0=0, arg1=1) == [0, 1]
    assert "a.npz[arg1] is stored before arg0" in received("xw", arg1=1, arg0=0)
    assert "a.npz[weights] is stored before arr_0" in received("xw", 0, weights=1)


def widening(element_type):
    return f"x = {element_type}[2] parameter(0)  y = f32[2] convert(x)"


@pytest.mark.parametrize("own", ONE_BYTE, ids=str)
def test_a_one_byte_type_is_never_taken_for_another(own):
    x = np.array([1, 0]).astype(own.dtype)
    right = f"result: f32[2] = {x.astype(np.float32)}\n"
    np.save("plain.npy", x)
    np.save("named.npy", x.view([(x.dtype.name, "V1")]))
    run(f"x = {own}[2] parameter(0)", "named.npy -o result.npy")
    assert np.load("result.npy").view(own.dtype).tobytes() == x.tobytes()
    for words in ("named.npy", "result.npy", "plain.npy --raw-bytes"):
        assert run(widening(own), words).stdout == right
    other = ElementType.S4 if own is ElementType.F8E4M3FN else ElementType.F8E4M3FN
    assert f"holds {x.dtype.name}[2]" in run(widening(other), "result.npy --raw-bytes").stderr
    cause = "holds float8_e5m2" if own is ElementType.F8E5M2 else "bytes of no named type"
    assert cause in run(widening(other), "plain.npy").stderr


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_a_type_that_its_file_tells_needs_no_option(dtype):
    np.save("x.npy", np.array([1.5, -2], dtype))
    assert run(widening(ElementType.of(np.dtype(dtype))), "x.npy").stdout.endswith("[ 1.5 -2. ]\n")


def test_raw_bytes_must_fit_their_type():
    np.save("x.npy", np.ones(2, ml_dtypes.float8_e4m3fn))
    assert "more than 4 bits" in run(widening("s4"), "x.npy --raw-bytes").stderr
