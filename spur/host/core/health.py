"""Has the nodes run their health checks."""

import msgspec

from spur.host.core.queries import node_status
from spur.host.core.timers import NEVER
from spur.host.core.world import World
from spur.host.hook_calls import HookCall
from spur.host.node_messages import CallHook
from spur.host.records import Service


def plan_next(world: World, name: str) -> None:
    """All nodes at the same moment, to disturb parallel jobs least; with CYCLE, one by one."""
    settings, at = world.config.hooks, NEVER
    if (interval_s := settings.health_check_interval_s) and world.plan.plugins["health_check"]:
        turn = world.hardware.index[name] / len(world.hardware.index)
        offset_s = int(interval_s * turn) * ("CYCLE" in settings.health_check_states)
        at = ((world.now - offset_s) // interval_s + 1) * interval_s + offset_s
    world.health_timers.set(name, at)


def check(world: World, name: str) -> None:
    if name not in world.links:
        return
    plan_next(world, name)
    status, settings = node_status(world, name), world.config.hooks
    is_healthy = status.node.service is Service.UP
    states = {"ANY", status.states[0].replace("ALLOCATED", "ALLOC")}
    if "IDLE" in states and is_healthy:
        states.add("NONDRAINED_IDLE")
    if not states.isdisjoint(settings.health_check_states):
        arguments = msgspec.msgpack.encode({"node": name, "is_healthy": is_healthy})
        for plugin in world.plan.plugins["health_check"]:
            timeout_s = settings.health_check_timeout_s
            world.order(
                name, CallHook(HookCall(plugin, "health_check", arguments, timeout_s, node=name))
            )
