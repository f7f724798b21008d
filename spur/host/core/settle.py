"""Moves a job on as far as it can go now.

Any change to a job, its steps or its actions brings it here, and so does its timer. Each function
looks only at the rows and returns when to look again, so recovery is settling every job once.
"""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from spur.conf.units import UNLIMITED
from spur.host.calls import SignalScope
from spur.host.core import actions, arrays, dependencies, endings, mail, steps
from spur.host.core.submit import last_start
from spur.host.core.timers import NEVER
from spur.host.core.transitions import JOBS, JobEvent, after
from spur.host.core.world import World
from spur.host.records import Job, Outcome, Phase


def settle(world: World, job_id: int) -> None:
    job = world.state.jobs.get(job_id)
    if job_id in world.queue.entries and (not job or job.phase is not Phase.PENDING):
        world.queue.discard(job_id)
    world.job_timers.set(job_id, _BY_PHASE[job.phase](world, job) if job else NEVER)


def _pending(world: World, job: Job) -> float:
    if job.id != job.leader_id:
        return NEVER
    group, eligible_at, last_chance = [], 0.0, NEVER
    for each in world.state.group_of(job):
        if each.awaits and each.phase is Phase.PENDING:
            if dependencies.needs_own_rows(each):
                return _give_tasks_rows(world, each)
            each, met_at = dependencies.review(world, each)
            eligible_at = max(eligible_at, met_at)
            if each.is_never_satisfied and _dies_of_dependency(world, each):
                endings.end_group(world, job, Outcome.CANCELLED, reason="DependencyNeverSatisfied")
                return NEVER
        if each.spec.finish_by:
            last_chance = min(last_chance, last_start(each) + 1)
        is_free = each.phase is Phase.PENDING and not each.hold
        eligible_at = max(eligible_at, each.eligible_at if is_free else NEVER)
        group.append(each)
    if last_chance <= world.now:
        endings.end_group(world, job, Outcome.DEADLINE, reason="DeadLine")
        return NEVER
    if eligible_at <= world.now and world.relatives.is_throttled(job):
        world.relatives.arrays[job.array_id].throttled[job.id], eligible_at = None, NEVER
    if eligible_at <= world.now:
        world.queue.put(group)
        return last_chance
    world.queue.discard(job.id)
    return min(eligible_at, last_chance)


def _dies_of_dependency(world: World, job: Job) -> bool:
    """Nobody should be left waiting at a terminal for what cannot come."""
    wish = job.spec.kill_on_invalid_dependency
    return (world.config.kill_invalid_dependents or not job.is_batch) if wish is None else wish


def _give_tasks_rows(world: World, job: Job) -> float:
    """Some in each step."""
    world.queue.discard(job.id)
    while world.rows_to_make and job.array_tasks:
        world.rows_to_make -= 1
        arrays.split_first(world, job)
        job = world.state.jobs[job.id]
    return world.now


def _configuring(world: World, job: Job) -> float:
    group = world.state.group_of(job)
    if job.id == job.leader_id and actions.are_started(world, group):
        for each in group:
            phase = after(JOBS, each.phase, JobEvent.CONFIGURED)
            each = _within_deadline(world, each) if each.spec.finish_by else each
            world.state.jobs[each.id] = replace(each, phase=phase, started_at=world.now)
        steps.launch_job(world, world.state.jobs[job.id])
    return NEVER


def _within_deadline(world: World, job: Job) -> Job:
    minutes = min(job.time_limit_min, max(1, int(job.spec.finish_by - world.now) // 60))
    return replace(job, routes=tuple(replace(r, time_limit_min=minutes) for r in job.routes))


def _running(world: World, job: Job) -> float:
    if job.is_suspended:
        return NEVER
    deadline = job.deadline or NEVER
    if deadline <= world.now:
        end = endings.end_group if job.id == job.leader_id else endings.end_job
        end(world, job, Outcome.TIMEOUT, reason="TimeLimit", cause=endings.TIME_LIMIT)
        return NEVER
    its_steps = world.state.steps_of_job[job.id]
    wake_at = deadline
    if (warning := job.spec.warning) and not job.warned:
        if deadline - warning.lead_s > world.now:
            wake_at = deadline - warning.lead_s
        elif steps.unreachable_node(world, its_steps):
            wake_at = min(deadline, world.now + 1)
        else:
            scope = SignalScope.BATCH_SHELL if warning.batch_only else SignalScope.STEPS
            steps.signal_steps(world, its_steps, warning.number, scope)
            world.state.jobs[job.id] = replace(job, warned=True)
    for step in its_steps:
        if (limit_min := step.spec.time_limit_min) and limit_min != UNLIMITED:
            pause_s = job.suspended_s - step.job_suspended_s
            if (ends_at := step.started_at + 60 * limit_min + pause_s) <= world.now:
                endings.terminate_step(world, step, endings.TIME_LIMIT)
            else:
                wake_at = min(wake_at, ends_at)
    return min(wake_at, mail.warn_of_time_limit(world, job)) if job.spec.mail_events else wake_at


def _completing(world: World, job: Job) -> float:
    if job.id not in world.state.steps_of_job and actions.release(world, job):
        if job.will_requeue:
            endings.start_afresh(world, job)
        else:
            world.state.jobs[job.id] = replace(job, phase=after(JOBS, job.phase, JobEvent.RELEASED))
            world.log("debug", f"JobId={job.id} is done: {world.state.jobs[job.id].state}")
    return NEVER


def _finished(world: World, job: Job) -> float:
    is_dropped = bool(job.array_tasks) and job.id != job.array_id  # As Slurm lists no such tasks.
    if job.id != job.leader_id or not (world.config.min_job_age_s or is_dropped):
        return NEVER
    group = world.state.group_of(job)
    if any(each.phase is not Phase.FINISHED for each in group):
        return NEVER
    purge_at = max(each.ended_at for each in group) + world.config.min_job_age_s
    if job.id in world.watched:
        return max(purge_at, world.now + 1)
    if purge_at > world.now and not is_dropped:
        return purge_at
    for each in group:
        del world.state.jobs[each.id]
    if job.array_id:
        arrays.purged(world, job)
    return NEVER


_BY_PHASE: Mapping[Phase, Callable[[World, Job], float]] = {
    Phase.PENDING: _pending,
    Phase.CONFIGURING: _configuring,
    Phase.RUNNING: _running,
    Phase.COMPLETING: _completing,
    Phase.FINISHED: _finished,
}
