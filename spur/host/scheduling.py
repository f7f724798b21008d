"""What a scheduler plugin works with. The host keeps the queue, and checks whatever is started."""

from collections.abc import Collection, Generator, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from spur.conf.model import Value
from spur.host.placement import Share

LONGEST_S = 10 * 365 * 86400
"""How long a job with no time limit is taken to run."""

Rank = tuple[int, int, int, str]
"""Less goes first."""


class WaitingJob(Value, frozen=True, order=True):
    """A job, or a heterogeneous one's leader, in one of its partitions."""

    rank: Rank
    id: int
    partition: str
    duration_s: float
    kind: Hashable
    """The same for jobs that ask for the same, but for their time limits."""


class Holding(Value, frozen=True):
    """What a job has, or would have, of one node."""

    job_id: int
    node: int
    share: Share
    cores: int
    until: float
    partition: str
    uid: int
    shares_cores: bool
    is_private: bool
    """It keeps other users off the node."""


class Placement(Value, frozen=True):
    components: Sequence[Sequence[Holding]]
    nodes: int
    is_second_best: bool = False
    """The job would rather have more nodes, or others."""


class Forecast(NamedTuple):
    start: float
    placement: Placement


Work = Generator[None, None, Any]
"""It yields once the step `is_spent`, and is resumed in a later one."""


class News(NamedTuple):
    """What has happened since the scheduler was last called."""

    arrived: Sequence[WaitingJob]
    left: Collection[int]
    """The ids of jobs that no longer wait. One that has been changed has arrived again."""
    has_more_room: bool
    """Or has changed in any other way that could let a job start."""
    nodes: Collection[int]
    """Those whose holdings or devices have changed."""
    has_cluster_changed: bool
    """Its nodes or partitions have, so that a job that could run may no longer."""


class Walk(Protocol):
    """The queue in order, less the jobs that their partitions would not start."""

    def __iter__(self) -> Iterator[WaitingJob]: ...

    def skip_kind(self) -> None:
        """Pass over the later jobs of the current one's kind."""

    def skip_partition(self) -> None: ...


class Sketch(Protocol):
    """A cluster to place jobs on in thought. It has only the nodes that have been set."""

    def set_node(self, node: int, moments: Sequence[Collection[Holding]]) -> None:
        """Only what is free at each of these moments counts as free."""

    def announce(self) -> None:
        """Tell the selector of the changes now, and not all at the next placement."""


class Scheduling(Protocol):
    node_count: int
    effort: int
    """What this step has cost so far, roughly in microseconds. Add your own work to it."""

    @property
    def now(self) -> float: ...

    @property
    def is_spent(self) -> bool:
        """Whether requests must have their turn. Ask to be called again at once, and return."""

    @property
    def in_service(self) -> int:
        """The nodes that can be counted on, even if they can take no job this moment."""

    def walk(self) -> Walk: ...

    def is_waiting(self, job: WaitingJob) -> bool: ...

    def nodes_of(self, job: WaitingJob) -> int:
        """Those that it would accept."""

    def could_run(self, job: WaitingJob) -> bool:
        """Whether it would start if the nodes in service were idle."""

    def holdings_on(self, node: int) -> Collection[Holding]: ...

    def is_full(self, node: int) -> bool:
        """Whether no job could get a core there."""

    def new_sketch(self) -> Sketch: ...

    def place(
        self,
        job: WaitingJob,
        sketch: Sketch | None = None,
        *,
        among: int | None = None,
        again: Placement | None = None,
    ) -> Placement | None:
        """Ask the selector. With `again`, only check that this placement would still do.

        By default it is on the real cluster, and among the nodes that can take a job now.
        """

    def start(self, job: WaitingJob, placement: Placement) -> bool:
        """False if that is not free. An array starts one task, and is waiting if it has more."""

    def expect(self, job: WaitingJob, forecast: Forecast | None) -> None:
        """Say what users are to be told."""
