"""What `spur`'s subcommands share. They print with rich on a terminal, and plainly into a pipe."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import click

from spur.cli import discovery
from spur.conf.text import printable

AS_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_MOST_FILES = 12


class Unusable(click.ClickException):
    """The command cannot do its work, as opposed to having found something."""

    exit_code = 2


def config_path() -> Path:
    return Path(os.fsdecode(discovery.config_path()))


def print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_note(text: str) -> None:
    click.echo(f"Note: {printable(text)}.", err=True)


def print_touched(files: Mapping[str, str]) -> None:
    if files:
        click.echo("\nFiles that it touched, in the sandbox only:")
    for path, fate in list(files.items())[:_MOST_FILES]:
        click.echo(f"  {fate} {printable(path)}")
    if len(files) > _MOST_FILES:
        click.echo(f"  and {len(files) - _MOST_FILES:,} more, which --json lists")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell)), overflow="fold") for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))
