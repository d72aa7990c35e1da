"""Choosing the CPU that code is compiled for, and loading that code."""

import pytest

import xla_py
from xla_py.backends.cpu import cpu_named, current_cpu
from xla_py.backends.cpu.emission import to_object
from xla_py.backends.cpu.target import Target
from xla_py.runtime.loading import jit


@pytest.mark.parametrize(
    ("cpu", "vector_bytes"),
    [("x86-64", 16), ("sandybridge", 16), ("x86-64-v3", 32), ("meteorlake", 32), ("tigerlake", 64)],
)
def test_vector_width_follows_from_llvms_knowledge_of_a_cpu(cpu, vector_bytes):
    assert cpu_named(cpu, "x86_64").vector_bytes == vector_bytes


def test_the_baseline_asks_nothing_of_a_cpu():
    assert Target.named("x86-64", "x86_64").extensions == ()


def test_an_unresolved_symbol_is_an_error():
    text = """
    declare i32 @nowhere()
    define i32 @xla_py_entry() { %status = call i32 @nowhere()  ret i32 %status }"""
    target = current_cpu().target
    code = to_object(f'target triple = "{target.triple}"{text}', target)
    with pytest.raises(xla_py.UnsupportedError, match="calls nowhere"):
        jit.LoadedCode([code])
