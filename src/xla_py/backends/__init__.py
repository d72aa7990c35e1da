"""Backends: each turns a module into something that runs. Ours are imported on first use."""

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
