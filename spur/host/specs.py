"""What users ask for, as they said it. None means that they left it open."""

from spur.conf.model import Value

MAIL_EVENTS = (
    *("BEGIN", "END", "FAIL", "REQUEUE"),
    *("TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50"),
)


class User(Value, frozen=True):
    uid: int
    gid: int
    name: str


class Resources(Value, frozen=True):
    min_nodes: int | None = None
    max_nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    memory_per_node_mib: int | None = None
    """Zero asks for all of it."""
    memory_per_cpu_mib: int | None = None
    tres_per_node: str = ""
    """Devices, such as `gres/gpu:a100:2`. A plugin gives the text its meaning."""
    tres_per_job: str = ""
    required_nodes: str = ""
    excluded_nodes: str = ""
    constraint: str = ""
    exclusive: bool = False
    overcommit: bool = False
    one_thread_per_core: bool = False
    min_cpus: int | None = None
    min_cpus_per_node: int | None = None
    spare_cores: int | None = None
    """Left to the system on each node, of which the job takes all the rest."""
    spare_threads: int | None = None


class StepSpec(Value, frozen=True):
    name: str
    resources: Resources = Resources()
    exact: bool = False
    """Take only the CPUs that the tasks need, not all that the job has on their nodes."""
    overlap: bool = False
    cyclic: bool = False
    time_limit_min: int | None = None
    srun_host: str = ""
    srun_pid: int = 0


class WarningSignal(Value, frozen=True):
    """A signal to send shortly before the time limit."""

    number: int
    lead_s: int
    batch_only: bool = False


class Script(Value, frozen=True):
    """How a batch script is run. File names are patterns, as `sbatch --output` takes them."""

    arguments: tuple[bytes, ...] = ()
    stdin: str = "/dev/null"
    stdout: str = "slurm-%j.out"
    stderr: str = ""
    append: bool | None = None
    umask: int = 0o022


class JobSpec(Value, frozen=True):
    name: str
    work_dir: str
    resources: Resources = Resources()
    script: Script = Script()
    step: StepSpec | None = None
    """The step that srun submitted the job for, run in place of a script."""
    partition: str = ""
    time_limit_min: int | None = None
    begin_at: float = 0
    nice: int = 0
    priority: int | None = None
    """Only a hook or an operator sets it."""
    hold: bool = False
    admin_hold: bool = False
    requeue: bool | None = None
    warning: WarningSignal | None = None
    network: str = ""
    account: str = ""
    qos: str = ""
    wckey: str = ""
    comment: str = ""
    admin_comment: str = ""
    extra: str = ""
    mail_events: tuple[str, ...] = ()
    mail_user: str = ""
    command: str = ""
    submit_line: str = ""
    submit_host: str = ""
    submit_dir: str = ""
    submit_session: int = 0
