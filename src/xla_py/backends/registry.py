"""Backends, and their platforms, by name."""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Mapping
from typing import TypeVar, cast

from xla_py.backends.devices import HOST, Platform
from xla_py.backends.interface import Backend
from xla_py.errors import ArgumentError, UnsupportedError
from xla_py.runtime.environment import compiling

Entry = TypeVar("Entry", Backend, Platform)

# A string says where one of ours is, so that it is imported only by those who use it.
_BACKENDS: dict[str, Backend | str] = {
    "cpu": "xla_py.backends.cpu.backend:BACKEND",
    "interpreter": "xla_py.backends.interpreter.backend:BACKEND",
    "cuda": "xla_py.backends.cuda.backend:BACKEND",
    "cuda-sim": "xla_py.backends.cuda.simulator.backend:BACKEND",
}
_PLATFORMS: dict[str, Platform | str] = {
    HOST.name: HOST,
    "cuda": "xla_py.backends.cuda.host.platform:GPUS",
}


def register(backend: Backend) -> None:
    """Makes a backend known to `compile`, `Client` and the commands, and its platform too."""
    if not isinstance(backend, Backend):
        raise ArgumentError(
            f"register takes an instance of a Backend, not {backend!r}",
            help="write register(MyBackend())",
        )
    platform = backend.platform
    if not isinstance(platform, Platform):
        raise ArgumentError(f"a backend's platform is an instance of a Platform, not {platform!r}")
    _check_name(backend, _BACKENDS, "backend")
    if getattr(platform, "name", None) not in _PLATFORMS or (
        lookup_platform(platform.name) is not platform
    ):
        _check_name(platform, _PLATFORMS, "platform")
    _BACKENDS[backend.name], _PLATFORMS[platform.name] = backend, platform


def names() -> list[str]:
    return list(_BACKENDS)


def lookup(name: str) -> Backend:
    return _find(name, _BACKENDS, "backend")


def lookup_platform(name: str) -> Platform:
    return _find(name, _PLATFORMS, "platform")


def _find(name: str, table: dict[str, Entry | str], noun: str) -> Entry:
    if not isinstance(name, str) or name not in table:
        raise UnsupportedError(
            f"there is no {noun} {name!r}", help=f"use one of: {', '.join(table)}"
        )
    if isinstance(place := table[name], str):
        with compiling():  # A child forked in the middle of an import would inherit its lock.
            table[name] = pkgutil.resolve_name(place)
    return cast(Entry, table[name])


def _check_name(new: Entry, table: Mapping[str, Entry | str], noun: str) -> None:
    name = getattr(new, "name", None)
    # It goes into lists with commas, names of files, and a device's "name:0".
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise ArgumentError(
            f"{type(new).__name__} needs a name of letters, digits, - and _, not {name!r}",
            help='write name = "mine" in the class',
        )
    if name in table and not _is_redefinition(type(new), type(table[name])):
        raise ArgumentError(
            f"there is already a {noun} named {name!r}",
            help=f"give {type(new).__name__} another name",
        )


def _is_redefinition(new: type, old: type) -> bool:
    """A notebook cell that runs twice defines its class twice."""
    return new is not old and repr(new) == repr(old)
