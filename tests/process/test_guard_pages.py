"""No kernel reads or writes past an end of an argument, a result or the scratch.

Each lies against a page that it is fatal to touch: first the one after it, then the one before.
"""

import ctypes
import faulthandler
import os
import random
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from fuzz_cases import STEPS, build, recipe_of
from fuzz_judge import fenced
from llvmlite.binding import get_host_cpu_features
from process_modules import LESS, exit_code, fork

import xla_py
from xla_py.debugging.cases import leaves
from xla_py.runtime import _native

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

SEED = int(os.environ.get("XLA_PY_FUZZ_SEED", "0"))
PYTHON_TARGETS = ("fuzz_flip_each", "fuzz_record")  # The fenced host is plain C, so it has none.


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    library, include = tmp_path_factory.mktemp("host") / "host.so", Path(xla_py.get_include())
    flags = [
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-I",
        include,
        "-I",
        Path(__file__).parents[2] / "csrc",
    ]
    source = Path(__file__).with_name("fenced_host.cc")
    subprocess.run(["c++", *flags, source, "-o", library], check=True)
    run = ctypes.CDLL(library).run
    run.argtypes = [*[ctypes.c_void_p] * 5, ctypes.c_int]
    return run


@pytest.fixture(params=["native", "haswell"])
def _each_target(request, monkeypatch):
    if request.param == "haswell":
        if not get_host_cpu_features().get("avx2"):
            pytest.skip("this CPU lacks AVX2")
        monkeypatch.setenv("XLA_PY_CPU_TARGET", "haswell")


def table(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def run_fenced(host, module, arguments, scratch_shortfall=0):
    """The results must also have the bits of an ordinary call's."""
    executable = xla_py.compile(module)
    expected, (parameters, result) = leaves(executable(*arguments)), executable.signature
    scratch_bytes = -(-executable.memory.temp_bytes // 64) * 64 - scratch_shortfall
    scratch_shape = xla_py.Shape(np.uint8, (scratch_bytes,))
    for at_end in (True, False):
        given = [fenced(*pair, at_end) for pair in zip(arguments, parameters, strict=True)]
        results = [
            fenced(np.zeros_like(array), shape, at_end)
            for array, (_, shape) in zip(expected, result.leaves(), strict=True)
        ]
        scratch = fenced(np.full(scratch_bytes, 0xA5, np.uint8), scratch_shape, at_end)
        code, workers = _native.parts_of(executable).code, xla_py.get_num_threads()
        buffers = table(given), table(results), scratch.ctypes.data
        assert host(_native.SERVICES, code, *buffers, workers) == 0
        assert [x.tobytes() for x in results] == [x.tobytes() for x in expected]


def assert_all_stay_inside(host, cases, folder):
    last = folder / "last.hlo"

    def in_child():
        for module, arguments in cases:
            last.write_text(str(module))
            run_fenced(host, module, arguments)

    assert exit_code(fork(in_child)) == 0, last.read_text()


def fuzzed(count):
    rng = random.Random(f"{SEED} {count}")
    for number in range(count):
        steps = rng.choices(list(STEPS), list(STEPS.values()), k=rng.randint(1, 5))
        scale = "large" if number % 12 == 11 else rng.choice(["tiny", "awkward", "awkward"])
        case = build(recipe_of(scale, [step.__name__ for step in steps], rng.random()))
        if not any(target in str(case.module) for target in PYTHON_TARGETS):
            yield case.module, case.arguments


@pytest.mark.usefixtures("_each_target")
@pytest.mark.parametrize("count", [16, pytest.param(300, marks=pytest.mark.slow)])
def test_fuzzed_modules(host, count, tmp_path):
    assert_all_stay_inside(host, fuzzed(count), tmp_path)


def library_calls(n):
    """One module with many results. Its calls read parameters and write results directly."""
    square, rows = f"f32[{min(n, 70)},{min(n, 70)}]", f"f32[3,{n}]"
    pair_less = LESS.replace("less {", "pair_less {").replace(
        "ROOT", "i = s32[] parameter(2)\nj = s32[] parameter(3)\nROOT"
    )
    module = xla_py.parse_hlo(f"""{LESS}{pair_less}
    ENTRY main {{
      x = {rows} parameter(0)
      tags = s32[3,{n}] parameter(1)
      a = {square} parameter(2)
      along = {rows} sort(x), dimensions={{1}}, to_apply=less
      across = {rows} sort(x), dimensions={{0}}, to_apply=less
      pairs = ({rows}, s32[3,{n}]) sort(x, tags), dimensions={{1}}, to_apply=pair_less
      best = (f32[3,1], s32[3,1]) topk(x), k=1
      half = c64[3,{n // 2 + 1}] fft(x), fft_type=RFFT, fft_length={{{n}}}
      back = {rows} fft(half), fft_type=IRFFT, fft_length={{{n}}}
      plane = c64[3,{n // 2 + 1}] fft(x), fft_type=RFFT, fft_length={{3,{n}}}
      root = {square} cholesky(a), lower=true
      solved = {square} triangular-solve(a, a), left_side=true, lower=true, transpose_a=NO_TRANSPOSE
      ROOT all = tuple(along, across, pairs, best, back, plane, root, solved)
    }}""")
    rng, side = np.random.default_rng(n), min(n, 70)
    x, tags = rng.random((3, n), np.float32), np.arange(3 * n, dtype=np.int32).reshape(3, n)
    return module, [x, tags, np.eye(side, dtype=np.float32) * side + 1]


@pytest.mark.usefixtures("_each_target")
@pytest.mark.parametrize(
    "sizes", [(7, 4099), pytest.param((1, 2, 15, 17, 33, 64, 257, 70_001), marks=pytest.mark.slow)]
)
def test_library_calls(host, sizes, tmp_path):
    assert_all_stay_inside(host, map(library_calls, sizes), tmp_path)


@pytest.mark.unsanitized
def test_the_pages_are_fatal(host):
    text = f"""{LESS} ENTRY main {{
      x = f32[4096] parameter(0)
      sorted = f32[4096] sort(x), dimensions={{0}}, to_apply=less
      ROOT y = f32[] dot(x, sorted), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
    }}"""

    def in_child():
        faulthandler.disable()
        run_fenced(host, text, [np.ones(4096, np.float32)], scratch_shortfall=2048)

    assert exit_code(fork(in_child)) == -signal.SIGSEGV
