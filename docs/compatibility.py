"""Writes compatibility.md from the tables that the code goes by. A test fails while they differ."""

import importlib
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import Mock

from spur.cli import commands
from spur.cli.commands import scontrol
from spur.cli.options import Table, name_of
from spur.cli.views.columns import Fields
from spur.cli.views.job_fields import job_fields, step_fields
from spur.cli.views.node_fields import NodeFields
from spur.conf import nodes, partitions, settings
from spur.conf.model import Severity
from spur.conf.schema import Schema

PAGE = Path(__file__).with_suffix(".md")

_INTRODUCTION = """\
# Compatibility with Slurm 26.11

<!-- Written by docs/compatibility.py. -->

| Status | Meaning |
|---|---|
| Honoured | works as in Slurm, but for the differences that the other pages list |
| Warned of | is named in a warning or a notice, and the job or daemon runs without it |
| Refused | is named in an error. A daemon does not start with such a key |"""


def page() -> str:
    parts = [_INTRODUCTION]
    for name in commands.NAMES:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        if table := getattr(module, "OPTIONS", None):
            parts += [f"## {name}", *_options(table), *_more_of(name)]
        if fields := getattr(module, "FIELDS", None):
            honoured = (each.name for each in fields.honoured)
            parts += ["### Fields", *_statuses(honoured, fields.unmeasured, fields.refused)]
    parts.append("## slurm.conf")
    lines = {"Cluster": settings.SETTINGS, "Node": nodes.NODE, "Partition": partitions.PARTITION}
    for title, schema in (lines | settings.PARAMETER_LISTS).items():
        parts += [f"### {title}", *_keys(schema)]
    return "\n\n".join(parts) + "\n"


def _options(table: Table) -> Iterator[str]:
    named = {f"--{name_of(option)}": option for option in table.options}
    return _statuses(
        (name for name, option in named.items() if option.help),
        (name for name, option in named.items() if option.is_advice),
        (name for name, option in named.items() if not option.help and not option.is_advice),
    )


def _more_of(command: str) -> Iterator[str]:
    viewer, tables = Mock(), dict[str, Fields[Any]]()
    if command == "scontrol":
        yield "### Commands"
        yield from _statuses(scontrol.COMMANDS, (), scontrol.LACKING)
    elif command == "squeue":
        tables = {"Job fields": job_fields(viewer, ""), "Step fields": step_fields(viewer, {})}
    elif command == "sinfo":
        tables = {"Fields": NodeFields(viewer, "", exact=False).fields}
    for title, table in tables.items():
        yield f"### {title}"
        yield from _statuses((each.name.split()[0] for each in table.fields), (), table.lacking)


def _keys(schema: Schema) -> Iterator[str]:
    others = {schema.spellings[name]: group.severity for name, group in schema.unhonoured.items()}
    return _statuses(
        (key.name for key in schema.keys.values()),
        (name for name, severity in others.items() if severity is Severity.NOTICE),
        (name for name, severity in others.items() if severity is not Severity.NOTICE),
    )


def _statuses(*groups: Iterable[str]) -> Iterator[str]:
    for status, names in zip(("Honoured", "Warned of", "Refused"), groups, strict=True):
        if listed := " ".join(f"`{name}`" for name in sorted(names, key=str.lower)):
            yield textwrap.fill(f"**{status}:** {listed}", 100, break_on_hyphens=False)


if __name__ == "__main__":
    PAGE.write_text(page())
