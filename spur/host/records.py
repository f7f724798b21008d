"""The rows of the state tables. They are stored by field name, and may only gain fields."""

import enum

from msgspec.structs import replace

from spur.conf.model import GresRecord, NodeConfig, PartitionConfig, PartitionState, Value
from spur.conf.units import UNLIMITED
from spur.host.devices import Amounts, Device, Survey
from spur.host.node_messages import Consumption, StepKey
from spur.host.placement import Demand, Share
from spur.host.specs import JobSpec, StepSpec, User
from spur.host.views import JobView

BATCH_STEP = -5


class Phase(enum.IntEnum):
    PENDING = 0
    CONFIGURING = 1
    RUNNING = 2
    COMPLETING = 3
    FINISHED = 4


class Outcome(enum.IntEnum):
    """How a run ended, numbered as Slurm numbers job states."""

    COMPLETED = 3
    CANCELLED = 4
    FAILED = 5
    TIMEOUT = 6
    NODE_FAIL = 7
    DEADLINE = 10
    OUT_OF_MEMORY = 11


class Hold(enum.IntEnum):
    NONE = 0
    USER = 1
    ADMIN = 2


class Stage(enum.IntEnum):
    """Which of a run's actions have been begun."""

    ON_CONTROLLER = 0
    ON_NODES = 1
    RELEASED = 2
    """Its processes are gone and its shares are free, though an action may hold its nodes."""


class Route(Value, frozen=True):
    """A partition that a job may run in, and what the job comes to under its defaults."""

    partition: str
    demand: Demand
    time_limit_min: int = UNLIMITED
    exclusive: str = "NO"
    oversubscribe: str = "NO"
    """These two are as scontrol shows them."""
    jobs_per_core: int = 1

    @property
    def is_private(self) -> bool:
        """There are no MCS labels, so a job that asks for its own has only its user's."""
        return self.exclusive in ("USER", "MCS")


class Dependency(Value, frozen=True):
    """One thing that a job waits for."""

    kind: str
    job_id: int = 0
    task: int | None = None
    is_array: bool = False
    delay_min: int = 0
    met_at: float = 0
    """Known ahead for a delay."""
    has_failed: bool = False


class Job(Value, frozen=True):
    """One component of a group. Times are Unix seconds, and zero until they have come."""

    id: int
    sluid: int
    user: User
    spec: JobSpec
    routes: tuple[Route, ...]
    """Once the job has started, the first is the one that it took."""
    submitted_at: float
    program: bytes
    """The digest of the script, or of what srun told its supervisors."""
    environment: bytes
    requeueable: bool = True
    group: tuple[int, ...] = ()
    """The ids of all components, if there are several."""
    phase: Phase = Phase.PENDING
    outcome: Outcome | None = None
    reason: str = "Priority"
    hold: Hold = Hold.NONE
    priority: int = 1
    eligible_at: float = 0
    started_at: float = 0
    ended_at: float = 0
    allocation: tuple[Share, ...] = ()
    node_list: str = ""
    status: int = 0
    """The wait status of the script."""
    steps_status: int = 0
    """The worst wait status of the other steps."""
    next_step_id: int = 0
    warned: bool = False
    will_requeue: bool = False
    restarts: int = 0
    failures: int = 0
    """Runs that ended before the script was launched."""
    last_failure: str = ""
    """What the last hook that failed for this job had to say, or how its node changed."""
    stage: Stage = Stage.ON_CONTROLLER
    mailed_percent: int = 0
    """Of the time limit."""
    expected_at: float = 0
    expected_nodes: str = ""
    """The scheduler's forecast. Only listings have it."""
    array_id: int = 0
    array_task: int | None = None
    array_tasks: str = ""
    """In place of that, for a row that stands for several that have never started."""
    array_throttle: int = 0
    """Only listings have it."""
    awaits: tuple[Dependency, ...] = ()
    awaits_any: bool = False
    suspended_at: float = 0
    """When it was last suspended or resumed."""
    is_suspended: bool = False
    suspended_s: float = 0
    """Before its last resume."""
    is_stopped: bool = False
    """By a SIGSTOP from scancel."""
    is_special_exit: bool = False
    cancelled_by: int | None = None
    requeued_at: float = 0
    """The submit time of the run that follows."""

    @property
    def key(self) -> int:
        return self.id

    @property
    def array_place(self) -> tuple[int, int] | None:
        return None if self.array_task is None else (self.array_id, self.array_task)

    @property
    def tasks(self) -> str:
        """Of its array, as ranges."""
        return self.array_tasks if self.array_task is None else str(self.array_task)

    def with_tasks(self, tasks: str) -> "Job":
        if tasks.isdecimal():
            return replace(self, array_task=int(tasks), array_tasks="")
        return replace(self, array_tasks=tasks)

    @property
    def is_never_satisfied(self) -> bool:
        failed = [each.has_failed for each in self.awaits]
        return any(failed) and (all(failed) or not self.awaits_any)

    @property
    def leader_id(self) -> int:
        return self.group[0] if self.group else self.id

    @property
    def group_offset(self) -> int:
        return self.id - self.leader_id

    @property
    def group_range(self) -> str:
        return f"{self.group[0]}-{self.group[-1]}" if self.group else ""

    @property
    def batch_host(self) -> str:
        return self.allocation[0].node if self.allocation else ""

    @property
    def partition(self) -> str:
        if self.allocation:
            return self.routes[0].partition
        return ",".join([route.partition for route in self.routes])

    @property
    def demand(self) -> Demand:
        return self.routes[0].demand

    @property
    def time_limit_min(self) -> int:
        return self.routes[0].time_limit_min

    @property
    def deadline(self) -> float | None:
        """When the time limit runs out, if the job has started and has one."""
        if self.started_at and self.time_limit_min != UNLIMITED and not self.is_suspended:
            limit = self.started_at + 60 * self.time_limit_min + self.suspended_s
            return min(limit, self.spec.finish_by or limit)
        return None

    @property
    def end_time(self) -> float:
        """When it ended or has to end, and 0 if neither is known."""
        return self.ended_at or self.deadline or 0

    def seconds_run(self, now: float) -> int:
        until = self.suspended_at if self.is_suspended else self.ended_at or now
        seconds = int(until) - int(self.started_at) - round(self.suspended_s)
        return max(0, seconds) if self.started_at else 0

    @property
    def is_batch(self) -> bool:
        return self.spec.is_batch

    @property
    def is_active(self) -> bool:
        return self.phase is Phase.CONFIGURING or self.phase is Phase.RUNNING

    @property
    def holds_resources(self) -> bool:
        return Phase.PENDING < self.phase < Phase.FINISHED and self.stage is not Stage.RELEASED

    @property
    def state(self) -> str:
        """The one word that squeue shows."""
        if self.phase is Phase.RUNNING and (self.is_suspended or self.is_stopped):
            return "SUSPENDED" if self.is_suspended else "STOPPED"
        if self.phase is Phase.PENDING and self.is_special_exit:
            return "SPECIAL_EXIT"
        return (self.outcome if self.outcome and self.phase is Phase.FINISHED else self.phase).name


class StepPhase(enum.IntEnum):
    RUNNING = 0
    TERMINATING = 1


class Span(Value, frozen=True):
    """A step over several components, each of which has a Step with the same id."""

    node_list: str
    task_counts: tuple[int, ...]


class Step(Value, frozen=True):
    """A step exists while any of its parts does."""

    sluid: int
    id: int
    job_id: int
    spec: StepSpec
    program: bytes
    environment: bytes
    started_at: float
    node_list: str
    task_counts: tuple[int, ...]
    cpus: int = 0
    phase: StepPhase = StepPhase.RUNNING
    cause: str = ""
    """Why it is being ended, as its output will say."""
    status: int = 0
    problem: str = ""
    span: Span | None = None
    job_suspended_s: float = 0
    """When it started."""
    memory_mib: int = 0
    gres: str = ""
    """What it holds over all its nodes, such as `gpu:a100:4`."""
    used: Consumption = Consumption()
    """By the parts that have ended."""
    ran_out_of_memory: bool = False
    ended_at: float = 0
    suspended_s: float = 0
    """Only a past step has these two."""

    @property
    def key(self) -> StepKey:
        return self.sluid, self.id


class Part(Value, frozen=True):
    """A step on one node. It exists while processes of it may."""

    sluid: int
    step_id: int
    node: str
    index: int
    ranks: tuple[int, ...]
    cpus: int
    memory_mib: int = 0
    devices: int = 0
    amounts: Amounts = ()
    cpu_ids: bytes = b""
    """A little-endian set. Empty for all the job's."""

    @property
    def step_key(self) -> StepKey:
        return self.sluid, self.step_id

    @property
    def key(self) -> tuple[int, int, str]:
        return self.sluid, self.step_id, self.node


class Service(enum.IntEnum):
    UP = 0
    DRAIN = 1
    DOWN = 2
    DOWN_AND_DRAIN = 3


class Node(Value, frozen=True):
    config: NodeConfig
    devices: tuple[Device, ...] = ()
    survey: Survey = Survey()
    gres_records: tuple[GresRecord, ...] = ()
    """Its lines in the controller's gres.conf."""
    service: Service = Service.UP
    reason: str = ""
    reason_user: str = ""
    reason_at: float = 0
    comment: str = ""
    incarnation: str = ""
    """Changes when the node has lost its processes or its memory of them."""
    invalid: bool = False
    """It last registered with less than is configured."""

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def is_down(self) -> bool:
        return self.service in (Service.DOWN, Service.DOWN_AND_DRAIN)

    @property
    def is_drained(self) -> bool:
        return self.service in (Service.DRAIN, Service.DOWN_AND_DRAIN)


class Partition(Value, frozen=True):
    config: PartitionConfig
    state_override: PartitionState | None = None
    """Set by scontrol, and kept over restarts."""

    @property
    def state(self) -> PartitionState:
        return self.state_override or self.config.state


class Debt(Value, frozen=True):
    """A call that a plugin is owed, with the value that its start returned, encoded."""

    plugin: str
    value: bytes | None = None


ActionKey = tuple[int, str, str]


class Action(Value, frozen=True):
    """Where one run stands with one action. It is committed before any of its calls starts."""

    sluid: int
    name: str
    job_id: int
    node: str = ""
    """Where its calls run, if not on the controller."""
    todo: tuple[str, ...] = ()
    """Plugins whose start has not reported. Only the first can have been called."""
    interrupted: bool = False
    """A call of that first plugin was cut off, and may have left something."""
    debts: tuple[Debt, ...] = ()
    ended_job: JobView | None = None
    """Set when the debts fall due. They may outlive both the run and the job's own row."""
    holds_nodes: bool = False
    holds_job: bool = False
    attempt: int = 1
    retries: int = 0
    retry_at: float = 0

    @property
    def key(self) -> ActionKey:
        return self.sluid, self.name, self.node


class Receipt(Value, frozen=True):
    """The encoded answer to a request that changed something, for a client that asks again."""

    answer: bytes
    at: float


class PluginRow(Value, frozen=True):
    """One entry of a plugin's state. It is kept while the plugin is absent."""

    plugin: str
    name: str
    value: bytes


class Array(Value, frozen=True):
    """What the tasks of a job array have in common. It exists while any of their rows does."""

    id: int
    count: int
    first: int
    last: int
    stride: int
    throttle: int = 0
    worst_status: int = 0
    has_failure: bool = False
    """These two are of the tasks whose rows are gone."""
    has_begun: bool = False


class Counters(Value, frozen=True):
    next_job_id: int = 1
    last_sluid: int = 0


class Changes(Value, frozen=True):
    """The rows that one commit writes, by table and key. None deletes a row."""

    jobs: dict[int, Job | None] = {}
    steps: dict[StepKey, Step | None] = {}
    parts: dict[tuple[int, int, str], Part | None] = {}
    nodes: dict[str, Node | None] = {}
    partitions: dict[str, Partition | None] = {}
    actions: dict[ActionKey, Action | None] = {}
    receipts: dict[bytes, Receipt | None] = {}
    blobs: dict[bytes, bytes | None] = {}
    counters: dict[str, Counters | None] = {}
    plugin_rows: dict[tuple[str, str], PluginRow | None] = {}
    arrays: dict[int, Array | None] = {}
    past_runs: dict[int, Job | None] = {}
    """By SLUID: each as it ended, until the history plugin has it."""
    past_steps: dict[StepKey, Step | None] = {}


TABLES = Changes.__struct_fields__
