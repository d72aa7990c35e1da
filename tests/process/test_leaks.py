"""Memory stays flat. It is counted exactly, since the resident size hides small leaks."""

import ctypes
import functools
import gc
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from process_modules import loop, plus

import xla_py

pytestmark = pytest.mark.unsanitized


class MallInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


LRU_CACHE = type(functools.cache(int))
SIZES = 120
"""Of arrays. NumPy and malloc keep a few free blocks of each."""


class Usage(NamedTuple):
    heap_bytes: int
    objects: int
    code_mappings: int
    result_bytes: int


def usage():
    # A cache with a bound is no leak, and how full it is depends on the tests that ran before.
    for cache in gc.get_objects():
        if type(cache) is LRU_CACHE and cache.cache_info().maxsize:
            cache.cache_clear()
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallInfo
    counts = mallinfo().counts
    mapped, in_use = counts[4], counts[7]
    maps = Path("/proc/self/maps").read_text().splitlines()
    code = sum(line.split()[1] == "r-xp" for line in maps)
    live = xla_py.runtime.memory_stats()["live_bytes"]
    return Usage(mapped + in_use, sys.getallocatedblocks(), code, live)


def growth(step, count):
    """Over `count` steps, after some to fill the caches. A leak shows in both halves of them,
    and one of Python's tables doubling in only one, so the lesser half counts twice."""
    for number in range(count, count + max(count // 8, SIZES)):
        step(number)
    usages = [usage()]
    for half in range(2):
        for number in range(half, count, 2):
            step(number)
        usages.append(usage())
    return Usage(*(2 * np.diff(usages, axis=0).min(axis=0)).tolist())


def assert_flat(grown):
    assert grown.heap_bytes < 64_000
    assert grown.objects < 500
    assert grown.code_mappings <= 0 >= grown.result_bytes


def test_a_million_calls():
    executable, x = xla_py.compile(plus(1, 300)), np.ones(300, np.float32)
    assert_flat(growth(lambda _: executable(x), 1_000_000))


def test_calls_that_copy_donate_call_back_and_fail():
    def halve(out, x):
        if x[0] < 0:
            raise ValueError("negative")
        np.divide(x, 2, out=out)

    xla_py.register_custom_call_target("halve", halve)
    step = 'y = f32[300] custom-call(x), custom_call_target="halve"'
    executable = xla_py.compile(loop("f32[300]", step), donate=[1])
    strided, negative = np.ones(600, np.float32)[::2], np.full(300, -1, np.float32)

    def call(_):
        executable(np.uint32(2), executable(np.uint32(2), strided))
        for wrong in (negative, "text"):
            with pytest.raises(xla_py.XlaError):
                executable(np.uint32(2), wrong)

    assert_flat(growth(call, 2000))


def straight(number):
    size = 100 + number % SIZES
    return f"""HloModule m{number}
    ENTRY e{number} {{
      x{number} = f32[{size}] parameter(0), metadata={{op_name="op{number}"}}
      c = f32[{size}] constant({{{", ".join(map(str, range(number, number + size)))}}})
      y = f32[{size}] multiply(x{number}, c)
      ROOT z = (f32[2], s32[2]) topk(y), k=2
    }}"""


def looping(number):
    return loop("f32[]", f"c = f32[] constant({number}.5)\ny = f32[] add(x, c)")


@pytest.mark.parametrize("count", [48, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("text_of", [straight, looping])
def test_compiles_of_different_modules(text_of, count):
    assert_flat(growth(lambda number: xla_py.compile(text_of(number)), count))
