"""What nodes report, and what is done when they stop reporting. See docs/node-protocol.md."""

import signal
from collections.abc import Hashable

from msgspec.structs import replace

from spur.conf import hostlist
from spur.host.calls import Done, UpdateNodes
from spur.host.core import calling, endings, health, inventory, service, steps
from spur.host.core.events import Drop, Send
from spur.host.core.timers import NEVER
from spur.host.core.transitions import NODES, NodeEvent
from spur.host.core.world import Link, World
from spur.host.devices import Survey
from spur.host.errors import ErrorCode, PluginFault, Refusal
from spur.host.limits import MAX_TEXT_LENGTH, check_size
from spur.host.node_messages import (
    Forget,
    HostInfo,
    Pause,
    Register,
    Report,
    Resurvey,
    StepEnded,
    Stop,
    Surveyed,
    Terminate,
    Vitals,
)
from spur.host.records import Node, Service, StepPhase
from spur.host.specs import User

NOT_RESPONDING = "Not responding"

_EVENTS = {
    "DRAIN": NodeEvent.DRAINED,
    "UNDRAIN": NodeEvent.UNDRAINED,
    "DOWN": NodeEvent.DOWNED,
    "RESUME": NodeEvent.RESUMED,
    "IDLE": NodeEvent.RESUMED,
}


def reported(world: World, peer: Hashable, report: Report) -> None:
    if isinstance(report, Register):
        _register(world, peer, report)
    if (name := world.node_of_peer.get(peer)) is None:
        return
    restart_timeout(world, name)
    if isinstance(report, Vitals):
        world.links[name].vitals = report
        service.refresh(world, name)
    elif isinstance(report, StepEnded):
        _step_ended(world, name, report)
    elif isinstance(report, Surveyed):
        _judge_hardware(world, name, report.survey)


def restart_timeout(world: World, name: str) -> None:
    timeout_s = world.config.node_timeout_s * (not world.state.nodes[name].config.is_external)
    world.node_timers.set(name, world.now + timeout_s if timeout_s else NEVER)


def configure(world: World, name: str) -> None:
    world.order(name, world.plan.for_nodes)
    health.plan_next(world, name)


def reconfigure(world: World) -> None:
    world.hooks.give_config(world.config)
    world.known_routes.clear()
    for config in world.config.nodes:
        node = world.state.nodes[config.name]
        try:
            inventory.apply(world, inventory.as_configured(node, config, world.config, world.hooks))
        except PluginFault as fault:
            service.drain(world, config.name, str(fault))
    for name in world.links:
        configure(world, name)
        world.order(name, Resurvey())


def disconnected(world: World, peer: Hashable) -> None:
    """Its jobs run on: the node has until its time-out to come back."""
    if (name := world.node_of_peer.pop(peer, None)) is not None:
        del world.links[name]
        service.refresh(world, name)
        _write_off_if_lost(world, name)


def timed_out(world: World, name: str) -> None:
    if link := world.links.get(name):
        world.effects.append(Drop(link.peer))
        disconnected(world, link.peer)
    if not (node := world.state.nodes[name]).is_down:
        service.change(world, node, NodeEvent.DOWNED, "" if node.reason else NOT_RESPONDING)
    _write_off_if_lost(world, name)


def write_off_parts(world: World, name: str) -> None:
    """Stop waiting for a node's processes. Any that it reports later are killed as strays."""
    for part in world.state.parts_on_node[name]:
        steps.part_ended(world, part, StepEnded(part.sluid, part.step_id, signal.SIGKILL.value))


def update_nodes(world: World, user: User, request: UpdateNodes) -> Done:
    if not world.is_operator(user):
        raise Refusal(ErrorCode.INVALID_USER)
    for text in (request.reason, request.comment):
        check_size("the reason or comment", len(text or ""), MAX_TEXT_LENGTH)
    is_all = request.names.upper() == "ALL"
    names = list(world.hardware.index) if is_all else world.expand_nodes(request.names)
    if not names:
        raise Refusal(ErrorCode.INVALID_NODE)
    events = [_event_for(world.state.nodes[name], request.state) for name in names]
    changes = {
        name: event
        for name, event in zip(names, events, strict=True)
        if not event or event in NODES[world.state.nodes[name].service]
    }
    if not changes:
        raise Refusal(ErrorCode.INVALID_NODE_STATE)
    for name, event in changes.items():
        node = world.state.nodes[name]
        if request.comment is not None:
            node = replace(node, comment=request.comment)
        if request.reason is not None:
            node = service.with_reason(world, node, request.reason, user.name)
        world.state.nodes[name] = node
        if event:
            service.change(world, node, event)
            restart_timeout(world, name)
            _write_off_if_lost(world, name)
        service.refresh(world, name)
    if others := hostlist.compress(name for name in names if name not in changes):
        return Done((f"State={request.state} does not apply to {others}, and is left out there",))
    return Done()


def _event_for(node: Node, state: str | None) -> NodeEvent | None:
    if state is None or (state == "IDLE" and node.service is Service.UP):
        return None
    if (event := _EVENTS.get(state)) is None:
        raise Refusal(ErrorCode.INVALID_NODE_STATE, f"State takes {', '.join(_EVENTS)}")
    if node.invalid and event in (NodeEvent.RESUMED, NodeEvent.UNDRAINED):
        detail = f"{node.name} has less than is configured: mend that and restart its spurd"
        raise Refusal(ErrorCode.INVALID_NODE_STATE, detail)
    return event


def _write_off_if_lost(world: World, name: str) -> None:
    if world.is_lost(name):
        write_off_parts(world, name)
        world.unsettle_actions(world.state.actions_on_node[name])


def _register(world: World, peer: Hashable, report: Register) -> None:
    name = report.name
    if name not in world.hardware.index or world.state.nodes[name].config.is_external:
        error = f"the controller's slurm.conf has no node {name}, or has it as EXTERNAL"
        world.effects.append(Send(peer, Stop(error)))
        return
    if (old := world.links.get(name)) and old.peer != peer:
        del world.node_of_peer[old.peer]
        world.effects.append(Drop(old.peer))
    world.links[name] = link = Link(peer, report.host, report.vitals)
    world.node_of_peer[peer] = name
    configure(world, name)
    calling.node_registered(world, name, report.hook_calls)

    for ended in report.ended:
        if not ended.is_lost:
            _step_ended(world, name, ended)
    node = world.state.nodes[name]
    if node.incarnation != report.incarnation:
        world.state.nodes[name] = replace(node, incarnation=report.incarnation)
        service.abort_jobs(world, name, f"node {name} has rebooted or lost its spool")
        write_off_parts(world, name)
    for ended in report.ended:
        if ended.is_lost:  # After a reboot that was the node's doing, and is dealt with above.
            _step_ended(world, name, ended)
    if (
        not _judge_hardware(world, name, report.survey)
        and (node := world.state.nodes[name]).is_down
    ):
        least_setting = 1 if node.reason == NOT_RESPONDING else 2
        if world.config.return_to_service >= least_setting:
            service.change(world, node, NodeEvent.RETURNED)

    running = set(report.running)
    for part in world.state.parts_on_node[name]:
        if (step := world.state.steps[part.step_key]).phase is StepPhase.TERMINATING:
            if step.key in running:
                world.order(name, Terminate(step.sluid, step.id, step.cause))
            else:
                steps.part_ended(world, part, StepEnded(*step.key, signal.SIGTERM.value))
        elif step.key not in running:
            steps.send_launches(world, step, [part])
        if step.phase is StepPhase.RUNNING and (job := world.state.jobs[step.job_id]).suspended_at:
            world.order(name, Pause(*step.key, job.is_suspended))
    link.strays = {key for key in running if (*key, name) not in world.state.parts.rows}
    for key in sorted(link.strays):
        world.order(name, Terminate(*key, endings.NODE_FAILURE))
    service.refresh(world, name)


def _judge_hardware(world: World, name: str, survey: Survey) -> str | None:
    """Returns what the node lacks, for which it is drained."""
    try:
        inventory.apply(world, inventory.as_surveyed(world, world.state.nodes[name], survey))
        shortfall = _shortfall(world, world.state.nodes[name], world.links[name].host)
    except PluginFault as fault:
        shortfall = str(fault)
    if bool(shortfall) != (node := world.state.nodes[name]).invalid:
        world.state.nodes[name] = node = replace(node, invalid=bool(shortfall))
        world.node_statuses[world.hardware.index[name]] = None
    if shortfall:
        service.change(world, node, NodeEvent.DRAINED, shortfall)
    return shortfall


def _shortfall(world: World, node: Node, host: HostInfo) -> str | None:
    if problem := next((each.problem for each in node.devices if each.problem), None):
        return problem + f": {node.survey.problem}" * bool(node.survey.problem)
    config = node.config
    threads = config.cores * config.threads_per_core
    checks = (
        ("CPUs", host.cpus, config.cpus),
        ("socket*core*thread count", host.cpus, threads),
        ("RealMemory", host.memory_mib, config.memory_mib),
        ("TmpDisk", host.tmp_disk_mib, config.tmp_disk_mib),
    )
    lows = (f"Low {what} ({has} < {needs})" for what, has, needs in checks if has < needs)
    return None if world.config.config_overrides else next(lows, None)


def _step_ended(world: World, name: str, report: StepEnded) -> None:
    if report.node_at_fault:
        service.drain(world, name, report.problem)
    if report.drain_reason:
        service.drain(world, name, report.drain_reason)
    if part := world.state.parts.get((report.sluid, report.step_id, name)):
        steps.part_ended(world, part, report)
    if (key := (report.sluid, report.step_id)) in (strays := world.links[name].strays):
        strays.remove(key)
        service.refresh(world, name)
    world.order(name, Forget(*key))
