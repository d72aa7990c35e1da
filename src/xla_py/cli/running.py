"""Compiles a module for as many devices as it needs, and binds it to its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import xla_py
from xla_py.cli.reports import echo_note
from xla_py.hlo.module import Module


class Job(NamedTuple):
    call: Callable[[], Any]
    scratch_bytes: int
    devices: int = 1
    copies: int = 1
    """If more than one, each array of the result is a stack of so many."""
    collected: Callable[[Any], Any] = lambda result: result
    """The result, from what `call` gives."""


def compiled(module: Module, arguments: Sequence[Any], backend: str, is_timed: bool = False) -> Job:
    """When only the time matters, a Python callback that is reached need not end the run."""
    from xla_py.backends.callbacks import stand_in_for_callbacks
    from xla_py.backends.per_device import per_device_if_needed
    from xla_py.client.replicated import ReplicatedExecutable

    echo_note(stand_in_for_callbacks(module, with_zeros=is_timed))
    if not (program := per_device_if_needed(module, arguments)):
        executable = xla_py.compile(module, backend=backend)
        return Job(partial(executable, *arguments), executable.memory.temp_bytes)
    together = ReplicatedExecutable(program, backend)
    call = partial(together.run, program.distributed(arguments))
    return Job(call, together.temp_bytes, program.grid.size, program.copies, program.collected)
