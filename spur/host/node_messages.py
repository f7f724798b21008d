"""What a node and the controller say to each other. docs/node-protocol.md gives the rules."""

from spur.conf.model import Value
from spur.host.specs import Script, User

StepKey = tuple[int, int]
"""SLUID and step id."""


class HostInfo(Value, frozen=True):
    cpus: int
    memory_mib: int
    architecture: str = ""
    system: str = ""
    booted_at: float = 0
    started_at: float = 0


class Vitals(Value, frozen=True, tag=True):
    """The heartbeat."""

    load: float = 0
    free_memory_mib: int = 0


class StepEnded(Value, frozen=True, tag=True):
    """No process of the step is left on this node."""

    sluid: int
    step_id: int
    status: int = 0
    problem: str = ""
    """Why the tasks could not be started."""
    node_at_fault: bool = False
    is_lost: bool = False
    """Its supervisor has gone without recording an end."""


class Register(Value, frozen=True, tag=True):
    """The first report on a connection. It lists every step that the node's spool holds."""

    name: str
    incarnation: str
    host: HostInfo
    vitals: Vitals = Vitals()
    device_files: tuple[str, ...] = ()
    running: tuple[tuple[int, int], ...] = ()
    ended: tuple[StepEnded, ...] = ()


Report = Register | Vitals | StepEnded


class StepOrder(Value, frozen=True, tag=True):
    sluid: int
    step_id: int


class Launch(StepOrder, frozen=True):
    job_id: int
    job_name: str
    user: User
    node_index: int
    ranks: tuple[int, ...]
    task_count: int
    program: bytes
    environment: bytes
    """The user's own variables, as `name=value` joined by NUL."""
    variables: dict[str, str | None]
    """Set on top of those; None removes one."""
    work_dir: str
    script: Script | None
    """None for a step of srun."""
    kill_wait_s: int


class SignalStep(StepOrder, frozen=True):
    number: int
    shell_only: bool = False


class Terminate(StepOrder, frozen=True):
    """SIGTERM, then SIGKILL after KillWait."""

    cause: str


class Forget(StepOrder, frozen=True):
    """The step's end is on record, so the spool can let go of it."""


class Stop(Value, frozen=True, tag=True):
    """The daemon is to exit. Its steps go on."""

    error: str = ""


Order = Launch | SignalStep | Terminate | Forget | Stop


class SrunProgram(Value, frozen=True):
    """`Launch.program` of a step of srun. The controller passes it on unread."""

    argv: tuple[bytes, ...]
    host: str
    port: int
    secret: bytes
    """A supervisor proves itself with the first half, and srun with the second."""
    work_dir: str
    umask: int = 0o022
    stdin: str = "all"
    stdout: str = ""
    stderr: str = ""
    append: bool = False
    label: bool = False
    unbuffered: bool = False
