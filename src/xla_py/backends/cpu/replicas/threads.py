"""Runs the devices of a module on threads of this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xla_py.hlo.device_groups import Grid
from xla_py.runtime._collectives import run_interruptibly, run_on_threads
from xla_py.runtime._native import Cancellation
from xla_py.runtime.seat import new_seats


def run_together(
    run_at: Callable[..., Any], grid: Grid, arguments: Sequence[Any], loops: bool
) -> list[Any]:
    """Calls `run_at`, which is as a native executable's, on a thread for each device."""
    count, seats = grid.size, new_seats(*grid)
    results: list[Any] = [None] * count
    errors: dict[int, BaseException] = {}
    cancellation = Cancellation()

    def work(device: int, communicator: int) -> bool:
        try:
            results[device] = run_at(
                seats[device], arguments[device], device, cancellation, communicator
            )
        except BaseException as error:
            errors[device] = error
            cancellation.cancel()
        return device not in errors

    if loops:  # Any device's may be endless, so this thread stays free for Ctrl-C.
        run_interruptibly(count, work, cancellation.cancel)
    else:
        run_on_threads(count, work)
    for device, error in errors.items():  # The first is the cause of the others.
        error.add_note(f"on device {device} of {count}")
        raise error
    return results
