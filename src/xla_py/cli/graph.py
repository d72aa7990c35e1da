"""`xla-py graph`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

import xla_py
from xla_py.cli import arrays, options
from xla_py.cli.files import read_module
from xla_py.cli.progress import progress
from xla_py.cli.reports import echo_note, write_text


@click.command()
@click.argument("file", type=options.MODULE_FILE)
@options.argument_files
@options.output("An .html or .svg file to write instead of standard output.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["html", "svg"]),
    help="[default: by the suffix of -o, or else svg]",
)
@click.option("--input", "as_given", is_flag=True, help="Draw the module as it is written.")
@click.option("--before", metavar="PASS", help="Draw the module as this pass finds it.")
@click.option("--after", metavar="PASS", help="Draw the module as this pass leaves it.")
@click.option("--time", "timed", is_flag=True, help="Run the module, and colour it by time.")
@click.option("--focus", metavar="NAME", help="Draw only the neighbourhood of this instruction.")
@click.option("--radius", type=click.IntRange(min=0), default=3, help="Of --focus, in edges.")
@click.option(
    "--open",
    "depth",
    type=click.IntRange(min=0),
    metavar="LEVELS",
    help="How deep to draw groups open.  [default: while the picture stays small]",
)
@click.option("--no-fold", is_flag=True, help="Give constants, broadcasts and tuples boxes too.")
@options.passes("Run these passes before the backend's own. May be repeated.")
@options.plugin
@options.backend
@options.seed
@options.library
@options.devices
@options.shapes
def graph(
    file: str,
    files: tuple[Path, ...],
    output: Path | None,
    form: str | None,
    as_given: bool,
    before: str | None,
    after: str | None,
    timed: bool,
    focus: str | None,
    radius: int,
    depth: int | None,
    no_fold: bool,
    passes: list[str],
    backend: str,
    seed: int,
) -> None:
    """Draw a module: its final kernels, or how it is before or after any pass.

    FILE is as for `run`, and so are the arguments, which imply --time.
    """
    from xla_py import drawing
    from xla_py.backends import callbacks, lookup

    form, timed = form or _format_of(output), timed or bool(files)
    if as_given + bool(before) + bool(after) > 1:
        raise click.UsageError("Give only one of --input, --before and --after.")
    with progress("compiling") as update:
        chosen, module = lookup(backend), read_module(file)
        pipeline = [] if as_given and not timed else options.pipeline(module, passes, chosen)
        count, stage = (0, "as given") if as_given else _stage(pipeline, before, after)
        seconds, total = {}, 0.0
        if timed:
            echo_note(callbacks.zeros_note(module))
            update("timing")
            timing = chosen.measure(module, arrays.arguments(module, files, seed), pipeline)
        if timed and count == len(pipeline):
            module = timing.module
        else:
            module.entry_computation_layout = module.signature
            xla_py.passes.run_pipeline(module, pipeline[:count], machine=chosen.machine())
        if timed:
            seconds, total = timing.attributed_to(module), timing.seconds
        update("drawing")
        view = drawing.View(
            f"{module.name}, {stage}", not no_fold, depth, focus, radius, seconds, total
        )
        text = (drawing.to_html if form == "html" else drawing.to_svg)(module, view)
    write_text(text, output)


def _format_of(output: Path | None) -> str:
    suffix = output.suffix.lower() if output else ""
    if suffix not in ("", ".svg", ".html", ".htm"):
        raise click.UsageError(
            f"Cannot draw as {suffix}: name an .html or .svg file, or give --format."
        )
    return "html" if suffix.startswith(".htm") else "svg"


def _stage(
    pipeline: Sequence[xla_py.passes.Pass], before: str | None, after: str | None
) -> tuple[int, str]:
    """How many passes to run, and what to call the result. A pass may be in the list twice."""
    if not (name := before or after):
        return len(pipeline), "final kernels"
    names = list(map(xla_py.passes.name_of, pipeline))
    if name not in names:
        raise xla_py.ArgumentError(
            f"the pipeline has no pass named {name!r}", help=f"in order, it runs {', '.join(names)}"
        )
    return names.index(name) + bool(after), f"{'after' if after else 'before'} {name}"
