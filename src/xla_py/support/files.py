"""Reads the paths that users give, and writes files that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xla_py.errors import ArgumentError

_LONGEST_STEM = 200
"""Bytes of a name that its draft repeats, so that the draft's name is not too long."""


def user_path(path: str | os.PathLike[str]) -> Path:
    """No shell expands the `~` of `--output=~/x`, of a quoted variable, or of a Python string."""
    return Path(os.path.expanduser(path))  # Unlike `Path.expanduser`, it lets `~draft.hlo` be.


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream to `path`. A file there stays as it was unless all the writing succeeds."""
    try:
        exists = os.path.exists(path)
        if exists and not path.is_file():  # A device or a pipe must not be replaced.
            with path.open("wb") as stream:
                yield stream
            return
        target = os.fspath(path.resolve() if os.path.islink(path) else path)
        folder, name = os.path.split(target)
        stem = os.fsdecode(os.fsencode(name)[:_LONGEST_STEM])
        draft = os.path.join(folder, f".{stem}.{os.urandom(6).hex()}.tmp")
        try:
            with open(draft, "xb") as stream:
                if exists:  # A private file must stay private.
                    shutil.copymode(target, draft)
                yield stream
            os.replace(draft, target)
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            raise
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror or error}") from error
