"""What a node and the controller say to each other. docs/node-protocol.md gives the rules."""

from collections.abc import Mapping

from spur.conf.model import HookSettings, Value
from spur.host.containment import Claim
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


class Consumption(Value, frozen=True):
    """What some tasks have used, with all that they started."""

    tasks: int = 0
    user_cpu_s: float = 0
    system_cpu_s: float = 0
    peak_memory_bytes: int = 0
    """The most that any one task had resident."""
    peak_rank: int = 0
    peak_node: str = ""
    summed_peaks_bytes: int = 0
    read_bytes: int = 0
    written_bytes: int = 0

    def __add__(self, other: "Consumption") -> "Consumption":
        largest = self if self.peak_memory_bytes >= other.peak_memory_bytes else other
        return Consumption(
            self.tasks + other.tasks,
            self.user_cpu_s + other.user_cpu_s,
            self.system_cpu_s + other.system_cpu_s,
            largest.peak_memory_bytes,
            largest.peak_rank,
            largest.peak_node,
            self.summed_peaks_bytes + other.summed_peaks_bytes,
            self.read_bytes + other.read_bytes,
            self.written_bytes + other.written_bytes,
        )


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
    used: Consumption = Consumption()
    ran_out_of_memory: bool = False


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


class Measured(Value, frozen=True, tag=True):
    """The answer to Measure. It has nothing if the step does not run there."""

    number: int
    used: Consumption | None = None


Report = Measured | Register | Vitals | StepEnded | HookReport | Checked | Surveyed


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
    array_place: tuple[int, int] | None = None
    """The id of the job's array, and its task's."""
    task_counts: tuple[int, ...] = ()
    """For each of the step's nodes. A batch script has none."""
    claim: Claim | None = None
    """Given if TaskPlugin names a plugin, or the step has a `--cpu-bind`."""


class SignalStep(StepOrder, frozen=True):
    number: int
    shell_only: bool = False


class Terminate(StepOrder, frozen=True):
    """SIGTERM, then SIGKILL after KillWait."""

    cause: str


class Pause(StepOrder, frozen=True):
    """Stop the step's processes, or let them go on. It may be repeated."""

    is_paused: bool


class Measure(StepOrder, frozen=True):
    """Report what the step has used so far."""

    number: int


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
    Resurvey
    | Launch
    | Pause
    | Measure
    | SignalStep
    | Terminate
    | Forget
    | Stop
    | CallHook
    | ForgetHook
    | Configure
)
