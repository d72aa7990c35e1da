"""The paths that commands take. It remembers the inputs, so that no output replaces one."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from xla_py.errors import ArgumentError

_INPUTS = "xla_py.inputs"


class UserPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


class InputPath(UserPath):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = super().convert(value, param, ctx)
        if ctx:
            add_input(ctx, path)
        return path


def add_input(context: click.Context, path: str | Path) -> None:
    context.meta.setdefault(_INPUTS, []).append(path)


def refuse_to_lose(output: Path) -> None:
    """Compares files and not names, so that links and other spellings are seen through."""
    for path in click.get_current_context().meta.get(_INPUTS, ()):
        if _is_same_file(output, sys.stdin if path == "-" else path):
            name = "standard input" if path == "-" else f"the input {path}"
            raise ArgumentError(f"-o {output} would write over {name}", help="name another file")
    # As with `-o /dev/stdout >> log`, which would put a new file in the log's place.
    if any(_is_same_file(output, s) for s in (sys.stdout, sys.stderr)) and output.stat().st_size:
        raise ArgumentError(
            f"-o {output} would write over what the shell has sent there", help="name another file"
        )


def _is_same_file(output: Path, other: Any) -> bool:
    """`other` is a path or a stream. A terminal or a pipe has nothing to lose."""
    with suppress(OSError, TypeError):  # A stream that was closed at the start is None.
        status = os.stat(other.fileno() if hasattr(other, "fileno") else other)
        return stat.S_ISREG(status.st_mode) and os.path.samestat(status, output.stat())
    return False
