"""What users and operators do to jobs that exist: cancel, signal, hold, requeue, update."""

from msgspec.structs import replace

from spur.conf.units import MAX_COUNT, UNLIMITED
from spur.host import calls
from spur.host.calls import Done, JobControl, JobRef, Refused, UpdateJobs, Verdicts
from spur.host.core import endings, steps
from spur.host.core.routes import find_routes
from spur.host.core.world import World
from spur.host.errors import ErrorCode, PluginFault, Refusal
from spur.host.limits import MAX_JOBS_PER_REQUEST, check_size, check_spec_sizes
from spur.host.records import Hold, Job, Outcome, Phase, Step
from spur.host.specs import User

_SPEC_FIELDS = ("name", "comment", "account", "partition", "begin_at", "nice", "requeue")


def find_job(world: World, ref: JobRef) -> Job:
    job = world.state.jobs.get(ref.id)
    if job and ref.component is not None:
        ids = (job.group or (job.id,)) if job.id == job.leader_id else ()
        job = world.state.jobs[ids[ref.component]] if 0 <= ref.component < len(ids) else None
    if not job:
        raise Refusal(ErrorCode.INVALID_JOB)
    return job


def control_jobs(world: World, user: User, request: JobControl) -> Verdicts:
    check_size("the list of jobs", len(request.jobs), MAX_JOBS_PER_REQUEST)
    refusals: list[Refused | None] = []
    for ref in request.jobs:
        try:
            _control(world, user, ref, request)
            refusals.append(None)
        except Refusal as refusal:
            refusals.append(Refused(refusal.code, refusal.detail))
        except PluginFault as fault:
            refusals.append(Refused(ErrorCode.INTERNAL, str(fault)))
    return Verdicts(tuple(refusals))


def update_partition(world: World, user: User, request: calls.UpdatePartition) -> Done:
    if not world.is_operator(user):
        raise Refusal(ErrorCode.INVALID_USER)
    if not (partition := world.state.partitions.get(request.name)):
        raise Refusal(ErrorCode.INVALID_PARTITION)
    override = None if request.state is partition.config.state else request.state
    world.state.partitions[request.name] = replace(partition, state_override=override)
    world.queue.cluster_changed(for_the_better=True)
    return Done()


def _control(world: World, user: User, ref: JobRef, request: JobControl) -> None:
    job = find_job(world, ref)
    if user.uid != job.user.uid and not world.is_operator(user):
        raise Refusal(ErrorCode.ACCESS_DENIED)
    if ref.step_id is not None and not isinstance(request, calls.Cancel | calls.Signal):
        raise Refusal(ErrorCode.NOT_SUPPORTED, "a step can only be cancelled or signalled")
    is_whole = job.id == job.leader_id and ref.component is None
    match request:
        case calls.Cancel() if ref.step_id is not None:
            endings.terminate_step(world, _find_step(world, job, ref.step_id), endings.CANCELLED)
        case calls.Cancel():
            _cancel(world, job)
        case calls.Signal():
            _signal(world, world.state.group_of(job) if is_whole else [job], ref, request)
        case calls.HoldJobs():
            _hold(world, job, _hold_by(world, user, job, as_user=request.as_user))
        case calls.Release():
            _release(world, user, job)
        case calls.Requeue():
            _requeue(world, job, _hold_by(world, user, job) if request.hold else Hold.NONE)
        case UpdateJobs():
            _update(world, user, job, request)


def _find_step(world: World, job: Job, step_id: int) -> Step:
    if step := world.state.steps.get((job.sluid, step_id)):
        return step
    raise Refusal(ErrorCode.ALREADY_DONE if step_id < job.next_step_id else ErrorCode.INVALID_JOB)


def _cancel(world: World, job: Job) -> None:
    if not job.is_active and job.phase is not Phase.PENDING and not job.will_requeue:
        raise Refusal(ErrorCode.ALREADY_DONE)
    if job.phase is Phase.RUNNING and job.id != job.leader_id:
        endings.end_job(world, job, Outcome.CANCELLED)
    else:
        endings.end_group(world, job, Outcome.CANCELLED)


def _signal(world: World, jobs: list[Job], ref: JobRef, request: calls.Signal) -> None:
    if jobs[0].phase in (Phase.PENDING, Phase.CONFIGURING):
        raise Refusal(ErrorCode.JOB_PENDING)
    if jobs[0].phase is not Phase.RUNNING:
        raise Refusal(ErrorCode.ALREADY_DONE)
    if ref.step_id is None:
        chosen = [step for job in jobs for step in world.state.steps_of_job[job.id]]
        scope = request.scope
    else:
        chosen, scope = [_find_step(world, jobs[0], ref.step_id)], calls.SignalScope.EVERYTHING
    if node := steps.unreachable_node(world, chosen):
        raise Refusal(ErrorCode.TRY_AGAIN, f"node {node} is not responding")
    steps.signal_steps(world, chosen, request.number, scope)


def _hold_by(world: World, user: User, job: Job, *, as_user: bool = False) -> Hold:
    if not world.is_operator(user):
        return max(job.hold, Hold.USER)
    return Hold.USER if as_user else Hold.ADMIN


def _unfinished(job: Job) -> None:
    if job.phase is Phase.FINISHED or (job.phase is Phase.COMPLETING and not job.will_requeue):
        raise Refusal(ErrorCode.JOB_FINISHED)


def _hold(world: World, member: Job, hold: Hold) -> None:
    _unfinished(member)
    if member.is_active:
        raise Refusal(ErrorCode.NOT_PENDING)
    for job in world.state.group_of(member):
        world.state.jobs[job.id] = replace(job, hold=hold, reason=f"JobHeld{hold.name.title()}")


def _release(world: World, user: User, member: Job) -> None:
    _unfinished(member)
    if member.hold is Hold.ADMIN and not world.is_operator(user):
        raise Refusal(ErrorCode.ACCESS_DENIED)
    for job in world.state.group_of(member):
        if job.hold:
            world.state.jobs[job.id] = replace(job, hold=Hold.NONE, reason="Priority", failures=0)


def _requeue(world: World, job: Job, hold: Hold) -> None:
    if not job.is_batch:
        raise Refusal(ErrorCode.BATCH_ONLY)
    if job.phase is Phase.PENDING:
        raise Refusal(ErrorCode.JOB_PENDING)
    if not world.state.jobs[job.leader_id].requeueable:
        raise Refusal(ErrorCode.DISABLED)
    hold = hold or (job.hold if job.will_requeue else Hold.NONE)
    reason = "job requeued in held state" if hold else "Priority"
    endings.requeue_group(world, job, Outcome.CANCELLED, hold=hold, reason=reason)


def _update(world: World, user: User, job: Job, request: UpdateJobs) -> None:
    _unfinished(job)
    is_operator = world.is_operator(user)
    given = {f: value for f in _SPEC_FIELDS if (value := getattr(request, f)) is not None}
    changed = {field: getattr(request.resources, field) for field in request.resource_fields}
    needs_pending = changed or given.keys() & {"partition", "begin_at", "account"}
    if needs_pending and job.phase is not Phase.PENDING:
        raise Refusal(ErrorCode.NOT_PENDING)
    if not is_operator and (request.priority or 0) > job.priority:
        raise Refusal(ErrorCode.ACCESS_DENIED)
    spec = replace(job.spec, **given, resources=replace(job.spec.resources, **changed))
    if request.nice is not None and request.nice < job.spec.nice and not is_operator:
        raise Refusal(ErrorCode.INVALID_NICE)
    check_spec_sizes(spec)

    routes = job.routes
    if (limit_min := _new_time_limit(job, request)) is not None:
        if limit_min > job.time_limit_min and not is_operator:
            raise Refusal(ErrorCode.ACCESS_DENIED)
        spec = replace(spec, time_limit_min=limit_min)
        routes = tuple(replace(route, time_limit_min=limit_min) for route in routes)
    if job.phase is Phase.PENDING and (changed or "partition" in given or limit_min):
        routes = find_routes(world, spec)
    world.queue.discard(job.leader_id)  # It comes back to be judged anew.
    world.state.jobs[job.id] = replace(
        job,
        spec=spec,
        routes=routes,
        priority=request.priority or job.priority,
        warned=job.warned and limit_min is None,
        requeueable=job.requeueable
        if request.requeue is None
        else request.requeue and job.is_batch,
        eligible_at=job.eligible_at if request.begin_at is None else request.begin_at,
    )


def _new_time_limit(job: Job, request: UpdateJobs) -> int | None:
    if request.time_limit_change_min is None:
        return request.time_limit_min
    limit_min = job.time_limit_min + request.time_limit_change_min
    if job.time_limit_min == UNLIMITED or not 0 < limit_min <= MAX_COUNT:
        raise Refusal(ErrorCode.INVALID_TIME_LIMIT)
    return limit_min
