"""`xla-py bench`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import click

import xla_py
from xla_py.cli import arrays, options
from xla_py.cli.files import read_module
from xla_py.cli.progress import progress
from xla_py.cli.reports import echo_json
from xla_py.cli.running import compiled
from xla_py.support.units import duration

_MIN_SAMPLES = 3
_SAMPLE_SECONDS = 1e-3
"""Quick calls are timed in batches of about this long, so that the clock's own cost is lost."""


@click.command()
@click.argument("file", type=options.MODULE_FILE)
@options.argument_files
@options.backend
@options.seed
@options.library
@options.plugin
@click.option(
    "--seconds", type=click.FloatRange(0, 86400), default=1.0, help="How long to keep calling it."
)
@options.as_json
@options.devices
@options.shapes
def bench(
    file: str, files: tuple[Path, ...], backend: str, seed: int, seconds: float, as_json: bool
) -> None:
    """Measure a module's compile time, run time and scratch memory.

    FILE and the arguments are as for `run`.
    """
    with progress("compiling"):
        # Importing the compiler and starting LLVM happen once in a process, not for each module.
        warming = xla_py.parse_hlo("x = f32[8] parameter(0) y = f32[8] negate(x)")
        compiled(warming, arrays.arguments(warming, (), seed), backend)
        start = time.perf_counter()
        module = read_module(file)
        parse_seconds = time.perf_counter() - start
        arguments = arrays.arguments(module, files, seed)
        start = time.perf_counter()
        job = compiled(module, arguments, backend, is_timed=True)
        compile_seconds = time.perf_counter() - start
    with progress(f"timing for {seconds:g} s", is_still=True):
        samples, calls = _sample(job.call, seconds)

    median, scratch = statistics.median(samples), job.scratch_bytes
    threads = xla_py.get_num_threads()
    if as_json:
        report = {
            "module": module.name,
            "backend": backend,
            "threads": threads,
            "devices": job.devices,
            "parse_seconds": parse_seconds,
            "compile_seconds": compile_seconds,
            "run_seconds": median,
            "best_run_seconds": min(samples),
            "calls": calls,
            "scratch_bytes": scratch,
        }
        echo_json(report)
        return
    devices = f", {job.devices} devices" * (job.devices > 1)
    click.echo(f"{module.name} on {backend}, {threads} thread{'s' * (threads != 1)}{devices}")
    click.echo(f"parse    {duration(parse_seconds)}")
    click.echo(f"compile  {duration(compile_seconds)}")
    click.echo(
        f"run      {duration(median)} (median; best {duration(min(samples))}; {calls} calls)"
    )
    click.echo(f"scratch  {scratch:,} bytes")


def _sample(call: Callable[[], object], seconds: float) -> tuple[list[float], int]:
    """Samples of the seconds that a call takes, and the number of calls behind them."""

    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    batch = 1
    while timed(batch) * batch < _SAMPLE_SECONDS:  # This also warms caches and threads up.
        batch *= 2
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < _MIN_SAMPLES or time.perf_counter() < deadline:
        samples.append(timed(batch))
    return samples, batch * len(samples)
