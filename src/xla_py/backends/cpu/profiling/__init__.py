"""Times a module's kernels as they run on the CPU."""

from xla_py.backends.cpu.profiling.measuring import measure, profile

__all__ = ["measure", "profile"]
