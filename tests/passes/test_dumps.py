import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import xla_py
from xla_py.backends import cuda
from xla_py.passes import dumping

TEXT = "HloModule wave ENTRY e { x = f32[4] parameter(0) y = sine(x) }"
STAGES = {"00.input.hlo", "timings.txt", "plan.txt", "decisions.txt", "kernels.txt", "module.ll"}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_PY_DUMP_TO", str(tmp_path / "dumps"))
    return tmp_path / "dumps"


def texts(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def test_the_cpu_dumps_every_stage(root):
    xla_py.compile(TEXT)
    (files,) = map(texts, root.glob("wave.*"))
    assert files.keys() > STAGES
    (kernels,) = (text for name, text in files.items() if name.endswith(".fuse-rows.hlo"))
    assert xla_py.parse_hlo(kernels).entry.root.opcode == "blocks"
    assert "result[0] = blocks y(argument[0])" in files["plan.txt"]
    assert "xla_py_entry:" in files["module.s"]


def test_the_gpu_dumps_ptx(root):
    artifact = cuda.compile_module(xla_py.parse_hlo(TEXT))
    (files,) = map(texts, root.iterdir())
    assert files.keys() > STAGES and files["module.ptx"] == artifact.ptx


def test_compiles_never_share_a_folder(root, monkeypatch):
    def dump(_):
        xla_py.passes.run(xla_py.parse_hlo(TEXT), "dce")

    for _ in range(2):  # The second time is as a later process with the same id.
        monkeypatch.setattr(dumping, "_folder_numbers", itertools.count())
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(dump, range(8)))
    assert [set(texts(f)) for f in root.iterdir()] == [{"00.input.hlo", "timings.txt"}] * 16


@pytest.mark.parametrize("name", ["../../up", "/tmp/x", "..", "", "a\0b", "é" * 300])
def test_names_cannot_leave_the_folder(root, name):
    def change(module):
        return True

    module = xla_py.parse_hlo(TEXT)
    module.name = change.__name__ = name
    xla_py.passes.run(module, change)
    (folder,) = root.iterdir()
    assert list(root.parent.iterdir()) == [root] and len(texts(folder)) == 3


def test_a_folder_that_cannot_be_made_is_explained(root):
    root.write_text("a file")
    with pytest.raises(xla_py.ArgumentError, match="cannot dump to XLA_PY_DUMP_TO"):
        xla_py.compile(TEXT)
