"""Compiled code loads wherever the address space has room, and whenever Python still runs."""

import subprocess
import sys
import textwrap

import pytest

BUILD = """
import numpy as np, xla_py

def build(size, backend="cpu"):
    lines = [f"v0 = f32[{size}] parameter(0)"]
    lines += [f"v{i + 1} = {('sine', 'tanh')[i % 2]}(v{i})" for i in range(12)]
    executable = xla_py.compile("\\n".join(lines), backend)
    expected = x = np.full(size, 0.5, np.float32)
    for _ in range(6):
        expected = np.tanh(np.sin(expected))
    np.testing.assert_allclose(executable(x), expected, rtol=1e-5)
    return executable
"""


def run(program):
    command = [sys.executable, "-c", BUILD + textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.unsanitized
@pytest.mark.parametrize("backend", ["cpu", "cuda-sim"])
def test_free_pages_that_are_gigabytes_apart(backend):
    program = f"""
        import mmap
        build(5, "{backend}")
        reserve = lambda size: mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0)
        held = [reserve(1 << 12) for _ in range(8000)]
        held += [reserve(1 << 26) for _ in range(64)]
        for size in range(100, 104):
            held.pop(size).close()  # Room for a page of constants, but not for the code.
            held.append(build(size, "{backend}"))
        print("done")
    """
    assert run(program) == ["done"]


def test_compiling_after_the_main_thread_has_ended():
    program = """
        import atexit, threading
        xla_py.set_num_threads(2)

        def late():
            threading.main_thread().join()
            print(build(100).backend)

        threading.Thread(target=late).start()
        atexit.register(lambda: print(build(200).backend))
    """
    assert run(program) == ["cpu", "cpu"]
