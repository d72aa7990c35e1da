"""Ctrl-C stops every kind of endless loop within a second, and leaves the executable usable."""

import gc
import os
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from process_modules import LESS, adder, loop, uses_the_pool

import xla_py

ENDLESS, TWO_TRIPS, ONE = np.uint32(1), np.uint32(4), np.float32(1)
DOUBLE = "y = f32[] add(x, x)"

LOOPS = {
    "in registers": (loop("f32[]", DOUBLE), ONE),
    "on the pool": (
        loop("f32[500000]", "y = f32[500000] reverse(x), dimensions={0}"),
        np.arange(500000, dtype=np.float32),
    ),
    "in parts": (loop("f32[500000]", "y = f32[500000] add(x, x)"), np.ones(500000, np.float32)),
    "nested": (
        loop(
            "f32[]", "y = f32[] call(n, x), to_apply=inner", callees=loop("f32[]", DOUBLE, "inner")
        ),
        ONE,
    ),
    "around a library call": (
        loop("f32[5000]", "y = f32[5000] sort(x), dimensions={0}, to_apply=less", callees=LESS),
        np.arange(5000, 0, -1, np.float32),
    ),
    "around a Python target": (
        loop("f32[]", 'y = f32[] custom-call(x), custom_call_target="doubled"'),
        ONE,
    ),
}

xla_py.register_custom_call_target("doubled", lambda out, x: np.add(x, x, out=out))


@contextmanager
def interrupted():
    """The body must end in KeyboardInterrupt, and leave no thread running."""
    threads, sent = set(threading.enumerate()), []

    started, done = threading.Event(), threading.Event()

    def interrupt():  # Again and again, so that a lost one is a failure and not a hang.
        started.wait()
        while not done.wait(3 if sent else 0.05):
            sent.append(time.monotonic())
            os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()  # Python drops an interrupt that lands in a finalizer of earlier tests' garbage.
    try:
        with pytest.raises(KeyboardInterrupt), np.errstate(all="ignore"):
            threading.Thread(target=interrupt).start()
            started.set()
            yield
    finally:
        done.set()
        gc.enable()
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - sent[0] < 1
    while set(threading.enumerate()) - threads:
        assert time.monotonic() - sent[0] < 10, "a thread is still in the loop"
        time.sleep(0.005)


def test_only_two_kinds_are_on_the_pool():
    kinds = [kind for kind, (text, _) in LOOPS.items() if uses_the_pool(text)]
    assert kinds == ["on the pool", "in parts"]


@pytest.mark.parametrize("kind", LOOPS)
def test_a_call(kind, backend):
    text, x = LOOPS[kind]
    executable = xla_py.compile(text, backend)
    before = executable(TWO_TRIPS, x)
    with interrupted():
        executable(ENDLESS, x)
    assert np.array_equal(executable(TWO_TRIPS, x), before)


def test_one_trip_that_takes_minutes():
    step = """
      rows = f32[2000000,200000] iota(), iota_dimension=0
      columns = f32[2000000,200000] iota(), iota_dimension=1
      xs = f32[2000000,200000] broadcast(x), dimensions={0}
      product = f32[2000000,200000] multiply(rows, columns)
      angles = f32[2000000,200000] add(product, xs)
      waves = f32[2000000,200000] tanh(angles)
      zero = f32[] constant(0)
      y = f32[2000000] reduce(waves, zero), dimensions={1}, to_apply=adder"""
    executable = xla_py.compile(loop("f32[2000000]", step, callees=adder()))
    x = np.ones(2000000, np.float32)
    with interrupted():
        executable(ENDLESS, x)
    assert np.array_equal(executable(np.uint32(0), x), x)


def test_a_client(backend):
    client = xla_py.Client(backend, device_count=2)
    executable = client.compile(loop("f32[]", DOUBLE))
    with interrupted():
        client.execute(executable, [ENDLESS, ONE])
    with interrupted():
        client.execute_parallel([(executable, [ENDLESS, ONE], on) for on in client.devices])
    assert executable(TWO_TRIPS, ONE) == 4


@pytest.mark.parametrize("counts", [(ENDLESS, TWO_TRIPS), (TWO_TRIPS, ENDLESS)])
def test_any_one_replica(backend, counts):
    executable = xla_py.compile_replicated(loop("f32[]", DOUBLE), backend, replicas=2)
    with interrupted():
        executable.run([[count, ONE] for count in counts])
    assert executable.run([[TWO_TRIPS, ONE]] * 2) == [4, 4]
