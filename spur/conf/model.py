"""The configuration as values. Reading the files is the job of the modules beside this one."""

import enum
from collections.abc import Mapping
from pathlib import PurePath

import msgspec

from spur.conf.units import UNLIMITED


class Value(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """An immutable record, stored and sent by field name.

    Defaults are left out of the encoding, so a field may be added but a default never changed.
    """


class Severity(enum.Enum):
    ERROR = "error"
    """The file is wrong."""
    UNSAFE = "unsafe"
    """Not honoured, and running without it would grant access or drop isolation or a limit."""
    NOTICE = "notice"
    """Not honoured, or served another way."""


class Finding(Value, frozen=True):
    severity: Severity
    file: str
    line: int
    message: str
    fix: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.severity.value}: {self.message}; {self.fix}"


class NodeConfig(Value, frozen=True):
    name: str
    hostname: str = ""
    address: str = ""
    port: int = 6818
    sockets: int = 1
    cores_per_socket: int = 1
    threads_per_core: int = 1
    cpus: int = 1
    memory_mib: int = 1
    tmp_disk_mib: int = 0
    weight: int = 1
    features: tuple[str, ...] = ()
    gres: str = ""
    reserved_cores_per_gpu: int = 0
    initial_state: str = ""
    """DOWN, DRAIN, EXTERNAL or empty."""
    reason: str = ""

    @property
    def is_external(self) -> bool:
        """It has no daemon, and only external jobs run there."""
        return self.initial_state == "EXTERNAL"

    @property
    def cores(self) -> int:
        return self.sockets * self.cores_per_socket

    @property
    def cpus_per_core(self) -> int:
        """One where `CPUs=` counts cores rather than threads."""
        return self.cpus // self.cores


class PartitionState(enum.StrEnum):
    UP = "UP"
    DOWN = "DOWN"
    DRAIN = "DRAIN"
    INACTIVE = "INACTIVE"


class PartitionConfig(Value, frozen=True):
    name: str
    nodes: tuple[str, ...] = ()
    default: bool = False
    hidden: bool = False
    state: PartitionState = PartitionState.UP
    max_time_min: int = UNLIMITED
    default_time_min: int | None = None
    min_nodes: int = 0
    max_nodes: int = UNLIMITED
    priority_tier: int = 1
    default_memory_per_cpu_mib: int | None = None
    default_memory_per_node_mib: int | None = None
    default_memory_per_gpu_mib: int | None = None
    default_cpus_per_gpu: int | None = None
    max_memory_per_cpu_mib: int | None = None
    max_memory_per_node_mib: int | None = None
    max_cpus_per_node: int = UNLIMITED
    max_cpus_per_socket: int = UNLIMITED
    least_loaded: bool = False
    exclusive: str = "NO"
    """Or NODE, USER or TOPO."""
    oversubscribe: str = "NO"
    """Or YES or FORCE."""
    jobs_per_core: int = 1


class GresCount(Value, frozen=True):
    """One item of a `Gres=` list."""

    name: str
    type: str | None
    count: int
    is_consumed: bool = True


class GresRecord(Value, frozen=True, cache_hash=True):
    """One line of gres.conf, or one detected device."""

    name: str
    type: str | None = None
    files: tuple[str, ...] = ()
    count: int | None = None
    cores: tuple[int, ...] = ()
    flags: tuple[str, ...] = ()
    links: tuple[int, ...] = ()
    is_one_device: bool = False
    """Its files together are one, as `MultipleFiles` gives them."""
    uuid: str = ""


class HookSettings(Value, frozen=True):
    """The part of slurm.conf that `scontrol reconfigure` applies. A time-out of zero is none."""

    job_submit_plugins: tuple[str, ...] = ()
    job_submit_timeout_s: int = 5
    switch_timeout_s: int = 10
    switch_retries: int = 2
    switch_retry_delay_s: int = 30
    switch_drain_on_failure: bool = True
    controller_prolog: tuple[str, ...] = ()
    controller_epilog: tuple[str, ...] = ()
    node_prolog: tuple[str, ...] = ()
    node_epilog: tuple[str, ...] = ()
    task_prolog: str = ""
    task_epilog: str = ""
    srun_prolog: str = ""
    srun_epilog: str = ""
    prolog_flags: tuple[str, ...] = ()
    prolog_epilog_timeout_s: int = 0
    prolog_timeout_s: int | None = None
    epilog_timeout_s: int | None = None
    nohold_on_prolog_fail: bool = False
    mail_program: str = ""
    mail_domain: str = ""
    health_check_program: str = ""
    health_check_interval_s: int = 0
    health_check_timeout_s: int = 60
    health_check_states: tuple[str, ...] = ("ANY",)

    @property
    def prolog_limit_s(self) -> int:
        own = self.prolog_timeout_s
        return self.prolog_epilog_timeout_s if own is None else own

    @property
    def epilog_limit_s(self) -> int:
        own = self.epilog_timeout_s
        return self.prolog_epilog_timeout_s if own is None else own


class TokenSettings(Value, frozen=True):
    key: str = ""
    jwks: str = ""
    user_claim: str = "sun"
    disable_creation: bool = False
    max_lifespan_s: int = 0


class Config(Value, frozen=True):
    path: str
    cluster_name: str = ""
    controller_host: str = ""
    controller_address: str = ""
    controller_port: int = 6817
    slurm_user: str = "root"
    node_user: str = "root"
    state_dir: str = "/var/spool"
    spool_dir: str = "/var/spool/slurmd"
    controller_pid_file: str = "/var/run/slurmctld.pid"
    node_pid_file: str = "/var/run/slurmd.pid"
    controller_log_file: str = ""
    node_log_file: str = ""
    controller_log_level: str = "info"
    node_log_level: str = "info"
    debug_flags: tuple[str, ...] = ()
    select_type: str = "select/cons_tres"
    select_parameters: tuple[str, ...] = ("CR_CORE_MEMORY",)
    scheduler_type: str = "sched/backfill"
    backfill_depth: int = 500
    accounted_tres: tuple[str, ...] = ()
    switch_types: tuple[str, ...] = ()
    store_type: str = "store/sqlite"
    history_type: str = "accounting_storage/sqlite"
    task_plugins: tuple[str, ...] = ()
    tracks_by_cgroup: bool = False
    default_mpi: str = "none"
    propagated_limits: tuple[str, ...] = ("ALL",)
    unpropagated_limits: tuple[str, ...] = ()
    wait_time_s: int = 0
    private_data: tuple[str, ...] = ()
    has_basic_priority: bool = False
    accepts_tokens: bool = False
    tokens: TokenSettings = TokenSettings()
    serves_metrics: bool = False
    metrics_tokens: TokenSettings = TokenSettings()
    metrics_users: tuple[str, ...] = ()
    metrics_ignore_privacy: bool = False
    max_array_size: int = 1_000_001
    kill_invalid_dependents: bool = False
    requeue_exits: tuple[int, ...] = ()
    requeue_hold_exits: tuple[int, ...] = ()
    extra_plugins: tuple[str, ...] = ()
    gres_types: tuple[str, ...] = ()
    default_memory_per_cpu_mib: int | None = None
    default_memory_per_node_mib: int | None = None
    default_memory_per_gpu_mib: int | None = None
    default_cpus_per_gpu: int | None = None
    max_memory_per_cpu_mib: int | None = None
    max_memory_per_node_mib: int | None = None
    tmp_dir: str = "/tmp"
    enforce_partition_limits: str = "ANY"
    first_job_id: int = 1
    max_job_count: int = 1_000_000
    max_step_count: int = 40_000
    max_tasks_per_node: int = 512
    max_batch_requeue: int = 5
    job_requeue: bool = True
    job_file_append: bool = False
    kill_on_bad_exit: bool = False
    kill_wait_s: int = 30
    message_timeout_s: int = 10
    min_job_age_s: int = 300
    node_timeout_s: int = 300
    return_to_service: int = 0
    srun_ports: tuple[int, int] = (0, 0)
    requeue_delay_s: int = 120
    max_script_bytes: int = 4 << 20
    allows_spare_cores: bool = False
    hooks: HookSettings = HookSettings()
    config_overrides: bool = False
    nodes: tuple[NodeConfig, ...] = ()
    partitions: tuple[PartitionConfig, ...] = ()
    gres_records: Mapping[str, tuple[GresRecord, ...]] = {}
    """The lines of gres.conf that apply to each node."""
    auto_detect: Mapping[str, str] = {}
    """The AutoDetect method of each node that has one."""
    script_paths: Mapping[str, str] = {}
    """For a dry run: where a script such as `switch.lua` is, if not beside slurm.conf."""
    plugin_settings: Mapping[str, str] = {}
    """Keys that Spur itself does not know, in lower case, for plugins that declare them."""

    @property
    def memory_is_consumed(self) -> bool:
        return any(parameter.endswith("_MEMORY") for parameter in self.select_parameters)

    @property
    def default_partition(self) -> str | None:
        return next((each.name for each in self.partitions if each.default), None)

    @property
    def loopback_address(self) -> str | None:
        """Set if the controller can only be reached from its own machine."""
        address = "127.0.0.1" if self.controller_address == "localhost" else self.controller_address
        return address if address.startswith("127.") else None

    def beside(self, name: str) -> str:
        """The path of a file that lies beside slurm.conf, unless `name` is absolute."""
        return str(PurePath(self.path).parent / name)
