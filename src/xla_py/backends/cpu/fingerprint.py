"""A digest of the compiler as it is in this process, with whatever a program has changed in it."""

from __future__ import annotations

import copy
import functools
import hashlib
import importlib
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any

from llvmlite.binding import llvm_version_info

from xla_py.passes.rules import RuleSet
from xla_py.runtime._addresses import addresses_of_values
from xla_py.support.release import release_digest

_PACKAGES = (
    "xla_py.hlo",
    "xla_py.machine",
    "xla_py.passes",
    "xla_py.kernel",
    "xla_py.backends.cpu",
)
_HOSTING = {
    f"xla_py.backends.cpu.{name}"
    for name in (
        "backend",
        "cache",
        "kernel_cache",
        "executable",
        "export",
        "profiling",
        "replicas",
    )
}
"""These use compiled code and do not shape it, so they are neither imported nor digested."""

_LIBRARIES = {"xla_py", "numpy", "ml_dtypes", "llvmlite", *sys.stdlib_module_names}

_REGISTRIES = ("OPS", "_PASSES", "_OWNERS", "PARTITIONERS")
"""These grow with any import. What a compile takes from them is in its module or pipeline."""


class _Foreign(Exception):
    """A program's own code, which may do something else each time that it runs."""


class _Snapshot:
    def __init__(self) -> None:
        self._values = _values()
        self._spaces, self._addresses = [space for space, _ in _namespaces()], b""
        definitions = list(chain.from_iterable(self._values))
        tables = {id(x): x for x in definitions if isinstance(x, list | dict | RuleSet)}.values()
        self._rule_sets = [table for table in tables if isinstance(table, RuleSet)]
        self._tables = [table for table in tables if not isinstance(table, RuleSet)]
        self._copies = list(map(copy.copy, self._mutable()))
        self.digest: str | None = None
        try:
            texts = {id(x): _described(x) for x in {id(x): x for x in definitions}.values()}
        except _Foreign:
            return
        text = "\n".join([texts[id(x)] for x in definitions])
        self.digest = hashlib.sha256(
            f"{release_digest()} {llvm_version_info} {text}".encode()
        ).hexdigest()

    def _mutable(self) -> list[object]:
        return [*self._tables, *(rules.entries for rules in self._rule_sets)]

    def is_current(self) -> bool:
        """Every compile asks. Containers compare quickly while they hold the very same objects."""
        try:
            return self._has_same_values() and self._mutable() == self._copies
        except (TypeError, ValueError):  # Two arrays have no one answer.
            return False

    def _has_same_values(self) -> bool:
        """Touching thousands of cold objects takes a millisecond, so their addresses come first."""
        if (addresses := addresses_of_values(self._spaces)) != self._addresses:
            if (values := _values()) != self._values:
                return False
            # Holding the objects keeps others from taking their addresses.
            self._values, self._addresses = values, addresses
        return True


_snapshot: _Snapshot | None = None


def fingerprint() -> str | None:
    """None if the compiler now holds a rule, pass or function that is not ours."""
    global _snapshot
    if not (_snapshot and _snapshot.is_current()):
        _snapshot = _Snapshot()
    return _snapshot.digest


def is_ours(code: object) -> bool:
    return _home(code).partition(".")[0] in _LIBRARIES


def _values() -> list[tuple[object, ...]]:
    """For each of the compiler's modules, its present functions, classes and constants."""
    return [tuple(map(space.get, names)) for space, names in _namespaces()]


@functools.cache
def _namespaces() -> list[tuple[dict[str, Any], list[str]]]:
    found = []
    for space in map(vars, chain.from_iterable(map(_modules_in, _PACKAGES))):
        names = (name for name, value in space.items() if name.isupper() or callable(value))
        found.append((space, sorted(set(names).difference(_REGISTRIES))))
    return found


def _modules_in(package: str) -> Iterator[ModuleType]:
    for child in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        if child.name not in _HOSTING:
            yield importlib.import_module(child.name)
            if child.ispkg:
                yield from _modules_in(child.name)


def _contents(table: Any) -> Iterable[object]:
    if isinstance(table, dict):
        return (*table, *table.values())
    return table.entries if isinstance(table, RuleSet) else table


def _home(value: object) -> str:
    if isinstance(value, FunctionType):  # `functools.wraps` changes `__module__`, but not this.
        return str(value.__globals__.get("__name__"))
    return str(getattr(value, "__module__", None) or type(value).__module__)


def _described(value: object) -> str:
    if isinstance(value, int | float | str | None):
        return repr(value)
    if isinstance(value, set | frozenset):
        return str(sorted(map(_described, value)))
    if isinstance(value, list | tuple | dict | RuleSet):
        return f"({' '.join(map(_described, _contents(value)))})"
    if isinstance(value, functools.partial):
        return _described((value.func, value.args, value.keywords))
    if not is_ours(value):
        raise _Foreign
    line = value.__code__.co_firstlineno if isinstance(value, FunctionType) else 0
    return f"{_home(value)}.{getattr(value, '__qualname__', type(value).__name__)}:{line}"
