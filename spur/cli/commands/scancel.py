"""scancel: end or signal jobs and steps."""

import signal

from msgspec.structs import replace

from spur.cli import job_filter
from spur.cli.options import Option, Table, Values, unsupported
from spur.cli.session import Failure, Session
from spur.cli.values import parse_job_ref, parse_signal
from spur.cli.views.job_states import parse_states
from spur.conf.schema import words
from spur.host.calls import Cancel, JobRef, Listing, ListJobs, Signal, SignalScope
from spur.host.errors import ErrorCode, Refusal, error_text

OPTIONS = Table(
    "scancel",
    "[job_id[+component][.step_id]]",
    [
        Option("-A --account=NAME", "only jobs of this account", words, "SCANCEL_ACCOUNT"),
        Option("-b --batch", "signal only the batch shell", variable="SCANCEL_BATCH"),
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
            --admin-comment= -M,--clusters= -c,--cron -H,--hurry -R,--reservation= --sibling=
            -i,--interactive$SCANCEL_INTERACTIVE
        """),
    ],
)

_GONE = (ErrorCode.ALREADY_DONE, ErrorCode.INVALID_JOB)


async def main(session: Session) -> int:
    values, operands = OPTIONS.read(session)
    if OPTIONS.print_help(session, values):
        return 0
    refs = [_ref(word) for operand in operands for word in words(operand)]
    has_filter = not job_filter.FILTERS.isdisjoint(values)
    if not refs and not has_filter:
        raise Failure("No job identification provided")
    request = _request(values, refs)
    try:
        targets = await _filtered(session, values, refs, request) if has_filter else refs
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
            session.complain(f"scancel: {verb} job {ref.id}")
        if refused and (refused.code not in harmless or "verbose" in values):
            detail = f" ({refused.detail})" if refused.detail else ""
            session.error(f"Kill job error on job id {ref.id}: {error_text(refused.code)}{detail}")
            code = code if refused.code in harmless else refused.code % 256
    return code


def _ref(word: str) -> JobRef:
    try:
        return parse_job_ref(word)
    except ValueError:
        raise Failure(f"Invalid job id {word[:64]}") from None


async def _filtered(
    session: Session, values: Values, refs: list[JobRef], request: Cancel | Signal
) -> list[JobRef]:
    uids = job_filter.chosen_uids(session, values)
    if uids == ():
        raise Failure("no job is cancelled")
    listing = await session.call(ListJobs(uids=uids, finished=False), Listing)
    jobs = job_filter.matching(listing.jobs, values)
    if refs:
        ids = {job.id for job in jobs}
        return [ref for ref in refs if ref.id + (ref.component or 0) in ids]
    if isinstance(request, Signal):
        jobs = [job for job in jobs if job.state == "RUNNING"]
    ids = {job.id for job in jobs}
    return [JobRef(job.id) for job in jobs if job.id == job.leader_id or job.leader_id not in ids]


def _request(values: Values, refs: list[JobRef]) -> Cancel | Signal:
    """With no jobs in it yet. SIGKILL for a whole job cancels it."""
    number = values.get("signal")
    if not number or (number == signal.SIGKILL and all(ref.step_id is None for ref in refs)):
        return Cancel(())
    if "full" in values:
        return Signal((), number, SignalScope.EVERYTHING)
    return Signal((), number, SignalScope.BATCH_SHELL if "batch" in values else SignalScope.STEPS)
