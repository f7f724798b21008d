"""What users ask for, as they said it. None means that they left it open."""

from spur.conf.gres import implied_binding
from spur.conf.model import Value

MAIL_EVENTS = (
    *("BEGIN", "END", "FAIL", "REQUEUE"),
    *("TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50"),
    *("INVALID_DEPEND", "ARRAY_TASKS"),
)


class User(Value, frozen=True):
    uid: int
    gid: int
    name: str


class JobRef(Value, frozen=True):
    """`7`, `7+1`, `7_[1-3]` or `7.0`. The id of a group's leader or an array stands for it all."""

    id: int
    component: int | None = None
    step_id: int | None = None
    tasks: str = ""
    """Of an array, as ranges."""
    sluid: int = 0
    """In place of the id."""


class Distribution(Value, frozen=True):
    """`--distribution`, in upper case."""

    over_nodes: str = ""
    over_sockets: str = ""
    plane: int = 0
    pack: bool | None = None


class Resources(Value, frozen=True, cache_hash=True):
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
    tres_per_socket: str = ""
    tres_per_task: str = ""
    """Devices only, such as `gres/gpu=1`."""
    cpus_per_tres: str = ""
    memory_per_tres: str = ""
    tasks_per_gpu: int | None = None
    tres_bind: str = ""
    tres_freq: str = ""
    gres_flags: str = ""
    required_nodes: str = ""
    excluded_nodes: str = ""
    constraint: str = ""
    prefer: str = ""
    exclusive: bool = False
    isolation: str = ""
    """USER, MCS or TOPO, as `--exclusive` takes them."""
    oversubscribe: bool = False
    contiguous: bool = False
    spread: bool = False
    use_min_nodes: bool = False
    distribution: Distribution = Distribution()
    overcommit: bool = False
    tasks_per_socket: int | None = None
    tasks_per_core: int | None = None
    sockets_per_node: int | None = None
    cores_per_socket: int | None = None
    threads_per_core: int | None = None
    tmp_disk_mib: int | None = None
    min_cpus: int | None = None
    min_cpus_per_node: int | None = None
    spare_cores: int | None = None
    """Left to the system on each node, of which the job takes all the rest."""
    spare_threads: int | None = None
    is_external: bool = False
    """The job only holds resources, and may have EXTERNAL nodes. Nothing runs on a node."""

    @property
    def asks_for_devices(self) -> bool:
        counts = self.tres_per_node, self.tres_per_job, self.tres_per_socket, self.tres_per_task
        return any(counts) or bool(self.tasks_per_gpu)

    @property
    def speaks_of_devices(self) -> bool:
        others = self.cpus_per_tres, self.memory_per_tres, self.tres_bind, self.tres_freq
        return self.asks_for_devices or any(others) or bool(self.gres_flags)

    @property
    def per_task(self) -> str:
        """All that each task has, as users see it."""
        cpus = f"cpu={self.cpus_per_task}" if self.cpus_per_task else ""
        return ",".join(filter(None, (cpus, self.tres_per_task)))

    @property
    def binding(self) -> str:
        """`tres_bind`, with what the counts for each task imply."""
        if not self.tres_per_task and not self.tasks_per_gpu:
            return self.tres_bind
        return implied_binding(self.tres_bind, self.tres_per_task, self.tasks_per_gpu)


class StepSpec(Value, frozen=True):
    name: str
    resources: Resources = Resources()
    exact: bool = False
    """Take only the CPUs that the tasks need, not all that the job has on their nodes."""
    overlap: bool = False
    inherits_devices: bool = False
    """The host sets this for a step that has asked for none."""
    time_limit_min: int | None = None
    srun_host: str = ""
    srun_pid: int = 0
    is_external: bool = False
    """It runs another launcher's daemons: one on each node, beside all other steps."""
    cpu_bind: str = ""
    """As srun takes it. The nodes give it its meaning."""
    first_node: int = 0
    """`--relative`."""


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
    is_allocation: bool = False
    """Nothing is launched, and salloc says when it is over."""
    partition: str = ""
    time_limit_min: int | None = None
    begin_at: float = 0
    finish_by: float = 0
    """`--deadline`."""
    array: str = ""
    """As sbatch takes it. A job's row has its own tasks in place of this."""
    dependency: str = ""
    kill_on_invalid_dependency: bool | None = None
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

    @property
    def is_batch(self) -> bool:
        return self.step is None and not self.is_allocation and not self.resources.is_external
