"""`xla-py check`."""

from __future__ import annotations

import dataclasses
import itertools
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xla_py.cli import arrays, options
from xla_py.cli.files import read_module
from xla_py.cli.paths import UserPath
from xla_py.cli.progress import progress
from xla_py.cli.reports import echo_json
from xla_py.errors import ArgumentError, XlaError
from xla_py.hlo.literal import named_leaves

if TYPE_CHECKING:
    from xla_py.debugging import Verdict

_NOT_NEGATIVE = click.FloatRange(min=0)
_REPEATED = ("plugin", "library", "passes", "donate", "rtol", "atol", "exact")
"""The options that a reproducer needs again."""


class _CannotCheck(click.ClickException):
    exit_code = 2  # 1 is for a finding.


@click.command()
@click.argument("file", type=options.MODULE_FILE)
@options.argument_files
@click.option("--nan", is_flag=True, help="Find what makes the NaNs in the result instead.")
@click.option(
    "--backend",
    "backends",
    metavar="NAME[,NAME...]",
    multiple=True,
    help="Backends, or xla.  [default: those that can run here, but for interpreter and cuda-sim]",
)
@options.passes("Run these passes before the backend's own. May be repeated.")
@options.plugin
@click.option(
    "--donate",
    type=click.IntRange(min=0),
    multiple=True,
    help="A parameter that may be overwritten. May be repeated.  [default: those with an alias]",
)
@click.option("--rtol", type=_NOT_NEGATIVE, default=0, help="Allow this much relative error too.")
@click.option("--atol", type=_NOT_NEGATIVE, default=0, help="Allow this much absolute error too.")
@click.option("--exact", is_flag=True, help="Allow nothing for rounding, and tell -0 from 0.")
@click.option(
    "--timeout", type=click.FloatRange(0, 10**6, min_open=True), default=600, help="Seconds a run."
)
@click.option(
    "--shrink-seconds", type=_NOT_NEGATIVE, default=60, help="For each search for an instruction."
)
@click.option(
    "-o",
    "--output",
    type=UserPath(path_type=Path),
    help="A new folder for reproducers.  [default: FILE's name with .repro, here]",
)
@options.seed
@options.as_json
@options.library
@options.devices
@options.shapes
def check(nan: bool, **given: Any) -> None:
    """Compare backends with the interpreter, and find where they part.

    For each that is wrong, this names the instruction and the pass, and writes a small reproducer.
    The arguments are the arrays in the files that follow FILE, or random ones. The exit status is
    0 if all agree, 1 for a finding, and 2 if the check could not be made.
    """
    try:
        is_sound = _trace_nans(**given) if nan else _compare(**given)
    except (XlaError, MemoryError) as error:
        raise _CannotCheck(str(error) or "out of memory") from error
    click.get_current_context().exit(0 if is_sound else 1)


def _trace_nans(file: str, files: Sequence[Path], seed: int, as_json: bool, **others: Any) -> bool:
    from xla_py import debugging

    if others["backends"] or others["passes"]:
        raise click.UsageError("--nan runs only the interpreter: give no --backend or --passes.")
    module = read_module(file)
    with progress("running the interpreter"):
        report = debugging.trace_nans(module, arrays.arguments(module, files, seed))
    if as_json:
        echo_json(dataclasses.asdict(report))
        return not report.count
    click.echo(str(report))
    if report.count and module.entry.parameters and not files:
        click.echo("note: the arguments are random; give the real ones after FILE")
    return not report.count


def _compare(file: str, output: Path | None, as_json: bool, **given: Any) -> bool:
    from xla_py import debugging

    if output and (output.exists() or not output.parent.is_dir()):
        problem = "exists already" if output.exists() else "is in no folder that exists"
        raise ArgumentError(f"{output} {problem}", help="name a new folder for the reproducers")
    module = read_module(file)
    with progress("checking") as update:
        report = debugging.check(
            module,
            arrays.arguments(module, given["files"], given["seed"]),
            [name.strip() for group in given["backends"] for name in group.split(",")] or None,
            passes=given["passes"],
            donate=given["donate"] or None,
            tolerance=debugging.Tolerance(given["rtol"], given["atol"], given["exact"]),
            timeout=given["timeout"],
            shrink_seconds=given["shrink_seconds"],
            progress=update,
        )
    if not as_json:
        click.echo(str(report))  # First, so that it is not lost if the folder cannot be written.
    faults = [verdict for verdict in report.verdicts if verdict.reproducer]
    commands = _write_reproducers(output or _unused_folder(file), faults) if faults else {}
    if as_json:
        verdicts = [_described(each, commands.get(each.backend)) for each in report.verdicts]
        summary = {"agree": report.agree, "verdicts": verdicts, "notes": report.notes}
        echo_json(summary)
    else:
        for command in commands.values():
            click.echo(f"reproduce with: {command}")
    return report.agree


def _described(verdict: Verdict, command: str | None) -> dict[str, Any]:
    return dataclasses.asdict(dataclasses.replace(verdict, reproducer=None)) | {
        "reproducer": command
    }


def _unused_folder(file: str) -> Path:
    stem = "stdin" if file == "-" else Path(file).stem
    folders = (Path(f"{stem}{f'.{n}' * (n > 1)}.repro") for n in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def _write_reproducers(folder: Path, verdicts: Sequence[Verdict]) -> dict[str, str]:
    """The folder appears whole or not at all. Returns each backend's command."""
    commands = {}
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            for verdict in verdicts:
                case = verdict.reproducer
                assert case is not None
                names = [f"{verdict.backend}.hlo"]
                (draft / names[0]).write_text(str(case.module), encoding="utf-8")
                if values := dict(named_leaves(case.arguments, "argument")):
                    names.append(f"{verdict.backend}.npz")
                    arrays.save(draft / names[1], values)
                paths = [_as_argument(folder / name) for name in names]
                words = [*paths, "--backend", verdict.backend, *_options_again(case.donate)]
                commands[verdict.backend] = shlex.join(["xla-py", "check", *words])
            draft.rename(folder)
    except OSError as error:
        raise ArgumentError(f"cannot write {folder}: {error.strerror}", help="use -o") from error
    return commands


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _options_again(donate: Sequence[int]) -> list[str]:
    context = click.get_current_context()
    files = {"plugin": context.meta[options.PLUGINS], "library": context.meta[options.LIBRARIES]}
    given = context.params | files | {"donate": donate}
    words = []
    for name in _REPEATED:
        value = given.get(name)
        if value is True:
            words.append(f"--{name}")
        elif value:
            words += [f"--{name}={x}" for x in (value if isinstance(value, Sequence) else [value])]
    return words
