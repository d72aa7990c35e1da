"""`xla-py predict`."""

from __future__ import annotations

from pathlib import Path

import click

from xla_py.cli import arrays, options
from xla_py.cli.files import read_module
from xla_py.cli.progress import progress
from xla_py.cli.reports import echo_json, echo_note, echo_table
from xla_py.support.units import duration


@click.command()
@click.argument("file", type=options.MODULE_FILE)
@options.argument_files
@options.seed
@options.library
@options.plugin
@click.option("--cores", type=click.IntRange(1, 1024), default=32, help="The most to predict for.")
@click.option("--top", type=click.IntRange(min=1), default=10, help="How many kernels to list.")
@options.as_json
@options.shapes
def predict(
    file: str, files: tuple[Path, ...], seed: int, cores: int, top: int, as_json: bool
) -> None:
    """Predict a module's speed on many cores, from the time of each block on one.

    FILE and the arguments are as for `run`.
    """
    from xla_py.backends import callbacks
    from xla_py.backends.cpu.profiling import predicting

    with progress("measuring", is_still=True):
        module = read_module(file)
        echo_note(callbacks.zeros_note(module))
        report = predicting.predict(module, arrays.arguments(module, files, seed), cores)
    powers = (2**exponent for exponent in range(cores.bit_length()))
    counts = [
        (count, report.seconds_on(count), report.efficiency_on(count), report.measured.get(count))
        for count in sorted({*powers, cores, *report.measured})
    ]
    machine = report.machine
    kernels = [
        (each.name, len(each.blocks), each.seconds_on(1, machine), each.seconds_on(cores, machine))
        for each in report.kernels
    ]
    kernels.sort(key=lambda row: -row[-1])
    if as_json:
        by_count = "cores", "predicted_seconds", "predicted_efficiency", "measured_seconds"
        by_kernel = "name", "blocks", "seconds_on_one_core", "predicted_seconds"
        echo_json(
            {
                "work_seconds": report.work,
                "predicted_span_seconds": report.span,
                "efficiency_that_forks_allow": report.ceiling_on(cores),
                "cores": [dict(zip(by_count, row, strict=True)) for row in counts],
                "kernels": [dict(zip(by_kernel, row, strict=True)) for row in kernels],
            }
        )
        return
    echo_table(
        (">cores", ">predicted", ">predicted efficiency", ">measured"),
        (
            (str(count), duration(seconds), f"{efficiency:.0%}", duration(real) if real else "")
            for count, seconds, efficiency, real in counts
        ),
    )
    click.echo()
    echo_table(
        ("<kernel", ">blocks", ">on one core", f">predicted on {cores}"),
        (
            (name, str(blocks), duration(one), duration(many))
            for name, blocks, one, many in kernels[:top]
        ),
    )
    click.echo(
        f"Work {duration(report.work)}, predicted span {duration(report.span)}. On {cores} cores, "
        f"its forks allow an efficiency of {report.ceiling_on(cores):.0%} at most.\n"
        "The prediction takes your own custom calls to be serial, and memory to keep up."
    )
