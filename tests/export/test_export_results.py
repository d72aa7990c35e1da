"""Exported code, called from C, against the JIT and the interpreter."""

import ctypes.util
import platform
import re

import numpy as np
import pytest
from export_checks import DRIVER, Program, assert_same_bits, flatten, needs, shell

import xla_py

pytestmark = needs("cc")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")

RNG = np.random.default_rng(0)
WEIGHTS = RNG.integers(-9, 9, (33, 40)).tolist()
NETWORK = f"""
add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }}
ENTRY main {{
  x = f16[350,33]{{0,1}} parameter(0)
  y = f32[350,33] convert(x)
  w = f32[33,40] constant({str(WEIGHTS).replace("[", "{").replace("]", "}")})
  d = f32[350,40] dot(y, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  t = f32[350,40] tanh(d)
  zero = f32[] constant(0)
  r = f32[350] reduce(t, zero), dimensions={{1}}, to_apply=add
  h = f16[350,40]{{0,1}} convert(d)
  k = token[] after-all()
  ROOT out = (f32[350], token[], f16[350,40]{{0,1}}) tuple(r, k, h)
}}"""
NETWORK_INPUT = RNG.normal(0, 0.05, (350, 33)).astype(np.float16)
KERNELS = """
x = f32[8,500] parameter(0)
top = (f32[8,9], s32[8,9]) topk(x), k=9, largest=true
f = c64[8,251] fft(x), fft_type=RFFT, fft_length={500}
out = ((f32[8,9], s32[8,9]), c64[8,251]) tuple(top, f)"""


@pytest.mark.parametrize("cpu", ["native", pytest.param("x86-64", marks=on_x86)])
def test_the_same_bits_as_the_jit_for_the_same_target(tmp_path, monkeypatch, cpu):
    """The x86-64 baseline has no instruction for FMA or for f16."""
    program = Program(NETWORK, tmp_path, cpu=cpu)
    monkeypatch.setenv("XLA_PY_CPU_TARGET", cpu)
    decisions = xla_py.backends.cpu.lower(xla_py.parse_hlo(NETWORK)).decisions()
    assert re.search(r"rows: \d+ blocks", decisions)  # Or else threads would play no part.
    for threads in (1, 3):
        got = program(NETWORK_INPUT, threads=threads)
        assert_same_bits(got, xla_py.compile(NETWORK)(NETWORK_INPUT))


def test_jaxs_math_calls_need_no_library(tmp_path):
    text = 'x = f32[3] parameter(0) y = f32[3] custom-call(x), custom_call_target="cpu_lgamma_ffi"'
    (got,) = Program(text, tmp_path, cpu="native")(np.float32([1, 4, -0.5]))
    np.testing.assert_allclose(got, np.log([1, 6, 2 * np.sqrt(np.pi)]), rtol=1e-6)


def test_library_kernels(tmp_path):
    x = RNG.normal(size=(8, 500)).astype(np.float32)
    program = Program(KERNELS, tmp_path, cpu="native")
    assert program.exported.libraries == ("-lm", "-pthread")
    assert_same_bits(program(x), xla_py.compile(KERNELS)(x))


@pytest.mark.skipif(not ctypes.util.find_library("lapack"), reason="needs liblapack-dev")
def test_lapack_is_named_and_linked(tmp_path):
    program = Program(
        "x = f64[300,300] parameter(0)\ny = f64[300,300] cholesky(x), lower=true", tmp_path
    )
    assert "-llapack" in program.exported.libraries
    x = np.cov(RNG.normal(size=(300, 900)))
    np.testing.assert_allclose(np.tril(program(x)[0]), np.linalg.cholesky(x), atol=1e-12)


@pytest.mark.skipif(not ctypes.util.find_library("lapack"), reason="needs liblapack-dev")
def test_blocked_decompositions_run_on_the_systems_lapack(tmp_path):
    typed = "operand_layout_constraints={c128[256,256]{0,1}}, api_version=API_VERSION_TYPED_FFI"
    matrix = "c128[256,256]{0,1}"
    text = f"""x = c128[256,256] parameter(0)
        e = ({matrix}, f64[256], s32[]) custom-call(x), custom_call_target="lapack_zheevd_ffi",
            {typed}, backend_config={{mode = 86 : ui8, uplo = 76 : ui8}}
        s = ({matrix}, f64[256], {matrix}, {matrix}, s32[]) custom-call(x),
            custom_call_target="lapack_zgesdd_ffi", {typed}, backend_config={{mode = 83 : ui8}}
        v = c128[256,256] get-tuple-element(e), index=0
        u = c128[256,256] get-tuple-element(s), index=2
        both = c128[512,256] concatenate(v, u), dimensions={{0}}"""
    x = RNG.normal(size=(256, 256, 2)) @ [1, 1j]
    np.testing.assert_allclose(Program(text, tmp_path)(x)[0], xla_py.compile(text)(x), atol=1e-9)


def call(exported, args, results):
    library = ctypes.CDLL(exported.folder / f"lib{exported.name}.so")
    tables = [(ctypes.c_void_p * len(x))(*(a.ctypes.data for a in x)) for x in (args, results)]
    assert library[f"{exported.name}_call"](*tables, None) == 0


def custom_call(target):
    return f"""
    x = f32[] parameter(0)
    y = f32[] custom-call(x), custom_call_target="{target}",
        api_version=API_VERSION_STATUS_RETURNING"""


def test_custom_targets_come_from_the_program(tmp_path):
    (tmp_path / "half.c").write_text("""
    #include "xla_py/custom_call.h"
    static void half(float* out, const float** in, XlaCustomCallStatus* status) {
      *out = *in[0] / 2;
      if (*out < 0) XlaCustomCallStatusSetFailure(status, "negative", 8);
    }
    XLA_CPU_REGISTER_CUSTOM_CALL_TARGET_WITH_SYM("my */ half", half);
    """)
    link = ["-I", xla_py.get_include(), tmp_path / "half.c"]
    program = Program(custom_call("my */ half"), tmp_path, link)
    assert program.exported.custom_targets == ("my */ half",)
    assert program(np.float32(3)) == [1.5]
    done = program.launch(np.float32(-1))
    assert (done.returncode, done.stderr) == (1, b'custom call "my */ half" failed: negative')

    shared = [*link, f"-L{tmp_path}/model", f"-Wl,-rpath,{tmp_path}/model", "-lmodel"]
    shell("cc", "-I", tmp_path / "model", DRIVER, *shared, "-o", program.path)
    assert program(np.float32(5)) == [2.5]

    done = Program(custom_call("other"), tmp_path, link).launch(np.float32(1))
    assert done.returncode == 1 and b'registers the custom-call target "other"' in done.stderr


def test_a_python_target_is_refused(tmp_path):
    xla_py.register_custom_call_target("only_in_python", lambda out, x: None)
    with pytest.raises(xla_py.UnsupportedError, match=r":3:.*is a Python function"):
        xla_py.export(custom_call("only_in_python"), tmp_path / "model")


def test_several_replicas_are_refused(tmp_path):
    text = "HloModule m, replica_count=2\nENTRY main { id = u32[] replica-id() }"
    with pytest.raises(xla_py.UnsupportedError, match="2 devices"):
        xla_py.export(text, tmp_path / "model")


def test_a_dynamic_array_is_followed_by_its_size(tmp_path):
    exported = xla_py.export("x = s32[<=4] parameter(0)\ny = s32[<=4] negate(x)", tmp_path / "m1")
    args = [np.array([1, 2, 3, 0], np.int32), np.array(3, np.int32)]
    y, size = results = [np.empty_like(array) for array in args]
    call(exported, args, results)
    assert y[:size].tolist() == [-1, -2, -3]


def test_a_jax_function(tmp_path):
    jax = pytest.importorskip("jax")
    w, x = np.arange(3000, dtype=np.float32), np.ones(3000, np.float32)

    def scale(unused, x):
        return x * w

    exported = xla_py.export(scale, tmp_path / "scale", (x, x))
    np.testing.assert_array_equal(jax.jit(scale, keep_unused=True)(x, x), w)
    y = np.empty_like(x)
    call(exported, [w, x], [y])
    np.testing.assert_array_equal(y, w)
    with pytest.raises(xla_py.UnsupportedError, match="calls back into Python"):
        xla_py.export(lambda x: jax.debug.print("{}", x), tmp_path / "prints", (x,))


@on_x86
@pytest.mark.unsanitized
@needs("qemu-x86_64")
def test_a_lesser_cpu_gets_an_error(tmp_path):
    program = Program(NETWORK, tmp_path)
    program.launcher = ["qemu-x86_64", "-cpu", "Nehalem"]
    done = program.launch(NETWORK_INPUT)
    assert done.returncode == 4
    assert b"exported for x86-64-v3, and this CPU lacks avx, avx2" in done.stderr


@pytest.mark.unsanitized
@needs("qemu-aarch64", "aarch64-linux-gnu-g++")
def test_aarch64(tmp_path):
    program = Program(NETWORK, tmp_path, arch="aarch64", cpu="neoverse-n1")
    sums, _, halves = flatten(xla_py.compile(NETWORK, "interpreter")(NETWORK_INPUT))
    got = program(NETWORK_INPUT)
    np.testing.assert_allclose(got[0], sums, atol=1e-4)
    np.testing.assert_allclose(got[2], halves, rtol=1e-3, atol=1e-5)

    program.launcher += ["-cpu", "cortex-a53"]
    done = program.launch(NETWORK_INPUT)
    assert done.returncode == 4 and b"lacks dotprod" in done.stderr
