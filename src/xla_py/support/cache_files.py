"""The files of the disk caches: where they live, their form, and when they go."""

from __future__ import annotations

import contextlib
import json
import os
import struct
import zlib
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from xla_py.support.files import replacing

SUFFIX = ".kernels"

_CHECKSUM = struct.Struct("<I")
_NAME_BYTES = 1024
"""What one more name of a file counts as, which bounds the time to list a folder."""


def is_enabled() -> bool:
    return os.environ.get("XLA_PY_CACHE") != "0" and not os.environ.get("XLA_PY_DUMP_TO")


def cache_folder(name: str = "cpu") -> Path | None:
    """Where entries live; None if the cache is off, does not apply, or is not ours alone."""
    if not is_enabled():
        return None
    root = os.environ.get("XLA_PY_CACHE_DIR") or _default_root()
    folder = os.path.join(os.path.expanduser(root), name)
    try:
        if not os.path.isdir(folder):  # It seldom is missing, and asking is quicker than trying.
            os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.stat(folder)
    except OSError:
        return None
    # An entry is machine code: whoever can write one can run it in this process.
    return Path(folder) if status.st_uid == os.getuid() and not status.st_mode & 0o077 else None


def _default_root() -> Path:
    import platformdirs  # Only here, so that a GPU's machine can do without it.

    return platformdirs.user_cache_path("xla_py")


def write_entry(path: Path, contents: Any, blobs: Sequence[bytes | memoryview]) -> None:
    """A line of JSON, the blobs end to end, and a checksum."""
    header = json.dumps([contents, [len(blob) for blob in blobs]]).encode() + b"\n"
    checksum = 0
    with replacing(path) as stream:
        for part in (header, *blobs):
            stream.write(part)
            checksum = zlib.crc32(part, checksum)
        stream.write(_CHECKSUM.pack(checksum))


def read_entry(path: str | Path) -> tuple[Any, list[memoryview]] | None:
    """None if it is absent or damaged."""
    try:
        with open(path, "rb", buffering=0) as stream:
            whole = stream.readall()
    except OSError:
        return None
    body, end_of_header = memoryview(whole)[: -_CHECKSUM.size], whole.find(b"\n")
    if end_of_header < 0 or not whole.endswith(_CHECKSUM.pack(zlib.crc32(body))):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    contents, sizes = json.loads(whole[:end_of_header])
    return contents, [body[a:b] for a, b in pairwise(accumulate([end_of_header + 1, *sizes]))]


def sweep(folder: Path, max_bytes: int) -> None:
    """Removes the entries used longest ago, until the rest fit. Drafts that a kill left count."""
    with os.scandir(folder) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if SUFFIX in entry.name]
    total, seen = 0, set()
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += _NAME_BYTES if status.st_ino in seen else status.st_size
        seen.add(status.st_ino)
        if total > max_bytes:
            Path(path).unlink(missing_ok=True)
