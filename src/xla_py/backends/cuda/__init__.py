"""The CUDA backend: a module becomes PTX kernels and a launch plan."""

from xla_py.backends.cuda.artifact import Artifact
from xla_py.backends.cuda.compiler import Lowered, compile_module, lower
from xla_py.backends.cuda.machine import Gpu
from xla_py.backends.cuda.pipeline import PIPELINE

__all__ = ["PIPELINE", "Artifact", "Gpu", "Lowered", "compile_module", "lower"]
