"""What users and operators do to jobs that exist: cancel, signal, hold, requeue, update."""

import signal
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from spur.conf import task_ranges
from spur.conf.units import MAX_COUNT, UNLIMITED
from spur.host import calls
from spur.host.calls import Done, JobControl, JobRef, Refused, UpdateJobs, Verdicts
from spur.host.core import arrays, dependencies, endings, steps, suspension
from spur.host.core.describe import with_changes
from spur.host.core.naming import check_owner, foremost, jobs_named
from spur.host.core.routes import find_routes
from spur.host.core.submit import check_deadline, check_spec
from spur.host.core.world import World
from spur.host.errors import ErrorCode, PluginFault, Refusal
from spur.host.limits import MAX_JOBS_PER_REQUEST, check_size
from spur.host.records import Hold, Job, Outcome, Phase, Step
from spur.host.specs import JobSpec, User
from spur.host.views import JobRequest

Modification = UpdateJobs | calls.HoldJobs | calls.Release

_CHANGEABLE_WHILE_RUNNING = frozenset(
    """
    name comment admin_comment extra nice priority requeue time_limit_min mail_events mail_user hold
    """.split()  # noqa: SIM905
)


_MOOT = (
    *(ErrorCode.ALREADY_DONE, ErrorCode.JOB_FINISHED, ErrorCode.JOB_PENDING, ErrorCode.NOT_PENDING),
    *(ErrorCode.NOT_RUNNING, ErrorCode.NOT_SUSPENDED),
)
"""What some tasks of an array are bound to say."""


def own_job(world: World, user: User, ref: JobRef) -> Job:
    return check_owner(world, user, foremost(jobs_named(world, ref)))


def check_job_count(request: JobControl) -> None:
    check_size("the list of jobs", len(request.jobs), MAX_JOBS_PER_REQUEST)


def wish_for(world: World, user: User, job: Job, request: Modification) -> JobRequest:
    """The changes that a request comes to for one job."""
    _unfinished(job)
    if not isinstance(request, UpdateJobs):
        return JobRequest(hold=isinstance(request, calls.HoldJobs))
    if request.changes.admin_comment is not None and not world.is_operator(user):
        raise Refusal(ErrorCode.ACCESS_DENIED)
    if request.time_limit_change_min is None:
        return request.changes
    limit_min = job.time_limit_min + request.time_limit_change_min
    if job.time_limit_min == UNLIMITED or not 0 < limit_min <= MAX_COUNT:
        raise Refusal(ErrorCode.INVALID_TIME_LIMIT)
    return replace(request.changes, time_limit_min=limit_min)


def control_jobs(
    world: World, user: User, request: JobControl, screened: Sequence[JobRequest | Refused] = ()
) -> Verdicts:
    """`screened` is what the site's hooks have made of a Modification, for each job."""
    check_job_count(request)
    refusals: list[Refused | None] = []
    for index, ref in enumerate(request.jobs):
        wish = screened[index] if screened else None
        try:
            if not isinstance(wish, Refused):
                _control(world, user, ref, request, wish)
            refusals.append(wish if isinstance(wish, Refused) else None)
        except Refusal as refusal:
            refusals.append(Refused(refusal.code, refusal.detail))
        except PluginFault as fault:
            refusals.append(Refused(ErrorCode.INTERNAL, str(fault)))
    return Verdicts(tuple(refusals))


def end_allocation(world: World, user: User, request: calls.EndAllocation) -> Done:
    job = own_job(world, user, JobRef(request.job_id))
    if not job.spec.is_allocation:
        raise Refusal(ErrorCode.NOT_SUPPORTED, "the job is not salloc's")
    if job.phase is Phase.RUNNING:
        world.state.jobs[job.id] = job = replace(job, status=request.status & 0xFFFF)
        steps.end_with_status(world, job, job.status)
    else:
        endings.end_group(world, job, Outcome.CANCELLED)
    return Done()


def update_partition(world: World, user: User, request: calls.UpdatePartition) -> Done:
    if not world.is_operator(user):
        raise Refusal(ErrorCode.INVALID_USER)
    if not (partition := world.state.partitions.get(request.name)):
        raise Refusal(ErrorCode.INVALID_PARTITION)
    override = None if request.state is partition.config.state else request.state
    world.state.partitions[request.name] = replace(partition, state_override=override)
    world.cluster_version += 1
    return Done()


def _control(
    world: World, user: User, ref: JobRef, request: JobControl, wish: JobRequest | None
) -> None:
    """Of an array's rows it is enough that one takes the request."""
    jobs, world.upstream = jobs_named(world, ref), {}
    first = check_owner(world, user, foremost(jobs))
    if ref.step_id is not None and not isinstance(request, calls.Cancel | calls.Signal):
        raise Refusal(ErrorCode.NOT_SUPPORTED, "a step can only be cancelled or signalled")
    if isinstance(request, UpdateJobs) and request.array_throttle is not None:
        _set_throttle(world, first, request.array_throttle)
    if not isinstance(request, calls.Requeue):
        jobs = [job for job in jobs if job.phase is not Phase.FINISHED] or [first]
    refusals = []
    for job in jobs:
        try:
            _control_row(world, user, job, ref, request, wish)
        except Refusal as refusal:
            refusals.append(refusal)
    if (
        errors := refusals
        if len(refusals) == len(jobs)
        else [r for r in refusals if r.code not in _MOOT]
    ):
        raise errors[0]


def _control_row(
    world: World, user: User, job: Job, ref: JobRef, request: JobControl, wish: JobRequest | None
) -> None:
    is_cancel = isinstance(request, calls.Cancel) and ref.step_id is None
    if isinstance(request, calls.Cancel) and request.states and job.state not in request.states:
        raise Refusal(ErrorCode.ALREADY_DONE)
    is_for_some = ref.tasks and job.array_tasks and job.phase is Phase.PENDING
    if is_for_some and (is_cancel or isinstance(request, Modification)):
        job = arrays.split_off(world, job, task_ranges.parse(ref.tasks), to_drop=is_cancel)
    is_whole = job.id == job.leader_id and ref.component is None
    match request:
        case calls.Cancel() if ref.step_id is not None:
            for step in _find_step(world, job, ref):
                endings.terminate_step(world, step, endings.CANCELLED)
        case calls.Cancel():
            _cancel(world, user, job)
        case calls.Signal():
            _signal(world, world.state.group_of(job) if is_whole else [job], ref, request)
        case calls.Requeue():
            _requeue(world, user, job, request)
        case calls.Suspend():
            if not world.is_operator(user):
                raise Refusal(ErrorCode.ACCESS_DENIED)
            suspension.set_suspended(world, job, not request.resume)
        case _:
            as_user = isinstance(request, calls.HoldJobs) and request.as_user
            _modify(world, user, job, wish or wish_for(world, user, job, request), as_user)


def _set_throttle(world: World, job: Job, throttle: int) -> None:
    if not job.array_id:
        raise Refusal(ErrorCode.INVALID_ARRAY, "the job is not an array")
    world.state.arrays[job.array_id] = replace(world.state.arrays[job.array_id], throttle=throttle)
    world.unsettle(world.relatives.arrays[job.array_id].unfinished)


def _find_step(world: World, job: Job, ref: JobRef) -> list[Step]:
    """All its pieces, if the component that is named has one."""
    pieces = steps.pieces_of(world, job, step_id := ref.step_id or 0)
    if pieces and (ref.component is None or any(each.job_id == job.id for each in pieces)):
        return pieces
    raise Refusal(ErrorCode.ALREADY_DONE if step_id < job.next_step_id else ErrorCode.INVALID_JOB)


def _cancel(world: World, user: User, job: Job) -> None:
    if not job.is_active and job.phase is not Phase.PENDING and not job.will_requeue:
        raise Refusal(ErrorCode.ALREADY_DONE)
    is_alone = job.phase is Phase.RUNNING and job.id != job.leader_id
    for each in [job] if is_alone else world.state.group_of(job):
        if each.phase is not Phase.FINISHED:
            world.state.jobs[each.id] = replace(each, cancelled_by=user.uid)
    job = world.state.jobs[job.id]
    if is_alone:
        endings.end_job(world, job, Outcome.CANCELLED)
    else:
        endings.end_group(world, job, Outcome.CANCELLED)


def _signal(world: World, jobs: list[Job], ref: JobRef, request: calls.Signal) -> None:
    if jobs[0].phase in (Phase.PENDING, Phase.CONFIGURING):
        raise Refusal(ErrorCode.JOB_PENDING)
    if jobs[0].phase is not Phase.RUNNING:
        raise Refusal(ErrorCode.ALREADY_DONE)
    if jobs[0].is_suspended:
        raise Refusal(ErrorCode.JOB_SUSPENDED)
    if ref.step_id is None:
        chosen = [step for job in jobs for step in world.state.steps_of_job[job.id]]
        scope = request.scope
    else:
        chosen, scope = _find_step(world, jobs[0], ref), calls.SignalScope.EVERYTHING
    if node := steps.unreachable_node(world, chosen):
        raise Refusal(ErrorCode.TRY_AGAIN, f"node {node} is not responding")
    steps.signal_steps(world, chosen, request.number, scope)
    if ref.step_id is None and request.number in (signal.SIGSTOP, signal.SIGCONT):
        for job in jobs:
            world.state.jobs[job.id] = replace(job, is_stopped=request.number == signal.SIGSTOP)


def _hold_by(world: World, user: User, job: Job, *, as_user: bool = False) -> Hold:
    if not world.is_operator(user):
        return max(job.hold, Hold.USER)
    return Hold.USER if as_user else Hold.ADMIN


def _unfinished(job: Job) -> None:
    if job.phase is Phase.FINISHED or (job.phase is Phase.COMPLETING and not job.will_requeue):
        raise Refusal(ErrorCode.JOB_FINISHED)


def _set_hold(world: World, member: Job, hold: Hold) -> None:
    for job in world.state.group_of(member):
        if hold:
            world.state.jobs[job.id] = replace(job, hold=hold, reason=f"JobHeld{hold.name.title()}")
        elif job.hold:
            world.state.jobs[job.id] = replace(
                job,
                hold=hold,
                eligible_at=max(job.eligible_at, world.now),
                reason="Priority",
                failures=0,
                is_special_exit=False,
            )


def _requeue(world: World, user: User, job: Job, request: calls.Requeue) -> None:
    if not job.is_batch:
        raise Refusal(ErrorCode.BATCH_ONLY)
    if job.phase is Phase.PENDING:
        raise Refusal(ErrorCode.JOB_PENDING)
    if not world.state.jobs[job.leader_id].requeueable:
        raise Refusal(ErrorCode.DISABLED)
    if request.only_incomplete and not job.is_active:
        raise Refusal(ErrorCode.ALREADY_DONE)
    if job.array_tasks:
        raise Refusal(ErrorCode.ALREADY_DONE, "tasks that never started must be submitted again")
    if request.as_special_exit:
        world.state.jobs[job.id] = job = replace(job, is_special_exit=True)
    hold = _hold_by(world, user, job) if request.hold else Hold.NONE
    hold = hold or (job.hold if job.will_requeue or job.hold is Hold.ADMIN else Hold.NONE)
    delay_s = max(1, world.config.requeue_delay_s)  # So that its runs differ in whole seconds.
    reason = "job requeued in held state" if hold else "Priority"
    endings.requeue_group(world, job, Outcome.CANCELLED, hold=hold, reason=reason, delay_s=delay_s)


def _modify(world: World, user: User, job: Job, wish: JobRequest, holds_as_user: bool) -> None:
    _unfinished(job)
    changes = {name: value for name, value in asdict(wish).items() if value is not None}
    del changes["messages"]
    hold = changes.pop("hold", None)
    hold = changes.pop("admin_hold", None) or hold
    if (hold and job.is_active) or (
        job.phase is not Phase.PENDING and not _CHANGEABLE_WHILE_RUNNING.issuperset(changes)
    ):
        raise Refusal(ErrorCode.NOT_PENDING)
    if not world.is_operator(user):
        if (
            (hold is False and job.hold is Hold.ADMIN)
            or (wish.priority or 0) > job.priority
            or (wish.time_limit_min or 0) > job.time_limit_min
        ):
            raise Refusal(ErrorCode.ACCESS_DENIED)
        if wish.nice is not None and wish.nice < job.spec.nice:
            raise Refusal(ErrorCode.INVALID_NICE)
    if changes:
        _update(world, job, wish, with_changes(job.spec, changes))
    if hold is not None:
        by = _hold_by(world, user, job, as_user=holds_as_user) if hold else Hold.NONE
        _set_hold(world, job, Hold.ADMIN if wish.admin_hold else by)


def _update(world: World, job: Job, wish: JobRequest, spec: JobSpec) -> None:
    check_spec(spec)
    if spec.array:
        raise Refusal(ErrorCode.INVALID_ARRAY, "a job cannot gain tasks")
    routes, limit_min = job.routes, wish.time_limit_min
    is_reshaped = spec.resources != job.spec.resources or wish.partition is not None
    if job.phase is Phase.PENDING and (is_reshaped or limit_min):
        routes = find_routes(world, spec)
    elif limit_min:
        routes = tuple(replace(route, time_limit_min=limit_min) for route in routes)
    if wish.dependency is not None:
        job = dependencies.with_dependencies(world, job, wish.dependency)
    job = replace(
        job,
        spec=replace(spec, dependency=""),
        routes=routes,
        priority=wish.priority or job.priority,
        warned=job.warned and not limit_min,
        requeueable=job.requeueable if wish.requeue is None else wish.requeue and job.is_batch,
        eligible_at=job.eligible_at if wish.begin_at is None else wish.begin_at,
    )
    if wish.finish_by:
        check_deadline(world, job)
    world.queue.discard(job.leader_id)  # It comes back to be judged anew.
    world.state.jobs[job.id] = job
