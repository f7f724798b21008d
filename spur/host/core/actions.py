"""Carries out the rules of actions, for every plugin and language, on the controller and on nodes.

An action's row is committed before any call for it starts, and stays until every call that it owes
has been settled. So after a crash the rows alone say what to call.
"""

from msgspec.structs import replace

from spur.host.actions import SWITCH, ActionRules
from spur.host.core import calling, endings, service
from spur.host.core.describe import job_view
from spur.host.core.timers import NEVER
from spur.host.core.world import World
from spur.host.hook_calls import Ending, HookResult
from spur.host.records import Action, ActionKey, Debt, Job, Phase, Stage
from spur.host.views import JobView

_UNREPORTED = (Ending.EXITED, Ending.LOST, Ending.TIMED_OUT, Ending.STOPPED)
_REASON_LENGTH = 400


def begin(world: World, job: Job, *, on_nodes: bool = False) -> bool:
    """Whether there is anything to start."""
    if not world.plan.at_start or (on_nodes and job.spec.resources.is_external):
        return False
    places = [share.node for share in job.allocation] if on_nodes else [""]
    for name in world.plan.at_start:
        rules = world.plan.rules[name]
        if rules.start and rules.on_nodes == on_nodes and rules.start.applies_to(job):
            todo = world.plan.plugins[rules.start.hook]
            for node in places:
                _put(world, Action(job.sluid, name, job.id, node, todo))
    return job.sluid in world.state.starting


def are_started(world: World, group: list[Job]) -> bool:
    """Begins the nodes' starts once the controller's are done."""
    for job in group:
        if job.sluid in world.state.starting:
            return False
    if not world.plan.at_start or group[0].stage is Stage.ON_NODES:
        return True
    if not sum(begin(world, job, on_nodes=True) for job in group):
        return True
    world.state.jobs[group[0].id] = replace(group[0], stage=Stage.ON_NODES)
    return False


def stepinfo(world: World, job: Job) -> dict[str, bytes]:
    action = world.state.actions.get((job.sluid, SWITCH, ""))
    debts = action.debts if action else ()
    return {d.plugin: d.value for d in debts if d.value and d.plugin in world.plan.step_plugins}


def release(world: World, job: Job) -> bool:
    """The run's processes are gone, so its ends fall due. False while the job must wait."""
    if job.sluid in world.state.starting:
        return False
    if job.stage is not Stage.RELEASED:
        owing = [each for each in world.state.actions_of_run[job.sluid] if not each.ended_job]
        if owing or world.plan.at_end:
            view = job_view(job)
            for action in owing:
                _fall_due(world, action, view)
            for name in world.plan.at_end:
                if not (world.plan.rules[name].on_nodes and job.spec.resources.is_external):
                    owe(world, name, job.sluid, view)
        if job.sluid in world.state.holding:
            world.state.jobs[job.id] = replace(job, stage=Stage.RELEASED)
    return job.sluid not in world.state.holding


def owe(world: World, name: str, sluid: int, job: JobView) -> None:
    """Begin an action that has only an end."""
    rules = world.plan.rules[name]
    assert rules.end
    if debts := tuple(map(Debt, reversed(world.plan.plugins[rules.end.hook]))):
        for view in [replace(job, shares=(s,)) for s in job.shares] if rules.on_nodes else [job]:
            node = view.shares[0].node if rules.on_nodes else ""
            _fall_due(world, Action(sluid, name, job.id, node, debts=debts), view)


def recover(world: World) -> None:
    """The controller's calls have been killed. A teardown is called again at once, and holds."""
    for action in list(world.state.actions.rows.values()):
        if not action.node and (action.todo or action.ended_job):
            holds = bool(action.ended_job and world.plan.rules[action.name].start)
            job = world.state.jobs.get(action.job_id)
            holds_job = holds and job is not None and job.phase is Phase.COMPLETING
            call_again(
                world,
                replace(
                    action,
                    holds_nodes=action.holds_nodes or holds,
                    holds_job=action.holds_job or holds_job,
                ),
            )


def call_again(world: World, action: Action) -> None:
    calling.stop(world, action.key)
    if not waits_for_earlier_run(world, action):
        attempt, was_starting = action.attempt + 1, bool(action.todo)
        _put(
            world, replace(action, interrupted=was_starting, attempt=attempt, retries=0, retry_at=0)
        )


def advance(world: World, key: ActionKey) -> float:
    """Make the call that is due. Returns when to look again."""
    if not (action := world.state.actions.get(key)):
        return NEVER
    rules = world.plan.rules[action.name]
    if action.todo:
        _advance_start(world, rules, action)
    elif not action.debts or (action.node and action.node not in world.state.nodes.rows):
        calling.stop(world, key)
        del world.state.actions[key]
    elif action.holds_job and action.node and world.is_lost(action.node):
        _put(world, replace(action, holds_job=False))  # The call waits for the node's return.
    elif action.retry_at > world.now:
        return action.retry_at
    elif action.ended_job and rules.end and key not in world.calls_under_way:
        debt = action.debts[-1]
        if rules.start or debt.plugin in world.plan.plugins[rules.end.hook]:
            calling.start(world, action, rules.end.hook, action.ended_job, debt)
        else:
            _pay(world, action)
    return NEVER


def call_ended(world: World, action: Action, label: str, result: HookResult) -> None:
    if result.message:
        world.log("error", f"{label}{f' on {action.node}' * bool(action.node)}: {result.message}")
    ended = _start_ended if action.todo else _end_ended
    ended(world, world.plan.rules[action.name], action, result)


def waits_for_earlier_run(world: World, action: Action) -> bool:
    """A requeued job's start must not overlap the end of its last run."""
    others = world.state.controller_actions[action.job_id] if action.todo else ()
    return any(other.name == action.name and other.sluid < action.sluid for other in others)


def _advance_start(world: World, rules: ActionRules, action: Action) -> None:
    assert rules.start
    job, is_under_way = world.state.jobs[action.job_id], action.key in world.calls_under_way
    if job.phase is Phase.CONFIGURING:
        if is_under_way or waits_for_earlier_run(world, action):
            return
        if rules.end or action.todo[0] in world.plan.plugins[rules.start.hook]:
            view = world.view_of(job, action.node)
            calling.start(world, action, rules.start.hook, view, Debt(action.todo[0]))
        else:
            _put(world, replace(action, todo=action.todo[1:]))
    elif not rules.start.stops_with_job and not action.ended_job:
        _fall_due(world, action, job_view(job), must_hold=is_under_way or action.interrupted)
    elif rules.start.stops_with_job or not is_under_way:
        calling.stop(world, action.key)
        unreported = (Debt(action.todo[0]),) if action.interrupted and rules.end else ()
        _put(world, replace(action, todo=(), debts=action.debts + unreported, attempt=1))


def _start_ended(world: World, rules: ActionRules, action: Action, result: HookResult) -> None:
    assert rules.start
    is_owed = result.value is not None or result.ending in _UNREPORTED or action.interrupted
    debts = action.debts + (Debt(action.todo[0], result.value),) * bool(is_owed and rules.end)
    todo = action.todo[1:] if result.ending is Ending.SUCCEEDED else ()
    _put(world, replace(action, todo=todo, interrupted=False, debts=debts, attempt=1))
    if result.ending is Ending.SUCCEEDED:
        if not todo and rules.start.done_phrase:
            world.log("info", f"{rules.start.done_phrase} for JobId={action.job_id}")
        return
    is_late = result.ending is Ending.TIMED_OUT
    failure = (is_late and rules.start.timeout_failure) or rules.start.failure
    world.log("error", f"{failure} for JobId={action.job_id}")
    if action.node and rules.drain_reason:
        service.drain(world, action.node, _reason(rules, rules.drain_reason, result))
    if world.state.jobs[action.job_id].phase is Phase.CONFIGURING:
        job = _note_failure(world, world.state.jobs[action.job_id], failure, result)
        held_as = rules.start.holds_job_as
        endings.fail_before_launch(
            world,
            job,
            _reason(rules, failure, result),
            held_reason=_explained(held_as or f"{failure}, requeued held", result),
            holds_at_once=bool(held_as),
            forces_requeue=rules.start.forces_requeue,
        )


def _end_ended(world: World, rules: ActionRules, action: Action, result: HookResult) -> None:
    assert rules.end
    assert action.ended_job
    end, ending = rules.end, result.ending
    if ending is Ending.EXITED:
        ending = end.exit_codes.get(result.code, ending)
    if ending is Ending.AGAIN and action.holds_nodes and action.retries < end.retries:
        attempt, retry_at = action.attempt + 1, world.now + end.retry_delay_s
        _put(world, replace(action, attempt=attempt, retries=action.retries + 1, retry_at=retry_at))
        return
    _pay(world, action)
    if ending is Ending.SUCCEEDED:
        return
    phrase = end.other_failures.get(ending, end.failure)
    phrase = phrase.format(calls=action.retries + 1, timeout=rules.timeout_s)
    world.log("error", f"{phrase} for JobId={action.job_id}")
    if job := world.state.jobs.get(action.job_id):
        job = _note_failure(world, job, end.failure, result)
        if rules.tells_why and job.phase is Phase.COMPLETING and job.reason == "None":
            world.state.jobs[job.id] = replace(job, reason=job.last_failure)
    if rules.drain_reason:
        for share in action.ended_job.shares:
            service.drain(world, share.node, _reason(rules, rules.drain_reason, result))
        if end.drained_phrase:
            world.log("error", f"drained {action.ended_job.node_list} {end.drained_phrase}")


def _fall_due(world: World, action: Action, job: JobView, *, must_hold: bool = False) -> None:
    end = world.plan.rules[action.name].end
    holds_nodes, holds_job = (end.holds_nodes, end.holds_job) if end else (False, False)
    _put(
        world,
        replace(
            action,
            ended_job=job,
            holds_nodes=holds_nodes or must_hold,
            holds_job=holds_job or must_hold,
        ),
    )


def _pay(world: World, action: Action) -> None:
    _put(world, replace(action, debts=action.debts[:-1], attempt=1, retries=0, retry_at=0))


def _note_failure(world: World, job: Job, failure: str, result: HookResult) -> Job:
    world.state.jobs[job.id] = job = replace(job, last_failure=_explained(failure, result))
    return job


def _reason(rules: ActionRules, reason: str, result: HookResult) -> str:
    return _explained(reason, result) if rules.tells_why else reason


def _explained(reason: str, result: HookResult) -> str:
    return f"{reason}: {result.message[:_REASON_LENGTH]}" if result.message else reason


def _put(world: World, action: Action) -> None:
    world.state.actions[action.key] = action
