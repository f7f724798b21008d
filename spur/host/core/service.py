"""Taking nodes out of service and putting them back."""

from msgspec.structs import replace

from spur.host.core import endings
from spur.host.core.transitions import NODES, NodeEvent, after
from spur.host.core.world import World
from spur.host.records import Node, Service


def change(world: World, node: Node, event: NodeEvent, reason: str = "") -> None:
    node = replace(node, service=after(NODES, node.service, event))
    if node.service is Service.UP:
        node = replace(node, reason="", reason_user="", reason_at=0)
    elif reason:
        node = with_reason(world, node, reason)
    world.state.nodes[node.name] = node
    world.log("info", f"node {node.name} is {node.service.name} {node.reason}".rstrip())
    refresh(world, node.name)
    if event is NodeEvent.DOWNED:
        abort_jobs(world, node.name, f"node {node.name} is down")


def with_reason(world: World, node: Node, reason: str, user: str = "") -> Node:
    user = user or world.config.slurm_user
    return replace(node, reason=reason, reason_user=user, reason_at=world.now)


def drain(world: World, name: str, reason: str) -> None:
    """Drain on the controller's own account. A reason that is already there stands."""
    if node := world.state.nodes.get(name):
        change(world, node, NodeEvent.DRAINED, "" if node.reason else reason)


def abort_jobs(world: World, name: str, why: str) -> None:
    for job_id in list(world.bookings.on_node[world.hardware.index[name]]):
        if (job := world.state.jobs[job_id]).is_active:
            endings.abort(world, job, why)


def refresh(world: World, name: str) -> None:
    """Bring what follows from a node's row and connection up to date."""
    index, link = world.hardware.index[name], world.links.get(name)
    is_up = world.state.nodes[name].service is Service.UP
    is_ready = bool(is_up and (not link.strays if link else world.external >> index & 1))
    world.node_statuses[index] = None
    was_expected = world.expected >> index & 1
    if was_expected and (link or not is_up):
        world.expected ^= 1 << index
    if is_ready != world.ready >> index & 1 or was_expected:
        world.ready = world.ready & ~(1 << index) | is_ready << index
        world.cluster_version += 1
