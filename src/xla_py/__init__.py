"""XLA rebuilt so that people can read and change it.

Each name loads its module when first used, so that importing the package costs almost nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xla_py import jax as jax
    from xla_py import passes as passes
    from xla_py import testing as testing
    from xla_py.backends.cpu.replicas.mpi import compile_mpi as compile_mpi
    from xla_py.client import Client as Client
    from xla_py.client import Device as Device
    from xla_py.client import DeviceBuffer as DeviceBuffer
    from xla_py.client import Executable as Executable
    from xla_py.client import compile as compile
    from xla_py.client import device_put as device_put
    from xla_py.client.memory import memory_report as memory_report
    from xla_py.client.replicated import compile_replicated as compile_replicated
    from xla_py.errors import ArgumentError as ArgumentError
    from xla_py.errors import ExecutionError as ExecutionError
    from xla_py.errors import ParseError as ParseError
    from xla_py.errors import UnsupportedError as UnsupportedError
    from xla_py.errors import VerificationError as VerificationError
    from xla_py.errors import XlaError as XlaError
    from xla_py.hlo.builder import Builder as Builder
    from xla_py.hlo.computation import Computation as Computation
    from xla_py.hlo.literal import Literal as Literal
    from xla_py.hlo.module import Module as Module
    from xla_py.hlo.parser import parse_hlo as parse_hlo
    from xla_py.hlo.shape import Layout as Layout
    from xla_py.hlo.shape import Shape as Shape
    from xla_py.hlo.types import ElementType as ElementType
    from xla_py.interchange.exporting import export as export
    from xla_py.interchange.loading import load as load
    from xla_py.runtime import get_num_threads as get_num_threads
    from xla_py.runtime import set_num_threads as set_num_threads
    from xla_py.runtime.custom_calls import get_include as get_include
    from xla_py.runtime.custom_calls import load_library as load_library
    from xla_py.runtime.custom_calls import (
        register_custom_call_target as register_custom_call_target,
    )
    from xla_py.runtime.custom_calls import register_ffi_type as register_ffi_type

__version__ = "0.1.0"

_SUBMODULES = "backends client debugging drawing errors hlo jax pass_testing passes runtime testing"
_NAMES_BY_MODULE = {
    "client": "Client Device DeviceBuffer Executable compile device_put",
    "client.memory": "memory_report",
    "client.replicated": "compile_replicated",
    "backends.cpu.replicas.mpi": "compile_mpi",
    "errors": "ArgumentError ExecutionError ParseError UnsupportedError VerificationError XlaError",
    "interchange.exporting": "export",
    "hlo.builder": "Builder",
    "hlo.computation": "Computation",
    "hlo.literal": "Literal",
    "hlo.module": "Module",
    "hlo.parser": "parse_hlo",
    "hlo.shape": "Layout Shape",
    "hlo.types": "ElementType",
    "interchange.loading": "load",
    "runtime": "get_num_threads set_num_threads",
    "runtime.custom_calls": (
        "get_include load_library register_custom_call_target register_ffi_type"
    ),
}
_HOMES = {name: home for home, names in _NAMES_BY_MODULE.items() for name in names.split()}

if not TYPE_CHECKING:  # Or else type checkers would accept any name.
    __all__ = [*_HOMES, "passes", "testing"]

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES.split():
            return importlib.import_module(f"xla_py.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'xla_py' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"xla_py.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
