"""Faults planted at each stage of the compiler, which `check` must find, place and shrink."""

import os
import signal
import time

import numpy as np
import pytest

from xla_py import ArgumentError, ExecutionError, Literal, parse_hlo, passes
from xla_py.backends.cpu import PIPELINE
from xla_py.debugging import Tolerance, check
from xla_py.debugging.cases import Case
from xla_py.hlo import ops
from xla_py.kernel.scalar import rules
from xla_py.passes.planning import arena, buffers

LAYERS = """
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
ENTRY main {
  x = f32[24,24] parameter(0)
  first = f32[24,24] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  squashed = f32[24,24] tanh(first)
  gap = f32[24,24] subtract(squashed, x), metadata={source_file="model.py" source_line=7}
  second = f32[24,24] dot(gap, gap), lhs_contracting_dims={0}, rhs_contracting_dims={1}
  third = f32[24,24] dot(second, first), lhs_contracting_dims={0}, rhs_contracting_dims={1}
  later = f32[24,24] subtract(third, x)
  zero = f32[] constant(0)
  ROOT total = f32[24] reduce(later, zero), dimensions={0}, to_apply=add
}"""

LOOP = """
wrap {
  v = f32[2] parameter(0)
  ROOT size = f32[2] abs(v)
}
test {
  s = (s32[], f32[2], f32[2]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  n = s32[] constant(20)
  ROOT more = pred[] compare(i, n), direction=LT
}
body {
  s = (s32[], f32[2], f32[2]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  x = f32[2] get-tuple-element(s), index=1
  sum = f32[2] get-tuple-element(s), index=2
  one = s32[] constant(1)
  step = f32[2] constant({1, 1})
  j = s32[] add(i, one)
  y = f32[2] subtract(x, step)
  term = f32[2] call(x), to_apply=wrap
  total = f32[2] add(sum, term)
  ROOT next = (s32[], f32[2], f32[2]) tuple(j, y, total)
}
ENTRY main {
  x = f32[2] parameter(0)
  zero = s32[] constant(0)
  start = (s32[], f32[2], f32[2]) tuple(zero, x, x)
  loop = (s32[], f32[2], f32[2]) while(start), condition=test, body=body
  ROOT result = f32[2] get-tuple-element(loop), index=2
}"""

X = np.random.default_rng(0).standard_normal((24, 24), np.float32)


def rule_for(op, rewrite):
    rule_set = passes.RuleSet("planted")
    rule_set.rule(op)(rewrite)
    return rule_set


def verdict_on(text, arguments, backend="cpu", **options):
    return check(text, arguments, [backend], **options).verdicts[0]


def opcodes(case):
    return [node.opcode for node in case.module.entry if node.operands]


@pytest.mark.parametrize("backend", ["cpu", "cuda-sim"])
def test_a_right_backend_agrees(backend):
    assert verdict_on(LAYERS, [X], backend).status == "agrees"


def test_a_wrong_pass_in_the_pipeline_is_named_with_the_first_instruction_it_spoils():
    wrong = rule_for(ops.Subtract, lambda node: ops.Add(*node.operands))
    verdict = verdict_on(LAYERS, [X], pipeline=[*PIPELINE[:5], wrong, *PIPELINE[5:]])
    place = verdict.instruction
    assert (place.name, place.hlo_line, place.source_line) == ("gap", "<text>:11", "model.py:7")
    assert verdict.stage.name == "planted"
    assert opcodes(verdict.reproducer) == ["subtract"]
    assert [x.size for x in verdict.reproducer.arguments] == [1, 1]


def test_a_wrong_scalar_rule_is_followed_into_a_call_on_the_first_trip_that_it_spoils(monkeypatch):
    monkeypatch.setitem(rules.FLOAT, ops.Abs, lambda x: x)
    verdict = verdict_on(LOOP, [np.float32([30, 12.5])])
    assert (verdict.instruction.name, verdict.instruction.computation) == ("size", "wrap")
    assert [(outer.name, outer.trip) for outer in verdict.instruction.within] == [("loop", 13)]
    assert verdict.stage.name == "code generation"
    assert verdict.reproducer.arguments[0].tolist() == [-0.5]


def test_a_wrong_reuse_of_a_buffer_is_told_from_a_wrong_kernel(monkeypatch):
    monkeypatch.setattr(buffers, "pack", lambda asked: ([0] * len(asked), arena.pack(asked)[1]))
    verdict = verdict_on(LAYERS, [X])
    assert (verdict.status, verdict.stage.name) == ("difference", "buffer assignment")


def test_a_fault_that_hides_when_a_value_is_exposed_keeps_what_it_needs():
    def drop_private_tanh(node):
        is_private = isinstance(node.lhs, ops.Tanh) and len(node.lhs.users) == 1
        return ops.Subtract(node.lhs.operand, node.rhs) if is_private else None

    verdict = verdict_on(
        LAYERS, [X], "interpreter", passes=[rule_for(ops.Subtract, drop_private_tanh)]
    )
    assert verdict.instruction.name == "gap"
    assert opcodes(verdict.reproducer) == ["tanh", "subtract"]


def test_a_loop_that_the_fault_needs_stays_but_is_emptied():
    verdict = verdict_on(
        LOOP,
        [np.float32([30, 12.5])],
        "interpreter",
        passes=[rule_for(ops.While, lambda node: node.operand)],
    )
    assert verdict.instruction.name == "loop"
    (loop,) = (node for node in verdict.reproducer.module.entry if isinstance(node, ops.While))
    assert sum(isinstance(node, ops.Elementwise) for node in loop.body) <= 2


@pytest.mark.parametrize(
    ("status", "words", "misbehave"),
    [
        ("crash", "SIGKILL", lambda node: os.kill(os.getpid(), signal.SIGKILL)),
        ("error", "ZeroDivisionError", lambda node: 1 / 0),
        ("refusal", "too hard", lambda node: node.unsupported("too hard")),
    ],
)
def test_a_backend_that_gives_no_answer_is_a_finding(status, words, misbehave):
    verdict = verdict_on(LAYERS, [X], "interpreter", passes=["dce", rule_for(ops.Tanh, misbehave)])
    assert (verdict.status, verdict.instruction.name) == (status, "squashed")
    assert words in verdict.message
    assert verdict.stage.name == "planted"


def test_a_pass_that_never_ends_is_a_finding():
    stuck = rule_for(ops.Tanh, lambda node: time.sleep(60))
    verdict = verdict_on(LAYERS, [X], passes=[stuck], pipeline=[], timeout=0.3, shrink_seconds=0)
    assert (verdict.status, verdict.stage.name) == ("timeout", "planted")


def test_an_endless_module_is_an_error():
    with pytest.raises(ExecutionError, match="loop is still running"):
        check(LOOP.replace("constant(1)", "constant(0)"), [X[0, :2]], ["cpu"], timeout=0.05)


def test_tolerances_widen_and_narrow_what_passes():
    def slightly_more(node):
        return ops.Multiply(node.operand, ops.Constant(literal=Literal(np.float32([-1.001]))))

    text, x = "x = f32[1] parameter(0)\nROOT y = f32[1] negate(x)", [np.float32([3])]
    options = {"passes": [rule_for(ops.Negate, slightly_more)], "shrink_seconds": 0}
    assert not check(text, x, ["interpreter"], **options).agree
    assert check(text, x, ["interpreter"], tolerance=Tolerance(rtol=2e-3), **options).agree
    options["passes"], zero = [rule_for(ops.Negate, lambda node: node.operand)], [np.float32([0])]
    assert check(text, zero, ["interpreter"], **options).agree
    assert not check(text, zero, ["interpreter"], tolerance=Tolerance(exact=True), **options).agree


def test_unseeded_draws_are_fixed_so_that_what_follows_is_still_compared():
    text = """
        a = f32[] constant(2)
        b = f32[] constant(3)
        r = f32[9] rng(a, b), distribution=rng_uniform
        ROOT y = f32[9] negate(r)"""
    report = check(text, [], ["cpu"])
    assert report.agree and "rng" in report.notes[0]
    wrong = rule_for(ops.Negate, lambda node: node.operand)
    assert 2 <= float(verdict_on(text, [], "interpreter", passes=[wrong]).differences[0].got) < 3


def test_xla_runs_an_optimised_dump_and_its_own_fault_is_placed():
    jax = pytest.importorskip("jax")
    text = """
    HloModule dump, is_scheduled=true
    fused {
      p = f32[2,3]{1,0} parameter(0)
      turned = f32[3,2]{0,1} bitcast(p)
      grown = f32[3,2]{0,1} exponential(turned)
      ROOT back = f32[3,2]{0,1} log(grown)
    }
    ENTRY main {
      x = f32[2,3]{1,0} parameter(0)
      ROOT f = f32[3,2]{0,1} fusion(x), kind=kLoop, calls=fused
    }"""
    x = np.float32([[1, 2, 3], [4, 5, 100]])
    ours, xla = check(text, [x], ["cpu", "xla"]).verdicts
    assert ours.status == "agrees"
    # An older XLA cancels the two, and so does not overflow.
    if np.isfinite(jax.jit(lambda x: jax.lax.log(jax.lax.exp(x)))(x)).all():
        assert [(d.count, d.index) for d in xla.differences] == [(1, (2, 1))]
        assert (xla.instruction.name, xla.stage.name) == ("back", "algsimp")
    else:
        assert xla.status == "agrees"


def test_bad_requests_are_refused():
    with pytest.raises(ArgumentError, match="no backend 'tpu'"):
        check(LAYERS, [X], ["tpu"])
    with pytest.raises(ArgumentError, match="takes 1 argument"):
        check(LAYERS, [])


def test_an_unused_collective_is_dropped_with_what_fed_it():
    module = parse_hlo("""HloModule m, replica_count=2
        ENTRY main {
          x = f32[2] parameter(0)
          y = f32[2] negate(x)
          z = f32[2] collective-permute(y), channel_id=1, source_target_pairs={}
          ROOT r = f32[2] abs(x) }""")
    tidy = Case(module, [np.ones((2, 2), np.float32)], devices=2).tidied()
    assert [node.name for node in tidy.module.entry] == ["x", "r"]
