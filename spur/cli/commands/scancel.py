"""scancel: end or signal jobs and steps."""

import signal
from collections import defaultdict

from msgspec.structs import replace

from spur.cli import job_filter
from spur.cli.options import Option, Table, Values, clusters_option, unsupported
from spur.cli.session import Failure, Session
from spur.cli.values import format_job_ref, job_words, parse_job_ref, parse_signal
from spur.cli.views.job_states import parse_states
from spur.conf import task_ranges
from spur.conf.schema import words
from spur.host.calls import Cancel, JobRef, Listing, ListJobs, Signal, SignalScope
from spur.host.errors import ErrorCode, Refusal, error_text
from spur.host.records import Phase

OPTIONS = Table(
    "scancel",
    "[job_id[_array_id][.step_id]]",
    [
        Option("-A --account=NAME", "only jobs of this account", words, "SCANCEL_ACCOUNT"),
        Option("-b --batch", "signal only the batch shell", variable="SCANCEL_BATCH"),
        clusters_option(),
        Option("--ctld", "go through the controller, as always"),
        Option("-f --full", "signal the batch script's processes too", variable="SCANCEL_FULL"),
        Option("--me", "only your own jobs"),
        Option(
            "-n --name --jobname=NAME", "only jobs with this name", lambda t: [t], "SCANCEL_NAME"
        ),
        Option("-w --nodelist=HOSTS", "only jobs on these nodes"),
        Option("-p --partition=NAME", "only jobs in this partition", words, "SCANCEL_PARTITION"),
        Option("-q --qos=NAME", "only jobs with this QOS", words, "SCANCEL_QOS"),
        Option("-Q --quiet", "say nothing of jobs that are already gone"),
        Option("-s --signal=SIGNAL", "send this in place of cancelling", parse_signal),
        Option("-t --state=STATE", "only jobs in this state", parse_states, "SCANCEL_STATE"),
        Option("-u --user=NAME", "only jobs of this user", words, "SCANCEL_USER"),
        Option("-v --verbose", "say what is done to each job", variable="SCANCEL_VERBOSE"),
        Option("--wckey=KEY", "only jobs with this workload key", words, "SCANCEL_WCKEY"),
        *unsupported("""
            --admin-comment= -c,--cron -H,--hurry -R,--reservation= --sibling=
            -i,--interactive$SCANCEL_INTERACTIVE
        """),
    ],
)

_TASKS_AT_ONCE = 2000
_GONE = (ErrorCode.ALREADY_DONE, ErrorCode.INVALID_JOB)


async def main(session: Session) -> int:
    values, operands = OPTIONS.read(session)
    if OPTIONS.print_help(session, values):
        return 0
    refs = [_ref(word) for operand in operands for word in job_words(operand)]
    has_filter = not job_filter.FILTERS.isdisjoint(values)
    if not refs and not has_filter:
        raise Failure("No job identification provided")
    request = request_for(values, refs)
    try:
        targets = await filtered(session, values, refs, request) if has_filter else refs
        if isinstance(request, Cancel) and "verbose" not in values:
            targets = _gathered(targets)
        verdicts = await session.control(lambda jobs: replace(request, jobs=jobs), targets)
    except Refusal as refusal:
        raise session.fail("scancel: error: Kill job error: ", refusal) from None

    harmless = set(_GONE if has_filter or isinstance(request, Cancel) or "quiet" in values else ())
    if not refs and "user" not in values:  # Others' jobs may happen to match a name or partition.
        harmless.add(ErrorCode.ACCESS_DENIED)
    code = 0
    for ref, refused in zip(targets, verdicts, strict=False):
        if "verbose" in values:
            verb = f"Signal {request.number} to" if isinstance(request, Signal) else "Terminating"
            noun = "job" if ref.step_id is None else "step"
            session.complain(f"scancel: {verb} {noun} {format_job_ref(ref)}")
        if refused and (refused.code not in harmless or "verbose" in values):
            detail = f" ({refused.detail})" if refused.detail else ""
            why = error_text(refused.code) + detail
            session.error(f"Kill job error on job id {format_job_ref(ref)}: {why}")
            code = code if refused.code in harmless else refused.code % 256
    return code


def _gathered(refs: list[JobRef]) -> list[JobRef]:
    """One for many single tasks of an array, as each costs the controller a list of the others."""
    tasks, others = defaultdict[int, list[str]](list), []
    for ref in refs:
        if ref.tasks.isdecimal() and ref.step_id is None:
            tasks[ref.id].append(ref.tasks)
        else:
            others.append(ref)
    return others + [
        JobRef(array_id, tasks=task_ranges.parse(",".join(own[at : at + _TASKS_AT_ONCE])))
        for array_id, own in tasks.items()
        for at in range(0, len(own), _TASKS_AT_ONCE)
    ]


def _ref(word: str) -> JobRef:
    try:
        return parse_job_ref(word)
    except ValueError:
        raise Failure(f"Invalid job id {word[:64]}") from None


async def filtered(
    session: Session, values: Values, refs: list[JobRef], request: Cancel | Signal
) -> list[JobRef]:
    uids = job_filter.chosen_uids(session, values)
    if uids == ():
        raise Failure("no job is cancelled")
    listing = await session.call(ListJobs(uids=uids, finished=False), Listing)
    of_steps = [ref for ref in refs if ref.step_id is not None]
    of_jobs = [ref for ref in refs if ref.step_id is None]
    jobs = job_filter.matching(listing.jobs, values)
    targets = [ref for ref in of_steps if job_filter.named_by(jobs, [ref])]
    if refs:
        jobs = job_filter.named_by(jobs, of_jobs)
    elif isinstance(request, Signal):
        jobs = [job for job in jobs if job.phase is Phase.RUNNING]
    # Tasks start all the time, so an array is named whole, and the controller checks their states.
    anywhen = {name: value for name, value in values.items() if name != "state"}
    matches = {job.id for job in job_filter.matching(listing.jobs, anywhen)}
    in_part = {job.array_id for job in listing.jobs if job.id not in matches}
    in_part |= {job.array_id for job in jobs if refs and JobRef(job.array_id) not in of_jobs}
    ids = {job.id for job in jobs}
    for job in jobs:
        if job.array_id:
            targets.append(JobRef(job.array_id, tasks=job.tasks * (job.array_id in in_part)))
        elif job.id == job.leader_id or job.leader_id not in ids:
            targets.append(JobRef(job.id))
    return list(dict.fromkeys(targets))


def request_for(values: Values, refs: list[JobRef]) -> Cancel | Signal:
    """With no jobs in it yet. SIGKILL for a whole job cancels it."""
    number = values.get("signal")
    if not number or (number == signal.SIGKILL and all(ref.step_id is None for ref in refs)):
        return Cancel((), tuple(values.get("state", ())))
    if "full" in values:
        return Signal((), number, SignalScope.EVERYTHING)
    return Signal((), number, SignalScope.BATCH_SHELL if "batch" in values else SignalScope.STEPS)
