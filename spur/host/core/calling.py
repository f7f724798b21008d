"""Starting and stopping an action's call, wherever it runs."""

from collections.abc import Iterable

import msgspec

from spur.host.core.events import StopCall
from spur.host.core.world import UnderWay, World
from spur.host.errors import PluginFault, Refusal
from spur.host.hook_calls import CallKey, HookCall
from spur.host.node_messages import CallHook, ForgetHook
from spur.host.records import Action, ActionKey, Debt
from spur.host.views import JobView


def start(world: World, action: Action, hook: str, job: JobView, to: Debt) -> None:
    rules = world.plan.rules[action.name]
    arguments: dict[str, object] = {"job": job}
    if action.node:
        arguments |= {"node": action.node, "device_variables": _device_variables(world, job)}
    elif rules.mail_event:
        arguments["event"] = rules.mail_event
    elif rules.start and not action.todo:
        arguments["jobinfo"] = to.value and msgspec.Raw(to.value)
    call = HookCall(
        to.plugin,
        hook,
        msgspec.msgpack.encode(arguments),
        rules.timeout_s,
        job.id,
        job.user.uid,
        action.sluid,
        action.name,
        action.node,
        action.attempt,
    )
    world.calls_under_way[action.key] = UnderWay(call, world.now)
    if action.node:
        world.order(action.node, CallHook(call))
    else:
        world.effects.append(call)


def stop(world: World, key: ActionKey) -> None:
    """Its result will count for nothing. The run's next call there waits until it is dead."""
    if under_way := world.calls_under_way.pop(key, None):
        call = under_way.call
        if call.node:
            world.order(call.node, ForgetHook(call.key))
        else:
            world.effects.append(StopCall(call))


def claim(world: World, call: HookCall) -> Action | None:
    """The action that waits for this call's result, if one still does."""
    key = call.run, call.action, call.node
    if not (under_way := world.calls_under_way.get(key)) or under_way.call.key != call.key:
        return None
    del world.calls_under_way[key]
    if call.node:
        world.order(call.node, ForgetHook(call.key))
    return world.state.actions[key]


def node_registered(world: World, name: str, its_calls: Iterable[CallKey]) -> None:
    waiting = (world.calls_under_way.get(each.key) for each in world.state.actions_on_node[name])
    wanted = {each.call.key: each.call for each in waiting if each}
    for key in its_calls:
        if key not in wanted:
            world.order(name, ForgetHook(key))
    for call in wanted.values():
        world.order(name, CallHook(call))


def _device_variables(world: World, job: JobView) -> dict[str, str]:
    share = job.shares[0]
    try:
        devices = world.state.nodes[share.node].devices
        held = {index: count for index, count in share.devices.items() if index < len(devices)}
        variables = world.hooks.device_environment(devices, held, is_batch=True)
    except (PluginFault, Refusal) as fault:
        world.log("error", f"JobId={job.id}: {fault}")  # Its launch will fail in the same way.
        return {}
    return {name: value for name, value in variables.items() if value is not None}
