import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from llvmlite.binding import ffi
from process_modules import exit_code, fork, loop, plus, run_python, uses_the_pool

import xla_py
from xla_py.backends import cpu

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

LARGE = 1 << 18
"""Enough for the pool, and for the allocator's mappings."""


def check_plus(executable, number, size):
    x = np.arange(size, dtype=np.float32)
    assert np.array_equal(executable(x), x + number)


def compile_and_run():
    check_plus(xla_py.compile(plus(7, LARGE)), 7, LARGE)
    assert gc.isenabled()


@contextmanager
def beside(work):
    """Repeats `work` on another thread."""
    done = threading.Event()

    def repeat():
        while not done.is_set():
            work()

    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            yield
        finally:
            done.set()
        repeating.result()


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_eight_threads_compile_and_call_one_executable_and_many(backend, eager_switching):
    # Its state, its scratch, the pool and a library call's cached plan are all shared.
    step = f"""
      c = c64[{LARGE // 4}] convert(x)
      f = c64[{LARGE // 4}] fft(c), fft_type=FFT, fft_length={{{LARGE // 4}}}
      y = f32[{LARGE // 4}] real(f)"""
    text = loop(f"f32[{LARGE // 4}]", step)
    inputs = np.random.default_rng(0).random((8, LARGE // 4), np.float32)
    alone, shared = xla_py.compile(text, backend), xla_py.compile(text, backend)
    expected = [alone(np.uint32(4), x) for x in inputs]
    start = threading.Barrier(8)

    def work(thread):
        start.wait()
        for number in range(thread, 24, 8):
            assert np.array_equal(shared(np.uint32(4), inputs[thread]), expected[thread])
            check_plus(xla_py.compile(plus(number, LARGE), backend), number, LARGE)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert gc.isenabled()


def test_first_uses_may_race():
    run_python("""if True:
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, xla_py
        from process_modules import plus

        def work(n):
            backend = "cpu" if n % 2 else "interpreter"
            module = xla_py.parse_hlo(plus(n)) if n % 3 else plus(n)
            return xla_py.compile(module, backend)(np.zeros(3, np.float32))[0]

        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(work, range(8))) == list(range(8))""")


def test_threads_that_parse_leave_the_collector_on(eager_switching):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(xla_py.parse_hlo, ["x = f32[] parameter(0)"] * 2000))
    assert gc.isenabled()


def test_a_collector_that_was_off_stays_off():
    gc.disable()
    try:
        xla_py.compile(plus(1))
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_a_child_uses_its_parents_executable_and_compiles_its_own():
    inherited = xla_py.compile(plus(1, LARGE))
    check_plus(inherited, 1, LARGE)
    assert exit_code(fork(lambda: (check_plus(inherited, 1, LARGE), compile_and_run()))) == 0


def test_a_fork_while_another_thread_has_the_pool_and_the_allocator():
    assert uses_the_pool(plus(1, LARGE))
    executable = xla_py.compile(plus(1, LARGE))
    x = np.zeros(LARGE, np.float32)
    with beside(lambda: executable(x)):
        for _ in range(10):
            assert exit_code(fork(lambda: check_plus(executable, 1, LARGE))) == 0


def test_a_fork_while_another_thread_is_in_a_pass():
    """The lock stands for any that a compile holds, such as that of a module being imported."""
    lock, inside = threading.Lock(), threading.Event()

    def slow_pass(module):
        with lock:
            inside.set()
            time.sleep(0.1)
        return False

    def work():
        xla_py.compile(plus(1), pipeline=[slow_pass, *cpu.PIPELINE])

    with beside(work):
        inside.wait()
        assert exit_code(fork(lambda: (work(), compile_and_run()))) == 0


def test_a_fork_while_another_thread_is_in_llvm():
    compile_and_run()
    inside = threading.Event()

    def work():
        with ffi.lib._lock:
            inside.set()
            time.sleep(0.1)

    (thread := threading.Thread(target=work)).start()
    inside.wait()
    assert exit_code(fork(compile_and_run)) == 0
    thread.join()


def test_a_pass_may_fork():
    def forking_pass(module):
        assert exit_code(fork(lambda: check_plus(xla_py.compile(plus(2)), 2, 3))) == 0
        return False

    check_plus(xla_py.compile(plus(1), pipeline=[forking_pass, *cpu.PIPELINE]), 1, 3)


def test_a_child_forked_beside_a_loop_outlives_ctrl_c():
    """The parent's main thread was listening for Ctrl-C, and in the child it never stops."""
    doubling = xla_py.compile(loop("f32[]", "y = f32[] add(x, x)"))
    codes = []

    def in_child():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        assert doubling(np.uint32(4), np.float32(1)) == 4

    def fork_and_interrupt():
        codes.append(exit_code(fork(in_child)))
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, fork_and_interrupt).start()
            doubling(np.uint32(1), np.float32(1))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert codes == [0]


def test_an_idle_pool_uses_no_cpu():
    def in_child():  # It has no threads but ours.
        compile_and_run()
        assert len(os.listdir("/proc/self/task")) >= 3
        time.sleep(0.05)
        before = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - before < 0.01

    assert exit_code(fork(in_child)) == 0
