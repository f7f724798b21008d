"""What srun and salloc share: getting a job of their own, waiting for it and giving it back."""

import asyncio
import contextlib
import math
from collections.abc import Iterator, Mapping

from spur.cli.options import Option, Table, Values
from spur.cli.session import Failure, NoAnswer, Session
from spur.conf.units import parse_count
from spur.host import calls
from spur.host.calls import JobRef, Listing
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Job, Phase

IMMEDIATE = Option(
    "-I --immediate[=SECONDS]", "give up if it cannot start soon", parse_count, bare=1
)

_late_releases: set[asyncio.Task[object]] = set()


class TooLate(Failure):
    """`--immediate` has run out."""


@contextlib.contextmanager
def chosen_exit_codes(session: Session) -> Iterator[None]:
    """Scripts set these to tell Slurm's failures from their own programs'."""
    try:
        yield
    except Failure as failure:
        name = "SLURM_EXIT_IMMEDIATE" if isinstance(failure, TooLate) else "SLURM_EXIT_ERROR"
        if text := session.environment.get(name):
            try:
                failure.code = parse_count(text, 1, 255)
            except ValueError as error:
                session.warn(f"{name} cannot be used: {error}")
        raise


def from_variables(session: Session, table: Table, options: Mapping[str, str]) -> Values:
    """For variables that are not an option's own. `options` has the option's name for each."""
    values: Values = {}
    for variable, option in options.items():
        if text := session.environment.get(variable):
            try:
                values |= table.parse([f"--{option}={text}"])[0]
            except Failure:
                session.error(f"the environment variable {variable} cannot be used")
                raise
    return values


def verbosity(session: Session, variable: str) -> Values:
    text = session.environment.get(variable, "")
    return {"verbose": int(text)} if len(text) == 1 and "1" <= text <= "9" else {}


def print_options(session: Session, values: Values) -> None:
    if "verbose" in values:
        session.complain(f"{session.name}: defined options")
        for name, value in sorted(values.items()):
            session.complain(f"{session.name}: {name:<20}: {'set' if value is True else value}")
        session.complain(f"{session.name}: end of defined options")


async def submit(session: Session, request: calls.Submit) -> int:
    """Raises Refusal."""
    try:
        return (await session.call(request, calls.Submitted)).job_id
    except asyncio.CancelledError:
        # The job may exist. The same token tells its id.
        raise await withdrawn(session, await submit(session, request)) from None


async def wait_for_start(session: Session, job_id: int, values: Values) -> list[Job]:
    """The job's components once they run or have ended. It is withdrawn if the user gives up."""
    try:
        jobs = await _wait(session, job_id, values)
        while late := next((job for job in jobs if job.phase < Phase.RUNNING), None):
            await session.call(calls.WaitForJob(late.id, running=True), Listing, wait_s=math.inf)
            jobs = await _look_at(session, job_id)
        return jobs
    except asyncio.CancelledError:
        raise await withdrawn(session, job_id) from None
    except TimeoutError:
        await withdrawn(session, job_id)
        has_waited = session.name == "salloc" and values["immediate"] > 1
        why = "Connection timed out" if has_waited else ErrorCode.NODES_BUSY.text
        raise TooLate(f"Unable to allocate resources: {why}") from None
    except Refusal as refusal:
        raise lost_track(session, job_id, refusal) from None


async def _look_at(session: Session, job_id: int) -> list[Job]:
    """Raises Refusal."""
    listing = await session.call(calls.ListJobs((job_id,)), Listing, wait_s=math.inf)
    if not listing.jobs:
        raise Refusal(ErrorCode.INVALID_JOB)
    return listing.jobs


def lost_track(session: Session, job_id: int, refusal: Refusal) -> Failure:
    return session.fail(f"{session.name}: error: Lost track of job {job_id}: ", refusal)


def reason_of(job: Job) -> str:
    """Why it has ended, to follow a message."""
    return "" if job.reason in ("None", "Priority", "Resources") else f": {job.reason}"


async def withdrawn(session: Session, job_id: int) -> Failure:
    await release(session, job_id, calls.Cancel((JobRef(job_id),)))
    return Failure(f"{session.name}: Job allocation {job_id} has been revoked", verbatim=True)


async def release(
    session: Session, job_id: int, request: calls.Cancel | calls.EndAllocation
) -> None:
    """If the controller is away, the front goes on trying after the command has ended."""
    expected = calls.Verdicts if isinstance(request, calls.Cancel) else calls.Done

    async def call(wait_s: float | None) -> None:
        try:
            await session.call(request, expected, wait_s=wait_s)
        except NoAnswer:
            raise
        except Refusal as refusal:
            session.warn(f"job {job_id} could not be released: {refusal}")

    try:
        await call(None)
    except (NoAnswer, asyncio.CancelledError):
        session.warn(f"job {job_id} will be released when the controller answers")
        _late_releases.add(task := asyncio.create_task(call(math.inf)))
        task.add_done_callback(_late_releases.discard)


async def _wait(session: Session, job_id: int, values: Values) -> list[Job]:
    if (job := (jobs := await _look_at(session, job_id))[0]).phase >= Phase.RUNNING:
        return jobs
    limit_s, name = values.get("immediate"), session.name
    is_told = job.phase is Phase.PENDING and "quiet" not in values and limit_s != 1
    if is_told and not session.checkpoint:
        if name == "salloc":
            session.complain(f"salloc: Pending job allocation {job_id}")
        session.complain(f"{name}: job {job_id} queued and waiting for resources")
    session.save(b"%d" % job_id)
    request = calls.WaitForJob(job_id, running=True)
    try:
        listing = await session.call(request, Listing, wait_s=limit_s or math.inf)
    except TimeoutError:
        now = await session.call(calls.ListJobs((job_id,)), Listing)
        if all(each.phase is Phase.PENDING for each in now.jobs):
            raise
        # It has its nodes, and prologs do not count against the limit.
        listing = await session.call(request, Listing, wait_s=math.inf)
    if is_told and ((job := listing.jobs[0]).phase is Phase.RUNNING or job.next_step_id):
        session.complain(f"{name}: job {job_id} has been allocated resources")
    return listing.jobs
