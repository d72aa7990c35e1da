"""The cache of single kernels, in memory and on disk. Anything wrong with it is only ever a miss.

A compile writes one file, with the objects of all its new kernels, and gives that a hard link for
each of their keys.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from xla_py.backends.cpu.schedule.routines import routines_named
from xla_py.errors import XlaError
from xla_py.support.cache_files import SUFFIX, read_entry, sweep, write_entry

MAX_DISK_BYTES = 64 << 20
MAX_MEMORY_BYTES = 32 << 20

_KEYS_PER_SWEEP = 4096
"""Listing the folder costs more than a compile, so it is done once in about so many new keys."""


class _Kept(NamedTuple):
    name: str
    object: bytes
    """It defines the function of that name, and may define others."""


class _Memory:
    def __init__(self) -> None:
        self._entries: OrderedDict[str, _Kept] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def get(self, key: str) -> _Kept | None:
        with self._lock:
            if kept := self._entries.get(key):
                self._entries.move_to_end(key)
        return kept

    def update(self, entries: Mapping[str, _Kept]) -> None:
        with self._lock:
            for key, kept in entries.items():
                if self._entries.setdefault(key, kept) is kept:
                    self._bytes += len(kept.object)
            while self._bytes > MAX_MEMORY_BYTES and self._entries:
                self._bytes -= len(self._entries.popitem(last=False)[1].object)


_memory = _Memory()


class KernelCache:
    """One compile's view of it. `context` is all that code depends on besides a kernel's key."""

    def __init__(self, folder: Path | None, context: str) -> None:
        self.found: dict[str, bytes] = {}
        """The object of each function that `find` has named."""
        self._folder, self._context = folder, hashlib.sha256(context.encode())
        self._new: dict[str, str] = {}

    def find(self, key: str) -> str | None:
        """The name of the kernel's function, if every routine that its object names is kept too."""
        needed: dict[str, bytes] = {}
        keys = [key]
        for each in keys:  # A routine's key is its name.
            if not (kept := _memory.get(hashed := self._hashed(each)) or self._read(hashed)):
                return None
            needed[kept.name] = kept.object
            keys += (name for name in routines_named(kept.object) if name not in keys)
        for name, code in needed.items():
            self.found.setdefault(name, code)
        return next(iter(needed))

    def note(self, key: str, name: str) -> None:
        self._new[self._hashed(key)] = name

    def save(self, compiled: Mapping[str, bytes]) -> None:
        """Keeps what was noted, given the object of each function that was not found."""
        objects = {**self.found, **compiled}
        entries = {key: _Kept(name, objects[name]) for key, name in self._new.items()}
        _memory.update(entries)
        if self._folder and entries:
            with contextlib.suppress(OSError, XlaError):
                _write(self._folder, entries)

    def _hashed(self, key: str) -> str:
        digest = self._context.copy()
        digest.update(key.encode())
        return digest.hexdigest()

    def _read(self, key: str) -> _Kept | None:
        if not (self._folder and (entry := read_entry(f"{self._folder}/{key}{SUFFIX}"))):
            return None
        objects = list(map(bytes, entry[1]))
        entries = {each: _Kept(name, objects[number]) for each, (name, number) in entry[0].items()}
        _memory.update(entries)
        return entries.get(key)


def _write(folder: Path, entries: Mapping[str, _Kept]) -> None:
    objects = dict.fromkeys(kept.object for kept in entries.values())
    numbers = {code: number for number, code in enumerate(objects)}
    contents = {key: (kept.name, numbers[kept.object]) for key, kept in entries.items()}
    first, *others = (f"{folder}/{key}{SUFFIX}" for key in entries)
    write_entry(Path(first), contents, list(objects))
    for path in others:
        try:
            os.link(first, path)
        except FileExistsError:  # It is damaged, or another process has just written it.
            os.unlink(path)
            os.link(first, path)
    if any(int(key, 16) % _KEYS_PER_SWEEP == 0 for key in entries):
        sweep(folder, MAX_DISK_BYTES)
