"""Turns the state's rows into the history's records, for live and ended runs alike."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from spur.conf.gres import gres_totals
from spur.conf.units import UNLIMITED
from spur.host.history import RunRecord, StepRecord
from spur.host.limits import MAX_TEXT_LENGTH
from spur.host.records import Job, Outcome, Phase, Step

_PLAIN_WAITS = ("Priority", "Resources")
_OUT_OF_MEMORY_STATUS = 125
"""Slurm shows it as the exit code 0:125."""


def run_record(job: Job, now: float, throttle: int = 0) -> RunRecord:
    spec, route, shares, state = job.spec, job.routes[0], job.allocation, _state(job)
    demand, script = route.demand, spec.script if job.is_batch else None
    asked = {each.kind: demand.least_of(each) for each in demand.devices}
    has_own_status = job.outcome in (Outcome.COMPLETED, Outcome.FAILED)
    suspended_s = (job.ended_at or now) - job.suspended_at if job.is_suspended else 0
    return RunRecord(
        job.sluid,
        job.id,
        job.user.uid,
        job.user.gid,
        job.user.name,
        spec.name,
        state,
        job.submitted_at,
        eligible_at=_eligible_at(job),
        started_at=job.started_at,
        ended_at=job.ended_at,
        suspended_s=job.suspended_s + suspended_s,
        time_limit_min=route.time_limit_min,
        status=_status(state, job.status if has_own_status else 0),
        steps_status=job.steps_status,
        cancelled_by=job.cancelled_by if state == "CANCELLED" else None,
        restarts=job.restarts,
        priority=0 if job.hold else job.priority,
        reason="None" if job.will_requeue or job.reason in _PLAIN_WAITS else job.reason,
        array_id=job.array_id,
        array_task=job.array_task,
        array_tasks=job.array_tasks,
        array_throttle=throttle if job.array_tasks else 0,
        leader_id=job.group[0] if job.group else 0,
        partition=job.partition,
        node_list=job.node_list,
        nodes=len(shares),
        cpus=sum([share.cpus for share in shares]),
        memory_mib=sum([share.memory_mib for share in shares]),
        gres=_held_gres(tuple([share.gres for share in shares if share.gres])),
        asked_nodes=demand.min_nodes,
        asked_cpus=demand.least_cpus,
        asked_memory_mib=demand.least_memory_mib,
        asked_gres=_gres_text(asked),
        exclusive=route.exclusive,
        oversubscribe=route.oversubscribe,
        constraint=spec.resources.constraint,
        account=spec.account,
        qos=spec.qos,
        wckey=spec.wckey,
        comment=spec.comment,
        admin_comment=spec.admin_comment,
        extra=spec.extra,
        work_dir=spec.work_dir,
        submit_line=spec.submit_line[:MAX_TEXT_LENGTH],
        stdin=script.stdin if script else "",
        stdout=script.stdout if script else "",
        stderr=script.stderr if script else "",
    )


def step_record(step: Step, job_suspended_s: float = 0) -> StepRecord:
    """`job_suspended_s` is the total so far, which only a live step needs."""
    if not step.ended_at:
        state = "RUNNING"
    elif step.ran_out_of_memory:
        state = "OUT_OF_MEMORY"
    elif step.problem:
        state = "FAILED"
    elif step.cause or step.status & 127:
        state = "CANCELLED"
    else:
        state = "FAILED" if step.status else "COMPLETED"
    return StepRecord(
        step.sluid,
        step.id,
        step.spec.name,
        state,
        step.started_at,
        step.ended_at,
        step.suspended_s if step.ended_at else max(0, job_suspended_s - step.job_suspended_s),
        step.spec.time_limit_min or UNLIMITED,
        _status(state, step.status),
        step.node_list,
        len(step.task_counts),
        sum(step.task_counts),
        step.cpus,
        step.memory_mib,
        step.gres,
        step.used,
    )


def _state(job: Job) -> str:
    if not job.outcome:
        return "SUSPENDED" if job.is_suspended else "RUNNING" if job.phase else "PENDING"
    if not job.will_requeue:
        return job.outcome.name
    # Until the next run is there to be seen, a tool would take any other word for the job's last.
    is_only_run = job.phase is Phase.COMPLETING
    never_began = job.outcome is Outcome.FAILED and not job.status
    is_requeued = is_only_run or never_began or job.outcome is Outcome.CANCELLED
    return "REQUEUED" if is_requeued else job.outcome.name


def _status(state: str, status: int) -> int:
    return _OUT_OF_MEMORY_STATUS if state == "OUT_OF_MEMORY" else status


def _eligible_at(job: Job) -> float:
    """A run that is being requeued already has the next one's."""
    if job.phase is Phase.PENDING:
        return 0 if job.hold or job.awaits else max(job.eligible_at, job.submitted_at)
    if job.will_requeue:
        return job.submitted_at
    return min(max(job.eligible_at, job.submitted_at), job.started_at or job.ended_at or 1e18)


@lru_cache(256)
def _held_gres(of_shares: tuple[str, ...]) -> str:
    return _gres_text(sum(map(gres_totals, of_shares), Counter[str]()))


def _gres_text(counts: Mapping[str, int]) -> str:
    return ",".join([f"{kind}:{count}" for kind, count in counts.items()])
