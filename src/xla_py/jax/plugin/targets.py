"""Finds the custom-call targets that a program has registered with JAX rather than with us."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xla_py.jax.plugin import PLATFORM
from xla_py.jax.private import backends

if TYPE_CHECKING:
    from xla_py.hlo.module import Module
    from xla_py.hlo.ops import CustomCall
    from xla_py.jax.plugin.callbacks import Callback


class _Registry:
    """What JAX has been given for one platform."""

    def __init__(self, platform: str) -> None:
        self.lists = backends.ffi_registrations(platform)
        self.targets: dict[str, Any] = {}
        self._read = [0, 0]

    def catch_up(self) -> None:
        from xla_py.runtime import custom_calls

        targets, types = (each[read:] for each, read in zip(self.lists, self._read, strict=True))
        self.targets.update(registration[:2] for registration in targets)
        for _, kind in types:
            custom_calls.register_ffi_type(**kind)
        self._read = [self._read[0] + len(targets), self._read[1] + len(types)]


_registry = functools.cache(_Registry)
_catching_up = threading.Lock()


def watch() -> None:
    backends.overhear_cpu_backend(*_registry(*backends.ffi_keys("cpu")).lists)


def custom_calls_in(module: Module) -> list[CustomCall]:
    from xla_py.hlo.ops import CustomCall

    return [node for each in module.computations for node in each if isinstance(node, CustomCall)]


class Targets(NamedTuple):
    """What the custom calls of one platform's programs may reach."""

    platform: str = PLATFORM
    hardware: str = "cpu"
    """The name of the backend's `Platform`. What JAX has for that, or for the CPU, yields to any
    target of the same name that we have, such as LAPACK's."""
    is_sent_callbacks: bool = False

    @contextlib.contextmanager
    def providing(self, calls: Iterable[CustomCall]) -> Iterator[list[Callback]]:
        """Inside, their targets are registered. This gives the callbacks that they name by number,
        and renumbers those by their place in that list, so that the compile cache meets the same
        module in every process."""
        from xla_py.jax.plugin import callbacks

        functions: list[Callback] = []
        names = []
        for call in calls:
            names.append(call.custom_call_target)
            if call.custom_call_target == callbacks.TARGET:
                callbacks.renumber(call, functions)
        with self.reaching(names, functions):
            yield functions

    def reaching(
        self, names: Iterable[str], functions: Sequence[Callback] = ()
    ) -> contextlib.AbstractContextManager[None]:
        """Inside, the targets of these names are registered."""
        from xla_py.jax.plugin import callbacks
        from xla_py.runtime import custom_calls

        hardware = self.hardware if self.hardware in custom_calls.PLATFORMS else "cpu"
        with _catching_up:
            ours = _registry(self.platform)
            borrowed = [
                (_registry(key), kind)
                for kind in {hardware, "cpu"}
                for key in backends.ffi_keys(kind)
            ]
            for registry in (ours, *dict(borrowed)):
                registry.catch_up()
        for name in names:
            if name in ours.targets:
                custom_calls.register_custom_call_target(name, ours.targets.pop(name), hardware)
            else:
                for registry, kind in borrowed:
                    if name in registry.targets and custom_calls.find_target(name, kind) is None:
                        custom_calls.register_custom_call_target(name, registry.targets[name], kind)
        passing = {callbacks.TARGET: functools.partial(callbacks.call_numbered, functions)}
        sent = callbacks.SENT_TARGETS if self.is_sent_callbacks else {}
        return custom_calls.registered_for_now({**passing, **sent})
