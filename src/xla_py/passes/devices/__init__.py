"""From a module for several devices to the one program that each of them runs."""

from collections.abc import Sequence

from xla_py.hlo.module import Module
from xla_py.passes.devices.collectives import lower_collectives
from xla_py.passes.devices.partitioning import (
    Boundary,
    is_whole_program,
    needs_devices,
    partition,
    partition_if_whole,
)
from xla_py.passes.registry import Pass

__all__ = [
    "Boundary",
    "is_whole_program",
    "lower_collectives",
    "needs_devices",
    "partition",
    "passes_for_devices",
]


def passes_for_devices(module: Module, own: Sequence[Pass] = ()) -> list[Pass]:
    """What must precede a backend's pipeline. The user's `own` passes see the collectives."""
    return [partition_if_whole, *own, lower_collectives] if needs_devices(module) else list(own)
