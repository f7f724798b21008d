"""The subcommands of `spur hook`. Each imports what it needs, so that `--help` is quick."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from spur.tool.output import AS_JSON, Unusable, config_path

if TYPE_CHECKING:
    from spur.tool.dry_run.subject import Subject

_JOB_ID = click.IntRange(1, 2**32)
_COUNT = click.IntRange(1, 10_000)
_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_SBATCH_OPTIONS = click.argument("options", nargs=-1, metavar="[-- SBATCH-OPTIONS | job.sh]")


@click.group()
def hook() -> None:
    """Try hooks before they go live, and see what they do once they have."""


def _tries_a_script(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command its `subject`."""

    @click.argument("script")
    @click.option(
        "--config",
        type=_EXISTING_FILE,
        help="The slurm.conf of the cluster to try it on.  [default: a made-up one]",
    )
    @click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="LINE",
        help="A line for the made-up slurm.conf.",
    )
    @click.option(
        "--user", metavar="NAME", help="Whose jobs they are.  [default: you; for root, nobody]"
    )
    @click.option(
        "--stub",
        "stubs",
        multiple=True,
        metavar="PROGRAM=FILE",
        help="Run FILE in place of a program.",
    )
    @click.option("--live", is_flag=True, help="No sandbox: its writes and its network are real.")
    @AS_JSON
    @functools.wraps(command)
    def with_subject(script: str, config: Path | None, **given: Any) -> None:
        from spur.tool.dry_run.subject import prepare

        if not config and not given["settings"] and (given.get("job") or given.get("last")):
            config = config_path()
        how = {name: given.pop(name) for name in ("live", "stubs", "settings", "user")}
        command(prepare(script, config, **how), **given)

    return with_subject


@hook.command()
@_tries_a_script
@_SBATCH_OPTIONS
def run(subject: "Subject", options: tuple[str, ...], as_json: bool) -> None:
    """Run one job through a script or an installed plugin, and show what the cluster would do.

    It needs no daemon. The script has no network, and what it writes is thrown away.
    """
    from spur.tool.dry_run.run import run_one_job

    run_one_job(subject, options, wants_json=as_json)


@hook.command()
@_tries_a_script
@_SBATCH_OPTIONS
def check(subject: "Subject", options: tuple[str, ...], as_json: bool) -> None:
    """Look for mistakes in a script, and take it through crashes, time-outs and requeues.

    The exit code is 0 if it is clean, 1 with findings, and 2 if it cannot be checked.
    """
    from spur.tool.dry_run.check import check_hook

    sys.exit(check_hook(subject, options, wants_json=as_json))


@hook.command()
@_tries_a_script
@click.option("--job", type=_JOB_ID, metavar="ID", help="The calls of this job.")
@click.option("--last", type=_COUNT, metavar="N", help="The latest calls of the script's kind.")
@click.option("--from", "file", type=_EXISTING_FILE, help="Calls saved by `spur hook log --json`.")
def replay(
    subject: "Subject", job: int | None, last: int | None, file: Path | None, as_json: bool
) -> None:
    """Run recorded calls through an edited script, and show how the outcomes differ.

    The exit code is 0 if none does, 1 if some do, and 2 if they cannot be replayed.
    """
    from spur.tool.dry_run import replay as replaying

    if [job, last, file].count(None) != 2:
        raise Unusable("give one of --job, --last and --from")
    sys.exit(replaying.replay(subject, job, last, file, wants_json=as_json))


@hook.command()
@click.option(
    "-o",
    "--output",
    "file",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="spur.d.lua",
    show_default=True,
    help="Where to write them, or - to print them.",
)
def stubs(file: str) -> None:
    """Write annotations with which the Lua language server completes `job.` and `slurm.`."""
    from spur.tool.dry_run.stubs import lua_annotations, write_annotations

    if file == "-":
        click.echo(lua_annotations(), nl=False)
    else:
        write_annotations(Path(file))
        click.echo(f"Wrote {file}. Above a function, name its types: ---@param job spur.Job")


@hook.command("list")
@AS_JSON
def list_hooks(as_json: bool) -> None:
    """Show the calls that are running or waiting. Users see only those of their own jobs."""
    from spur.tool import hooks

    hooks.list_calls(as_json=as_json)


@hook.command()
@click.argument("job", type=_JOB_ID, required=False)
@click.option("-n", "--last", type=_COUNT, help="How many.  [default: 20; for a job, 1000]")
@AS_JSON
def log(job: int | None, last: int | None, as_json: bool) -> None:
    """Show a job's recorded calls, each with its input, log lines, output and duration.

    With no JOB it shows the latest, which include submissions that were refused. The JSON has
    each submission's whole environment, so keep it private.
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
