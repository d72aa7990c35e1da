"""The CPU backend: a whole module becomes one native function, through explicit vector LLVM."""

from xla_py.backends.cpu.compiler import Lowered, compile_module, lower
from xla_py.backends.cpu.machine import Cpu, cpu_named, current_cpu
from xla_py.backends.cpu.pipeline import PIPELINE

__all__ = ["PIPELINE", "Cpu", "Lowered", "compile_module", "cpu_named", "current_cpu", "lower"]
