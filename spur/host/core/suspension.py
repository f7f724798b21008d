"""A suspended job gives up its cores, and keeps its memory and devices. Its clock stands still."""

from msgspec.structs import replace

from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.node_messages import Pause
from spur.host.records import Job, Phase


def set_suspended(world: World, member: Job, is_suspended: bool) -> None:
    if member.phase in (Phase.PENDING, Phase.CONFIGURING):
        raise Refusal(ErrorCode.JOB_PENDING)
    if member.phase is not Phase.RUNNING:
        raise Refusal(ErrorCode.JOB_FINISHED)
    if member.is_suspended == is_suspended:
        raise Refusal(ErrorCode.NOT_RUNNING if is_suspended else ErrorCode.NOT_SUSPENDED)
    group = [job for job in world.state.group_of(member) if job.phase is Phase.RUNNING]
    for job in group:
        _check_nodes(world, job, is_suspended)
    for job in group:
        pause_s = 0 if is_suspended else world.now - job.suspended_at
        world.state.jobs[job.id] = replace(
            job,
            is_suspended=is_suspended,
            is_stopped=False,
            suspended_at=world.now,
            suspended_s=job.suspended_s + pause_s,
        )
        for step in world.state.steps_of_job[job.id]:
            for part in world.state.parts_of_step[step.key]:
                world.order(part.node, Pause(*step.key, is_suspended))


def _check_nodes(world: World, job: Job, is_suspended: bool) -> None:
    for share in job.allocation:
        if share.node not in world.links and not job.spec.resources.is_external:
            raise Refusal(ErrorCode.TRY_AGAIN, f"node {share.node} is not responding")
        holdings = world.bookings.on_node[world.hardware.index[share.node]]
        for other in () if is_suspended else holdings.values():
            may_share = other.shares_cores and holdings[job.id].shares_cores
            if other.cores & share.core_set and not may_share:
                detail = f"job {other.job_id} has its cores on {share.node}: suspend that first"
                raise Refusal(ErrorCode.NODES_BUSY, detail)
