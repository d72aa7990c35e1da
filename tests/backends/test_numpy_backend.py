"""The example backend works wherever ours do."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import xla_py
from xla_py.cli import main
from xla_py.testing import assert_equal, assert_near

EXAMPLE = Path(__file__).parents[2] / "examples" / "numpy_backend.py"

LAYER = """
HloModule layer
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
squash { a = f32[4,5] parameter(0)  ROOT b = f32[4,5] tanh(a) }
ENTRY main {
  x = f32[4,3] parameter(0)
  w = f32[5,3] parameter(1)
  p = f32[4,5] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  h = f32[4,5] call(p), to_apply=squash
  e = f32[4,5] exponential(h)
  zero = f32[] constant(0)
  total = f32[4] reduce(e, zero), dimensions={1}, to_apply=sum
  wide = f32[4,5] broadcast(total), dimensions={0}
  y = f32[4,5] divide(e, wide)
  floor = f32[4] constant({-inf, 6, 7, inf})
  m = f32[4] maximum(total, floor)
  t = f32[3,4] transpose(x), dimensions={1,0}
  ROOT r = (f32[4,5]{0,1}, f32[4], f32[3,4]) tuple(y, m, t)
}"""
ARGUMENTS = [np.random.default_rng(0).standard_normal((n, 3), np.float32) for n in (4, 5)]


@pytest.fixture
def registered():
    runpy.run_path(str(EXAMPLE))


def command(name, *words, plugin=EXAMPLE, text=LAYER):
    # The backend is named before the plugin that registers it.
    words = [name, "-", "--backend", "numpy", *words, "--plugin", str(plugin)]
    return CliRunner().invoke(main, words, input=text, catch_exceptions=False)


def test_it_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 100


def test_results_are_right_laid_out_and_the_callers_own(registered):
    exe = xla_py.compile(LAYER, "numpy", donate=[1])
    results = exe(*ARGUMENTS)
    assert exe.backend == "numpy"
    assert_near(results, xla_py.compile(LAYER, "interpreter")(*ARGUMENTS), rtol=1e-5)
    assert results[0].flags.f_contiguous and results[2].flags.c_contiguous
    x = np.ones(3, np.float32)
    assert not np.shares_memory(xla_py.compile("x = f32[3] parameter(0)", "numpy")(x), x)
    with pytest.raises(xla_py.ArgumentError, match=r"parameter 1 \(w\) must be f32\[5,3\]"):
        exe(ARGUMENTS[0], ARGUMENTS[0])


def test_a_client_runs_it(registered):
    client = xla_py.Client("numpy", device_count=2)
    x = client.transfer_to_device(np.float32([[1, 2], [3, 4]]), client.devices[1])
    y = client.execute("x = f32[2,2] parameter(0)  y = add(x, x)", [x], result_layout=(0, 1))
    assert (str(y.device), y.shape.minor_to_major) == ("cpu:1", (0, 1))
    assert_equal(y.value, np.float32([[2, 4], [6, 8]]))


def test_dynamic_sizes_are_padded_for_it(registered):
    exe = xla_py.compile("x = f32[<=8] parameter(0)  y = negate(x)", "numpy")
    assert_equal(exe(np.float32([1, 2, 3])), np.float32([-1, -2, -3]))


def test_what_it_lacks_is_named(registered):
    with pytest.raises(xla_py.UnsupportedError, match="sine y: the numpy backend cannot"):
        xla_py.compile("x = f32[2] parameter(0)  y = sine(x)", "numpy")
    with pytest.raises(xla_py.UnsupportedError, match="call h: the numpy backend cannot"):
        xla_py.compile(LAYER, "numpy", pipeline=[])
    with pytest.raises(xla_py.UnsupportedError, match="'numpy' has no collectives"):
        xla_py.compile_replicated(LAYER, "numpy", replicas=2)


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        (["run"], 0, "result.1: f32[4] = ["),
        (["opt"], 0, "tanh("),
        (["opt", "--emit", "source"], 0, "np.tensordot("),
        (["graph", "--after", "inline-calls"], 0, "after inline-calls"),
        (["check"], 0, "numpy: agrees"),
        (["opt", "--emit", "llvm"], 2, "numpy has no stage 'llvm'. It has hlo, source."),
        (["memory"], 1, "'numpy' plans no memory"),
        (["graph", "--time"], 1, "'numpy' cannot time its kernels"),
        (["run", "--backend", "numby"], 1, "no backend 'numby'"),
    ],
)
def test_commands(words, status, expected):
    result = command(*words)
    assert result.exit_code == status and expected in result.output, result.output


def test_bench():
    assert json.loads(command("bench", "--seconds=0", "--json").stdout)["backend"] == "numpy"


def test_check_finds_a_fault_in_its_code_generation(tmp_path):
    broken = tmp_path / "broken.py"
    broken.write_text(EXAMPLE.read_text().replace('"tanh": "tanh"', '"tanh": "sin"'))
    result = command("check", "--json", "-o", str(tmp_path / "repro"), plugin=broken)
    (verdict,) = json.loads(result.stdout)["verdicts"]
    assert verdict["stage"]["name"] == "code generation"
    assert "tanh" in (tmp_path / "repro" / "numpy.hlo").read_text()
    assert "dot" not in (tmp_path / "repro" / "numpy.hlo").read_text()
