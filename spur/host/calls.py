"""What clients ask of the controller, and its answers."""

import enum

from spur.conf.model import PartitionState, Value
from spur.host.hook_calls import CallRecord
from spur.host.node_messages import HostInfo, Vitals
from spur.host.readings import ReadingAnswer, ReadingRequest
from spur.host.records import Job, Node, Partition, Step
from spur.host.specs import JobRef as JobRef
from spur.host.specs import JobSpec, StepSpec, User
from spur.host.statistics import Statistics
from spur.host.views import JobRequest


class Tagged(Value, frozen=True, tag=True):
    """A member of a union, told from the others by its class name."""


class Submit(Tagged, frozen=True):
    specs: tuple[JobSpec, ...]
    program: bytes
    environment: bytes
    test_only: bool = False
    """Answer with an Estimate, and make no job."""


class CreateStep(Tagged, frozen=True):
    job: JobRef
    spec: StepSpec
    program: bytes
    environment: bytes
    wait: bool = False
    """Wait for resources that other steps hold, in place of being refused."""
    more: tuple["StepPiece", ...] = ()
    """On other components of the same job. All start or none, and their ranks run on."""


class StepPiece(Value, frozen=True):
    component: int
    spec: StepSpec
    program: bytes
    environment: bytes


class EndAllocation(Tagged, frozen=True):
    """salloc's command has ended, with this wait status."""

    job_id: int
    status: int = 0


class SignalScope(enum.IntEnum):
    STEPS = 0
    BATCH_SHELL = 1
    EVERYTHING = 2


class Cancel(Tagged, frozen=True):
    jobs: tuple[JobRef, ...]
    states: tuple[str, ...] = ()
    """Only if they are still in one of these."""


class Signal(Tagged, frozen=True):
    jobs: tuple[JobRef, ...]
    number: int
    scope: SignalScope = SignalScope.STEPS


class HoldJobs(Tagged, frozen=True):
    jobs: tuple[JobRef, ...]
    as_user: bool = False


class Release(Tagged, frozen=True):
    jobs: tuple[JobRef, ...]


class Requeue(Tagged, frozen=True):
    jobs: tuple[JobRef, ...]
    hold: bool = False
    as_special_exit: bool = False
    only_incomplete: bool = False


class Suspend(Tagged, frozen=True):
    jobs: tuple[JobRef, ...]
    resume: bool = False


class UpdateJobs(Tagged, frozen=True):
    jobs: tuple[JobRef, ...]
    changes: JobRequest
    """Fields that are None stay as they are."""
    time_limit_change_min: int | None = None
    array_throttle: int | None = None


class UpdateNodes(Tagged, frozen=True):
    names: str
    state: str | None = None
    reason: str | None = None
    comment: str | None = None


class UpdatePartition(Tagged, frozen=True):
    name: str
    state: PartitionState


class UnstickHooks(Tagged, frozen=True):
    """Stop a job's outstanding calls. Each is made again, or with `abandon` counts as failed."""

    job_id: int
    abandon: bool
    hook: str | None = None
    nodes: str | None = None


class Reconfigure(Tagged, frozen=True):
    pass


class Shutdown(Tagged, frozen=True):
    nodes_too: bool


class WhoAmI(Tagged, frozen=True):
    pass


class IssueToken(Tagged, frozen=True):
    user_name: str = ""
    lifespan_s: int = 0


class ShowStatistics(Tagged, frozen=True):
    reset: bool = False


class Ping(Tagged, frozen=True):
    pass


class ShowConfig(Tagged, frozen=True):
    pass


class ListJobs(Tagged, frozen=True):
    ids: tuple[int, ...] | None = None
    uids: tuple[int, ...] | None = None
    finished: bool = True
    steps: bool = False
    refs: tuple[JobRef, ...] | None = None
    """In place of `ids`, as users name jobs."""


class ShowVariables(Tagged, frozen=True):
    """What salloc is to set for its command, once the job is running."""

    job_id: int


class ShowScript(Tagged, frozen=True):
    job: JobRef


class ListNodes(Tagged, frozen=True):
    names: str | None = None


class Explain(Tagged, frozen=True):
    job: JobRef


class ListHooks(Tagged, frozen=True):
    pass


class RecallHooks(Tagged, frozen=True):
    """The last recorded calls, of one job or of any."""

    job_id: int | None
    most: int
    hooks: tuple[str, ...] = ()
    """Any, if none is given."""


class WaitForJob(Tagged, frozen=True):
    """Answered with the job once it has finished or, with `running`, has been launched."""

    id: int
    running: bool = False
    whole_array: bool = False


class WaitForStep(Tagged, frozen=True):
    """Answered with the job once no process of the step can be left."""

    job_id: int
    sluid: int
    step_id: int


class Abandon(Tagged, frozen=True):
    """Nobody waits for the answer to the call with this call's id any more."""


JobControl = Cancel | Signal | HoldJobs | Release | Requeue | Suspend | UpdateJobs
Mutation = (
    Submit | CreateStep | EndAllocation | JobControl | UpdateNodes | UpdatePartition | UnstickHooks
)
Query = Ping | ShowConfig | ShowVariables | ShowScript | ListJobs | ListNodes | ListHooks
Errand = ShowStatistics | Reconfigure | RecallHooks | ReadingRequest
"""These need files, so the shell answers them."""
AboutTokens = WhoAmI | IssueToken
"""The listener answers these."""
Request = (
    AboutTokens
    | Mutation
    | Query
    | Explain
    | Errand
    | WaitForJob
    | WaitForStep
    | Shutdown
    | Abandon
)


class Bearer(Value, frozen=True):
    """In place of the user, in a call from someone who holds no key."""

    token: str
    user_name: str = ""
    """Whom an administrator acts for."""


class Call(Value, frozen=True):
    id: int
    user: User
    request: Request
    token: bytes = b""
    """Random, and the same when a mutation is sent again: it then takes effect once."""


class Done(Tagged, frozen=True):
    warnings: tuple[str, ...] = ()


class Refused(Tagged, frozen=True):
    code: int
    detail: str = ""
    messages: tuple[str, ...] = ()
    """From the site's hooks, here and in other answers."""


class Submitted(Tagged, frozen=True):
    job_id: int
    warnings: tuple[str, ...] = ()
    messages: tuple[str, ...] = ()


class StepCreated(Tagged, frozen=True):
    job_id: int
    sluid: int
    step_id: int


class Verdicts(Tagged, frozen=True):
    """For each job of a request, in order: why nothing was done to it, or None."""

    refusals: tuple[Refused | None, ...]
    messages: tuple[str, ...] = ()


class Settings(Tagged, frozen=True):
    values: dict[str, str]


class Identity(Tagged, frozen=True):
    user: User


class Token(Tagged, frozen=True):
    text: str


class Variables(Tagged, frozen=True):
    values: dict[str, str | None]
    """None removes one."""


class BatchScript(Tagged, frozen=True):
    job_id: int
    text: bytes


class NodeStatus(Value, frozen=True):
    node: Node
    states: tuple[str, ...]
    """The base state, then flags."""
    cpus_in_use: int = 0
    memory_in_use_mib: int = 0
    gres: str = ""
    gres_in_use: str = ""
    host: HostInfo | None = None
    vitals: Vitals | None = None
    reserved_cores: tuple[int, ...] = ()
    """How many on each socket."""


class Listing(Tagged, frozen=True):
    """Rows as of one commit. A long listing comes in several replies."""

    now: float
    cluster: str = ""
    jobs: list[Job] = []
    steps: list[Step] = []
    nodes: list[NodeStatus] = []
    partitions: list[Partition] = []
    hidden_partitions: tuple[str, ...] = ()


class OutstandingCall(Value, frozen=True):
    job_id: int | None
    """None while the job is being submitted."""
    plugin: str
    hook: str
    node: str | None
    attempt: int
    started_at: float | None
    deadline: float | None
    waits_for: str | None
    """Why it has not started."""
    nodes_held: str | None


class OutstandingCalls(Tagged, frozen=True):
    now: float
    calls: list[OutstandingCall]


class RecordedCalls(Tagged, frozen=True):
    calls: list[CallRecord]


class Estimate(Tagged, frozen=True):
    job_id: int
    start_at: float | None
    """None if it would wait for a job with no time limit."""
    cpus: int
    node_list: str
    partition: str
    messages: tuple[str, ...] = ()


class Hurdle(Value, frozen=True):
    what: str
    nodes: int
    plugin: str = ""


class Prospect(Value, frozen=True, omit_defaults=False):
    """How a job stands in one of its partitions."""

    partition: str
    nodes: int
    nodes_needed: int
    hurdles: tuple[Hurdle, ...] = ()
    nodes_with_room: int = 0
    jobs_ahead: int = 0
    first_ahead: tuple[int, ...] = ()
    jobs_in_the_way: int = 0
    last_in_the_way: tuple[int, ...] = ()
    """Of the running jobs that must end first, those that will end last."""
    start_at: float | None = None
    node_list: str = ""
    would_start_with: tuple[str, ...] = ()
    """Options, each of which would do alone."""


class Explanation(Tagged, frozen=True):
    now: float
    job: Job
    prospects: tuple[Prospect, ...]


Answer = (
    Done
    | Estimate
    | Explanation
    | Refused
    | Submitted
    | StepCreated
    | Verdicts
    | Settings
    | Identity
    | Token
    | Statistics
    | Variables
    | BatchScript
    | ReadingAnswer
    | Listing
    | OutstandingCalls
    | RecordedCalls
)


class Reply(Value, frozen=True):
    id: int
    answer: Answer
    more: bool = False
