"""Lets `jax.experimental.colocated_python`, which knows a CPU by its kind, find our devices."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import jax

from xla_py.jax.private import relying_on_jax

_MODULE = "jax.experimental.colocated_python.serialization"


def allow_colocated_python() -> None:
    """Few programs import it, so it is changed when one does."""
    if _MODULE in sys.modules:
        _amend(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _Finder())


@relying_on_jax()
def _amend(module: ModuleType) -> None:
    usual = module._get_cpu_device_map
    vars(module)["_get_cpu_device_map"] = lambda: usual() or {d.id: d for d in jax.devices("cpu")}


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        if name != _MODULE or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_amend(module: ModuleType) -> None:
            execute(module)
            _amend(module)

        loader.exec_module = execute_and_amend
        return spec
