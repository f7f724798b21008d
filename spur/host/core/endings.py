"""Ending and requeueing runs. A run that has ended stays COMPLETING until nothing is left of it."""

from msgspec.structs import replace

from spur.host.core.transitions import JOBS, STEPS, JobEvent, StepEvent, after
from spur.host.core.world import World
from spur.host.node_messages import Terminate
from spur.host.records import Hold, Job, Outcome, Phase, Stage, Step

CANCELLED = "DUE to SIGNAL Terminated"
TIME_LIMIT = "DUE TO TIME LIMIT"
NODE_FAILURE = "DUE TO NODE FAILURE"
REQUEUED = "DUE TO JOB REQUEUE"

_MOST_DOUBLINGS = 5


def end_job(
    world: World, job: Job, outcome: Outcome, *, reason: str = "None", cause: str = CANCELLED
) -> None:
    world.state.jobs[job.id] = replace(
        job,
        phase=after(JOBS, job.phase, JobEvent.ENDED),
        outcome=outcome,
        reason=reason,
        ended_at=world.now,
    )
    for step in world.state.steps_of_job[job.id]:
        terminate_step(world, step, cause)


def end_group(
    world: World, member: Job, outcome: Outcome, *, reason: str = "None", cause: str = CANCELLED
) -> None:
    """End every component for good, also those that were on their way back to the queue."""
    for job in world.state.group_of(member):
        if job.is_active or job.phase is Phase.PENDING:
            end_job(world, job, outcome, reason=reason, cause=cause)
        elif job.will_requeue:
            world.state.jobs[job.id] = replace(
                job, will_requeue=False, outcome=outcome, reason=reason, hold=Hold.NONE
            )


def requeue_group(
    world: World,
    member: Job,
    outcome: Outcome,
    *,
    cause: str = REQUEUED,
    hold: Hold = Hold.NONE,
    reason: str = "Priority",
    delay_s: float | None = None,
) -> None:
    eligible_at = world.now + (world.config.requeue_delay_s if delay_s is None else delay_s)
    for job in world.state.group_of(member):
        if job.is_active:
            end_job(world, job, outcome, cause=cause)
        job = world.state.jobs[job.id]
        job = replace(job, hold=hold, reason=reason, eligible_at=eligible_at, requeued_at=world.now)
        if job.phase is Phase.FINISHED:
            start_afresh(world, job)
        else:
            world.state.jobs[job.id] = replace(job, will_requeue=job.phase is Phase.COMPLETING)


def fail_before_launch(
    world: World,
    job: Job,
    reason: str,
    *,
    held_reason: str,
    holds_at_once: bool = False,
    forces_requeue: bool = False,
    delay_s: float | None = None,
) -> None:
    """Requeue a run that the cluster could not start, holding the job if that keeps happening."""
    leader = world.state.jobs[job.leader_id]
    if not (leader.requeueable or (forces_requeue and leader.is_batch)):
        end_group(world, job, Outcome.CANCELLED, reason=reason)
        return
    world.state.jobs[leader.id] = replace(leader, failures=leader.failures + 1)
    if holds_at_once or leader.failures >= world.config.max_batch_requeue:
        hold = Hold.USER if holds_at_once else Hold.ADMIN
        requeue_group(world, job, Outcome.FAILED, hold=hold, reason=held_reason, delay_s=0)
        return
    if delay_s is None:
        delay_s = world.config.requeue_delay_s << min(leader.failures, _MOST_DOUBLINGS)
    requeue_group(world, job, Outcome.FAILED, delay_s=delay_s)


def abort(world: World, job: Job, why: str, *, is_told: bool = False) -> None:
    """A node that the job holds can no longer be counted on. With `is_told`, the job says why."""
    world.log("info", f"JobId={job.id} is ended: {why}")
    if is_told:
        world.state.jobs[job.id] = job = replace(job, last_failure=why)
    if world.state.jobs[job.leader_id].requeueable:
        requeue_group(world, job, Outcome.NODE_FAIL, cause=NODE_FAILURE)
    else:
        end_group(
            world, job, Outcome.NODE_FAIL, reason=why if is_told else "NodeDown", cause=NODE_FAILURE
        )


def start_afresh(world: World, job: Job) -> None:
    """Put a job of which nothing is left back in the queue, as a new run."""
    world.state.jobs[job.id] = replace(
        job,
        phase=after(JOBS, job.phase, JobEvent.REQUEUED),
        sluid=world.new_sluid(),
        restarts=job.restarts + 1,
        submitted_at=job.requeued_at,
        outcome=None,
        started_at=0,
        ended_at=0,
        allocation=(),
        node_list="",
        status=0,
        steps_status=0,
        warned=False,
        stage=Stage.ON_CONTROLLER,
        mailed_percent=0,
        will_requeue=False,
        is_suspended=False,
        is_stopped=False,
        suspended_at=0,
        suspended_s=0,
        cancelled_by=None,
    )


def terminate_step(world: World, step: Step, cause: str) -> None:
    if StepEvent.TERMINATED in STEPS[step.phase]:
        phase = after(STEPS, step.phase, StepEvent.TERMINATED)
        world.state.steps[step.key] = replace(step, phase=phase, cause=cause)
        for part in world.state.parts_of_step[step.key]:
            world.order(part.node, Terminate(step.sluid, step.id, cause))
