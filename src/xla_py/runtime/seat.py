"""A device's part in one run of a module, which typed handlers may ask about."""

from __future__ import annotations

from typing import NamedTuple

from xla_py.runtime import _host, _native


class Seat(NamedTuple):
    run_id: int
    device: int = 0
    """`replica * partitions + partition`."""
    replicas: int = 1
    partitions: int = 1
    options: _host.Dictionary | None = None


def new_seats(replicas: int = 1, partitions: int = 1) -> list[Seat]:
    """Those of a new run, by device."""
    run_id = _native.new_run_id()
    return [Seat(run_id, device, replicas, partitions) for device in range(replicas * partitions)]
