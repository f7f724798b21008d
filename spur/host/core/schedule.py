"""The scheduling pass: start jobs in order of tier and rank until each partition's head must wait.

A head that waits for resources keeps every later job off its partition's nodes, so it cannot
starve. A job that could not run even if the nodes in service were idle steps aside.
"""

import heapq
from collections.abc import Sequence

from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.model import PartitionState
from spur.host.core import actions
from spur.host.core.queue import Rank
from spur.host.core.routes import broken_limit, candidates, could_run, usable_cpus
from spur.host.core.transitions import JOBS, JobEvent, after
from spur.host.core.world import World
from spur.host.errors import PluginFault, Refusal
from spur.host.placement import Share
from spur.host.records import Job, Route

MAX_DECISIONS_PER_PASS = 200

_RESERVED = (
    "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions"
)

Plan = list[tuple[Job, Route, Sequence[Share]]]


class _Stalled(Exception):
    """No job's end would let this one start. The message is squeue's reason."""


def schedule(world: World) -> None:
    """Leaves `needs_pass` set if it stopped early, so that requests get their turn."""
    queue = world.queue
    heads = [head for name in list(queue.waiting) if (head := _head(world, name))]
    heapq.heapify(heads)
    reserved = 0
    for _ in range(MAX_DECISIONS_PER_PASS):
        if not heads:
            break
        entry = heapq.heappop(heads)
        _, (_, job_id), partition = entry
        if _head(world, partition) == entry and not _try(world, job_id, partition, reserved):
            reserved |= world.partition_nodes[partition]
        elif head := _head(world, partition):
            heapq.heappush(heads, head)
    queue.needs_pass, world.ledger.has_more_room = bool(heads), False


def _head(world: World, name: str) -> tuple[int, Rank, str] | None:
    if not (waiting := world.queue.waiting[name]):
        return None
    partition = world.state.partitions.get(name)
    return -partition.config.priority_tier if partition else 0, waiting[0], name


def _try(world: World, job_id: int, partition: str, reserved: int) -> bool:
    """Start a group or step it aside. False if it must wait."""
    queue, (leader, *others) = world.queue, world.state.group_of(world.state.jobs[job_id])
    route = next(route for route in leader.routes if route.partition == partition)
    wishes = [(leader, route), *((job, job.routes[0]) for job in others)]
    try:
        if plan := _plan(world, wishes, world.ready & ~world.ledger.held & ~reserved):
            queue.discard(job_id)
            _start(world, plan)
            return True
        if (job_id, partition) not in queue.known_to_fit:
            _check_fit(world, wishes)
            queue.known_to_fit.add((job_id, partition))
    except _Stalled as stalled:
        queue.stall(job_id, partition, str(stalled))
    except Refusal:
        queue.stall(job_id, partition, "BadConstraints")
    except PluginFault as fault:
        world.log("error", f"JobId={job_id} cannot be placed: {fault}")
        queue.stall(job_id, partition, f"PluginFault: {fault}")
    else:
        is_reserved = reserved & world.partition_nodes[partition]
        queue.reasons[job_id] = _RESERVED if is_reserved else "Resources"
        return False
    return True


def _plan(world: World, wishes: list[tuple[Job, Route]], free: int) -> Plan | None:
    """Shares for every component, or None."""
    for _, route in wishes:
        _check_partition(world, route)
    needs = [(r.demand, candidates(world, job.spec.resources, r, free)) for job, r in wishes]
    if not (placed := world.ledger.place_together(needs)):
        return None
    return [
        (job, route, [_described(world, job, share) for share in shares])
        for (job, route), shares in zip(wishes, placed, strict=True)
    ]


def _check_partition(world: World, route: Route) -> None:
    if not (partition := world.state.partitions.get(route.partition)):
        raise _Stalled("PartitionConfig")
    if partition.state in (PartitionState.DOWN, PartitionState.INACTIVE):
        raise _Stalled(f"Partition{partition.state.title()}")
    if limit := broken_limit(route, partition.config):
        raise _Stalled(limit[0])


def _check_fit(world: World, wishes: list[tuple[Job, Route]]) -> None:
    asked = [(job.spec.resources, route) for job, route in wishes]
    if not could_run(world, asked, world.ready | world.expected):
        raise _Stalled("ReqNodeNotAvail" if could_run(world, asked) else "BadConstraints")


def _described(world: World, job: Job, share: Share) -> Share:
    if (asked := job.spec.resources).spare_cores or asked.spare_threads:
        usable = usable_cpus(world.state.nodes[share.node].config, asked)
        share = replace(share, cpus=min(share.cpus, usable))
    if not share.devices:
        return share
    devices = world.state.nodes[share.node].devices
    return replace(share, gres=world.hooks.describe_devices(devices, share.devices))


def _start(world: World, plan: Plan) -> None:
    for job, route, shares in plan:
        world.state.jobs[job.id] = job = replace(
            job,
            phase=after(JOBS, job.phase, JobEvent.ALLOCATED),
            routes=(route, *(other for other in job.routes if other is not route)),
            allocation=tuple(shares),
            node_list=hostlist.compress(share.node for share in shares),
            started_at=world.now,
            reason="None",
        )
        world.log("debug", f"JobId={job.id} has {job.node_list} in partition {route.partition}")
        actions.begin(world, job)
