"""Requests for history, live figures and events, which the shell answers beside the core."""

from typing import Any

from spur.conf.model import Value
from spur.host.history import Place, RunRecord, StepRecord
from spur.host.sluid import format_sluid
from spur.host.specs import JobRef

MAX_WANTED = 10_000
"""Of jobs, users or names, in one request."""

_PLAIN_FIELDS = (
    *("job_id", "state", "previous", "reason", "uid", "user", "name", "node_list", "restarts"),
    *("leader_id", "array_id"),
)


class ReadHistory(Value, frozen=True, tag=True):
    """One page of runs, live or ended. An empty list rules nothing out."""

    since: float | None
    until: float | None
    """For both, None is the moment of the answer."""
    jobs: tuple[JobRef, ...] = ()
    uids: tuple[int, ...] = ()
    gids: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    qos: tuple[str, ...] = ()
    wckeys: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    nodes: str = ""
    node_counts: tuple[int, int] | None = None
    cpu_counts: tuple[int, int] | None = None
    time_limits_min: tuple[int, int] | None = None
    """These three are the least and the most."""
    every_run: bool = False
    """Not only each job's last."""
    steps: bool = True
    after: Place = (0, 0, 0, 0)


class MeasureSteps(Value, frozen=True, tag=True):
    job: JobRef
    all_steps: bool = False
    """If it names none, and not only the first of srun's."""


class Runs(Value, frozen=True, tag=True):
    now: float
    runs: list[RunRecord] = []
    steps: list[StepRecord] = []
    steps_only: list[int] = []
    """The SLUIDs of the runs that are only there for some of their steps."""
    more_after: Place | None = None
    silent_nodes: str = ""
    """Those whose tasks the figures leave out."""


class ReadEvents(Value, frozen=True, tag=True):
    since: str = ""
    """A cursor, `oldest`, or nothing for the present."""
    job: JobRef | None = None
    wait: bool = False
    """For a while, if there is none yet."""
    most: int = 1000


class JobChange(Value, frozen=True, tag="job", tag_field="kind", omit_defaults=False):
    number: int
    at: float
    job_id: int
    sluid: int
    state: str
    previous: str
    """Empty for a job that is new."""
    reason: str
    uid: int
    user: str
    name: str
    node_list: str
    status: int
    restarts: int
    leader_id: int
    array_id: int
    array_task: int | None
    array_tasks: str

    def public_fields(self) -> dict[str, Any]:
        """As JSON and gRPC give them."""
        return {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "sluid": format_sluid(self.sluid),
            "exit_code": self.status >> 8,
            "signal": self.status & 127,
            "array_tasks": self.array_tasks if self.array_task is None else str(self.array_task),
        }


class NodeChange(Value, frozen=True, tag="node", tag_field="kind", omit_defaults=False):
    number: int
    at: float
    node: str
    state: str
    previous: str
    reason: str

    def public_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("node", "state", "previous", "reason")}


Change = JobChange | NodeChange


class Events(Value, frozen=True, tag=True):
    stream: str
    changes: list[Change]
    last: int
    """The number of the last that was looked at, whether or not it is shown."""
    has_more: bool

    def cursor(self, change: Change | None = None) -> str:
        return f"{self.stream}-{change.number if change else self.last}"


ReadingRequest = ReadHistory | MeasureSteps | ReadEvents
ReadingAnswer = Runs | Events
