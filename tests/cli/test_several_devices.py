"""Every command takes a module for several devices, and one with Python callbacks."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from xla_py import debugging, passes
from xla_py.cli import main
from xla_py.hlo import ops

SUM = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }"
REPLICATED = f"""HloModule m, replica_count=2
{SUM}
ENTRY e {{
  x = f32[3] parameter(0)
  root = f32[3] sqrt(x)
  total = f32[3] all-reduce(root), replica_groups={{{{0,1}}}}, to_apply=sum
  ROOT y = f32[3] add(total, x)
}}"""
SHARDED = f"""HloModule m, num_partitions=2
{SUM}
ENTRY e {{
  x = f32[4] parameter(0), sharding={{devices=[2]<=[2]}}
  cut = f32[4] custom-call(x), custom_call_target="Sharding", sharding={{devices=[2]<=[2]}}
  own = f32[2] custom-call(cut), custom_call_target="SPMDFullToShardShape", sharding={{manual}}
  total = f32[2] all-reduce(own), channel_id=1, use_global_device_ids=true,
    replica_groups={{{{0,1}}}}, to_apply=sum
  ROOT y = f32[4] custom-call(total), custom_call_target="SPMDShardToFullShape",
    sharding={{devices=[2]<=[2]}}
}}"""
CALL = 'custom_call_target="xla_ffi_python_cpu_callback", api_version=API_VERSION_TYPED_FFI'
CALLBACKS = f"""HloModule m
fine {{ ROOT x = f32[] parameter(0) }}
report {{
  x = f32[] parameter(0)
  ROOT y = f32[] custom-call(x), {CALL}, backend_config={{index = 0 : ui64}}
}}
ENTRY e {{
  x = f32[] parameter(0)
  said = () custom-call(x), {CALL}, custom_call_has_side_effect=true
  ordered = token[] custom-call(after-all(), x), {CALL}, custom_call_has_side_effect=true
  bad = pred[] compare(x, f32[] constant(0)), direction=LT
  checked = f32[] conditional(bad, x, x), true_computation=report, false_computation=fine
  ROOT y = f32[] add(checked, x)
}}"""
X = np.float32([[1, 4, 9], [16, 25, 36]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"replicated": REPLICATED, "sharded": SHARDED, "calls": CALLBACKS}.items():
        Path(f"{name}.hlo").write_text(text)
    for name, x in {"both": X, "first": X[0], "second": X[1], "whole": [1, 2, 3, 4]}.items():
        np.save(f"{name}.npy", np.float32(x))
    np.save("good.npy", np.float32(2))
    np.save("bad.npy", np.float32(-2))


def xla_py(command, status=0):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("replicated.hlo both.npy", X + np.float32([5, 7, 9])),
        ("replicated.hlo first.npy second.npy", X + np.float32([5, 7, 9])),
        ("replicated.hlo first.npy", [[3, 8, 15]] * 2),
        ("sharded.hlo whole.npy", [4, 6, 4, 6]),
    ],
)
def test_run(words, expected, backend):
    xla_py(f"run {words} -o y.npy --backend {backend}")
    np.testing.assert_array_equal(np.load("y.npy"), np.float32(expected), strict=True)


def test_run_names_each_device_and_takes_a_count_that_the_header_lacks():
    Path("m.hlo").write_text(REPLICATED.replace(", replica_count=2", ""))
    assert "--replicas" in xla_py("run m.hlo first.npy", status=1).stderr
    assert xla_py("run m.hlo both.npy --replicas 2").stdout.splitlines() == [
        "result on device 0: f32[3] = [ 6. 11. 18.]",
        "result on device 1: f32[3] = [21. 32. 45.]",
    ]
    three = xla_py("run replicated.hlo first.npy first.npy first.npy", status=1)
    assert "takes 1 array, or 2 for 2 devices, but the files hold 3" in three.stderr


def test_devices_that_never_meet_are_one_unless_their_arguments_differ():
    Path("m.hlo").write_text("HloModule m, replica_count=2  x = f32[3] parameter(0)  y = negate(x)")
    assert xla_py("run m.hlo first.npy").stdout == "result: f32[3] = [-1. -4. -9.]\n"
    assert "device 1: f32[3] = [-16. -25. -36.]" in xla_py("run m.hlo both.npy").stdout


@pytest.mark.parametrize("file", ["replicated.hlo", "sharded.hlo"])
def test_the_other_commands(file):
    assert "xla_py.collective" in xla_py(f"opt {file}").stdout
    assert "xla_py.collective" in xla_py(f"graph {file} --time").stdout
    assert json.loads(xla_py(f"memory {file} --json").stdout)["argument_bytes"] in (12, 8)
    assert json.loads(xla_py(f"bench {file} --seconds 0 --json").stdout)["devices"] == 2
    assert "cpu: agrees" in xla_py(f"check {file}").stdout
    assert "one device only" in xla_py(f"check {file} --backend cuda-sim", status=2).stderr


def test_a_profile_has_a_track_for_each_device():
    report = json.loads(xla_py("profile replicated.hlo both.npy --json -o trace.json").stdout)
    assert {kernel["launches"] for kernel in report["kernels"]} == {1}
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sorted(event["pid"] for event in events if event["name"].startswith("custom-call")) == [
        0,
        1,
    ]


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize(
    ("op", "name", "devices"), [(ops.Sqrt, "root", 1), (ops.AllReduce, "total", 2)]
)
def test_check_finds_a_wrong_pass(op, name, devices, backend):
    wrong = passes.RuleSet("dropping")
    wrong.rule(op)(lambda node: node.operand)
    (verdict,) = debugging.check(REPLICATED, [X], [backend], passes=[wrong]).verdicts
    assert (verdict.instruction.name, verdict.stage.name) == (name, "dropping")
    assert verdict.reproducer.devices == devices


def test_a_reproducer_runs_on_its_devices():
    Path("dropping.py").write_text(
        "from xla_py import passes\nfrom xla_py.hlo import ops\n"
        "rules = passes.register('drop-sums')(passes.RuleSet('drop-sums'))\n"
        "rules.rule(ops.AllReduce)(lambda node: node.operand)\n"
    )
    first = xla_py("check sharded.hlo --backend cpu --plugin dropping.py -p drop-sums", status=1)
    again = shlex.split(first.stdout.partition("reproduce with: xla-py")[2])
    assert "stage: drop-sums" in xla_py(again, status=1).stdout


def test_a_nan_is_followed_to_another_device():
    report = debugging.trace_nans(REPLICATED, [X * np.float32([[1], [-1]])])
    assert report.count == 6
    assert [(cause.instruction.name, cause.device) for cause in report.causes] == [("root", 1)]


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_run_fails_only_at_a_callback_whose_result_it_needs(backend):
    result = xla_py(f"run calls.hlo good.npy --backend {backend}")
    assert result.stdout == "result: f32[] = 4.0\n" and "are skipped" in result.stderr
    failure = xla_py(f"run calls.hlo bad.npy --backend {backend}", status=1).stderr
    assert "calls.hlo:5:" in failure and "reached a Python callback" in failure


def test_callbacks_give_zeros_where_values_do_not_matter():
    result = xla_py("profile calls.hlo bad.npy --json")
    names = [kernel["name"] for kernel in json.loads(result.stdout)["kernels"]]
    assert names.count("xla_py.skipped_callback") == 3 and "gives zeros" in result.stderr
    assert "gives zeros" in xla_py("bench calls.hlo bad.npy --seconds 0").stderr
    assert "gives zeros" in xla_py("check calls.hlo bad.npy --backend cpu").stdout
    assert "no NaNs" in xla_py("check --nan calls.hlo good.npy").stdout


def test_dynamic_sizes_are_profiled():
    Path("m.hlo").write_text("x = f32[<=8] parameter(0)  y = f32[<=8] negate(x)")
    assert json.loads(xla_py("profile m.hlo first.npy --json").stdout)["kernels"]


def test_stablehlo_states_its_count_of_devices():
    pytest.importorskip("jax")
    Path("m.mlir").write_text("""module @m attributes {mhlo.num_replicas = 3 : i32} {
      func.func public @main() -> tensor<ui32> {
        %0 = stablehlo.replica_id : tensor<ui32>
        return %0 : tensor<ui32>
      }
    }""")
    xla_py("run m.mlir -o y.npy")
    assert np.load("y.npy").tolist() == [0, 1, 2]
