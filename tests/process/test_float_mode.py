"""The caller's floating-point mode changes no answer, and is left as it was."""

import ctypes
import platform
import struct
from contextlib import contextmanager

import numpy as np
import pytest
from process_modules import exit_code, fork, uses_the_pool

import xla_py

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="knows x86's fenv_t"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]

FENV = struct.Struct("H26xI")
"""The x87 control word, and MXCSR."""
SSE_STATUS = 0x3F
MODES = {
    "flush subnormals, as -ffast-math libraries do": (0x37F, 0x9FC0),
    "round down": (0x77F, 0x3F80),
    "single precision in the x87": (0x07F, 0x1F80),
}
SIZE = 1 << 17
TEXT = f"""
    x = f32[{SIZE}] parameter(0)
    tiny = f32[] constant(1e-38)
    tenth = f32[] constant(0.1)
    folded = f32[] multiply(tiny, tenth)
    factor = f32[{SIZE}] broadcast(folded), dimensions={{}}
    y = f32[{SIZE}] multiply(x, factor)
    part = f32[1000] slice(x), slice={{[0:1000]}}
    wide = c128[1000] convert(part)
    spectrum = c128[1000] fft(wide), fft_type=FFT, fft_length={{1000}}
    ROOT results = (f32[{SIZE}], c128[1000]) tuple(y, spectrum)"""
X = np.linspace(1, 9, SIZE, dtype=np.float32)

libm = ctypes.CDLL("libm.so.6")


def environment():
    state = ctypes.create_string_buffer(FENV.size)
    libm.fegetenv(state)
    return state


@contextmanager
def float_mode(x87, sse):
    before, changed = environment(), environment()
    struct.pack_into("H", changed, 0, x87)
    struct.pack_into("I", changed, FENV.size - 4, sse)
    libm.fesetenv(changed)
    try:
        yield
        x87_after, sse_after = FENV.unpack(environment())
    finally:
        libm.fesetenv(before)
    assert (x87_after, sse_after & ~SSE_STATUS) == (x87, sse)


@pytest.mark.parametrize("mode", MODES)
def test_parsing_compiling_and_calling(backend, mode):
    expected = xla_py.compile(TEXT, backend)(X)
    assert uses_the_pool(TEXT)
    assert 0 < expected[0][0] < np.finfo(np.float32).smallest_normal

    def in_child():  # Its workers start in that mode too.
        with float_mode(*MODES[mode]):
            results = xla_py.compile(xla_py.parse_hlo(TEXT), backend)(X)
        assert [x.tobytes() for x in results] == [x.tobytes() for x in expected]

    assert exit_code(fork(in_child)) == 0


def test_a_caller_that_traps(backend):
    text = f"x = f32[{SIZE}] parameter(0)\ny = f32[{SIZE}] divide(x, x)"
    executable, zeros = xla_py.compile(text, backend), np.zeros(SIZE, np.float32)

    def in_child():
        with float_mode(0x37A, 0x1D00):  # On invalid operations, and on division by zero.
            result = executable(zeros)
        assert np.isnan(result).all()

    assert exit_code(fork(in_child)) == 0
