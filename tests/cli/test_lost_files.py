"""No command replaces what it reads, and `~` is the home folder wherever a path goes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import xla_py
from xla_py.cli import main

TEXT = "x = f32[2] parameter(0)\nROOT y = negate(x)\n"
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("m.hlo").write_text(TEXT)
    Path("plugin.py").write_text("")
    np.save("x.npy", np.float32([1, 2]))
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def invoke(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


@pytest.mark.parametrize(
    "command",
    [
        "run m.hlo -o m.hlo",
        "run -o x.npy m.hlo x.npy",
        "run m.hlo -o sub/../m.hlo",
        "run m.hlo -o symbolic",
        "run symbolic -o m.hlo",
        "run m.hlo -o hard",
        "opt m.hlo -o m.hlo",
        "opt m.hlo -o plugin.py --plugin plugin.py",
        "graph m.hlo --format svg -o m.hlo",
        "graph m.hlo x.npy --format svg -o x.npy",
        "profile m.hlo -o m.hlo",
    ],
)
def test_an_output_is_never_an_input(command, folder):
    Path("sub").mkdir()
    Path("symbolic").symlink_to("m.hlo")
    Path("hard").hardlink_to("m.hlo")
    before = contents(folder)
    result = invoke(command)
    assert result.exit_code == 1 and "would write over the input" in result.stderr
    assert contents(folder) == before


def test_what_a_plugin_imports_is_an_input():
    Path("plugin.py").write_text("import neighbour_of_a_plugin")
    Path("neighbour_of_a_plugin.py").write_text("KEPT = 1")
    result = invoke("opt m.hlo --plugin plugin.py -o neighbour_of_a_plugin.py")
    assert "would write over the input" in result.stderr


@pytest.mark.parametrize("tail", ["- -o m.hlo < m.hlo", "other.hlo -o /dev/stdout >> m.hlo"])
def test_a_redirected_file_is_kept(tail):
    shutil.copy("m.hlo", "other.hlo")
    command = f"{sys.executable} -m xla_py.cli opt -p dce {tail}"
    assert b"would write over" in subprocess.run(command, shell=True, capture_output=True).stderr
    assert Path("m.hlo").read_text() == TEXT


@needs_cc
@pytest.mark.parametrize("name", ["app.h", "app.pc", "appConfig.cmake", "libapp.so"])
def test_an_export_replaces_only_an_export(name, folder):
    Path("app").mkdir()
    shutil.copy("m.hlo", f"app/{name}")
    before = contents(folder)
    assert f"{name}, which no export wrote" in invoke(f"export app/{name} -o app").stderr
    assert contents(folder) == before


@needs_cc
def test_an_export_that_stops_half_way_puts_the_last_one_back(folder, monkeypatch):
    xla_py.export(TEXT, "app")
    xla_py.export(TEXT, "app")
    before, rename = contents(folder / "app"), Path.rename

    def fail_at_the_last(source, target):
        if Path(target).name == "libapp.so":
            raise OSError(5, "Input/output error")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_at_the_last)
    with pytest.raises(xla_py.ArgumentError, match="Input/output"):
        xla_py.export(TEXT.replace("[2]", "[3]"), "app")
    assert contents(folder / "app") == before


@needs_cc
def test_a_tilde_is_the_home_folder(folder, monkeypatch):
    (work := folder / "work").mkdir()
    (folder / "cc").symlink_to(shutil.which("cc"))
    monkeypatch.chdir(work)
    for name, value in {"HOME": str(folder), "XLA_PY_DUMP_TO": "~/dumps", "CC": "~/cc"}.items():
        monkeypatch.setenv(name, value)
    for command in (
        "run ~/m.hlo ~/x.npy --output=~/y.npy",
        "opt ~/m.hlo --plugin=~/plugin.py -o~/opt.hlo",
        "export ~/m.hlo --output=~/first",
    ):
        assert invoke(command).exit_code == 0
    xla_py.export(xla_py.load("~/m.hlo"), "~/second")
    assert "exists already" in invoke("check ~/m.hlo --output=~/first").stderr
    assert {"dumps", "y.npy", "opt.hlo", "first", "second"} <= set(os.listdir(folder))
    assert not os.listdir(work)
