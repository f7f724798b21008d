"""Moves a job on as far as it can go now.

Any change to a job, its steps or its actions brings it here, and so does its timer. Each function
looks only at the rows and returns when to look again, so recovery is settling every job once.
"""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from spur.conf.units import UNLIMITED
from spur.host.calls import SignalScope
from spur.host.core import actions, endings, mail, steps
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
    group = world.state.group_of(job)
    eligible_at = max(each.eligible_at for each in group)
    is_free = not any(each.hold or each.phase is not Phase.PENDING for each in group)
    if is_free and eligible_at <= world.now:
        world.queue.put(group)
        return NEVER
    world.queue.discard(job.id)
    return eligible_at if is_free else NEVER


def _configuring(world: World, job: Job) -> float:
    group = world.state.group_of(job)
    if job.id == job.leader_id and actions.are_started(world, group):
        for each in group:
            phase = after(JOBS, each.phase, JobEvent.CONFIGURED)
            world.state.jobs[each.id] = replace(each, phase=phase, started_at=world.now)
        steps.launch_job(world, world.state.jobs[job.id])
    return NEVER


def _running(world: World, job: Job) -> float:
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
            if (ends_at := step.started_at + 60 * limit_min) <= world.now:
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
    if job.id != job.leader_id or not world.config.min_job_age_s:
        return NEVER
    group = world.state.group_of(job)
    if any(each.phase is not Phase.FINISHED for each in group):
        return NEVER
    purge_at = max(each.ended_at for each in group) + world.config.min_job_age_s
    if job.id in world.watched:
        return max(purge_at, world.now + 1)
    if purge_at > world.now:
        return purge_at
    for each in group:
        del world.state.jobs[each.id]
    return NEVER


_BY_PHASE: Mapping[Phase, Callable[[World, Job], float]] = {
    Phase.PENDING: _pending,
    Phase.CONFIGURING: _configuring,
    Phase.RUNNING: _running,
    Phase.COMPLETING: _completing,
    Phase.FINISHED: _finished,
}
