"""Keeps runs and steps that have ended until the history plugin has them."""

from msgspec.structs import replace

from spur.host.core.events import Archived
from spur.host.core.world import World
from spur.host.records import Job, Phase, Step


def job_changed(world: World, old: Job | None, new: Job | None) -> None:
    """A run that led back to the queue is kept with `will_requeue`."""
    if not (old and new) or old.phase is Phase.FINISHED:
        return
    if new.phase is Phase.FINISHED:
        world.state.past_runs[new.sluid] = new
    elif new.sluid != old.sluid:
        world.state.past_runs[old.sluid] = replace(old, phase=Phase.FINISHED)


def step_ended(world: World, step: Step) -> None:
    if world.keeps_history:
        job = world.state.jobs[step.job_id]
        pause_s = job.suspended_s - step.job_suspended_s
        pause_s += ((job.ended_at or world.now) - job.suspended_at) * job.is_suspended
        world.state.past_steps[step.key] = replace(step, ended_at=world.now, suspended_s=pause_s)


def forget(world: World, archived: Archived) -> None:
    for sluid in world.state.past_runs.rows.keys() & archived.runs:
        del world.state.past_runs[sluid]
    for key in world.state.past_steps.rows.keys() & archived.steps:
        del world.state.past_steps[key]
