"""`xla_py.device_put`."""

from __future__ import annotations

from typing import Any

from xla_py.backends import Device, DeviceBuffer
from xla_py.backends.registry import lookup_platform
from xla_py.errors import ArgumentError
from xla_py.hlo.literal import LayoutSpec


def device_put(value: Any, device: Device | str = "cpu", layout: LayoutSpec = None) -> DeviceBuffer:
    """Copies an array, a tuple of them, a literal or a buffer to a device: "cpu", or "cuda:1"."""
    if isinstance(device, str):
        device = _parse_device(device)
    return lookup_platform(device.platform).put(value, device, layout)


def _parse_device(text: str) -> Device:
    platform, _, number = text.partition(":")
    if number and not number.isdecimal():
        raise ArgumentError(f"{text!r} is not a device", help="write 'cpu' or 'cpu:1'")
    return Device(platform, int(number or 0))
