"""What a node and the controller say to each other. docs/node-protocol.md gives the rules."""

from collections.abc import Mapping

from spur.conf.model import HookSettings, Value
from spur.host.devices import Survey
from spur.host.hook_calls import CallKey, CallRecord, HookCall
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
    tmp_disk_mib: int = 0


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
    drain_reason: str = ""
    """The step has run, and a hook has failed to clear up after it."""


class Register(Value, frozen=True, tag=True):
    """The first report on a connection. It lists every step that the node's spool holds."""

    name: str
    incarnation: str
    host: HostInfo
    vitals: Vitals = Vitals()
    survey: Survey = Survey()
    running: tuple[tuple[int, int], ...] = ()
    ended: tuple[StepEnded, ...] = ()
    hook_calls: tuple[CallKey, ...] = ()
    """Those that it has been ordered to make, and not yet to forget."""


class HookReport(Value, frozen=True, tag=True):
    record: CallRecord


class Checked(Value, frozen=True, tag=True):
    """The answer to a Configure that is only a trial."""

    trial: int
    problems: tuple[str, ...]


class Surveyed(Value, frozen=True, tag=True):
    """The answer to Resurvey."""

    survey: Survey


Report = Register | Vitals | StepEnded | HookReport | Checked | Surveyed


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
    partition: str = ""
    stepinfo: dict[str, bytes] = {}
    """The encoded jobinfo of each switch plugin that has step hooks."""
    hooks: HookSettings = HookSettings()
    problem: str = ""
    """Why no task may start. Only spurd sets it."""
    task_variables: tuple[dict[str, str | None], ...] = ()
    """More for each of `ranks`, if its devices are its own."""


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


class CallHook(Value, frozen=True, tag=True):
    """If the node has this call already, it goes on with it, or reports it again."""

    call: HookCall


class ForgetHook(Value, frozen=True, tag=True):
    """Its result is on record, or no longer wanted. A call that is running is killed."""

    key: CallKey


class Configure(Value, frozen=True, tag=True):
    """The controller's hook settings, which count for more than the node's own slurm.conf."""

    hooks: HookSettings
    plugin_settings: Mapping[str, str]
    plugins: tuple[str, ...]
    """Those that the node will be asked to call."""
    trial: int = 0
    """If set, the node only says whether they would load."""


class Resurvey(Value, frozen=True, tag=True):
    """Read gres.conf and look for devices again."""


Order = (
    Resurvey | Launch | SignalStep | Terminate | Forget | Stop | CallHook | ForgetHook | Configure
)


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
    task_prolog: str = ""
    task_epilog: str = ""
    prolog: str | None = None
    """What srun runs in place of SrunProlog."""
    epilog: str | None = None
