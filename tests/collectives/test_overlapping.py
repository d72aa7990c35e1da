"""Collectives that travel while other steps run. Threads stand in for the processes."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from machines import AVX512

import xla_py
from xla_py.backends import cpu
from xla_py.hlo.device_groups import Grid
from xla_py.passes.planning.plan import Call, Launch

ARRAY = "f32[256,256]"
PRODUCT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
ONES = [[np.ones((256, 256), np.float32), np.int32(device)] for device in range(2)]


def module(body):
    return f"""HloModule m, replica_count=2
    sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
    ENTRY main {{
      x = {ARRAY} parameter(0)
      device = s32[] parameter(1)
      {body}
    }}"""


def run(text):
    xla_py.passes.run(parsed := xla_py.parse_hlo(text), "lower-collectives")
    machine = replace(cpu.current_cpu(), cores=2, spans_processes=True)
    return xla_py.compile(parsed, machine=machine).run_together(Grid(2, 1), ONES)


def lowered(text, spans_processes=True):
    xla_py.passes.run(parsed := xla_py.parse_hlo(text), "lower-collectives")
    return cpu.lower(parsed, replace(AVX512, cores=2, spans_processes=spans_processes))


def story(text, spans_processes=True):
    """A letter for each step: c for a collective, w for a wait, and k for anything else."""
    letters = {"xla_py.collective": "c", "xla_py.await_collective": "w"}
    return "".join(
        letters.get(step.custom_call.custom_call_target, "k") if isinstance(step, Call) else "k"
        for step in lowered(text, spans_processes).plan.steps
        if isinstance(step, Call | Launch)
    )


LAYERS = f"""
    a = {ARRAY} all-reduce(x), to_apply=sum
    a2 = {ARRAY} add(a, a)
    y = {ARRAY} dot(x, x), {PRODUCT}
    b = {ARRAY} all-reduce(y), to_apply=sum
    b2 = {ARRAY} add(b, b)
    z = {ARRAY} dot(y, x), {PRODUCT}
    ROOT all = tuple(a2, b2, z)"""


def test_work_goes_between_a_collective_and_its_readers():
    steps = story(module(LAYERS))
    assert steps.count("w") == 2
    assert "cw" not in steps
    for result in run(module(LAYERS)):
        assert [set(array.flat) for array in result] == [{4}, {1024}, {65536}]


def test_only_a_few_weights_are_gathered_ahead():
    def scratch(layers):
        body = "\n".join(
            f"""w{i} = f32[128,256] parameter({i + 2})
            whole{i} = {ARRAY} all-gather(w{i}), dimensions={{0}}
            x{i + 1} = {ARRAY} dot(x{i or ""}, whole{i}), {PRODUCT}"""
            for i in range(layers)
        )
        assert story(module(body)).count("w") >= layers - 2
        return lowered(module(body)).plan.arena_bytes

    assert scratch(30) == scratch(8)


def test_within_a_process_nothing_is_put_off():
    assert "w" not in story(module(LAYERS), spans_processes=False)


def test_with_nothing_to_do_meanwhile_the_caller_does_it():
    body = f"a = {ARRAY} all-reduce(x), to_apply=sum  ROOT b = {ARRAY} add(a, a)"
    assert story(module(body)) == "ck"


def test_a_tiny_collective_is_the_callers_own_and_keeps_its_turn():
    body = f"""
    a = {ARRAY} all-reduce(x), to_apply=sum
    y = {ARRAY} dot(x, x), {PRODUCT}
    one = f32[1,1] slice(y), slice={{[0:1], [0:1]}}
    b = f32[1,1] all-reduce(one), to_apply=sum
    ROOT all = tuple(a, b, y)"""
    assert story(module(body)).replace("k", "") == "cwc"


def test_a_device_goes_on_while_its_peer_has_not_come():
    has_gone_on = threading.Event()

    def before(out, x, device):
        assert device == 0 or has_gone_on.wait(60)
        out[...] = x

    def meanwhile(out, x):
        has_gone_on.set()
        out[...] = x

    xla_py.register_custom_call_target("before", before)
    xla_py.register_custom_call_target("meanwhile", meanwhile)
    body = f"""
    late = {ARRAY} custom-call(x, device), custom_call_target="before"
    a = {ARRAY} all-reduce(late), to_apply=sum
    y = {ARRAY} custom-call(late), custom_call_target="meanwhile"
    ROOT z = {ARRAY} add(a, y)"""
    for result in run(module(body)):
        assert (result == 3).all()


def test_a_collective_that_fails_is_reported_at_its_wait():
    text = module(f"""
    both = {ARRAY} conditional(device, x, x), branch_computations={{waits, leaves}}""").replace(
        "ENTRY",
        f"""leaves {{ ROOT x = {ARRAY} parameter(0) }}
        waits {{
          x = {ARRAY} parameter(0)
          a = {ARRAY} all-reduce(x), to_apply=sum
          y = {ARRAY} dot(x, x), {PRODUCT}
          ROOT z = {ARRAY} add(a, y)
        }}
        ENTRY""",
    )
    with pytest.raises(xla_py.XlaError, match=r"await_collective.*device 1, which has finished"):
        run(text)
