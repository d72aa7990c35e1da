"""The prediction of a module's speed on many cores."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import xla_py
from xla_py.backends.cpu import current_cpu
from xla_py.backends.cpu.profiling.predicting import Prediction, Work, predict
from xla_py.cli import main

MACHINE = current_cpu()
FORK = MACHINE.fork_ns / 1e9


def test_a_kernel_takes_as_long_as_its_busiest_core():
    assert Work("even", 3, [1] * 8).seconds_on(4, MACHINE) == pytest.approx(6, abs=4 * FORK)
    assert Work("few", 1, [1] * 5).seconds_on(4, MACHINE) == pytest.approx(2, abs=2 * FORK)
    assert Work("uneven", 1, [5, 1, 1]).seconds_on(64, MACHINE) == pytest.approx(5, abs=2 * FORK)
    assert Work("tiny", 1, [0, 0]).seconds_on(2, MACHINE) >= FORK
    assert Work("serial", 2, [1]).seconds_on(64, MACHINE) == 2


def test_serial_work_bounds_the_whole():
    report = Prediction([Work("wide", 1, [1] * 32), Work("serial", 1, [2])], 1, MACHINE, {})
    assert (report.work, report.span) == pytest.approx((35, 4), rel=1e-4)
    assert report.efficiency_on(8) == pytest.approx(35 / 8 / 7, rel=1e-4)


def test_the_command_sets_predictions_beside_measurements(tmp_path):
    (path := tmp_path / "m.hlo").write_text("x = f32[512,2048] parameter(0)\ny = tanh(x)")
    threads = xla_py.get_num_threads()
    result = CliRunner().invoke(main, ["predict", str(path), "--cores", "12", "--json"])
    report = json.loads(result.stdout)
    assert xla_py.get_num_threads() == threads
    rows = {row["cores"]: row for row in report["cores"]}
    assert rows.keys() == {1, 2, 4, 8, 12, threads}
    assert {count for count, row in rows.items() if row["measured_seconds"]} == {1, threads}
    assert rows[1]["predicted_seconds"] == report["work_seconds"]
    (kernel,) = report["kernels"]
    assert kernel["blocks"] > 1
    assert "predicted on 32" in CliRunner().invoke(main, ["predict", str(path)]).stdout


def test_a_large_copy_is_shared_out(tmp_path):
    (path := tmp_path / "m.hlo").write_text("x = f32[1024,2048] parameter(0)")
    (copy,) = json.loads(CliRunner().invoke(main, ["predict", str(path), "--json"]).stdout)[
        "kernels"
    ]
    assert copy["blocks"] > 1


def test_the_librarys_own_forks_count():
    text = "x = c64[512,512] parameter(0)  y = c64[512,512] fft(x), fft_type=FFT, fft_length={512}"
    report = predict(text, [np.ones((512, 512), np.complex64)], 32, seconds=0)
    assert max(len(each.blocks) for each in report.kernels if each.name == "xla_py.fft") >= 16
    assert report.efficiency_on(32) <= report.ceiling_on(32) < 1
