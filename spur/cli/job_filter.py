"""Picking jobs by what they are, for squeue and scancel."""

from collections.abc import Callable, Iterable

from spur.cli.options import Values
from spur.cli.session import Failure, Session
from spur.cli.users import uid_of
from spur.conf import hostlist
from spur.host.calls import JobRef
from spur.host.records import Job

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


def named_by(jobs: list[Job], refs: Iterable[JobRef]) -> list[Job]:
    wanted = {(ref.id, ref.component) for ref in refs}
    return [
        job
        for job in jobs
        if not wanted.isdisjoint(
            [(job.id, None), (job.leader_id, None), (job.leader_id, job.group_offset)]
        )
    ]


def _hosts(text: str) -> list[str]:
    try:
        return hostlist.expand(text)
    except ValueError as error:
        raise Failure(f"Invalid --nodelist specification: {error}") from None
