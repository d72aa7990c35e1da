"""Judges: functions that raise if the compiler gets a case wrong. The interpreter is the truth."""

import ctypes
import mmap
import random

import numpy as np
from machines import shrunk

import xla_py
from xla_py import passes
from xla_py.backends import cpu, cuda, interpreter
from xla_py.debugging.cases import leaves
from xla_py.debugging.trials import overwrite
from xla_py.pass_testing import assert_same_bits
from xla_py.testing import assert_equal

_libc = ctypes.CDLL(None)

PASSES = (
    "inline-calls",
    "map-inliner",
    "simplify",
    "fold-constants",
    "cse",
    "dce",
    "simplify-loops",
    "hoist-invariants",
    "fold-ranges",
    "drop-barriers",
    "cpu-layout-assignment",
    "gpu-layout-assignment",
)
"""Those that take any module, and so can run in any order."""


def compare(case, got, expected):
    results = zip(case.outputs, leaves(got), leaves(expected), strict=True)
    for output, ours, theirs in results:
        try:
            (assert_equal if output.name in case.loose_zeros else assert_same_bits)(ours, theirs)
        except AssertionError as error:
            raise AssertionError(f"in {output.name}, {error}") from None


def judge_cpu(case, backend="cpu", machine=None):
    expected = interpreter.run(case.module, case.arguments)
    executable = xla_py.compile(case.module, backend, donate=case.donate, machine=machine)
    parameters = case.module.entry.parameters
    for at_end in (True, False):  # The second run also finds the first one's leavings in scratch.
        pairs = zip(case.arguments, parameters, strict=True)
        arguments = [fenced(argument, parameter.shape, at_end) for argument, parameter in pairs]
        compare(case, executable(*arguments), expected)
        fault = overwrite(case, arguments)
        assert not fault, fault.message


def judge_tiny_cpu(case):
    judge_cpu(case, machine=shrunk(cpu.current_cpu(), random.Random(case.seed)))


def judge_gpu(case):
    """The simulator must agree, and the same kernels must come through LLVM's PTX writer."""
    machine = shrunk(cuda.Gpu(), random.Random(case.seed)) if case.seed % 2 else None
    judge_cpu(case, "cuda-sim", machine)
    assert ".target" in cuda.compile_module(case.module.clone(), case.donate, machine=machine).ptx


def fenced(array, shape, at_end):
    """A copy in the layout of `shape`, beside a page that it is fatal to read or write."""
    page = mmap.PAGESIZE
    room = (array.nbytes // page + 1) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (memory[:page], memory[-page:]):
        assert _libc.mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
    strides = [stride * array.itemsize for stride in shape.strides] if array.size else None
    offset = page + (room - array.nbytes if at_end else 0)
    copy = np.ndarray(array.shape, array.dtype, memory, offset, strides)
    copy[...] = array
    return copy


def judge_passes(case, pipeline):
    """Each pass must leave a valid module that gives what its input gave."""
    expected = interpreter.run(case.module, case.arguments)
    module = case.module.clone()
    for stage in pipeline:
        if passes.run(module, stage):
            try:
                compare(case, interpreter.run(module, case.arguments), expected)
            except AssertionError as error:
                name = getattr(stage, "__name__", stage)
                raise AssertionError(f"after {name}, {error}\n{module}") from None


def some_pipeline(seed):
    """The optimisations as backends run them, or passes in an order that nobody planned."""
    rng = random.Random(seed)
    if rng.random() < 0.5:
        return ["inline-calls", "map-inliner", *passes.OPTIMIZATIONS]
    return rng.sample(PASSES, 5)
