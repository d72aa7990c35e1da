"""Kernels whose time hardly counts get cheaper code, which gives the same bits."""

import numpy as np
import pytest
from cpu_checks import check, module_of
from machines import AVX2, AVX512

import xla_py
from xla_py.backends import cpu
from xla_py.backends.cpu import functions
from xla_py.backends.cpu.effort import Effort, choose_efforts
from xla_py.hlo import builder as b


def efforts(lowered):
    """By the size of each fusion's result."""
    callees = lowered._code()[0].callees
    return {fusion.shape.size: callee.plain.effort for fusion, callee in callees.items()}


def test_effort_follows_the_share_of_the_time():
    def three(large, middling, small):
        return large.tanh(), middling.tanh(), small.tanh()

    module = module_of(three, "f32[40000000]", "f32[4000]", "f32[30]")
    expected = {40_000_000: Effort.THOROUGH, 4000: Effort.QUICK, 30: Effort.SCALAR}
    assert efforts(cpu.lower(module, AVX512)) == expected


def test_a_loop_is_judged_apart_from_what_surrounds_it():
    def both(large, small):
        loop = b.while_loop(lambda x: x.sum() < 1e9, lambda x: x.tanh() + x, small)
        return large.tanh(), loop

    lowered = cpu.lower(module_of(both, "f32[40000000]", "f32[100]"))
    assert efforts(lowered)[100] is Effort.THOROUGH


def test_many_small_kernels_are_not_all_cheap():
    module = module_of(lambda *xs: [x.tanh() for x in xs], *(f"f32[{n}]" for n in range(600, 640)))
    assert set(efforts(check(module, tolerance=1e-6)).values()) == {Effort.THOROUGH}


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_every_effort_gives_the_same_bits(dtype, any_target, monkeypatch):
    def mixed(x):
        y = (x.sin() * x.exp()).tanh() / (x * x + 1).log()
        return y.T[::2], y.sum(1)

    module = module_of(mixed, f"{dtype}[37,300]")
    x = np.random.default_rng(0).standard_normal((37, 300)) * 3
    x = x.astype(module.entry.parameters[0].element_type.dtype)
    results = set()
    for share in (0, 1e9):
        monkeypatch.setattr(cpu.effort, "UNNOTICED_SHARE", share)
        results.add(tuple(array.tobytes() for array in xla_py.compile(module)(x)))

    def all_quick(*arguments):
        return dict.fromkeys(choose_efforts(*arguments), Effort.QUICK)

    monkeypatch.setattr(functions, "choose_efforts", all_quick)
    results.add(tuple(array.tobytes() for array in xla_py.compile(module)(x)))
    assert len(results) == 1


def test_quick_code_reads_no_further_than_its_float():
    select = module_of(lambda x, y: b.select(x != 0, y, x), "f64[2]", "f64[2]")
    blends = [x for x in cpu.lower(select, AVX2).assembly().splitlines() if "vblendv" in x]
    assert blends and not any("(" in blend for blend in blends)
