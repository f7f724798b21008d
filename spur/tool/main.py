"""The subcommands of `spur`. Each imports what it needs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spur.tool.hook_commands import hook
from spur.tool.output import AS_JSON, config_path

if TYPE_CHECKING:
    from spur.host.specs import JobRef

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spur-wlm", message="spur %(version)s")
def spur() -> None:
    """Spur: a workload manager that speaks Slurm."""


@spur.command()
@click.option("--nodes", type=click.IntRange(1, 64), help="How many nodes.  [default: 1]")
@click.option(
    "--gpus",
    type=click.IntRange(0, 64),
    help="Stand-in GPUs on each node.  [default: the real ones]",
)
@click.option(
    "--switch",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A switch.lua to use.",
)
@click.option(
    "--dir",
    "folder",
    type=_FOLDER,
    help="Where it keeps its files.  [default: ~/.local/state/spur/cluster]",
)
def up(nodes: int | None, gpus: int | None, switch: Path | None, folder: Path | None) -> None:
    """Start a cluster of your own on this machine.

    Each node has the machine's CPUs and memory. With no options, a cluster that was here before
    comes back as it was, with its jobs and any edits to its slurm.conf.
    """
    from spur.tool import personal

    personal.up(folder, nodes, gpus, switch)


@spur.command()
@click.option("--dir", "folder", type=_FOLDER, help="The cluster's folder, if not the current one.")
def down(folder: Path | None) -> None:
    """Stop your cluster. Running jobs are cancelled, and pending ones are kept."""
    from spur.tool import personal

    personal.down(folder)


@spur.command()
@click.argument("job")
@AS_JSON
def why(job: str, as_json: bool) -> None:
    """Say what a job is waiting for, when it should start, and what would start now."""
    from spur.tool.why import explain

    explain(_job_ref(job, "JOB"), as_json=as_json)


@spur.command()
@click.option("--job", metavar="ID", help="Only this job, with its components or tasks.")
@click.option(
    "--since",
    metavar="CURSOR",
    default="",
    help="Go on after this event, or from the `oldest` that is kept.  [default: now]",
)
@click.option("--follow/--no-follow", default=True, help="Whether to wait for more.")
@AS_JSON
def events(job: str | None, since: str, follow: bool, as_json: bool) -> None:
    """Print changes to jobs and nodes as they happen, one a line, each with its cursor."""
    from spur.tool.events import print_events

    if not since.isascii():
        raise click.BadParameter("that is not a cursor", param_hint="--since")
    ref = None if job is None else _job_ref(job, "--job")
    print_events(ref, since, follow=follow, as_json=as_json)


def _job_ref(text: str, hint: str) -> "JobRef":
    from spur.cli.values import parse_job_ref

    try:
        return parse_job_ref(text)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=hint) from None


@spur.group()
def config() -> None:
    """Work with slurm.conf."""


@config.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print a summary and the findings as JSON.")
def check(file: Path | None, as_json: bool) -> None:
    """List every fault in slurm.conf and gres.conf, and every key that Spur does not honour.

    It needs no daemon. The exit code is 1 only if a file is wrong.
    """
    from spur.tool.check import check_config

    sys.exit(check_config(file or config_path(), as_json=as_json))


spur.add_command(hook)


@spur.group()
def plugin() -> None:
    """Start a plugin of your own, and see those that are installed."""


@plugin.command("new")
@click.argument("name", type=click.Path(path_type=Path))
@click.option(
    "--hook",
    "kind",
    type=click.Choice(["switch", "job_submit", "select", "gres"]),
    required=True,
    help="What it is for.",
)
def new_plugin(name: Path, kind: str) -> None:
    """Write a folder NAME with a working, typed and tested package."""
    from spur.tool import plugins

    plugins.new_plugin(name, kind)


@plugin.command("list")
@AS_JSON
def list_plugins(as_json: bool) -> None:
    """Show the installed plugins, and which of them slurm.conf picks. None is imported."""
    from spur.tool import plugins

    plugins.list_plugins(config_path(), as_json=as_json)


@spur.group()
def key() -> None:
    """Work with the cluster key."""


@key.command()
@click.argument("file", type=_FILE, required=False)
def new(file: Path | None) -> None:
    """Make the key that a cluster's daemons know each other by, beside slurm.conf by default."""
    from spur.rpc.identity import KEY_FILE, create_key

    file = file or config_path().with_name(KEY_FILE)
    try:
        create_key(file)
    except FileExistsError:
        raise click.ClickException(f"{file} exists; remove it first to replace the key") from None
    click.echo(f"Wrote {file}. Copy it to every host, owned by SlurmUser, with mode 600.")


def main() -> None:
    try:
        spur()
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {where}{error.strerror or error}")
