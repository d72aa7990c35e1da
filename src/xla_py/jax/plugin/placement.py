"""The devices that JAX asks a program to run on."""

from __future__ import annotations

import functools
from typing import NamedTuple

from xla_py.jax import private, protos

_COMPUTATION_DEVICES = 3
"""The field of a DeviceAssignmentProto that has, for one partition, each replica's device."""


class Placement(NamedTuple):
    replicas: int
    partitions: int
    device_ids: tuple[int, ...]
    """Replica-major; empty if any device will do."""
    assignment: bytes
    """The same, as a DeviceAssignmentProto."""


@functools.lru_cache(maxsize=64)
def placement_of(options: bytes) -> Placement:
    """`options` is a CompileOptionsProto."""
    replicas, partitions, assignment = private.read_compile_options(options)
    columns = [
        protos.packed_integers(column, 1)
        for column in protos.fields(assignment, _COMPUTATION_DEVICES)
    ]
    device_ids = tuple(device for row in zip(*columns, strict=True) for device in row)
    return Placement(replicas, partitions, device_ids, assignment)
