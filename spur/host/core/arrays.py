"""Job arrays. Tasks share a row until they start, or something is done to only some of them."""

from msgspec.structs import replace

from spur.conf import task_ranges
from spur.conf.units import parse_count
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.limits import check_size
from spur.host.records import Array, Job, Outcome
from spur.status import exit_code


def new_array(world: World, job: Job, text: str) -> tuple[Job, Array]:
    """Raises Refusal."""
    listed, has_throttle, throttle = text.strip().strip("[]").partition("%")
    try:
        tasks, most = task_ranges.parse(listed), parse_count(throttle) if has_throttle else 0
    except ValueError as error:
        raise Refusal(ErrorCode.INVALID_ARRAY, str(error)) from error
    ranges = list(task_ranges.ranges(tasks))
    if (last := ranges[-1][-1]) >= world.config.max_array_size:
        detail = f"tasks are numbered below MaxArraySize, which is {world.config.max_array_size}"
        raise Refusal(ErrorCode.INVALID_ARRAY, detail)
    stride = next(task_ranges.ranges("".join(listed.split()).strip("[]"))).step
    array = Array(job.id, sum(map(len, ranges)), ranges[0][0], last, stride, most)
    return replace(job, array_id=job.id).with_tasks(tasks), array


def split_first(world: World, row: Job) -> Job:
    first, rest = task_ranges.first_and_rest(row.array_tasks)
    return _split(world, row, row.with_tasks(first), rest)


def split_off(world: World, row: Job, wanted: str, *, to_drop: bool = False) -> Job:
    """A row for just the wanted ones of its tasks. Raises Refusal."""
    try:
        rest = task_ranges.without(row.array_tasks, wanted)
    except ValueError as error:
        raise Refusal(ErrorCode.INVALID_ARRAY, str(error)) from error
    if not rest:
        return row
    check_size("the list of waiting tasks", len(rest), 2 * task_ranges.MAX_TEXT_LENGTH)
    tasks = task_ranges.common(row.array_tasks, wanted)
    part = replace(row, array_tasks=tasks) if to_drop else row.with_tasks(tasks)
    return _split(world, row, part, rest)


def rows_of(world: World, array_id: int, wanted: str = "") -> list[Job]:
    """Those with any of the wanted tasks."""
    tally, jobs = world.relatives.arrays[array_id], world.state.jobs
    if not wanted:
        return [jobs[job_id] for job_id in tally.rows]
    if task_ranges.count(wanted) <= len(tally.of_task):
        tasks = [task for task in task_ranges.tasks(wanted) if task in tally.of_task]
    else:
        ranges = list(task_ranges.ranges(wanted))
        tasks = [task for task in tally.of_task if task_ranges.has(ranges, task)]
    several = [
        jobs[job_id]
        for job_id in tally.of_several
        if task_ranges.common(jobs[job_id].array_tasks, wanted)
    ]
    return [jobs[tally.of_task[task]] for task in tasks] + several


def has_failure(world: World, array_id: int) -> bool:
    return world.state.arrays[array_id].has_failure or bool(world.relatives.arrays[array_id].failed)


def summed_up(world: World, array_id: int) -> Job:
    """A row that stands for a whole array that has finished."""
    rows = rows_of(world, array_id)
    status = max(
        world.state.arrays[array_id].worst_status, *(r.status for r in rows), key=exit_code
    )
    outcome = Outcome.FAILED if has_failure(world, array_id) else Outcome.COMPLETED
    return replace(rows[0], status=status, outcome=outcome)


def purged(world: World, job: Job) -> None:
    if job.array_id not in world.relatives.arrays:
        del world.state.arrays[job.array_id]
    elif job.outcome is not Outcome.COMPLETED:
        array = world.state.arrays[job.array_id]
        status = max(array.worst_status, job.status, key=exit_code)
        world.state.arrays[array.id] = replace(array, has_failure=True, worst_status=status)


def _split(world: World, row: Job, part: Job, rest: str) -> Job:
    """As in Slurm, the array's own id stays with the last task to start."""
    job_id, sluid = world.new_job_id()
    world.state.jobs[row.id] = row.with_tasks(rest)
    world.state.jobs[job_id] = part = replace(part, id=job_id, sluid=sluid)
    return part
