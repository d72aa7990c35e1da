"""Backends: each turns a module into something that runs. Ours are imported on first use."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from xla_py.backends.devices import Device, DeviceBuffer, Platform
from xla_py.backends.executable import Executable
from xla_py.backends.interface import Backend, Options
from xla_py.backends.python_executable import PythonExecutable
from xla_py.backends.registry import lookup, names, register

__all__ = [
    "Backend",
    "Device",
    "DeviceBuffer",
    "Executable",
    "Options",
    "Platform",
    "PythonExecutable",
    "lookup",
    "names",
    "register",
]

if not TYPE_CHECKING:  # Or else type checkers would accept any name.

    def __getattr__(name: str) -> Any:
        """So that `xla_py.backends.cpu.PIPELINE` needs no import of its own."""
        if not importlib.util.find_spec(f"{__name__}.{name}"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
