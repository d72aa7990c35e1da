import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xla_py
from xla_py import ArgumentError, UnsupportedError, VerificationError
from xla_py.hlo import ops

X = np.arange(6, dtype=np.float32).reshape(2, 3)
ADD = """
ENTRY add {
  x = f32[2,3] parameter(0)
  y = f32[2,3] parameter(1)
  ROOT sum = f32[2,3] add(x, y)
}"""
COUNT_TO = """
more {
  state = (u32[], u32[]) parameter(0)
  i = u32[] get-tuple-element(state), index=0
  n = u32[] get-tuple-element(state), index=1
  ROOT more = pred[] compare(i, n), direction=NE
}
step {
  state = (u32[], u32[]) parameter(0)
  i = u32[] get-tuple-element(state), index=0
  n = u32[] get-tuple-element(state), index=1
  two = u32[] constant(2)
  next = u32[] add(i, two)
  ROOT after = (u32[], u32[]) tuple(next, n)
}
ENTRY count {
  n = u32[] parameter(0)
  zero = u32[] constant(0)
  start = (u32[], u32[]) tuple(zero, n)
  ROOT end = (u32[], u32[]) while(start), condition=more, body=step
}"""


@pytest.fixture(params=["interpreter", "cpu"])
def backend(request):
    return request.param


def test_the_module_is_left_unchanged(backend):
    module = xla_py.parse_hlo(COUNT_TO)
    before = str(module)
    exe = xla_py.compile(module, backend)
    assert str(module) == before
    module.entry.root = module.entry.parameters[0]
    assert exe(np.uint32(6)) == (6, 6)
    assert gc.isenabled()


def test_a_module_is_verified(backend):
    module = xla_py.parse_hlo(ADD)
    module.entry.root = ops.Negate(module.entry.root, shape=xla_py.Shape("f32", (7,)))
    with pytest.raises(VerificationError, match="negate"):
        xla_py.compile(module, backend)
    assert gc.isenabled()


def test_arguments_are_checked_by_name(backend):
    exe = xla_py.compile(ADD, backend)
    with pytest.raises(ArgumentError, match=r"parameter 1 \(y\), a f32\[2,3\], is missing"):
        exe(X)
    with pytest.raises(ArgumentError, match=r"parameter 1 \(y\) must be f32\[2,3\].*float64"):
        exe(X, X.astype(float))
    with pytest.raises(ArgumentError, match=r"parameter 0 \(x\) must be f32\[2,3\].*\(3, 2\)"):
        exe(X.T, X)
    np.testing.assert_array_equal(exe(X.astype(">f4"), X[::-1]), X + X[::-1])


@pytest.mark.parametrize("parameter", ["{0,1}", "{1,0}"])
@pytest.mark.parametrize(("result", "strides"), [("{0,1}", (4, 8)), ("{1,0}", (12, 4))])
def test_strides_show_the_entry_layout(backend, parameter, result, strides):
    layout = f"(f32[2,3]{parameter}, f32[2,3]{{1,0}})->f32[2,3]{result}"
    exe = xla_py.compile(f"HloModule m, entry_computation_layout={{{layout}}}{ADD}", backend)
    total = exe(X, 10 * X)
    assert total.strides == strides
    np.testing.assert_array_equal(total, 11 * X)


def test_results_share_nothing(backend):
    text = """x = f32[2,3] parameter(0)
        c = f32[2] constant({1, 2})
        ROOT t = (f32[2,3], f32[2,3], f32[2]) tuple(x, x, c)"""
    exe = xla_py.compile(text, backend)
    first, second, constant = exe(X)
    assert not np.shares_memory(first, X) and not np.shares_memory(first, second)
    constant[:] = 0
    np.testing.assert_array_equal(exe(X)[2], [1, 2])


@pytest.mark.parametrize("kind", ["may-alias", "must-alias"])
def test_only_donation_lets_an_argument_be_overwritten(backend, kind):
    text = f"HloModule m, input_output_alias={{ {{}}: (0, {{}}, {kind}) }}{ADD}"
    x = X.copy()
    np.testing.assert_array_equal(xla_py.compile(text, backend)(x, X), 2 * X)
    np.testing.assert_array_equal(x, X)
    total = xla_py.compile(text, backend, donate=(0,))(x, X)
    np.testing.assert_array_equal(total, 2 * X)
    assert np.shares_memory(total, x) == (backend == "cpu")


def test_a_pipeline_of_ones_own(backend):
    def add_to_multiply(module):
        root = module.entry.root
        module.entry.replace(root, ops.Multiply(*root.operands))
        return True

    from xla_py.backends import cpu

    pipeline = [add_to_multiply, *(cpu.PIPELINE if backend == "cpu" else [])]
    np.testing.assert_array_equal(xla_py.compile(ADD, backend, pipeline=pipeline)(X, X), X * X)


def test_memory_is_reported():
    text = """x = f32[300,300] parameter(0)
        y = f32[300,300] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        ROOT z = f32[300,300] dot(y, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""
    memory = xla_py.compile(text).memory
    assert memory.argument_bytes == memory.result_bytes == 360_000 <= memory.temp_bytes


def test_threads_compile_and_call_at_once(backend):
    shared = xla_py.compile(COUNT_TO, backend)

    def work(n):
        return shared(np.uint32(2 * n))[0] + xla_py.compile(ADD, backend)(X, X)[0, 1]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(16))) == [2 * n + 2 for n in range(16)]
    assert gc.isenabled()


def test_ctrl_c_stops_an_endless_loop(backend):
    exe = xla_py.compile(COUNT_TO, backend)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            exe(np.uint32(1))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert exe(np.uint32(4)) == (4, 4)


def test_an_elided_constant_is_a_compile_error(backend):
    with pytest.raises(UnsupportedError, match="xla_dump_large_constants"):
        xla_py.compile("ROOT c = f32[20] constant({...})", backend)


def test_bad_requests():
    with pytest.raises(UnsupportedError, match="no backend 'tpu'"):
        xla_py.compile(ADD, "tpu")
    with pytest.raises(ArgumentError, match="cannot donate parameter 2"):
        xla_py.compile(ADD, donate=(2,))
    with pytest.raises(ArgumentError, match="expected a module or HLO text, but got a bytes"):
        xla_py.compile(ADD.encode())


def test_importing_loads_nothing_and_every_name_resolves():
    script = "import sys, xla_py; assert 'numpy' not in sys.modules; exec('from xla_py import *')"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_a_constant_keeps_its_value_when_its_array_changes(backend):
    array, builder = np.arange(1000, dtype=np.float32), xla_py.Builder("built")
    built = builder.build(builder.constant(xla_py.Literal(array)))
    direct = xla_py.Computation("direct", [ops.Constant(literal=xla_py.Literal(array))])
    executable = xla_py.compile(direct, backend)
    array[:] = -1
    assert executable()[7] == xla_py.compile(built, backend)()[7] == 7
