"""The subcommands of `spur`. Each imports what it needs, so that `--help` is quick."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import click

from spur.cli import discovery

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_JOB_ID = click.IntRange(1, 2**32)
_AS_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spur-wlm", message="spur %(version)s")
def spur() -> None:
    """Spur: a workload manager that speaks Slurm."""


@spur.command()
@click.option("--nodes", type=click.IntRange(1, 64), help="How many nodes.  [default: 1]")
@click.option("--gpus", type=click.IntRange(0, 64), help="Stand-in GPUs on each node.")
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

    sys.exit(check_config(file or _config_path(), as_json=as_json))


@spur.group()
def hook() -> None:
    """See what the site's hooks are doing, and what they did."""


@hook.command("list")
@_AS_JSON
def list_hooks(as_json: bool) -> None:
    """Show the calls that are running or waiting. Users see only those of their own jobs."""
    from spur.tool import hooks

    hooks.list_calls(as_json=as_json)


@hook.command()
@click.argument("job", type=_JOB_ID, required=False)
@click.option(
    "-n", "--last", type=click.IntRange(1, 10_000), help="How many.  [default: 20; for a job, 1000]"
)
@_AS_JSON
def log(job: int | None, last: int | None, as_json: bool) -> None:
    """Show a job's recorded calls, each with its input, log lines, output and duration.

    With no JOB it shows the latest, which include submissions that were refused.
    """
    from spur.tool import hooks

    hooks.show_log(job, last or (1000 if job else 20), as_json=as_json)


def _unsticks(command: Callable[..., None]) -> click.Command:
    command = click.option("--nodes", metavar="HOSTS", help="Only calls on these nodes.")(command)
    command = click.option("--hook", "name", metavar="HOOK", help="Only calls of this hook.")(
        command
    )
    return hook.command()(click.argument("job", type=_JOB_ID)(command))


@_unsticks
def retry(job: int, name: str | None, nodes: str | None) -> None:
    """Kill a job's outstanding calls and make them again now, with fresh deadlines and retries."""
    from spur.tool import hooks

    hooks.unstick(job, name, nodes, abandon=False)


@_unsticks
def abandon(job: int, name: str | None, nodes: str | None) -> None:
    """Kill a job's outstanding calls, and count them as failed.

    The hook's own rules then apply: a setup requeues its job, and a teardown drains its nodes.
    """
    from spur.tool import hooks

    hooks.unstick(job, name, nodes, abandon=True)


@spur.group()
def key() -> None:
    """Work with the cluster key."""


@key.command()
@click.argument("file", type=_FILE, required=False)
def new(file: Path | None) -> None:
    """Make the key that a cluster's daemons know each other by, beside slurm.conf by default."""
    from spur.rpc.identity import KEY_FILE, create_key

    file = file or _config_path().with_name(KEY_FILE)
    try:
        create_key(file)
    except FileExistsError:
        raise click.ClickException(f"{file} exists; remove it first to replace the key") from None
    click.echo(f"Wrote {file}. Copy it to every host, owned by SlurmUser, with mode 600.")


def _config_path() -> Path:
    return Path(os.fsdecode(discovery.config_path()))


def main() -> None:
    try:
        spur()
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {where}{error.strerror or error}")
