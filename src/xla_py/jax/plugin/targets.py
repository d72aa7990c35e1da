"""Finds the custom-call targets that a program has registered with JAX rather than with us."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from xla_py.jax import private
from xla_py.jax.plugin import PLATFORM, callbacks

if TYPE_CHECKING:
    from xla_py.hlo.module import Module


class _Registry:
    """What JAX has been given for one platform."""

    def __init__(self, platform: str) -> None:
        self.lists = private.ffi_registrations(platform)
        self.targets: dict[str, Any] = {}
        self._read = [0, 0]

    def catch_up(self) -> None:
        from xla_py.runtime import custom_calls

        targets, types = (each[read:] for each, read in zip(self.lists, self._read, strict=True))
        self.targets.update(registration[:2] for registration in targets)
        for _, kind in types:
            custom_calls.register_ffi_type(**kind)
        self._read = [self._read[0] + len(targets), self._read[1] + len(types)]


_ours, _cpu = _Registry(PLATFORM), _Registry("cpu")
"""The CPU's targets yield to any of the same name that we have, such as LAPACK's."""
_catching_up = threading.Lock()


def watch() -> None:
    private.overhear_cpu_backend(*_cpu.lists)


@contextlib.contextmanager
def providing_targets(module: Module) -> Iterator[list[callbacks.Callback]]:
    """Inside, what `module` calls is registered. This gives its callbacks, and renumbers them by
    their place in that list, so that the compile cache meets the same module in every process."""
    from xla_py.hlo import ops
    from xla_py.runtime import custom_calls, ffi_attributes

    with _catching_up:
        _ours.catch_up()
        _cpu.catch_up()
    functions: list[callbacks.Callback] = []
    for computation in module.computations:
        for node in computation:
            if not isinstance(node, ops.CustomCall):
                continue
            name = node.custom_call_target
            if name == callbacks.TARGET:
                function = callbacks.find(int(ffi_attributes.parse(node.backend_config)["index"]))
                if function is None:
                    node.unsupported(
                        "its Python callback is of another process, or no longer exists",
                        "lower the function again",
                    )
                node.backend_config = callbacks.config(len(functions))
                functions.append(function)
            elif name in _ours.targets:
                custom_calls.register_custom_call_target(name, _ours.targets.pop(name))
            elif name in _cpu.targets and custom_calls.find_target(name) is None:
                custom_calls.register_custom_call_target(name, _cpu.targets[name])
    with custom_calls.registered_for_now(callbacks.TARGET, partial(callbacks.call, functions)):
        yield functions
