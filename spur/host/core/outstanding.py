"""The calls that are under way or waiting, as `spur hook` shows and unsticks them."""

from collections.abc import Iterator

from spur.conf import hostlist
from spur.host.calls import OutstandingCall, OutstandingCalls, UnstickHooks
from spur.host.core import actions, calling
from spur.host.core.gates import Gates
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.hook_calls import Ending, HookResult
from spur.host.records import Action
from spur.host.specs import User


def list_calls(world: World, gates: Gates, user: User) -> OutstandingCalls:
    found = [(_owner(world, action), _described(world, action)) for action in _due(world)]
    for screening in gates:
        call = screening.call
        shown = OutstandingCall(
            call.job_id or None, call.plugin, call.hook, None, 1, screening.since, None, None, None
        )
        found.append((call.uid, shown))
    sees_all = world.is_operator(user)
    return OutstandingCalls(world.now, [call for uid, call in found if sees_all or uid == user.uid])


def unstick(world: World, user: User, request: UnstickHooks) -> OutstandingCalls:
    """Returns the calls as they were."""
    if not world.is_operator(user):
        raise Refusal(ErrorCode.ACCESS_DENIED)
    nodes = set(world.expand_nodes(request.nodes)) if request.nodes else None
    chosen = {
        action.key: shown
        for action in _due(world)
        if action.job_id == request.job_id
        and request.hook in (None, (shown := _described(world, action)).hook)
        and (nodes is None or action.node in nodes)
        and not actions.waits_for_earlier_run(world, action)
    }
    if not chosen:
        raise Refusal(ErrorCode.ALREADY_DONE, f"job {request.job_id} has no such call outstanding")
    for key, call in chosen.items():
        action, label = world.state.actions[key], f"{call.plugin}: {call.hook} JobId={call.job_id}"
        if request.abandon:
            calling.stop(world, key)
            result = HookResult(Ending.STOPPED, message=f"abandoned by {user.name}")
            actions.call_ended(world, action, label, result)
        else:
            world.log("info", f"{label} is called again for {user.name}")
            actions.call_again(world, action)
    return OutstandingCalls(world.now, list(chosen.values()))


def _due(world: World) -> Iterator[Action]:
    return (each for each in world.state.actions.rows.values() if each.todo or each.ended_job)


def _owner(world: World, action: Action) -> int:
    return (action.ended_job or world.state.jobs[action.job_id]).user.uid


def _described(world: World, action: Action) -> OutstandingCall:
    rules, under_way = world.plan.rules[action.name], world.calls_under_way.get(action.key)
    part = rules.start if action.todo else rules.end
    assert part
    if action.node and action.node not in world.links:
        waits_for, under_way = "the node", None
    elif under_way:
        waits_for = None
    else:
        waits_for = "its retry" if action.retry_at else "the job's last run"
    held = action.ended_job.shares if action.ended_job and action.holds_nodes else ()
    timeout_s = under_way.call.timeout_s if under_way else 0
    return OutstandingCall(
        action.job_id,
        action.todo[0] if action.todo else action.debts[-1].plugin,
        part.hook,
        action.node or None,
        action.attempt,
        started_at=under_way.since if under_way else None,
        deadline=under_way.since + timeout_s if under_way and timeout_s else None,
        waits_for=waits_for,
        nodes_held=hostlist.compress(share.node for share in held) or None,
    )
