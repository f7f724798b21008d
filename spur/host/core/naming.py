"""The jobs that a user means by an id."""

from spur.conf import task_ranges
from spur.host.core import arrays
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Job
from spur.host.specs import JobRef, User


def find_job(world: World, ref: JobRef) -> Job:
    """One row: an array's own id is that of its last task. Raises Refusal."""
    if ref.tasks:
        return jobs_named(world, ref)[0]
    job = world.state.job_of_run(ref.sluid) if ref.sluid else world.state.jobs.get(ref.id)
    if job and ref.component is not None:
        ids = (job.group or (job.id,)) if job.id == job.leader_id else ()
        job = world.state.jobs[ids[ref.component]] if 0 <= ref.component < len(ids) else None
    if not job:
        raise Refusal(ErrorCode.INVALID_JOB)
    return job


def jobs_named(world: World, ref: JobRef) -> list[Job]:
    """At least one row: an array's own id is that of all its tasks. Raises Refusal."""
    is_array = ref.id in world.relatives.arrays and ref.component is None
    if not ref.tasks:
        is_whole = is_array and ref.step_id is None and not ref.sluid
        return arrays.rows_of(world, ref.id) if is_whole else [find_job(world, ref)]
    try:
        rows = arrays.rows_of(world, ref.id, task_ranges.parse(ref.tasks)) if is_array else []
    except ValueError as error:
        raise Refusal(ErrorCode.INVALID_JOB, str(error)) from error
    if not rows:
        raise Refusal(ErrorCode.INVALID_JOB)
    return rows


def foremost(jobs: list[Job]) -> Job:
    """The one to go by, where one must stand for all."""
    return min(jobs, key=lambda job: job.phase)


def check_owner(world: World, user: User, job: Job) -> Job:
    if user.uid != job.user.uid and not world.is_operator(user):
        raise Refusal(ErrorCode.ACCESS_DENIED)
    return job


def check_visible(world: World, user: User, job: Job) -> Job:
    if user.uid != job.user.uid and world.only_sees_own(user):
        raise Refusal(ErrorCode.INVALID_JOB)
    return job
