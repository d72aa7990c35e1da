"""Judges: functions that raise if the compiler gets a case wrong. The interpreter is the truth."""

import ctypes
import mmap
import random
from dataclasses import replace
from functools import partial

import numpy as np
from fuzz_custom_calls import RECORDED
from fuzz_shardings import can_be_sharded, sharded
from machines import AVX2, shrunk

import xla_py
from xla_py import passes
from xla_py.backends import cpu, cuda, interpreter
from xla_py.debugging.cases import leaves
from xla_py.debugging.trials import overwrite
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.stacks import stacked
from xla_py.hlo.verifier import verify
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
    "narrow",
    "drop-barriers",
    "cpu-layout-assignment",
    "gpu-layout-assignment",
)
"""Those that take any module, and so can run in any order."""


def _observed(run, arguments):
    """The results of all devices, and the side effects, which come in no fixed order."""
    RECORDED.clear()
    results = run(arguments)
    return stacked(results) if len(results) > 1 else results[0], sorted(RECORDED)


def _interpreted(case, module):
    def run(arguments):
        if case.devices > 1:
            return xla_py.compile_replicated(module, "interpreter", whole=False).run(arguments)
        return [interpreter.run(module, *arguments)]

    return _observed(run, case.arguments_by_device())


def _compiled(case, backend, machine):
    """A function from each device's arguments to each device's result."""
    if case.devices == 1:
        executable = xla_py.compile(case.module, backend, donate=case.donate, machine=machine)
        return lambda arguments: [executable(*arguments[0])]
    passes.run(lowered := case.module.clone(), "lower-collectives")
    executable = xla_py.compile(lowered, backend, donate=case.donate, machine=machine)
    return partial(executable.run_together, Grid.of(case.module))


def compare(case, got, expected):
    results = zip(case.outputs, leaves(got[0]), leaves(expected[0]), strict=True)
    for output, ours, theirs in results:
        try:
            (assert_equal if output.name in case.loose_zeros else assert_same_bits)(ours, theirs)
        except AssertionError as error:
            raise AssertionError(f"in {output.name}, {error}") from None
    if got[1] != expected[1]:
        raise AssertionError(f"side effects differ: {len(got[1])} for {len(expected[1])}")


def judge_cpu(case, backend="cpu", machine=None):
    expected, run = _interpreted(case, case.module), _compiled(case, backend, machine)
    shapes, originals = [p.shape for p in case.module.entry.parameters], case.arguments_by_device()
    for at_end in (True, False):  # The second run also finds the first one's leavings in scratch.
        arguments = [
            [fenced(*pair, at_end) for pair in zip(each, shapes, strict=True)] for each in originals
        ]
        compare(case, _observed(run, arguments), expected)
        for before, after in zip(originals, arguments, strict=True):
            fault = overwrite(replace(case, arguments=before), after)
            assert not fault, fault.message


def judge_avx2(case):
    judge_cpu(case, machine=shrunk(AVX2, random.Random(case.seed)) if case.seed % 2 else AVX2)


def judge_tiny_cpu(case):
    judge_cpu(case, machine=shrunk(cpu.current_cpu(), random.Random(case.seed)))


def judge_gpu(case):
    """The simulator must agree, and the same kernels must come through LLVM's PTX writer."""
    machine = shrunk(cuda.Gpu(), random.Random(case.seed)) if case.seed % 2 else None
    judge_cpu(case, "cuda-sim", machine)
    assert ".target" in cuda.compile_module(case.module.clone(), case.donate, machine=machine).ptx


def judge_shardings(case, backend="interpreter"):
    """With random shardings, on several devices, it must give what it gives on one."""
    if case.devices > 1 or not can_be_sharded(case.module):
        return
    expected = _interpreted(case, case.module)
    executable = xla_py.compile_replicated(sharded(case.module, case.seed), backend, whole=True)
    verify(executable.program.module)
    try:
        compare(case, _observed(lambda sets: [executable(*sets[0])], [case.arguments]), expected)
    except AssertionError as error:
        raise AssertionError(f"{error}\n{sharded(case.module, case.seed)}") from None


def judge_shardings_on_cpu(case):
    judge_shardings(case, "cpu")


def fenced(array, shape, at_end):
    """A copy in the layout of `shape`, beside a page that it is fatal to read or write."""
    page = mmap.PAGESIZE
    room = (array.nbytes // page + 1) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (memory[:page], memory[-page:]):
        assert _libc.mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
    strides = shape.with_dims(array.shape).with_layout(shape.layout).strides
    strides = [stride * array.itemsize for stride in strides] if array.size else None
    offset = page + (room - array.nbytes if at_end else 0)
    copy = np.ndarray(array.shape, array.dtype, memory, offset, strides)
    copy[...] = array
    return copy


def judge_passes(case, pipeline):
    """Each pass must leave a valid module that gives what its input gave."""
    expected = _interpreted(case, case.module)
    module = case.module.clone()
    for stage in pipeline:
        if passes.run(module, stage):
            try:
                compare(case, _interpreted(case, module), expected)
            except AssertionError as error:
                name = getattr(stage, "__name__", stage)
                raise AssertionError(f"after {name}, {error}\n{module}") from None


def some_pipeline(seed):
    """The optimisations as backends run them, or passes in an order that nobody planned."""
    rng = random.Random(seed)
    if rng.random() < 0.5:
        return ["inline-calls", "map-inliner", *passes.OPTIMIZATIONS]
    return rng.sample(PASSES, 5)


def judge_some_passes(case):
    judge_passes(case, some_pipeline(case.seed))


JUDGES = {
    "cpu": judge_cpu,
    "tiny-cpu": judge_tiny_cpu,
    "avx2": judge_avx2,
    "cuda-sim": judge_gpu,
    "passes": judge_some_passes,
    "shardings": judge_shardings,
    "shardings-cpu": judge_shardings_on_cpu,
}
