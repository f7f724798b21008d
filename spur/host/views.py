"""What gates and actions see: flat, clean values, with None for whatever is not set."""

import contextlib
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any, Optional

import msgspec
from msgspec import Meta

from spur.conf import environment, hostlist
from spur.conf.gres import count_gpus
from spur.conf.model import Value
from spur.conf.units import MAX_COUNT, UNLIMITED
from spur.host.specs import MAIL_EVENTS, User

MAX_MESSAGE_LINES = 100

TEXT = Annotated[str, Meta(pattern=r"^[^\x00\ud800-\udfff]*$")]
COUNT = Annotated[int, Meta(ge=1, le=MAX_COUNT)]
_SIZE = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
# These hold only for what a gate sets. What a user has asked for must always reach a hook.
RANGES: dict[str, Any] = {
    **dict.fromkeys(("time_limit_min", "priority"), Annotated[int, Meta(ge=1, le=UNLIMITED)]),
    **dict.fromkeys(("memory_per_node_mib", "memory_per_cpu_mib"), _SIZE),
    **dict.fromkeys(("spare_cores", "spare_threads", "tmp_disk_mib"), _SIZE),
    "isolation": Annotated[str, Meta(pattern="^(USER|MCS|TOPO)$")],
    **dict.fromkeys(("begin_at", "finish_by"), Annotated[float, Meta(ge=0, le=1 << 36)]),
    "nice": Annotated[int, Meta(ge=-MAX_COUNT, le=MAX_COUNT)],
    "mail_events": tuple[Annotated[str, Meta(pattern=f"^({'|'.join(MAIL_EVENTS)})$")], ...],
}


class Asked(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """The options of a job. Each has the name and meaning of a field in specs.py."""

    name: str | None = None
    account: str | None = None
    qos: str | None = None
    wckey: str | None = None
    comment: str | None = None
    admin_comment: str | None = None
    extra: str | None = None
    partition: str | None = None
    """One name, or several with commas between them."""
    network: str | None = None
    work_dir: str | None = None
    time_limit_min: int | None = None
    begin_at: float | None = None
    finish_by: float | None = None
    array: str | None = None
    """Only a new job has it. See `array_id` and `array_task`."""
    dependency: str | None = None
    nice: int | None = None
    priority: int | None = None
    hold: bool | None = None
    admin_hold: bool | None = None
    """A hold that only an operator can lift."""
    requeue: bool | None = None
    mail_events: tuple[str, ...] | None = None
    mail_user: str | None = None
    min_nodes: int | None = None
    max_nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    min_cpus: int | None = None
    min_cpus_per_node: int | None = None
    memory_per_node_mib: int | None = None
    memory_per_cpu_mib: int | None = None
    tres_per_node: str | None = None
    tres_per_job: str | None = None
    tres_per_socket: str | None = None
    tres_per_task: str | None = None
    cpus_per_tres: str | None = None
    memory_per_tres: str | None = None
    tasks_per_gpu: int | None = None
    tres_bind: str | None = None
    tres_freq: str | None = None
    gres_flags: str | None = None
    required_nodes: str | None = None
    excluded_nodes: str | None = None
    constraint: str | None = None
    prefer: str | None = None
    exclusive: bool | None = None
    isolation: str | None = None
    oversubscribe: bool | None = None
    contiguous: bool | None = None
    spread: bool | None = None
    use_min_nodes: bool | None = None
    tasks_per_socket: int | None = None
    tasks_per_core: int | None = None
    sockets_per_node: int | None = None
    cores_per_socket: int | None = None
    threads_per_core: int | None = None
    tmp_disk_mib: int | None = None
    spare_cores: int | None = None
    spare_threads: int | None = None
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None

    @property
    def gpus(self) -> int:
        """How many the job needs at least, however it asks for them."""
        nodes = self.min_nodes or -(-(self.tasks or 1) // (self.tasks_per_node or self.tasks or 1))
        with contextlib.suppress(ValueError):  # A list that cannot be read is refused later.
            named = len(set(hostlist.expand(self.required_nodes or "")))
            nodes = named if nodes < named <= (self.max_nodes or self.tasks or named) else nodes
        per_socket = count_gpus(self.tres_per_socket or "") * (self.sockets_per_node or 1)
        per_node = max(count_gpus(self.tres_per_node or ""), per_socket)
        tasks = self.tasks or nodes * (self.tasks_per_node or 1)
        for_tasks = tasks * count_gpus(self.tres_per_task or "")
        by_tasks = -(-tasks // self.tasks_per_gpu) if self.tasks_per_gpu else for_tasks
        return max(count_gpus(self.tres_per_job or ""), nodes * per_node, by_tasks)


class Origin(Value, frozen=True):
    """How a job was submitted."""

    host: str = ""
    session_id: int = 0
    command: str | None = None
    arguments: tuple[bytes, ...] = ()
    is_batch: bool = True
    component: int | None = None
    """Its place in a heterogeneous job."""


class JobRequest(Asked, kw_only=True):
    """A new job, or the changes to one. A gate may set any field but `origin`."""

    origin: Origin | None = None
    """None in an update."""
    script: bytes | None = None
    environment: bytes | None = None
    """Packed: see `variables`, `getenv` and `setenv`. As with `script`, only sbatch gives one."""
    messages: tuple[str, ...] = ()

    def tell(self, message: str) -> None:
        """Show the user a message, whether the request is then taken or refused."""
        lines = (line[:1024] for line in message.splitlines()[:MAX_MESSAGE_LINES])
        self.messages = (*self.messages, *lines)[:MAX_MESSAGE_LINES]

    @property
    def variables(self) -> Mapping[str, str]:
        """The environment, to read."""
        pairs = environment.unpack(self.environment or b"").items()
        return MappingProxyType({_decoded(name): _decoded(value) for name, value in pairs})

    def getenv(self, name: str) -> str | None:
        _, found, rest = (b"\0" + (self.environment or b"")).rpartition(b"\0%b=" % _encoded(name))
        return _decoded(rest.partition(b"\0")[0]) if found else None

    def setenv(self, name: str, value: str | None) -> None:
        """None removes the variable."""
        if self.environment is None:
            raise ValueError("only a new batch job has an environment")
        change = {_encoded(name): None if value is None else _encoded(value)}
        self.environment = environment.changed(self.environment, change)

    def changes_since(self, before: "JobRequest") -> dict[str, Any]:
        """Raises ValueError if a field has been given what it cannot hold."""
        values = zip(self.__struct_fields__, _astuple(before), _astuple(self), strict=True)
        changes = {name: new for name, old, new in values if old is not new and old != new}
        changes.pop("messages", None)
        if "origin" in changes:
            raise ValueError("origin cannot be changed")
        if not changes.keys().isdisjoint(("script", "environment")):
            if before.script is None or self.environment is None:
                raise ValueError("only a new batch job has a script and an environment")
            if not isinstance(self.script, bytes) or not self.script.startswith(b"#!"):
                raise ValueError("script must be bytes that start with #!")
        checked = msgspec.convert(changes, _Checked, builtin_types=[bytes]) if changes else None
        return {name: getattr(checked, name) for name in changes}


class NodeShare(Value, frozen=True):
    node: str
    cpus: int
    memory_mib: int
    gres: str | None = None
    """Such as `gpu:a100:2(IDX:0-1)`."""
    devices: dict[int, int] = {}
    """How much it has of each device, by its index on the node."""


class JobView(Asked, frozen=True, kw_only=True):  # type: ignore[misc]
    """A job at the moment of a call. Its partition, time limit and the like are those in force."""

    id: int
    sluid: str
    """Names this run of the job: a requeue brings a new one."""
    user: User
    origin: Origin
    state: str
    """As squeue shows it."""
    outcome: str | None = None
    """How the run has ended, such as COMPLETED or TIMEOUT."""
    will_requeue: bool = False
    reason: str | None = None
    last_failure: str | None = None
    components: tuple[int, ...] = ()
    """The ids of all parts of a heterogeneous job."""
    array_id: int | None = None
    array_task: int | None = None
    restarts: int = 0
    submitted_at: float
    eligible_at: float
    started_at: float | None = None
    ended_at: float | None = None
    status: int = 0
    """The wait status of the script."""
    steps_status: int = 0
    node_list: str | None = None
    node_count: int = 0
    cpus_per_node: str | None = None
    """Such as `4(x2),2`."""
    shares: tuple[NodeShare, ...] = ()
    """What it holds on each node. A hook that runs on a node sees only that one's."""

    @property
    def nodes(self) -> list[str]:
        return hostlist.expand(self.node_list or "")

    @property
    def gpus(self) -> int:
        """How many its `shares` hold, or before it has any, how many it needs."""
        held = (count_gpus(share.gres or "") for share in self.shares)
        return sum(held) if self.shares else super().gpus

    @property
    def end_time(self) -> float | None:
        """When it ended or has to end."""
        if self.ended_at or not self.started_at or self.time_limit_min in (None, UNLIMITED):
            return self.ended_at
        return self.started_at + 60 * (self.time_limit_min or 0)


class PartitionView(Value, frozen=True):
    name: str
    state: str
    is_default: bool
    is_hidden: bool
    node_list: str
    node_count: int
    cpus: int
    min_nodes: int
    max_nodes: int | None
    max_time_min: int | None
    default_time_min: int | None
    default_memory_per_cpu_mib: int | None
    default_memory_per_node_mib: int | None
    priority_tier: int


class StepView(Value, frozen=True):
    job_id: int
    sluid: str
    step_id: int | None
    """None for a batch script."""
    partition: str
    node: str
    user: User


_BY_TYPE = {str | None: TEXT, int | None: COUNT}
_Checked = msgspec.defstruct(
    "Checked",
    [
        (f.name, Optional[RANGES.get(f.name) or _BY_TYPE.get(f.type, f.type)], None)  # noqa: UP045
        for f in msgspec.structs.fields(JobRequest)
    ],
)
_astuple = msgspec.structs.astuple


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")
