"""What a job waits for in other jobs. Each answer goes into its row, so theirs can be purged."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from spur.conf import task_ranges
from spur.host import dependency_text
from spur.host.core import arrays
from spur.host.core.timers import NEVER
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.limits import check_size
from spur.host.records import Dependency, Job, Outcome, Phase

MAX_CORRESPONDING_TASKS = 100_000

_NEEDS_OUTCOME = ("afterok", "afternotok", "aftercorr")


class _Progress(NamedTuple):
    started_at: float = 0
    """Or was cancelled."""
    has_ended: bool = False
    is_ok: bool = False


def with_dependencies(world: World, job: Job, text: str) -> Job:
    """Raises Refusal."""
    wanted, any_will_do = dependency_text.parse(text)
    awaits = []
    for each in wanted:
        if each.job_id in world.relatives.arrays:
            each = replace(each, is_array=True)
        if each.task is not None and not _may_have_task(world, each.job_id, each.task):
            raise Refusal(ErrorCode.DEPENDENCY, f"job {each.job_id} has no task {each.task}")
        if (
            each.kind == "aftercorr"
            and each.is_array
            and world.state.arrays[each.job_id].has_failure
        ):
            detail = f"which tasks of job {each.job_id} ended well is no longer known"
            raise Refusal(ErrorCode.DEPENDENCY, detail)
        if each.kind == "singleton" or _progress(world, each, each.task):
            awaits.append(each)
        elif not 0 < each.job_id < world.next_job_id:
            raise Refusal(ErrorCode.DEPENDENCY, f"there is no job {each.job_id}")
        elif each.kind in _NEEDS_OUTCOME:
            name = str(each.job_id) + f"_{each.task}" * (each.task is not None)
            raise Refusal(ErrorCode.DEPENDENCY, f"how job {name} ended is no longer known")
        elif any_will_do:
            return replace(job, awaits=(), awaits_any=False)
    job = replace(job, awaits=tuple(awaits), awaits_any=any_will_do)
    if needs_own_rows(job):
        count = task_ranges.count(job.array_tasks)
        check_size("an array with aftercorr", count, MAX_CORRESPONDING_TASKS)
        if len(world.state.jobs.rows) + count > world.config.max_job_count:
            raise Refusal(ErrorCode.TOO_MANY_JOBS, "with aftercorr, each task counts as a job")
    if job.id in world.state.jobs.rows:
        if job.awaits not in world.upstream:
            world.upstream[job.awaits] = _upstream(world, job.awaits)
        if not world.upstream[job.awaits].isdisjoint(job.group or [job.id]):
            raise Refusal(ErrorCode.CIRCULAR_DEPENDENCY)
    return job


def needs_own_rows(job: Job) -> bool:
    """Whether its tasks wait for different things."""
    return bool(job.array_tasks) and any(d.kind == "aftercorr" and d.is_array for d in job.awaits)


def review(world: World, job: Job) -> tuple[Job, float]:
    """The job less what it no longer waits for, and from when that lets it start."""
    judged = [_judged(world, job, each) for each in job.awaits]
    times = [each.met_at or NEVER for each in judged]
    if any(each.kind == "singleton" for each in judged) and world.relatives.namesakes.is_first(job):
        # This stays on the list, as a namesake may yet get ahead.
        times = [
            0 if each.kind == "singleton" else at for each, at in zip(judged, times, strict=True)
        ]
    left = tuple(each for each in judged if not 0 < each.met_at <= world.now)
    if job.awaits_any and len(left) < len(judged):
        left = ()
    if left != job.awaits:
        world.state.jobs[job.id] = job = replace(
            job, awaits=left, eligible_at=max(job.eligible_at, world.now)
        )
    return job, min(times) if job.awaits_any else max(times)


def reason(world: World, job: Job) -> str | None:
    if job.is_never_satisfied:
        return "DependencyNeverSatisfied"
    is_met = [d.kind == "singleton" and world.relatives.namesakes.is_first(job) for d in job.awaits]
    return None if (any if job.awaits_any else all)(is_met or [True]) else "Dependency"


def _judged(world: World, job: Job, each: Dependency) -> Dependency:
    if each.kind == "singleton" or each.met_at or each.has_failed:
        return each
    task = each.task
    if each.kind == "aftercorr" and each.is_array and task is None:
        task = job.array_task
    progress = _progress(world, each, task) or _gone(world, each)
    if each.kind == "after" and progress.started_at:
        return replace(each, met_at=progress.started_at + 60 * each.delay_min)
    if not progress.has_ended:
        world.relatives.wake_on(each.job_id, task, job.id)
        return each
    if each.kind in _NEEDS_OUTCOME and progress.is_ok == (each.kind == "afternotok"):
        return replace(each, has_failed=True)
    return replace(each, met_at=world.now)


def _progress(world: World, each: Dependency, task: int | None) -> _Progress | None:
    if not (tally := world.relatives.arrays.get(each.job_id)):
        job = world.state.jobs.get(each.job_id) if task is None else None
    elif task is None:
        is_ok = not arrays.has_failure(world, each.job_id)
        started_at = 0 if tally.pending else world.now
        if started_at and each.delay_min:
            rows = arrays.rows_of(world, each.job_id)
            started_at = max(row.started_at or row.ended_at for row in rows)
        return _Progress(started_at, not tally.unfinished, is_ok)
    else:
        job = next(iter(arrays.rows_of(world, each.job_id, str(task))), None)
    if not job:
        return None
    has_ended = job.phase is Phase.FINISHED
    return _Progress(job.started_at or job.ended_at, has_ended, job.outcome is Outcome.COMPLETED)


def _gone(world: World, each: Dependency) -> _Progress:
    """A task that has no row has done well if all such tasks of its array have."""
    array = world.state.arrays.get(each.job_id)
    return _Progress(world.now, True, bool(array and not array.has_failure))


def _may_have_task(world: World, job_id: int, task: int) -> bool:
    if array := world.state.arrays.get(job_id):
        return array.first <= task <= array.last
    return job_id not in world.state.jobs.rows


def _upstream(world: World, awaits: Iterable[Dependency]) -> set[int]:
    """The ids of all that these wait for, however indirectly."""
    ids, seen, todo = set[int](), set[tuple[int, int | None]](), list(awaits)
    while todo:
        if (target := (todo[-1].job_id, todo.pop().task)) in seen:
            continue
        seen.add(target)
        job_id, task = target
        if job_id in world.relatives.arrays:
            rows = arrays.rows_of(world, job_id, "" if task is None else str(task))
        else:
            rows = world.state.group_of(job) if (job := world.state.jobs.get(job_id)) else []
        todo += [further for row in rows for further in row.awaits]
        ids.update(row.id for row in rows)
    return ids
