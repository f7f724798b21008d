"""Carries out the rules of actions, for every plugin and language alike.

An action's row is committed before any call for it starts, and stays until every undo that it
owes has been settled. So after a crash the rows alone say what to call.
"""

from msgspec.structs import replace

from spur.host.actions import ActionRules, Ending, HookCall, HookResult
from spur.host.core import endings, service
from spur.host.core.timers import NEVER
from spur.host.core.world import World
from spur.host.records import Action, Debt, Job, Phase


def begin(world: World, job: Job) -> None:
    for rules in world.setup.actions.values():
        if rules.applies_to(job) and (plugins := world.hooks.implementers(rules.start_hook)):
            _put(world, Action(job.sluid, rules.name, job.id, todo=plugins))


def are_started(world: World, job: Job) -> bool:
    return not any(action.todo for action in _of_run(world, job))


def release(world: World, job: Job) -> bool:
    """The run's processes are gone: turn its actions to undoing. False while one holds it."""
    for action in _of_run(world, job):
        if not action.ended_job:
            under_way = action.key in world.calls_under_way or action.interrupted
            holds = under_way or action.name in world.setup.holding_actions
            _put(world, replace(action, ended_job=job, holds_nodes=holds))
    return not any(action.holds_nodes for action in _of_run(world, job))


def recover(world: World) -> None:
    """Whatever was under way has been killed. Undos are called again at once, holding nodes."""
    for action in list(world.state.actions.rows.values()):
        _put(
            world,
            replace(
                action,
                interrupted=bool(action.todo) and not _waits_for_earlier_run(world, action),
                holds_nodes=action.ended_job is not None,
                retries=0,
                retry_at=0,
            ),
        )


def advance(world: World, job_id: int) -> float:
    """Start the calls that are due for a job's runs. Returns when to look again."""
    wake_at = NEVER
    for action in world.state.actions_of_job[job_id]:
        if action.key in world.calls_under_way:
            continue
        rules = world.setup.actions[action.name]
        if not action.ended_job:
            job = world.state.jobs[job_id]
            is_due = action.todo and job.phase is Phase.CONFIGURING
            if is_due and not _waits_for_earlier_run(world, action):
                _call(world, rules, rules.start_hook, job, Debt(action.todo[0]))
        elif action.todo:
            unreported = (Debt(action.todo[0]),) if action.interrupted else ()
            _put(world, replace(action, todo=(), debts=action.debts + unreported))
        elif not action.debts:
            del world.state.actions[action.key]
        elif action.retry_at > world.now:
            wake_at = min(wake_at, action.retry_at)
        else:
            _call(world, rules, rules.undo_hook, action.ended_job, action.debts[-1])
    return wake_at


def hook_ended(world: World, call: HookCall, result: HookResult) -> None:
    action, rules = (
        world.state.actions[call.job.sluid, call.action],
        world.setup.actions[call.action],
    )
    world.calls_under_way.remove(action.key)
    if result.message:
        world.log("error", f"{call.plugin}: {call.hook} JobId={action.job_id}: {result.message}")
    if call.hook == rules.start_hook:
        _start_ended(world, rules, action, result)
    else:
        _undo_ended(world, rules, action, call.job, result.ending)


def _start_ended(world: World, rules: ActionRules, action: Action, result: HookResult) -> None:
    plugin, todo = action.todo[0], action.todo[1:]
    is_owed = result.value is not None or result.ending in rules.undo_owed_after
    debts = (Debt(plugin, result.value),) if is_owed or action.interrupted else ()
    failure = rules.start_failures.get(result.ending)
    todo = () if failure else todo
    _put(world, replace(action, todo=todo, interrupted=False, debts=action.debts + debts))
    if failure:
        world.log("error", f"{failure} for JobId={action.job_id}")
        job = world.state.jobs.get(action.job_id)
        if job and job.sluid == action.sluid and job.phase is Phase.CONFIGURING:
            endings.fail_before_launch(world, job, failure, detail=result.message)
    elif not todo and rules.started_phrase:
        world.log("info", f"{rules.started_phrase} for JobId={action.job_id}")


def _undo_ended(world: World, rules: ActionRules, action: Action, job: Job, ending: Ending) -> None:
    if ending is Ending.AGAIN and action.holds_nodes and action.retries < rules.undo_retries:
        retry_at = world.now + rules.undo_retry_delay_s
        _put(world, replace(action, retries=action.retries + 1, retry_at=retry_at))
        return
    if phrase := rules.undo_failures.get(ending):
        facts = {"job": f"JobId={job.id}", "calls": action.retries + 1, "timeout": rules.timeout_s}
        world.log("error", phrase.format(**facts))
        if rules.drain_reason:
            for share in job.allocation:
                service.drain(world, share.node, rules.drain_reason)
            world.log("error", f"drained {job.node_list} after a failed {rules.undo_noun}")
    _put(world, replace(action, debts=action.debts[:-1], retries=0, retry_at=0))


def _call(world: World, rules: ActionRules, hook: str, job: Job, to: Debt) -> None:
    world.calls_under_way.add((job.sluid, rules.name))
    world.effects.append(HookCall(rules.name, to.plugin, hook, job, to.value, rules.timeout_s))


def _waits_for_earlier_run(world: World, action: Action) -> bool:
    """A requeued job's start must not overlap the undo of its last run."""
    others = world.state.actions_of_job[action.job_id]
    return any(other.name == action.name and other.sluid < action.sluid for other in others)


def _of_run(world: World, job: Job) -> list[Action]:
    return [action for action in world.state.actions_of_job[job.id] if action.sluid == job.sluid]


def _put(world: World, action: Action) -> None:
    world.state.actions[action.key] = action
