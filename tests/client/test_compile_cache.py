import numpy as np
import pytest

import xla_py
from xla_py.backends import cpu
from xla_py.client import cache
from xla_py.hlo import ops
from xla_py.passes import simplify

TEXT = """
x = f32[3] parameter(0)
c = f32[3] constant({1, 5, 2})
y = f32[3] add(x, c)
z = (f32[2], s32[2]) topk(y), k=2
"""
X = np.array([9, 0, 0], np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_PY_CACHE")
    monkeypatch.setenv("XLA_PY_CACHE_DIR", str(tmp_path))
    return tmp_path / "cpu"


@pytest.fixture
def compiles(monkeypatch):
    """Counts the times that the backend really runs."""
    calls, real = [], cpu.compile_module
    monkeypatch.setattr(cpu, "compile_module", lambda *args: calls.append(1) or real(*args))
    return calls


def run(source=TEXT, **options):
    values, indices = xla_py.compile(source, **options)(X.copy())
    assert (values.tolist(), indices.tolist()) == ([10, 5], [0, 1])


def test_a_second_compile_is_a_hit_with_its_constants_and_calls(folder, compiles):
    for source in (TEXT, TEXT, xla_py.parse_hlo(TEXT), xla_py.parse_hlo(TEXT)):
        run(source)
    assert len(compiles) == 2
    assert not folder.stat().st_mode & 0o077


def test_options_and_target_are_part_of_the_key(folder, compiles, monkeypatch):
    run()
    run(donate=(0,))
    monkeypatch.setenv("XLA_PY_CPU_TARGET", "x86-64")
    run()
    assert len(compiles) == 3


def test_a_damaged_entry_is_a_miss(folder, compiles):
    run()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for damaged in (b"", whole[:middle], flipped):
        entry.write_bytes(damaged)
        run()
    assert len(compiles) == 4


def test_a_users_pass_or_rule_bypasses_it(folder, compiles):
    run(pipeline=[lambda module: False, *cpu.PIPELINE])
    rule = simplify.RULES.rule(ops.Add)(lambda node: None)
    try:
        run()
    finally:
        simplify.RULES.remove(rule)
    assert not list(folder.glob("*"))


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    run()
    assert not list(folder.iterdir())


def test_the_oldest_entries_go_when_it_is_full(folder, monkeypatch):
    monkeypatch.setattr(cache, "_SWEEP_BYTES", 0)
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    for size in range(1, 12):
        xla_py.compile(f"x = f32[{size}] parameter(0)\ny = f32[{size}] negate(x)")
    assert 0 < sum(entry.stat().st_size for entry in folder.iterdir()) <= 5000
