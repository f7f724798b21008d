"""When a job's owner is owed mail."""

from collections.abc import Iterator

from msgspec.structs import replace

from spur.host.core import actions, arrays
from spur.host.core.describe import job_view
from spur.host.core.timers import NEVER
from spur.host.core.world import World
from spur.host.records import Job, Outcome, Phase


def job_changed(world: World, old: Job | None, new: Job | None) -> None:
    if not (new and new.spec.mail_events and old):
        return
    if new.is_never_satisfied and not old.is_never_satisfied:
        _owe(world, new, "INVALID_DEPEND")
    if old.phase is new.phase:
        return
    job = old if new.phase is Phase.PENDING else new
    if new.array_id and "ARRAY_TASKS" not in new.spec.mail_events:
        if not (whole := _for_whole_array(world, new)):
            return
        job = new = whole
    for event in _events(new):
        _owe(world, job, event)


def _for_whole_array(world: World, job: Job) -> Job | None:
    """Only its first start and its last end are news."""
    if job.phase is Phase.RUNNING and not (array := world.state.arrays[job.array_id]).has_begun:
        world.state.arrays[array.id] = replace(array, has_begun=True)
        return job
    if world.relatives.arrays[job.array_id].unfinished:
        return None
    whole = arrays.summed_up(world, job.array_id)
    return replace(job, status=whole.status, outcome=whole.outcome)


def warn_of_time_limit(world: World, job: Job) -> float:
    """For a running job. Returns when to look again."""
    for percent in (50, 80, 90) if job.deadline else ():
        if percent > job.mailed_percent and f"TIME_LIMIT_{percent}" in job.spec.mail_events:
            if (
                due_at := job.started_at + job.suspended_s + 0.6 * job.time_limit_min * percent
            ) > world.now:
                return due_at
            world.state.jobs[job.id] = replace(world.state.jobs[job.id], mailed_percent=percent)
            _owe(world, job, f"TIME_LIMIT_{percent}")
    return NEVER


def _events(job: Job) -> Iterator[str]:
    if job.phase is Phase.RUNNING:
        yield "BEGIN"
    elif job.phase is Phase.PENDING:
        yield "REQUEUE"
    elif job.phase is Phase.COMPLETING and job.outcome is Outcome.TIMEOUT:
        yield "TIME_LIMIT"
    elif job.phase is Phase.FINISHED:
        has_failed = job.outcome not in (Outcome.COMPLETED, Outcome.CANCELLED)
        yield "FAIL" if has_failed and "FAIL" in job.spec.mail_events else "END"


def _owe(world: World, job: Job, event: str) -> None:
    if event in job.spec.mail_events:
        actions.owe(world, f"mail {event}", job.sluid, job_view(job))
