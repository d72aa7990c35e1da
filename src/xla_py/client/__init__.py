"""Compiling modules and running them: `compile`, executables, devices and the client."""

from xla_py.backends.devices import Device, DeviceBuffer
from xla_py.backends.executable import Executable, Memory
from xla_py.client.client import Client, ParallelError
from xla_py.client.compilation import compile
from xla_py.client.transfers import device_put

__all__ = [
    "Client",
    "Device",
    "DeviceBuffer",
    "Executable",
    "Memory",
    "ParallelError",
    "compile",
    "device_put",
]
