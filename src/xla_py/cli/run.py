"""`xla-py run`."""

from __future__ import annotations

from pathlib import Path

import click

from xla_py.cli import arrays, options
from xla_py.cli.files import read_module
from xla_py.cli.progress import progress
from xla_py.cli.running import compiled
from xla_py.hlo.literal import named_leaves
from xla_py.hlo.shape import Shape


@click.command()
@click.argument("file", type=options.MODULE_FILE)
@options.argument_files
@options.output("Save the result in this .npz or .npy file instead of printing it.")
@options.backend
@options.seed
@options.library
@options.plugin
@options.devices
@options.shapes
def run(file: str, files: tuple[Path, ...], output: Path | None, backend: str, seed: int) -> None:
    """Compile a module and run it once.

    FILE is HLO, StableHLO or a jax.export artifact, or - for standard input. The arguments are the
    arrays in the .npy and .npz files that follow, or random ones if there are none.
    """
    with progress("compiling") as update:
        module = read_module(file)
        arguments = arrays.arguments(module, files, seed)
        job = compiled(module, arguments, backend)
        update("running")
        results = dict(named_leaves(job.collected(job.call())))
    if output:
        arrays.save(output, results)
    elif job.copies > 1:
        noun = "device" if job.copies == job.devices else "replica"
        results = {
            f"{name} on {noun} {i}": stack[i, ...]
            for name, stack in results.items()
            for i in range(job.copies)
        }
    for name, array in results.items():
        heading = f"{name}: {Shape(array.dtype, array.shape)}"
        separator = "\n" if array.ndim > 1 else " "
        click.echo(heading if output else f"{heading} ={separator}{array}")
