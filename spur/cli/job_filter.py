"""Picking jobs by what they are, for squeue and scancel."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from spur.cli.options import Values
from spur.cli.session import Failure, Session
from spur.cli.users import uid_of
from spur.conf import hostlist, task_ranges
from spur.host.calls import JobRef
from spur.host.records import Job, Step

_VALUES_OF: dict[str, Callable[[Job], Iterable[str]]] = {
    "account": lambda job: (job.spec.account,),
    "name": lambda job: (job.spec.name,),
    "nodelist": lambda job: (share.node for share in job.allocation),
    "partition": lambda job: job.partition.split(","),
    "qos": lambda job: (job.spec.qos,),
    "states": lambda job: (job.state,),
    "state": lambda job: (job.state,),
    "wckey": lambda job: (job.spec.wckey,),
}
FILTERS = frozenset({*_VALUES_OF, "user", "me"})


def matching(jobs: list[Job], values: Values) -> list[Job]:
    for name in _VALUES_OF.keys() & values.keys():
        wanted = set(_hosts(values[name]) if name == "nodelist" else values[name])
        values_of = _VALUES_OF[name]
        jobs = [job for job in jobs if not wanted.isdisjoint(values_of(job))]
    return jobs


def chosen_uids(session: Session, values: Values) -> tuple[int, ...] | None:
    if "me" in values:
        return (session.user.uid,)
    if "user" not in values:
        return None
    uids = {name: uid_of(name) for name in values["user"]}
    for name, uid in uids.items():
        if uid is None:
            session.error(f"Invalid user: {name[:64]}")
    return tuple(uid for uid in uids.values() if uid is not None)


def named_by(jobs: list[Job], refs: Sequence[JobRef]) -> list[Job]:
    """A row of several tasks is cut down to those that are named."""
    wanted = {(ref.id, ref.component) for ref in refs if not ref.tasks and not ref.sluid}
    sluids, tasks = {ref.sluid for ref in refs}, defaultdict[int, list[str]](list)
    for ref in refs:
        tasks[ref.id] += [ref.tasks] * bool(ref.tasks)
    listed = {array_id: _joined(texts) for array_id, texts in tasks.items() if texts}
    named = []
    for job in jobs:
        ids = job.id, job.leader_id, job.array_id
        names = *((each, None) for each in ids), (job.leader_id, job.group_offset)
        if job.sluid in sluids or not wanted.isdisjoint(names):
            named.append(job)
        elif job.array_id in listed and (
            own := task_ranges.common(job.tasks, listed[job.array_id])
        ):
            named.append(job.with_tasks(own))
    return named


def steps_named(steps: list[Step], jobs: list[Job], refs: Sequence[JobRef]) -> list[Step]:
    named = {
        (job.id, step_id)
        for step_id in {ref.step_id for ref in refs} or {None}
        for job in (named_by(jobs, [r for r in refs if r.step_id == step_id]) if refs else jobs)
    }
    return [s for s in steps if (s.job_id, None) in named or (s.job_id, s.id) in named]


def _joined(texts: list[str]) -> str:
    try:
        return task_ranges.parse(",".join(texts))
    except ValueError as error:
        raise Failure(f"Invalid job id: {error}") from None


def _hosts(text: str) -> list[str]:
    try:
        return hostlist.expand(text)
    except ValueError as error:
        raise Failure(f"Invalid --nodelist specification: {error}") from None
