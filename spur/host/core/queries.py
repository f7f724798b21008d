"""Answers that change nothing. They hold the rows themselves, which never change either."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from spur.conf import hostlist, settings
from spur.host import calls
from spur.host.calls import Listing, NodeStatus
from spur.host.core import dependencies
from spur.host.core.control import own_job
from spur.host.core.environment import allocation_variables
from spur.host.core.naming import find_job, jobs_named
from spur.host.core.schedule import Scheduler
from spur.host.core.usage import ALONE, usage_of
from spur.host.core.world import World
from spur.host.devices import Survey, reserved_on_sockets
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Job, Phase
from spur.host.specs import User

ROWS_PER_REPLY = 1000

_CHANGING_UNRECORDED = (Phase.PENDING, Phase.COMPLETING)


def answer(
    scheduler: Scheduler,
    world: World,
    user: User,
    query: calls.Query,
) -> calls.Answer:
    match query:
        case calls.Ping():
            return calls.Done()
        case calls.ShowConfig():
            values = dict(settings.show(world.config))
            return calls.Settings(values | {"NEXT_JOB_ID": str(world.next_job_id)})
        case calls.ListJobs() if world.only_sees_own(user):
            uids = tuple({user.uid} & set(query.uids) if query.uids is not None else {user.uid})
            return list_jobs(scheduler, world, replace(query, uids=uids))
        case calls.ListJobs():
            return list_jobs(scheduler, world, query)
        case calls.ListNodes():
            if any(world.only_sees_own(user, what) for what in ("nodes", "partitions")):
                raise Refusal(ErrorCode.ACCESS_DENIED, "PrivateData hides nodes or partitions")
            return _list_nodes(world, query)
        case calls.ShowVariables():
            if (job := own_job(world, user, calls.JobRef(query.job_id))).phase is not Phase.RUNNING:
                raise Refusal(ErrorCode.ALREADY_DONE if job.outcome else ErrorCode.JOB_PENDING)
            return calls.Variables(allocation_variables(world, job))
        case calls.ShowScript():
            if not (job := own_job(world, user, query.job)).is_batch:
                raise Refusal(ErrorCode.NO_SCRIPT)
            return calls.BatchScript(job.id, world.state.blobs[job.program])
    raise Refusal(ErrorCode.NOT_SUPPORTED)


def in_slices(listing: Listing) -> Iterator[Listing]:
    """The first slice has all but the long lists, so that encoding none of them takes long."""
    longest = max(len(listing.jobs), len(listing.steps), len(listing.nodes), 1)
    for start in range(0, longest, ROWS_PER_REPLY):
        rows = slice(start, start + ROWS_PER_REPLY)
        yield replace(
            Listing(listing.now) if start else listing,
            jobs=listing.jobs[rows],
            steps=listing.steps[rows],
            nodes=listing.nodes[rows],
        )


def list_jobs(scheduler: Scheduler, world: World, query: calls.ListJobs) -> Listing:
    state = world.state
    jobs: Iterable[Job] = state.jobs.rows.values()
    if (asked := query.ids if query.refs is None else query.refs) is not None:
        found = [job for each in asked for job in _rows_named(world, each)]
        ids = {
            each for job in found for each in (job.id == job.leader_id and job.group) or [job.id]
        }
        if not ids and len(asked) == 1:
            raise Refusal(ErrorCode.INVALID_JOB)
        jobs = [state.jobs[job_id] for job_id in sorted(ids)]
    if query.uids is not None:
        uids = set(query.uids)
        jobs = [job for job in jobs if job.user.uid in uids]
    firsts: dict[str, tuple[int, str]] = {}
    shown = [
        as_of_now(scheduler, world, job, firsts)
        if job.phase in _CHANGING_UNRECORDED or job.array_id
        else job
        for job in jobs
        if query.finished or job.phase is not Phase.FINISHED
    ]
    return Listing(
        world.now,
        world.config.cluster_name,
        jobs=shown,
        steps=[step for job in shown for step in state.steps_of_job[job.id]] if query.steps else [],
        hidden_partitions=tuple(each.name for each in world.config.partitions if each.hidden),
    )


def _rows_named(world: World, name: int | calls.JobRef) -> list[Job]:
    with suppress(Refusal):
        return (
            [find_job(world, calls.JobRef(name))]
            if isinstance(name, int)
            else jobs_named(world, name)
        )
    return []


def as_of_now(
    scheduler: Scheduler, world: World, job: Job, firsts: dict[str, tuple[int, str]]
) -> Job:
    """With what is never stored."""
    if job.array_id and (array := world.state.arrays.get(job.array_id)) and array.throttle:
        job = replace(job, array_throttle=array.throttle)
    if job.phase is Phase.COMPLETING:
        state = world.state
        parts = (
            part for step in state.steps_of_job[job.id] for part in state.parts_of_step[step.key]
        )
        busy = {row.node for rows in (parts, state.holding[job.sluid]) for row in rows}
        return replace(
            job, node_list=hostlist.compress(s.node for s in job.allocation if s.node in busy)
        )
    if job.hold or job.phase is not Phase.PENDING:
        return job
    for each in world.state.group_of(job) if job.group else [job]:
        if each.awaits and (reason := dependencies.reason(world, each)):
            return replace(job, reason=reason)
    if job.array_throttle and world.relatives.is_throttled(job):
        return replace(job, reason="JobArrayTaskLimit")
    if job.eligible_at > world.now:
        return replace(job, reason="BeginTime")
    if forecast := scheduler.forecasts.get(job.leader_id):
        nodes = forecast[1] if job.id == job.leader_id else ""
        job = replace(job, expected_at=max(forecast[0], world.now), expected_nodes=nodes)
    reason = scheduler.reason(job.leader_id, firsts)
    return replace(job, reason=reason) if reason else job


def _list_nodes(world: World, query: calls.ListNodes) -> Listing:
    statuses, index = world.node_statuses, world.hardware.index
    _forget_outdated(world)
    names = index if query.names is None else world.expand_hosts(query.names)
    return Listing(
        world.now,
        world.config.cluster_name,
        nodes=[statuses[index[name]] or _status(world, name) for name in names if name in index],
        partitions=[world.state.partitions[each.name] for each in world.config.partitions],
    )


def node_status(world: World, name: str) -> NodeStatus:
    _forget_outdated(world)
    return world.node_statuses[world.hardware.index[name]] or _status(world, name)


def _forget_outdated(world: World) -> None:
    while world.bookings.touched:
        world.node_statuses[world.bookings.touched.pop()] = None


def _status(world: World, name: str) -> NodeStatus:
    node, index, link = world.state.nodes[name], world.hardware.index[name], world.links.get(name)
    holdings = world.bookings.on_node[index]
    active = [each for job_id, each in holdings.items() if world.state.jobs[job_id].is_active]
    used = usage_of([active], node.config, ALONE, counts_memory=True)
    cpus = used.cores.bit_count() * node.config.cpus_per_core
    if node.is_down:
        base = "DOWN"
    elif cpus:
        base = "ALLOCATED" if cpus >= node.config.cpus else "MIXED"
    else:
        base = "IDLE" if link or node.config.is_external else "UNKNOWN"
    flags = {
        "COMPLETING": len(active) < len(holdings) or world.bookings.held >> index & 1,
        "DRAIN": node.is_drained,
        "INVALID_REG": node.invalid,
        "EXTERNAL": node.config.is_external,
        "NOT_RESPONDING": not link and not node.config.is_external,
    }
    gres, gres_in_use = world.describe_node_devices(node.devices, used.devices, used.amounts)
    has_reserved = node.config.reserved_cores_per_gpu
    world.node_statuses[index] = status = NodeStatus(
        replace(node, devices=(), survey=Survey(), gres_records=()),
        (base, *(flag for flag, is_set in flags.items() if is_set)),
        cpus_in_use=cpus,
        memory_in_use_mib=used.memory_mib,
        reserved_cores=tuple(reserved_on_sockets(node.config, node.devices))
        if has_reserved
        else (),
        gres=gres,
        gres_in_use=gres_in_use,
        host=link.host if link else None,
        vitals=link.vitals if link else None,
    )
    return status
