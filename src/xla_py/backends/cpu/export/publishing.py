"""Moves an export's files into their folder, without losing anything that was there."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from xla_py.errors import ArgumentError


def publish(draft: Path, files: Sequence[Path], folder: Path, name: str) -> None:
    """All the files or none. `draft` lies in a scratch folder on the file system of `folder`."""
    if not folder.is_dir():
        draft.rename(folder)
        return
    for file in files:
        if (folder / file).exists() and not _is_exported(folder / file, name):
            raise ArgumentError(
                f"exporting would replace {folder / file}, which no export wrote",
                help="move that file, or choose another folder or name",
            )
    with ExitStack() as undoing:
        for number, file in enumerate(files):
            target, earlier = folder / file, draft.with_name(f"earlier.{number}")
            target.parent.mkdir(exist_ok=True)
            if os.path.lexists(target):  # A copy, so that the name is never missing.
                shutil.copy2(target, earlier, follow_symlinks=False)
                undoing.callback(earlier.replace, target)
            else:
                undoing.callback(target.unlink, missing_ok=True)
            (draft / file).rename(target)
        undoing.pop_all()


def _is_exported(path: Path, name: str) -> bool:
    marks = (
        f"{name}_scratch_bytes",  # The header and both libraries.
        "A model compiled by xla_py",
        f"# Defines {name}::{name}, the shared library",
        "XlaPyLibraryTargets" if path.name == "custom_call.h" else "",
    )
    if not path.is_file():
        return False
    contents = path.read_bytes()
    return not contents or any(mark.encode() in contents for mark in marks if mark)
