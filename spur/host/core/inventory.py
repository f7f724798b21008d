"""Keeps each node's devices true to the configuration and to what the node reports.

When they change, the `revalidate` hook judges every job that holds some. One whose devices can
still be told runs on, under their new numbers; any other is ended, as if its node had failed.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from spur.conf.model import Config, NodeConfig
from spur.host.core import endings
from spur.host.core.world import World
from spur.host.devices import Amounts, Survey, chosen_of, split_chosen
from spur.host.errors import PluginFault, Refusal
from spur.host.hooks import Hooks
from spur.host.records import Job, Node


def as_configured(node: Node, wanted: NodeConfig, config: Config, hooks: Hooks) -> Node:
    """What the node has reported stands, unless the controller's gres.conf has changed since."""
    records, survey = config.gres_records.get(node.name, ()), node.survey
    if records != node.gres_records:
        survey = replace(survey, records=records, absent_files=())
    devices = hooks.node_devices(wanted, survey)
    return replace(node, config=wanted, gres_records=records, survey=survey, devices=devices)


def as_surveyed(world: World, node: Node, survey: Survey) -> Node:
    """Raises PluginFault."""
    if node.gres_records and not survey.records and survey.detected is None:
        problem = "the node's gres.conf lacks the lines that the controller's has"
        files = tuple(file for record in node.gres_records for file in record.files)
        survey = Survey(node.gres_records, files, problem=survey.problem or problem * bool(files))
    if survey == node.survey:
        return node
    return replace(node, survey=survey, devices=world.hooks.node_devices(node.config, survey))


def apply(world: World, node: Node) -> None:
    before, index = world.state.nodes[node.name], world.hardware.index[node.name]
    if node != before:
        world.state.nodes[node.name] = node
        world.node_statuses[index] = None
    if (node.config, node.devices) != (before.config, before.devices):
        world.describe_again(index, node)
        revalidate_jobs(world, before)


def revalidate_jobs(world: World, before: Node) -> None:
    node = world.state.nodes[before.name]
    for job_id in list(world.bookings.on_node[world.hardware.index[node.name]]):
        if (job := world.state.jobs[job_id]).holds_resources:
            _revalidate(world, job, before, node)


def _revalidate(world: World, job: Job, before: Node, node: Node) -> None:
    number, share = next(each for each in enumerate(job.allocation) if each[1].node == node.name)
    moves: Mapping[int, int] = {}
    change = None
    if share.is_void:
        return
    if _layout(before.config) != _layout(node.config):
        change = f"its cores have changed from {_layout(before.config)} to {_layout(node.config)}"
    elif not share.chosen or before.devices == node.devices:
        return
    else:
        try:
            moves = world.hooks.revalidate(before.devices, node.devices, share.chosen)
        except Refusal as refusal:
            change = refusal.detail
        except PluginFault as fault:
            change = str(fault)

    def moved(whole: int, amounts: Amounts) -> dict[str, object]:
        held = {moves[i]: n for i, n in chosen_of(whole, amounts).items() if i in moves}
        return dict(zip(("devices", "amounts"), split_chosen(node.devices, held), strict=True))

    share = replace(share, **moved(share.devices, share.amounts), is_void=bool(change))
    if not change:
        share = replace(
            share, gres=world.describe_share(node.devices, share.devices, share.amounts)
        )
    allocation = (*job.allocation[:number], share, *job.allocation[number + 1 :])
    world.state.jobs[job.id] = job = replace(job, allocation=allocation)
    for part in world.state.parts_on_node[node.name]:
        if part.sluid == job.sluid:
            world.state.parts[part.key] = replace(part, **moved(part.devices, part.amounts))
    if change and job.is_active:
        endings.abort(world, job, f"node {node.name}: {change}", is_told=True)


def _layout(node: NodeConfig) -> str:
    return f"{node.sockets}x{node.cores_per_socket}x{node.cpus_per_core}"
