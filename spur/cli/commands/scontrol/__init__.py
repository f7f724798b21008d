"""scontrol: look at and change jobs, nodes and partitions."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from spur.cli.commands.scontrol import show, update
from spur.cli.commands.scontrol.keywords import complete
from spur.cli.options import Option, Table, Values, clusters_option, unsupported
from spur.cli.session import Failure, NoAnswer, Session
from spur.cli.values import parse_job_ref
from spur.cli.views import json
from spur.conf.text import printable
from spur.host import calls
from spur.host.errors import ErrorCode, Refusal
from spur.version import SLURM_RELEASE

_RECONFIGURE_PATIENCE_S = 300
_FOR_EVER_S = 2**31 - 1

OPTIONS = Table(
    "scontrol",
    "<COMMAND>",
    [
        Option("-a --all", "also hidden partitions", variable="SCONTROL_ALL"),
        clusters_option(),
        Option("-d --details", "show more of jobs and nodes"),
        Option("-F --future", "also FUTURE nodes, which are always shown"),
        Option("--json", "show jobs, steps, nodes or partitions as JSON"),
        Option("-o --oneliner", "one line for each record"),
        Option("-Q --quiet", "do not say that there is nothing to show"),
        *unsupported("--federation --hide --local --sibling -u,--uid= -v,--verbose --yaml[=]"),
    ],
)


class _Command(NamedTuple):
    operands: str
    help: str
    run: Callable[[Session, Values, list[str]], Awaitable[int]]


async def _ping(session: Session, values: Values, operands: list[str]) -> int:
    session.waits_for_front, start = False, time.monotonic()
    try:
        await session.call(calls.Ping(), calls.Done)
    except NoAnswer:
        is_up = False
    else:
        is_up = True
    host = session.config.controller_host
    if "json" in values:
        json.print_ping(session, is_up=is_up, latency_s=time.monotonic() - start)
    else:
        session.print(f"Slurmctld(primary) at {host} is {'UP' if is_up else 'DOWN'}")
    return 0 if is_up else 1


async def _shutdown(session: Session, values: Values, operands: list[str]) -> int:
    if [word.lower() for word in operands] not in ([], ["slurmctld"], ["controller"]):
        raise Failure(f"invalid shutdown argument: {operands[0][:64]}")
    try:
        await session.call(calls.Shutdown(nodes_too=not operands), calls.Done)
    except Refusal as refusal:
        raise session.fail("slurm_shutdown error: ", refusal) from None
    return 0


async def _version(session: Session, values: Values, operands: list[str]) -> int:
    session.print(f"slurm {SLURM_RELEASE}")
    return 0


async def _reconfigure(session: Session, values: Values, operands: list[str]) -> int:
    if operands:
        raise Failure("too many arguments for keyword:reconfigure")
    try:
        await session.call(calls.Ping(), calls.Done)  # The next call would wait for its return.
        await session.call(calls.Reconfigure(), calls.Done, wait_s=_RECONFIGURE_PATIENCE_S)
    except TimeoutError:
        raise Failure(
            "the controller has not said how the reconfigure ended: see its log"
        ) from None
    except Refusal as refusal:
        if refusal.code == ErrorCode.UNSPECIFIED:
            raise Failure("the configuration is refused, and the old one stays in force") from None
        raise session.fail("slurm_reconfigure error: ", refusal) from None
    return 0


async def _write(session: Session, values: Values, operands: list[str]) -> int:
    if len(operands) not in (2, 3) or not complete(operands[0], ["batch_script"]):
        raise Failure("expected: write batch_script <ID> [<FILE>]")
    try:
        script = await session.call(calls.ShowScript(parse_job_ref(operands[1])), calls.BatchScript)
    except ValueError:
        raise Failure(f"Invalid job id specified: {operands[1][:64]}") from None
    except Refusal as refusal:
        raise session.fail("job script retrieval failed: ", refusal) from None
    path = operands[2] if operands[2:] else f"slurm-{script.job_id}.sh"
    try:
        await session.write_file(None if path == "-" else path, script.text)
    except OSError as error:
        raise Failure(f"failed to write {path}: {error.strerror}") from None
    if path != "-":
        session.print(printable(f"batch script for job {script.job_id} written to {path}"))
    return 0


async def _token(session: Session, values: Values, operands: list[str]) -> int:
    request = calls.IssueToken()
    for key, _, text in (word.partition("=") for word in operands):
        match complete(key, ("username", "lifespan")):
            case "username":
                request = replace(request, user_name=text)
            case "lifespan" if text.lower() in ("infinite", "unlimited"):
                request = replace(request, lifespan_s=_FOR_EVER_S)
            case "lifespan" if text.isdecimal() and 0 < int(text[:11]) <= _FOR_EVER_S:
                request = replace(request, lifespan_s=int(text))
            case _:
                raise Failure(
                    f"expected username=NAME or lifespan=SECONDS, not {key[:64]}={text[:64]}"
                )
    try:
        session.print(f"SLURM_JWT={(await session.call(request, calls.Token)).text}")
    except Refusal as refusal:
        raise session.fail("scontrol: error: Error fetching token: ", refusal) from None
    return 0


async def _help(session: Session, values: Values, operands: list[str]) -> int:
    OPTIONS.print_help(session, {"help": True}, _COMMAND_HELP)
    return 0


def _job_command(request: update.RequestFor, prefix: str = "") -> Callable[..., Awaitable[int]]:
    return partial(update.control_jobs, request, prefix)


_SUSPEND_ERROR = "slurm_suspend error:"
COMMANDS = {
    "help": _Command("", "show this text", _help),
    "hold": _Command(
        "<IDS>", "keep pending jobs from starting", _job_command(calls.HoldJobs, _SUSPEND_ERROR)
    ),
    "ping": _Command("", "say whether the controller answers", _ping),
    "reconfigure": _Command("", "reload the hooks and their settings", _reconfigure),
    "release": _Command(
        "<IDS>", "let held jobs start", _job_command(calls.Release, _SUSPEND_ERROR)
    ),
    "requeue": _Command(
        "<IDS>", "put batch jobs back in the queue", partial(update.requeue, hold=False)
    ),
    "requeuehold": _Command("<IDS>", "the same, and hold them", partial(update.requeue, hold=True)),
    "resume": _Command(
        "<IDS>",
        "let suspended jobs go on",
        _job_command(partial(calls.Suspend, resume=True), _SUSPEND_ERROR),
    ),
    "show": _Command("<ENTITY> [<ID>]", f"one of: {' '.join(show.ENTITIES)}", show.run),
    "shutdown": _Command("[slurmctld]", "stop all daemons, or just the controller", _shutdown),
    "suspend": _Command(
        "<IDS>",
        "pause running jobs, and free their cores",
        _job_command(calls.Suspend, _SUSPEND_ERROR),
    ),
    "token": _Command("[username=U] [lifespan=S]", "print a token for the REST API", _token),
    "uhold": _Command(
        "<IDS>",
        "hold jobs so that their owner can release them",
        _job_command(partial(calls.HoldJobs, as_user=True), _SUSPEND_ERROR),
    ),
    "update": _Command(
        "<KEY=VALUE>...", "change a JobId=, NodeName= or PartitionName=", update.run
    ),
    "write": _Command("batch_script <ID> [<FILE>]", "save a job's script; - prints it", _write),
    "version": _Command("", "show the version of Slurm that Spur answers to", _version),
}
LACKING = """
    completing create delete errnumstr fsdampeningfactor getaddrs listjobs listpids liststeps notify
    pidinfo power reboot cancel_reboot schedloglevel setdebug setdebugflags takeover top
    wait_job
""".split()  # noqa: SIM905
_COMMAND_HELP = "\n\nValid <COMMAND> values are:\n" + "\n".join(
    f"  {f'{name} {command.operands}':31} {command.help}" for name, command in COMMANDS.items()
)


async def main(session: Session) -> int:
    values, operands = OPTIONS.read(session)
    if OPTIONS.print_help(session, values, _COMMAND_HELP):
        return 0
    if not operands:
        raise Failure("give a command: see `scontrol help`")
    name = complete(operands[0], COMMANDS)
    if operands[0].lower() in LACKING:
        raise Failure(f"{operands[0]} is not supported by this version of Spur")
    if not name:
        raise Failure(f"invalid keyword: {operands[0][:64]!a}".replace("'", ""), verbatim=True)
    if "json" in values and name not in ("show", "ping"):
        raise Failure(f"--json is not supported with {name}")
    return await COMMANDS[name].run(session, values, operands[1:])
