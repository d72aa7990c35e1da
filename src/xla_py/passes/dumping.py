"""Keeps the stages of a compile as files, under `XLA_PY_DUMP_TO`."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from xla_py.errors import ArgumentError
from xla_py.support.files import replacing, user_path

_MAX_NAME_LENGTH = 100

_folder_numbers = itertools.count()


class Dump:
    """A new folder for one compile of one module. Without the variable, it does nothing."""

    def __init__(self, module_name: str) -> None:
        root = os.environ.get("XLA_PY_DUMP_TO")
        try:
            self._folder = _new_folder(user_path(root), _file_name(module_name)) if root else None
        except OSError as error:
            message = f"cannot dump to XLA_PY_DUMP_TO={root}: {error.strerror}"
            raise ArgumentError(message) from error

    def write(self, stem: str, suffix: str, text: Callable[[], str]) -> None:
        """`text` is called only if it is wanted. The file appears whole or not at all."""
        if not self._folder:
            return
        contents = text().encode(errors="backslashreplace")
        with replacing(self._folder / f"{_file_name(stem)}.{suffix}") as stream:
            stream.write(contents)


def _new_folder(root: Path, name: str) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    while True:
        folder = root.absolute() / f"{name}.{os.getpid()}.{next(_folder_numbers)}"
        with suppress(FileExistsError):  # Process ids repeat, over time and between containers.
            folder.mkdir()
            return folder


def _file_name(text: str) -> str:
    return re.sub(r"^[.-]|^$|[^\w.-]", "_", text[:_MAX_NAME_LENGTH], flags=re.ASCII)
