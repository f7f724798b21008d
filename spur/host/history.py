"""What a history plugin keeps, and is asked. Records are stored by field name, and only gain."""

from collections.abc import Generator, Sequence
from typing import Protocol

from spur.conf.model import Value
from spur.conf.units import UNLIMITED
from spur.host.node_messages import Consumption

SEVERAL_TASKS = 1 << 32
"""In a Place, what stands for the tasks of an array that share one record."""

Place = tuple[int, int, int, int]
"""Where a run comes in a listing: head id, task, job id and serial.

The head is the job's array, or the leader of its heterogeneous job, or else the job itself.
"""


def serial_of(sluid: int) -> int:
    """The part that grows from run to run, whatever the cluster is called. It fits 63 bits."""
    return sluid % (1 << 52)


def place_of(job_id: int, sluid: int, head_id: int, task: int | None, tasks: str) -> Place:
    return head_id, SEVERAL_TASKS if tasks else task or 0, job_id, serial_of(sluid)


class RunRecord(Value, frozen=True):
    """One run of a job. Times are Unix seconds, and zero until they have come."""

    sluid: int
    job_id: int
    uid: int
    gid: int
    user: str
    name: str
    state: str
    submitted_at: float
    eligible_at: float = 0
    started_at: float = 0
    ended_at: float = 0
    suspended_s: float = 0
    time_limit_min: int = UNLIMITED
    status: int = 0
    steps_status: int = 0
    cancelled_by: int | None = None
    restarts: int = 0
    priority: int = 0
    reason: str = "None"
    array_id: int = 0
    array_task: int | None = None
    array_tasks: str = ""
    array_throttle: int = 0
    leader_id: int = 0
    """Of a heterogeneous job."""
    partition: str = ""
    node_list: str = ""
    nodes: int = 0
    cpus: int = 0
    memory_mib: int = 0
    gres: str = ""
    """Such as `gpu:a100:4`. These four are over all its nodes."""
    asked_nodes: int = 1
    asked_cpus: int = 1
    asked_memory_mib: int = 0
    asked_gres: str = ""
    exclusive: str = "NO"
    oversubscribe: str = "NO"
    constraint: str = ""
    account: str = ""
    qos: str = ""
    wckey: str = ""
    comment: str = ""
    admin_comment: str = ""
    extra: str = ""
    work_dir: str = ""
    submit_line: str = ""
    stdin: str = ""
    stdout: str = ""
    stderr: str = ""

    @property
    def serial(self) -> int:
        return serial_of(self.sluid)

    @property
    def place(self) -> Place:
        head_id = self.array_id or self.leader_id or self.job_id
        return place_of(self.job_id, self.sluid, head_id, self.array_task, self.array_tasks)


class StepRecord(Value, frozen=True):
    sluid: int
    id: int
    name: str
    state: str
    started_at: float
    ended_at: float = 0
    suspended_s: float = 0
    time_limit_min: int = UNLIMITED
    status: int = 0
    node_list: str = ""
    nodes: int = 1
    tasks: int = 1
    cpus: int = 0
    memory_mib: int = 0
    gres: str = ""
    used: Consumption = Consumption()

    @property
    def serial(self) -> int:
        """That of its run."""
        return serial_of(self.sluid)


class HistoryQuery(Value, frozen=True):
    """What an index can find. An empty list rules nothing out."""

    after: Place = (0, 0, 0, 0)
    since: float = 0
    until: float = 1e18
    """Runs that ended at `since` or later, and were submitted by `until`."""
    uids: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    job_ids: tuple[int, ...] = ()
    head_ids: tuple[int, ...] = ()
    spans: tuple[tuple[int, int, int], ...] = ()
    """Each is a head id, and the first and last task, as in a Place."""
    serials: tuple[int, ...] = ()
    """If any of these four lists is given, a run need only be in one of them."""

    @property
    def names_jobs(self) -> bool:
        return bool(self.job_ids or self.head_ids or self.spans or self.serials)


class History(Protocol):
    """Called from threads: one that writes and one that reads, perhaps at the same time.

    Whatever it raises is logged or shown to the user. A write that fails is made again later.
    """

    def add(self, runs: Sequence[RunRecord], steps: Sequence[StepRecord]) -> None:
        """Return once they are durable. Any of them may have been added before."""

    def expire(self, now: float) -> bool:
        """Drop some of what need no longer be kept, and say whether there is more of it."""

    def last_job_id(self) -> int:
        """The highest that it knows, so that none is used again; or zero."""

    def find(self, query: HistoryQuery) -> Generator[RunRecord, None, None]:
        """The runs that match, and perhaps others, by place. The host reads only the first few."""

    def steps_of(self, runs: Sequence[RunRecord]) -> list[StepRecord]:
        """In any order."""

    def close(self) -> None: ...
