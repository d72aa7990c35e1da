"""`xla-py export`."""

from __future__ import annotations

from pathlib import Path

import click

from xla_py.cli import options
from xla_py.cli.files import read_module
from xla_py.cli.paths import UserPath
from xla_py.cli.progress import progress


@click.command()
@click.argument("file", type=options.MODULE_FILE)
@click.option(
    "-o",
    "--output",
    type=UserPath(file_okay=False, path_type=Path),
    required=True,
    help="The folder to write into.",
)
@click.option("--name", help="The prefix of files and symbols.  [default: the folder's name]")
@click.option("--cpu", help="native, or an LLVM CPU name.  [default: x86-64-v3, or generic]")
@click.option("--arch", help="x86_64 or aarch64.  [default: this machine's]")
@click.option("--cc", help="The C compiler that links.  [default: $CC, or cc]")
@options.shapes
def export(
    file: str, output: Path, name: str | None, cpu: str | None, arch: str | None, cc: str | None
) -> None:
    """Compile a module to a C library.

    Writes a header, a shared and a static library, a pkg-config file and a CMake package.
    """
    from xla_py.backends.cpu.export import export_module, linking_advice

    module = read_module(file)
    with progress("compiling"):
        exported = export_module(module, output, name, cpu, arch, cc)
    for path in exported.files:
        click.echo(path)
    click.echo(
        "\n".join(linking_advice(exported.name, exported.libraries, exported.custom_targets))
    )
