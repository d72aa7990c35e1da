"""The arguments and options that several commands take."""

from __future__ import annotations

import functools
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import xla_py
from xla_py.cli.files import PARTITIONS, RAW_BYTES, REPLICAS, SHAPES
from xla_py.cli.paths import InputPath, UserPath, add_input, refuse_to_lose

if TYPE_CHECKING:
    from xla_py.backends import Backend
    from xla_py.passes import Pass

Command = TypeVar("Command", bound=Callable[..., Any])

LIBRARIES, PLUGINS = "xla_py.libraries", "xla_py.plugins"
"""Where `--library` and `--plugin` leave their paths in Click's context."""

EXISTING_FILE = InputPath(exists=True, dir_okay=False, path_type=Path)
MODULE_FILE = InputPath(exists=True, dir_okay=False, allow_dash=True)


def _load_libraries(context: click.Context, _: click.Parameter, paths: tuple[Path, ...]) -> None:
    context.meta[LIBRARIES] = paths
    for path in paths:
        xla_py.load_library(path.absolute())


def _run_plugins(context: click.Context, _: click.Parameter, paths: tuple[Path, ...]) -> None:
    context.meta[PLUGINS], imported = paths, set(sys.modules)
    for path in paths:
        sys.path.append(str(path.resolve().parent))  # Like a script, it may import its neighbours.
        try:
            runpy.run_path(str(path), run_name=path.stem)
        except Exception as error:
            from xla_py.passes.runner import users_line

            lines = f"{path}: {type(error).__name__}: {error}", users_line(error)
            raise click.BadParameter("\n".join(filter(None, lines))) from error
    for name in sys.modules.keys() - imported:
        if source := getattr(sys.modules[name], "__file__", None):
            add_input(context, source)


def _split_names(_: click.Context, __: click.Parameter, groups: tuple[str, ...]) -> list[str]:
    return [name.strip() for group in groups for name in group.split(",") if name.strip()]


def _kept(key: str, *names: str, **details: Any) -> Callable[[Command], Command]:
    """An option for the code that reads files, which finds it in Click's context under `key`."""

    def keep(context: click.Context, _: click.Parameter, value: Any) -> None:
        context.meta[key] = value

    return click.option(*names, expose_value=False, callback=keep, **details)


def _check_folder(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Refuses at once what would otherwise fail only after all the work."""
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}")
    return path


backend = click.option(
    "--backend",
    metavar="NAME",
    default="cpu",
    help="Such as cuda, interpreter for the reference, or one that --plugin registers.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
seed = click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="For the random arguments."
)
library = click.option(
    "--library",
    type=EXISTING_FILE,
    multiple=True,
    expose_value=False,
    callback=_load_libraries,
    help="A shared library of custom-call targets. May be repeated.",
)
plugin = click.option(
    "--plugin",
    type=EXISTING_FILE,
    multiple=True,
    expose_value=False,
    callback=_run_plugins,
    help="A Python file that registers passes, custom calls or backends. May be repeated.",
)
shapes = _kept(
    SHAPES,
    "--shape",
    multiple=True,
    help="For a jax.export artifact with symbolic sizes: once per argument, such as f32[8,4].",
)


def devices(command: Command) -> Command:
    for key, noun in ((PARTITIONS, "partitions"), (REPLICAS, "replicas")):
        description = f"The number of {noun}.  [default: the module's own]"
        command = _kept(key, f"--{noun}", type=click.IntRange(min=1), help=description)(command)
    return command


def argument_files(command: Command) -> Command:
    files = click.argument("files", metavar="[ARG.npy]...", nargs=-1, type=EXISTING_FILE)
    description = (
        "Take an array of nameless bytes, such as int4 or f8, to be of its parameter's type."
    )
    return files(_kept(RAW_BYTES, "--raw-bytes", is_flag=True, help=description)(command))


def passes(description: str) -> Callable[[Command], Command]:
    return click.option(
        "-p",
        "--passes",
        metavar="NAME[,NAME...]",
        multiple=True,
        callback=_split_names,
        help=description,
    )


def pipeline(module: xla_py.Module, names: Sequence[str], backend: Backend) -> list[Pass]:
    """The passes that `--passes` names, and then those of the backend."""
    from xla_py.passes.devices import passes_for_devices
    from xla_py.passes.runner import resolved

    return [*passes_for_devices(module, resolved(names)), *resolved(backend.pipeline)]


def output(description: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    path = UserPath(dir_okay=False, writable=True, path_type=Path)
    option = click.option("-o", "--output", type=path, callback=_check_folder, help=description)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def guarded(**given: Any) -> None:  # Only now are all the inputs known.
            if given["output"]:
                refuse_to_lose(given["output"])
            command(**given)

        return option(guarded)

    return decorate
