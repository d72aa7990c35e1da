"""`xla-py opt`."""

from __future__ import annotations

import importlib
import json
from pathlib import Path

import click

import xla_py
from xla_py.cli import options
from xla_py.cli.files import read_module
from xla_py.cli.progress import progress
from xla_py.cli.reports import echo_json, echo_table, write_text
from xla_py.hlo.module import Module

_STAGES = {
    "hlo": "hlo",
    "plan": "buffers",
    "decisions": "decisions",
    "kernel": "kernels",
    "llvm": "llvm",
    "asm": "assembly",
    "ptx": "assembly",
}
"""For each choice of --emit, the method of the lowered module that gives it."""


@click.command()
@click.argument("file", type=options.MODULE_FILE, required=False)
@options.passes("Run these passes, in this order. May be repeated.")
@click.option(
    "--emit",
    type=click.Choice(list(_STAGES)),
    help="Run the whole pipeline, after any --passes, and print this stage.",
)
@options.pipeline_backend
@click.option("--list-passes", is_flag=True, help="List the passes and stop.")
@options.plugin
@options.as_json
@options.output("Write to this file instead of standard output.")
@options.library
@options.devices
@options.shapes
def opt(
    file: str | None,
    passes: list[str],
    emit: str | None,
    backend: str,
    list_passes: bool,
    as_json: bool,
    output: Path | None,
) -> None:
    """Run passes on a module and print what they make of it.

    FILE is HLO text, or - for standard input. With neither --passes nor --emit, this prints the
    HLO that the backend's whole pipeline leaves.
    """
    if list_passes:
        _list_passes(as_json)
        return
    if file is None:
        raise click.UsageError("Missing argument 'FILE'.")

    with progress("optimising"):
        module = read_module(file)
        reports = xla_py.passes.run_pipeline(module, passes, verify_all=True) if passes else []
        text = str(module) if passes and not emit else _lowered(module, emit or "hlo", backend)
    text = text.rstrip("\n") + "\n"
    if as_json:
        text = json.dumps({"passes": [report._asdict() for report in reports], "text": text}) + "\n"
    else:
        for report in reports:
            click.echo(f"{report.name}: {'changed' if report.changed else 'no change'}", err=True)
    write_text(text, output)


def _lowered(module: Module, stage: str, backend: str) -> str:
    if stage == "ptx" and backend != "cuda":
        raise click.UsageError("--emit ptx needs --backend cuda.")
    from xla_py.passes.devices import passes_for_devices

    xla_py.passes.run_pipeline(module, passes_for_devices(module))
    # LLVM is slow to import, and passes do not need it.
    lower = importlib.import_module(f"xla_py.backends.{backend}").lower
    return str(getattr(lower(module), _STAGES[stage])())


def _list_passes(as_json: bool) -> None:
    from xla_py.passes.registry import summary_of

    summaries = {
        name: summary_of(function) for name, function in xla_py.passes.registered().items()
    }
    if as_json:
        echo_json(summaries)
    else:
        echo_table(("", ""), summaries.items())
