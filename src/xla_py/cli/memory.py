"""`xla-py memory`."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from xla_py.cli import options
from xla_py.cli.files import read_module
from xla_py.cli.progress import progress
from xla_py.cli.reports import echo_json, echo_table
from xla_py.support.units import size

if TYPE_CHECKING:
    from xla_py.client.memory import MemoryReport, StepUsage

_CHART_COLUMNS, _CHART_ROWS, _MAX_BAR_WIDTH = 64, 6, 4


@click.command()
@click.argument("file", type=options.MODULE_FILE)
@options.backend
@click.option(
    "--donate",
    type=click.IntRange(min=0),
    multiple=True,
    metavar="N",
    help="Let a result overwrite this parameter. May be repeated.",
)
@click.option("--top", type=click.IntRange(min=1), default=10, help="How many arrays to list.")
@options.as_json
@options.library
@options.plugin
@options.devices
@options.shapes
def memory(file: str, backend: str, donate: tuple[int, ...], top: int, as_json: bool) -> None:
    """Show a module's memory over time, and what holds it at the peak.

    FILE is as for `run`. The module is planned but not run.
    """
    from xla_py.client.memory import memory_report

    with progress("planning"):
        report = memory_report(read_module(file), backend, donate)
    if as_json:
        echo_json(dataclasses.asdict(report))
        return
    click.echo(f"{report.module} on {backend} needs {size(report.total_bytes)}\n")
    echo_table(("", ">", ""), _totals(report))
    if report.peak_step is None or not report.peak_bytes:
        return
    click.echo("\n" + "\n".join(_chart(report.steps, report.peak_step)))
    peak = report.steps[report.peak_step]
    where = [f"step {report.peak_step}", peak.name, *peak.inside, peak.source]
    click.echo(f"\nAt the peak ({', '.join(filter(None, where))}):\n")
    echo_table(("array", "shape", ">size", ">share", ">steps", "source"), _holders(report, top))


def _holders(report: MemoryReport, top: int) -> Iterator[tuple[str, ...]]:
    def amount(nbytes: int) -> tuple[str, str]:
        return size(nbytes), f"{nbytes / report.peak_bytes:.1%}"

    for holder in report.at_peak[:top]:
        steps = f"{holder.first_step}-{holder.last_step}"
        yield holder.name, holder.shape, *amount(holder.bytes), steps, holder.source
    if rest := report.at_peak[top:]:
        yield f"{len(rest)} more", "", *amount(sum(holder.bytes for holder in rest))


def _totals(report: MemoryReport) -> Iterator[tuple[str, str, str]]:
    donated = f"{size(report.donated_bytes)} of them in donated arguments"
    yield "arguments", size(report.argument_bytes), ""
    yield "results", size(report.result_bytes), donated if report.donated_bytes else ""
    yield "constants", size(report.constant_bytes), ""
    yield "arena", size(report.arena_bytes), f"{size(report.peak_bytes)} in use at the peak"
    if each := report.thread_bytes:
        yield "threads", size(report.threads * each), f"{size(each)} for each of {report.threads}"


def _chart(steps: Sequence[StepUsage], peak_step: int) -> Iterator[str]:
    """Bars of the arena's use. One that covers several steps shows the greatest."""
    count, peak = len(steps), steps[peak_step].bytes
    columns = min(_CHART_COLUMNS, count * _MAX_BAR_WIDTH)
    if count < columns:
        columns -= columns % count
    spans = [
        range(c * count // columns, max(c * count // columns + 1, (c + 1) * count // columns))
        for c in range(columns)
    ]
    has_blocks = (sys.stdout.encoding or "").lower().startswith("utf")
    bars = " ▁▂▃▄▅▆▇█" if has_blocks else " ...::::#"
    eighths = [-(-max(steps[i].bytes for i in span) * 8 * _CHART_ROWS // peak) for span in spans]
    for row in reversed(range(_CHART_ROWS)):
        label = {_CHART_ROWS - 1: size(peak), 0: "0"}.get(row, "")
        yield (
            f"{label:>10} |" + "".join(bars[min(8, max(0, e - 8 * row))] for e in eighths).rstrip()
        )
    in_loop = [any("loop" in part for i in span for part in steps[i].inside) for span in spans]
    axis = ["=" if looping else "-" for looping in in_loop]
    axis[next(c for c, span in enumerate(spans) if peak_step in span)] = "^"
    yield f"{'':>10} +{''.join(axis)}"
    yield f"{'':>10}  steps 0 to {count - 1}; ^ the peak" + "; = in a loop" * any(in_loop)
