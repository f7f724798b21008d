"""How `spur`'s subcommands print: rich on a terminal, plain text into a pipe."""

import sys
from collections.abc import Iterable, Sequence

import click
import msgspec

from spur.conf.text import printable


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell)), overflow="fold") for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
