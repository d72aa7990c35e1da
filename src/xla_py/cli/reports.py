"""Prints what commands have to say: as text, as tables, and as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from xla_py.hlo.metadata import printable
from xla_py.support.files import replacing

_PIPED_WIDTH = 160
_MAX_CLIPPED_WIDTH = 48


def write_text(text: str, output: Path | None) -> None:
    """Writes UTF-8, whatever the locale, to a file or else to standard output."""
    data = text.encode(errors="surrogateescape")
    if output:
        with replacing(output) as stream:
            stream.write(data)
    else:
        click.echo(data, nl=False)


def echo_note(note: str) -> None:
    if note:
        click.echo(f"note: {note}", err=True)


def echo_json(report: object) -> None:
    click.echo(json.dumps(report))


def echo_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A title that starts with `>` heads figures, and one with `<` text that may be cut short.

    A row that starts with a space is dimmed.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=any(t.strip(">") for t in titles))
    for title in titles:
        if title.startswith(">"):
            table.add_column(title[1:], justify="right", no_wrap=True)
        elif title.startswith("<"):
            table.add_column(title[1:], no_wrap=True, max_width=_MAX_CLIPPED_WIDTH)
        else:
            table.add_column(title, overflow="fold")
    for row in rows:
        cells = (Text(printable(cell)) for cell in row)
        table.add_row(*cells, style="dim" if row[0].startswith(" ") else None)
    console = Console()
    console.width = console.width if console.is_terminal else _PIPED_WIDTH
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))
