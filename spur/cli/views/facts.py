"""What several views say about a job, each worked out in one place."""

import os
import time
from collections import Counter
from collections.abc import Mapping
from functools import cache

from spur.cli.session import Session
from spur.cli.users import group_name
from spur.conf import filenames, task_ranges
from spur.conf.gres import gres_totals
from spur.conf.model import PartitionConfig
from spur.conf.units import UNLIMITED, format_brief_duration, format_duration, format_mib
from spur.host import dependency_text
from spur.host.records import BATCH_STEP, Job, Phase, Step
from spur.host.sluid import format_sluid

_MAX_TIME_FORMAT_LENGTH = 64


class Viewer:
    """The moment of a listing, and the wishes of whoever looks at it."""

    def __init__(self, session: Session, now: float, *, convert_units: bool = True) -> None:
        self.now, self._accounted = now, session.config.accounted_tres
        self.size = format_mib if convert_units else "{}M".format
        self.group_name = cache(group_name)
        self._second = cache(lambda at: time.strftime(self._time_format, time.localtime(at))[:128])
        wish = session.environment.get("SLURM_TIME_FORMAT", "")
        is_usable = "%" in wish and wish.isascii() and len(wish) <= _MAX_TIME_FORMAT_LENGTH
        self._time_format = wish if is_usable else "%Y-%m-%dT%H:%M:%S"

    def moment(self, when: float | None, unknown: str = "Unknown") -> str:
        return self._second(int(when)) if when else unknown

    def seconds_run(self, job: Job) -> int:
        return job.seconds_run(self.now)

    def tres(self, job: Job, *, allocated: bool) -> str:
        demand = job.demand
        if allocated:
            cpus, memory_mib = cpu_count(job), sum(share.memory_mib for share in job.allocation)
        else:
            cpus, memory_mib = demand.least_cpus, demand.least_memory_mib
        memory = f"mem={self.size(memory_mib)}," if memory_mib else ""
        nodes = node_count(job) if allocated else demand.min_nodes
        text = f"cpu={cpus},{memory}node={nodes},billing={cpus}"
        if not self._accounted:
            return text
        asked = {each.kind: demand.least_of(each) for each in demand.devices}
        return text + self.accounted(held_gres(job) if allocated else asked)

    def accounted(self, counts: Mapping[str, int]) -> str:
        """Those that AccountingStorageTRES names, each after a comma."""
        totals = {
            tres: sum(n for kind, n in counts.items() if tres[5:] in (kind, kind.partition(":")[0]))
            for tres in self._accounted
        }
        return "".join(f",{tres}={count}" for tres, count in totals.items() if count)


def held_gres(job: Job) -> Counter[str]:
    totals: Counter[str] = Counter()
    for text, shares in Counter(share.gres for share in job.allocation).items():
        totals.update({kind: count * shares for kind, count in gres_totals(text).items()})
    return totals


def limit(minutes: int, unlimited: str = "UNLIMITED", *, brief: bool = False) -> str:
    if minutes == UNLIMITED:
        return unlimited
    return (format_brief_duration if brief else format_duration)(60 * minutes)


def most(count: int) -> str:
    return "UNLIMITED" if count == UNLIMITED else str(count)


def oversubscribe(partition: PartitionConfig) -> str:
    return partition.oversubscribe + f":{partition.jobs_per_core}" * (
        partition.oversubscribe != "NO"
    )


def shown_id(job: Job) -> str:
    if job.array_id:
        return f"{job.array_id}_" + (f"[{shown_tasks(job)}]" if job.array_tasks else job.tasks)
    return f"{job.leader_id}+{job.group_offset}" if job.group else str(job.id)


def shown_tasks(job: Job) -> str:
    return task_ranges.shown(job.tasks) + f"%{job.array_throttle}" * bool(
        job.array_tasks and job.array_throttle
    )


def dependency(job: Job) -> str:
    return dependency_text.show(() if job.started_at else job.awaits, job.awaits_any)


def step_id(step: Step, job: Job) -> str:
    name = shown_id(job) if job.array_id else job.id
    return f"{name}.{'batch' if step.id == BATCH_STEP else step.id}"


def node_count(job: Job) -> int:
    return len(job.allocation) or job.demand.min_nodes


def task_count(job: Job) -> int:
    asked = job.spec.resources
    if not asked.tasks and any(each.per_task for each in job.demand.devices):
        return sum(share.tasks for share in job.allocation) or job.demand.least_tasks
    return asked.tasks or node_count(job) * (asked.tasks_per_node or 1)


def cpu_count(job: Job) -> int:
    if job.allocation:
        return sum([share.cpus for share in job.allocation])
    return job.demand.least_cpus


def priority(job: Job) -> int:
    return 0 if job.hold else job.priority


def start_time(job: Job, now: float) -> float:
    is_deferred = job.phase is Phase.PENDING and job.eligible_at > now
    return job.eligible_at if is_deferred else job.started_at or job.ended_at or job.expected_at


def exit_pair(status: int) -> str:
    return f"{status >> 8}:{status & 127}"


def stdio_path(job: Job, pattern: str) -> str:
    if not pattern or not job.is_batch:
        return ""
    if pattern == os.devnull or pattern.lower() == "none":
        return os.devnull
    fields = filenames.job_fields(
        job.id, format_sluid(job.sluid), job.spec.name, job.user.name, job.array_place
    )
    if job.allocation:
        fields |= {"N": job.batch_host, "n": 0, "t": 0}
    return os.path.join(job.spec.work_dir, filenames.expand(pattern, fields))
