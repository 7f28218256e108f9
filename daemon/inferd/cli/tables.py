"""Printing what came from a broker, where anybody may have written it."""

import sys
from collections.abc import Sequence

import click
import msgspec

from inferd.errors import printable

_UNWRAPPED = 10_000  # columns, for a pipe


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """The last column is the one that wraps."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    if not rows:
        return
    columns = [Column(heading.upper(), no_wrap=heading != headings[-1], overflow="fold") for heading in headings]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))
