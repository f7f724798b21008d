"""Builds the world at start from the stored rows and the configuration as it is now."""

from contextlib import suppress
from functools import cache, partial

from msgspec.structs import replace

from spur.host.core import actions, endings, inventory, mail, nodes, past, service
from spur.host.core.notices import Notices
from spur.host.core.routes import plain_route
from spur.host.core.state import State
from spur.host.core.world import Setup, World
from spur.host.devices import members
from spur.host.errors import PluginFault, Refusal
from spur.host.records import Changes, Job, Node, Partition, Phase, Route, Service
from spur.host.specs import Resources


def recover(setup: Setup, rows: Changes, now: float) -> World:
    state = State(rows)
    before = dict(state.nodes.rows)
    _apply_nodes(setup, state, now)
    _apply_partitions(setup, state)
    world = World(setup, state, now)
    state.jobs.watch(partial(mail.job_changed, world))
    if world.keeps_history:
        state.jobs.watch(partial(past.job_changed, world))
    Notices(world)

    for name, partition in state.partitions.rows.items():
        if partition.state_override:
            text = (
                f"partition {name} stays {partition.state}, as scontrol set it, not as the file"
                " says"
            )
            world.log("warning", text)
    for job_id in list(state.jobs.rows):
        if (job := state.jobs[job_id]).is_active and (why := _lost_node(job, state)):
            endings.abort(world, job, why)
    for name in sorted(state.nodes.changed.keys() & before.keys() & state.nodes.rows.keys()):
        inventory.revalidate_jobs(world, before[name])
    for name in before:
        if name not in state.nodes.rows or state.nodes[name].is_down:
            nodes.write_off_parts(world, name)
    actions.recover(world)
    _apply_defaults_and_limits(world)

    for name in state.nodes.rows:
        nodes.restart_timeout(world, name)
    were_up = (n for n in state.nodes.rows.values() if n.incarnation and n.service is Service.UP)
    world.expected = world.hardware.mask(node.name for node in were_up)
    for index in members(world.external):
        service.refresh(world, world.hardware.nodes[index].name)
    world.ledger.announce()
    world.idle_ledger.announce()
    return world


def _apply_nodes(setup: Setup, state: State, now: float) -> None:
    for name in sorted(state.nodes.rows.keys() - {node.name for node in setup.config.nodes}):
        del state.nodes[name]
    for config in setup.config.nodes:
        stored = state.nodes.get(config.name)
        node = inventory.as_configured(stored or Node(config), config, setup.config, setup.hooks)
        is_new_wish = not stored or stored.config.initial_state != config.initial_state
        if config.initial_state and is_new_wish and not config.is_external:
            service, user = Service[config.initial_state], setup.config.slurm_user
            reason = config.reason or "Set in slurm.conf"
            node = replace(node, service=service, reason=reason, reason_user=user, reason_at=now)
        if node != stored:
            state.nodes[config.name] = node


def _apply_partitions(setup: Setup, state: State) -> None:
    for name in sorted(state.partitions.rows.keys() - {p.name for p in setup.config.partitions}):
        del state.partitions[name]
    for config in setup.config.partitions:
        stored = state.partitions.get(config.name)
        if not stored or stored.config != config:
            override = stored.state_override if stored else None
            is_moot = not override or override is config.state
            state.partitions[config.name] = Partition(config, None if is_moot else override)


def _apply_defaults_and_limits(world: World) -> None:
    """To the jobs that wait. One that they rule out stays, and its reason says so."""

    @cache
    def as_it_is_now(asked: Resources, route: Route) -> Route:
        if partition := world.state.partitions.get(route.partition):
            with suppress(Refusal, PluginFault):
                new = plain_route(world, asked, partition.config)
                return replace(new, time_limit_min=route.time_limit_min)
        return route

    for job in [job for job in world.state.jobs.rows.values() if job.phase is Phase.PENDING]:
        routes = tuple([as_it_is_now(job.spec.resources, route) for route in job.routes])
        if routes != job.routes:
            world.state.jobs[job.id] = replace(job, routes=routes)


def _lost_node(job: Job, state: State) -> str | None:
    for share in job.allocation:
        if not (node := state.nodes.get(share.node)):
            return f"node {share.node} has left the configuration"
        if node.is_down:
            return f"node {share.node} is down"
    return None
