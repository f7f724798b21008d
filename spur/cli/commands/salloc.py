"""salloc: hold a job's resources while a command or shell runs here.

This part talks to the controller. The user's process runs the command: see salloc_command.py.
"""

import asyncio
import math

from msgspec.structs import replace

from spur.cli import allocation, components
from spur.cli.export import EXPORT_OPTIONS
from spur.cli.job_options import JOB_OPTIONS, job_spec, overlay
from spur.cli.options import Option, Table, Values, name_of, unsupported
from spur.cli.placement_options import echoed, print_gres_help, with_listed_hosts
from spur.cli.session import Failure, Session
from spur.cli.values import parse_signal
from spur.conf import environment
from spur.conf.units import parse_flag
from spur.host import calls
from spur.host.calls import Listing
from spur.host.errors import Refusal
from spur.host.records import Job, Outcome, Phase

_NOT_ITS_OWN = ("error", "input", "open-mode", "output", "test-only")

OPTIONS = Table(
    "salloc",
    "[command [args...]]",
    [
        *(
            option._replace(variable=option.variable.replace("SBATCH_", "SALLOC_"))
            for option in JOB_OPTIONS
            if option not in EXPORT_OPTIONS and name_of(option) not in _NOT_ITS_OWN
        ),
        Option("--bell", "ring the terminal's bell when the job starts", variable="SALLOC_BELL"),
        allocation.IMMEDIATE,
        Option(
            "-K --kill-command[=SIGNAL]",
            "signal the command if the job is ended",
            parse_signal,
            bare=0,
        ),
        Option("--no-bell", "never ring it", variable="SALLOC_NO_BELL"),
        Option("--no-shell", "run nothing, and leave the job running"),
        Option("--wait-all-nodes=0|1", "Spur waits for all nodes either way", parse_flag),
        *unsupported("--x11[=]"),
    ],
)

_OF_WHOLE_JOB = ("bell", "immediate", "kill-command", "no-bell", "no-shell", "quiet", "verbose")
_MORE_VARIABLES = {
    "SALLOC_IMMEDIATE": "immediate",
    "SALLOC_KILL_CMD": "kill-command",
    "SLURM_HINT": "hint",
}


async def main(session: Session) -> int:
    with allocation.chosen_exit_codes(session):
        return await _run(session)


async def _run(session: Session) -> int:
    given, argv = components.read_command_line(OPTIONS, session.arguments)
    if OPTIONS.print_help(session, given[0]) or print_gres_help(session, given[0]):
        return 0
    given = components.sharing(components.inheriting(given), _OF_WHOLE_JOB)
    if argv and "no-shell" in given[0]:
        raise Failure("--no-shell runs no command, and one is given")
    variables = overlay(
        allocation.verbosity(session, "SALLOC_DEBUG"),
        allocation.from_variables(session, OPTIONS, _MORE_VARIABLES),
        OPTIONS.from_environment(session),
    )
    asked = [overlay(variables, each) for each in given]
    job_text, _, has_started = session.checkpoint.partition(b" ")
    if not job_text:
        asked = [await with_listed_hosts(session, each) for each in asked]
    values = asked[0]
    session.stand_by()
    if has_started:
        return await _hold(session, int(job_text), values, [])
    job_id = int(job_text) if job_text else await _submit(session, asked, argv)
    jobs = await allocation.wait_for_start(session, job_id, values)
    if ended := next((job for job in jobs if job.phase is not Phase.RUNNING), None):
        await allocation.withdrawn(session, job_id)
        raise _revoked(ended)
    if "quiet" not in values:
        session.complain(f"salloc: Granted job allocation {job_id}")
        for job in jobs:
            session.complain(f"salloc: Nodes {job.node_list} are ready for job")
    if "no-shell" in values:
        return 0
    try:
        answer = await session.call(calls.ShowVariables(job_id), calls.Variables, wait_s=math.inf)
    except asyncio.CancelledError:
        raise await allocation.withdrawn(session, job_id) from None
    except Refusal as refusal:
        raise allocation.lost_track(session, job_id, refusal) from None
    session.save(b"%d started" % job_id)
    return await _hold(session, job_id, values, _command(session, values, answer.values, argv))


async def _submit(session: Session, asked: list[Values], argv: list[str]) -> int:
    specs = []
    for values in asked:
        allocation.print_options(session, values)
        spec = job_spec(session, values, "no-shell" if "no-shell" in values else "interactive")
        specs.append(replace(spec, is_allocation=True, command=argv[0] if argv else ""))
    try:
        return await allocation.submit(session, calls.Submit(tuple(specs), b"", b""))
    except Refusal as refusal:
        raise session.fail("salloc: error: Job submit/allocate failed: ", refusal) from None


def _command(
    session: Session, values: Values, variables: dict[str, str | None], argv: list[str]
) -> list[bytes]:
    """The fields of FromFront.START."""
    paths = dict.fromkeys(("SLURM_CONF", "SPUR_CONF"), str(session.config.path))
    folder = session.absolute(values["chdir"]) if "chdir" in values else ""
    added = {**echoed(values), **variables, **paths} | ({"PWD": folder} if folder else {})
    changes = {k.encode(): None if v is None else _encoded(v) for k, v in added.items()}
    bell = "never" if "no-bell" in values else "always" if "bell" in values else ""
    words = (folder, str(values.get("kill-command", "")), bell, *argv)
    return [environment.changed(session.raw_environment, changes), *map(_encoded, words)]


async def _hold(session: Session, job_id: int, values: Values, command: list[bytes]) -> int:
    """Until the command or the job ends."""
    running = asyncio.ensure_future(session.run_command(command))
    ending = asyncio.ensure_future(session.call(calls.WaitForJob(job_id), Listing, wait_s=math.inf))
    try:
        await asyncio.wait((running, ending), return_when=asyncio.FIRST_COMPLETED)
        if ending.done():
            raise _revoked(ending.result().jobs[0])
        status = running.result()
    except asyncio.CancelledError:
        raise await allocation.withdrawn(session, job_id) from None
    except Refusal as refusal:
        raise allocation.lost_track(session, job_id, refusal) from None
    finally:
        running.cancel()
        ending.cancel()
    if "quiet" not in values:
        session.complain(f"salloc: Relinquishing job allocation {job_id}")
    await allocation.release(session, job_id, calls.EndAllocation(job_id, status))
    return 0


def _revoked(job: Job) -> Failure:
    if job.outcome is Outcome.TIMEOUT:
        text = f"Job {job.id} has exceeded its time limit and its allocation has been revoked."
    else:
        text = f"Job allocation {job.id} has been revoked{allocation.reason_of(job) or '.'}"
    return Failure(f"salloc: {text}", verbatim=True)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
