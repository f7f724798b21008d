"""The cluster-wide keys of slurm.conf."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from spur.conf.hostlist import expand_numbers
from spur.conf.model import Config, HookSettings, Severity, TokenSettings
from spur.conf.schema import Key, Schema, Unhonoured, Unsupported, choice, ignored, unsafe, words
from spur.conf.units import parse_count, parse_flag, parse_mib, parse_mib_limit

LOG_LEVELS = "quiet fatal error info verbose debug debug2 debug3 debug4 debug5".split()  # noqa: SIM905
_SELECT_UNITS = (
    *(f"CR_{unit}{more}" for unit in ("CORE", "CPU", "SOCKET") for more in ("", "_MEMORY")),
    "CR_MEMORY",
)
SELECT_MODIFIERS = (
    *("CR_CORE_DEFAULT_DIST_BLOCK", "CR_LLN", "CR_ONE_TASK_PER_CORE", "CR_PACK_NODES"),
    *("ENFORCE_BINDING_GRES", "LL_SHARED_GRES", "MULTIPLE_SHARING_GRES_PJ"),
    *("ONE_TASK_PER_SHARING_GRES", "CR_NO_DIST_TOPO", "CR_NO_DIST_TOPO_BLOCK"),
)
_PROLOG_FLAGS = ("Alloc", "DeferBatch", "ForceRequeueOnFail", "NoHold", "Serial")
_HEALTH_STATES = "ANY ALLOC CYCLE IDLE MIXED NONDRAINED_IDLE REBOOT_ONLY START_ONLY".split()  # noqa: SIM905

RESOURCE_LIMITS = "AS CORE CPU DATA FSIZE MEMLOCK NOFILE NPROC RSS STACK".split()  # noqa: SIM905
REPEATABLE = ("prolog", "epilog", "prologslurmctld", "epilogslurmctld")
"""Keys that may be given several times. Their values reach the parser one to a line."""

_positive = partial(parse_count, least=1)
_short = partial(parse_count, most=65535)


def _log_level(text: str) -> str:
    if text.isdecimal():
        return LOG_LEVELS[parse_count(text, 0, len(LOG_LEVELS) - 1)]
    return choice(*map(str.upper, LOG_LEVELS))(text).lower()


def _port_range(text: str) -> tuple[int, int]:
    first, _, last = text.partition("-")
    return _short(first), parse_count(last or first, _short(first), 65535)


def _controller_port(text: str) -> int:
    first, last = _port_range(text)
    if last > first:
        raise Unsupported(Severity.NOTICE, "Spur listens on the first port only", first)
    return first


def _plugins(kind: str) -> Callable[[str], tuple[str, ...]]:
    def parse(text: str) -> tuple[str, ...]:
        names = (name.removeprefix(f"{kind}/") for name in words(text.lower()))
        return tuple(f"{kind}/{name}" for name in names if name != "none")

    return parse


def _plugin(kind: str) -> Callable[[str], str]:
    return lambda text: f"{kind}/{text.lower().removeprefix(f'{kind}/')}"


def _select_type(text: str) -> str:
    if (name := _plugin("select")(text)) == "select/cons_res":
        raise Unsupported(Severity.NOTICE, "select/cons_tres replaces it", "select/cons_tres")
    return name


def _select_parameters(text: str) -> tuple[str, ...]:
    given = words(text.upper())
    units = tuple(word for word in given if word in _SELECT_UNITS)
    if len(units) > 1:
        raise ValueError(f"give only one of {', '.join(units)}")
    if "CR_ONE_TASK_PER_CORE" in given and any(unit.startswith("CR_CPU") for unit in units):
        raise ValueError("CR_ONE_TASK_PER_CORE cannot go with CR_CPU")
    known = (*(units or ("CR_CORE_MEMORY",)), *(word for word in given if word in SELECT_MODIFIERS))
    if others := [word for word in given if word not in known]:
        raise Unsupported(Severity.NOTICE, f"remove {', '.join(others)[:200]}", known)
    return known


def _accounted_tres(text: str) -> tuple[str, ...]:
    given = words(text.lower())
    known = tuple(name for name in given if name.startswith("gres/"))
    if set(given) - {*known, "billing", "cpu", "mem", "node"}:
        raise Unsupported(Severity.NOTICE, "Spur counts only gres/ beside the defaults", known)
    return known


def _debug_flags(text: str) -> tuple[str, ...]:
    given = words(text.title())
    known = tuple(flag for flag in given if flag == "Switch")
    if known != given:
        raise Unsupported(Severity.NOTICE, "Switch is the only debug flag", known)
    return known


def _programs(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split("\n")))


def _prolog_flags(text: str) -> tuple[str, ...]:
    given = words(text.lower())
    known = tuple(flag for flag in _PROLOG_FLAGS if flag.lower() in given)
    if others := set(given) - set(map(str.lower, known)):
        severity = Severity.UNSAFE if "runinjob" in others else Severity.NOTICE
        fix = f"remove {', '.join(sorted(others))}: Spur takes {', '.join(_PROLOG_FLAGS)}"
        raise Unsupported(severity, fix, known)
    return known


def _health_states(text: str) -> tuple[str, ...]:
    states = tuple(map(choice(*_HEALTH_STATES), words(text)))
    return states if set(states) - {"CYCLE"} else ("ANY", *states)


def _enforcement(text: str) -> str:
    return choice("ALL", "ANY", "NO")({"YES": "ANY", "1": "ANY", "0": "NO"}.get(text.upper(), text))


def _history_type(text: str) -> str:
    name, default = _plugin("accounting_storage")(text), "accounting_storage/sqlite"
    if name.rpartition("/")[2] in ("slurmdbd", "mysql", "filetxt"):
        raise Unsupported(Severity.NOTICE, "Spur keeps history itself: remove it", default)
    return default if name.endswith("/none") else name


def _private_data(text: str) -> tuple[str, ...]:
    """Of the things that Spur does not have, there is nothing to hide."""
    kinds = "ACCOUNTS CLOUD EVENTS JOBS NODES NONE PARTITIONS RESERVATIONS USAGE USERS".split()  # noqa: SIM905
    return tuple(choice(*kinds)(word).lower() for word in words(text))


def _limit_names(text: str) -> tuple[str, ...]:
    return tuple(map(choice("ALL", "NONE", *RESOURCE_LIMITS), words(text)))


def _exit_codes(text: str) -> tuple[int, ...]:
    return tuple(parse_count(str(code), 1, 255) for code in expand_numbers(text)) if text else ()


def _is_basic_priority(text: str) -> bool:
    if _plugin("priority")(text) != "priority/basic":
        raise Unsupported(Severity.NOTICE, "jobs start by priority, then submission: remove it")
    return True


def _is_one_of(name: str) -> Callable[[str], bool]:
    """For a key that Spur takes with one plugin's name only."""

    def parse(text: str) -> bool:
        given = _plugins(name.partition("/")[0])(text)
        if others := [each for each in given if each != name]:
            fix = f"remove {', '.join(others)[:200]}: Spur has {name} only"
            raise Unsupported(Severity.NOTICE, fix, name in given)
        return name in given

    return parse


def _token_settings(text: str) -> TokenSettings:
    fields, others = dict[str, Any](), list[str]()
    for name, _, value in (word.partition("=") for word in words(text)):
        if key := _TOKEN_PARAMETERS.keys.get(name.strip().lower()):
            fields[key.field] = key.parse(value.strip() or "yes")
        else:
            others.append(name)
    if others:  # Any of them might have made tokens harder to get.
        raise Unsupported(Severity.UNSAFE, f"remove {', '.join(others)[:200]}")
    return TokenSettings(**fields)


_TOKEN_PARAMETERS = Schema(
    [
        Key("disable_token_creation", "disable_creation", parse_flag),
        Key("jwks", "jwks"),
        Key("jwt_key", "key"),
        Key("max_token_lifespan", "max_lifespan_s", _positive),
        Key("userclaimfield", "user_claim"),
    ]
)


def _proctrack(text: str) -> bool:
    name = choice("CGROUP", "LINUXPROC", "PGID")(text.lower().removeprefix("proctrack/"))
    return name == "CGROUP"


def _default_mpi(text: str) -> str:
    if (name := text.lower().removeprefix("mpi/")).startswith(("pmix", "cray", "openmpi")):
        raise Unsupported(Severity.NOTICE, "Spur has pmi2 only: use that, or mpirun", "none")
    return name or "none"


def _controller(text: str) -> str:
    if not re.fullmatch(r"[\w.,-]+(\([\w.:-]+\))?", text):
        raise ValueError("expected a host name, or name(address)")
    return text


SETTINGS = Schema(
    [
        Key("AccountingStorageTRES", "accounted_tres", _accounted_tres),
        Key("AccountingStorageType", "history_type", _history_type),
        Key("AllowSpecResourcesUsage", "allows_spare_cores", parse_flag),
        Key("AuthAltParameters", "tokens", _token_settings),
        Key("AuthAltTypes", "accepts_tokens", _is_one_of("auth/jwt")),
        Key("ClusterName", "cluster_name", str.lower),
        Key("ControlAddr", "controller_address"),
        Key("ControlMachine", "controller_host", _controller),
        Key("DebugFlags", "debug_flags", _debug_flags),
        Key("DefCpuPerGPU", "default_cpus_per_gpu", parse_count),
        Key("DefMemPerGPU", "default_memory_per_gpu_mib", parse_mib),
        Key("DefMemPerCPU", "default_memory_per_cpu_mib", parse_mib),
        Key("DefMemPerNode", "default_memory_per_node_mib", parse_mib),
        Key("EnforcePartLimits", "enforce_partition_limits", _enforcement),
        Key("Epilog", "node_epilog", _programs),
        Key("EpilogSlurmctld", "controller_epilog", _programs),
        Key("EpilogTimeout", "epilog_timeout_s", _short, "sec"),
        Key("FirstJobId", "first_job_id", _positive),
        Key("GresTypes", "gres_types", lambda text: words(text.lower())),
        Key("HealthCheckInterval", "health_check_interval_s", _short, "sec"),
        Key("HealthCheckNodeState", "health_check_states", _health_states),
        Key("HealthCheckProgram", "health_check_program"),
        Key("HealthCheckTimeout", "health_check_timeout_s", lambda t: _short(t) or 60, "sec"),
        Key("JobFileAppend", "job_file_append", parse_flag),
        Key("JobRequeue", "job_requeue", parse_flag),
        Key("JobSubmitPlugins", "job_submit_plugins", _plugins("job_submit")),
        Key("KillOnBadExit", "kill_on_bad_exit", parse_flag),
        Key("KillWait", "kill_wait_s", _short, "sec"),
        Key("MailDomain", "mail_domain"),
        Key("MailProg", "mail_program"),
        Key("MaxArraySize", "max_array_size", partial(parse_count, most=4_000_001)),
        Key("MaxBatchRequeue", "max_batch_requeue", parse_count),
        Key("MaxJobCount", "max_job_count", _positive),
        Key("MaxMemPerCPU", "max_memory_per_cpu_mib", parse_mib_limit),
        Key("MaxMemPerNode", "max_memory_per_node_mib", parse_mib_limit),
        Key("MaxStepCount", "max_step_count", _positive),
        Key("MaxTasksPerNode", "max_tasks_per_node", partial(_positive, most=65533)),
        Key("MessageTimeout", "message_timeout_s", partial(_positive, most=600), "sec"),
        Key("MetricsAuthUsers", "metrics_users", words),
        Key("MetricsType", "serves_metrics", _is_one_of("metrics/openmetrics")),
        Key("MinJobAge", "min_job_age_s", parse_count, "sec"),
        Key("MpiDefault", "default_mpi", _default_mpi),
        Key("PriorityType", "has_basic_priority", _is_basic_priority),
        Key("PrivateData", "private_data", _private_data),
        Key("ProctrackType", "tracks_by_cgroup", _proctrack),
        Key("Prolog", "node_prolog", _programs),
        Key("PrologEpilogTimeout", "prolog_epilog_timeout_s", _short, "sec"),
        Key("PrologFlags", "prolog_flags", _prolog_flags),
        Key("PrologSlurmctld", "controller_prolog", _programs),
        Key("PrologTimeout", "prolog_timeout_s", _short, "sec"),
        Key("PropagateResourceLimits", "propagated_limits", _limit_names),
        Key("PropagateResourceLimitsExcept", "unpropagated_limits", _limit_names),
        Key("RequeueExit", "requeue_exits", _exit_codes),
        Key("RequeueExitHold", "requeue_hold_exits", _exit_codes),
        Key("ReturnToService", "return_to_service", partial(parse_count, most=2)),
        Key("SchedulerType", "scheduler_type", _plugin("sched")),
        Key("SelectType", "select_type", _select_type),
        Key("SelectTypeParameters", "select_parameters", _select_parameters),
        Key("SlurmUser", "slurm_user"),
        Key("SlurmctldDebug", "controller_log_level", _log_level),
        Key("SlurmctldHost", "controller_host", _controller),
        Key("SlurmctldHttpAuthParameters", "metrics_tokens", _token_settings),
        Key("SlurmctldLogFile", "controller_log_file"),
        Key("SlurmctldPidFile", "controller_pid_file"),
        Key("SlurmctldPort", "controller_port", _controller_port),
        Key("SlurmdDebug", "node_log_level", _log_level),
        Key("SlurmdLogFile", "node_log_file"),
        Key("SlurmdPidFile", "node_pid_file"),
        Key("SlurmdSpoolDir", "spool_dir"),
        Key("SlurmdTimeout", "node_timeout_s", _short, "sec"),
        Key("SlurmdUser", "node_user"),
        Key("SpurPlugins", "extra_plugins", lambda text: words(text.lower())),
        Key("SrunEpilog", "srun_epilog"),
        Key("SrunPortRange", "srun_ports", _port_range),
        Key("SrunProlog", "srun_prolog"),
        Key("StateSaveLocation", "state_dir"),
        Key("StateStoreType", "store_type", _plugin("store")),
        Key("SwitchType", "switch_types", _plugins("switch")),
        Key("TaskEpilog", "task_epilog"),
        Key("TaskPlugin", "task_plugins", _plugins("task")),
        Key("TaskProlog", "task_prolog"),
        Key("TmpFS", "tmp_dir"),
        Key("WaitTime", "wait_time_s", _short, "sec"),
    ],
    [
        unsafe("""
            AccountingStorageEnforce CliFilterPlugins DisableRootJobs JobContainerType MCSPlugin
            NamespaceType PlugStackConfig UsePAM VSizeFactor
        """),
        Unhonoured(
            "AuthInfo AuthType CredType CryptoType TLSParameters TLSType",
            Severity.NOTICE,
            "Spur always authenticates with slurm.key over TLS, and needs no munge: remove it",
            harmless=("slurm",),
        ),
        Unhonoured(
            "SuspendTime", Severity.NOTICE, "nodes are not powered down", ("-1", "infinite")
        ),
        ignored("SlurmdPort TreeWidth", "nodes dial the controller and listen on no port"),
        ignored("PluginDir", "plugins are Python packages"),
        ignored(
            "BackupAddr BackupController SlurmctldAddr SlurmctldTimeout", "Spur runs no backup"
        ),
        ignored(
            """
            AccountingStorageLoc AccountingStoreJobComment CacheGroups CheckpointType
            DefaultStorageHost DefaultStorageLoc DefaultStoragePass DefaultStoragePort
            DefaultStorageType DefaultStorageUser FastSchedule JobCheckpointDir
            JobCredentialPrivateKey JobCredentialPublicCertificate SallocDefaultCommand
            SchedulerPort SchedulerRootFilter
            """,
            "current Slurm has dropped it too",
        ),
        ignored("""
            AccountingStorageBackupHost AccountingStorageExternalHost AccountingStorageHost
            AccountingStorageParameters AccountingStoragePass AccountingStoragePort
            AccountingStorageUser AccountingStoreFlags AcctGatherEnergyType AcctGatherFilesystemType
            AcctGatherInterconnectType AcctGatherNodeFreq AcctGatherProfileType BatchStartTimeout
            BcastExclude BcastParameters BurstBufferType CertgenParameters CertgenType
            CertmgrParameters CertmgrType CliFilterParameters CommunicationParameters CompleteWait
            CpuFreqDef CpuFreqGovernors DataParserParameters DefRuntimePlugin EioTimeout
            EpilogMsgTime FairShareDampeningFactor FederationParameters GpuFreqDef GroupUpdateForce
            GroupUpdateTime HashPlugin HttpParserType InactiveLimit InteractiveStepOptions
            JobAcctGatherFrequency JobAcctGatherParams JobAcctGatherType JobCompHost JobCompLoc
            JobCompParams JobCompPass JobCompPassScript JobCompPort JobCompType JobCompUser
            LaunchParameters LicenseParameters Licenses LogTimeFormat MCSParameters MaxDBDMsgs
            MaxJobId MaxNodeCount MpiParams NodeFeaturesPlugins OverTimeLimit PrEpParameters
            PrEpPlugins PreemptExemptTime PreemptMode PreemptParameters PreemptType
            PriorityCalcPeriod PriorityDecayHalfLife PriorityFavorSmall PriorityFlags PriorityMaxAge
            PriorityParameters PrioritySiteFactorParameters PrioritySiteFactorPlugin
            PriorityUsageResetPeriod PriorityWeightAge PriorityWeightAssoc PriorityWeightFairshare
            PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS PriorityWeightTRES
            PropagatePrioProcess RebootProgram ReconfigFlags ResumeFailProgram ResumeProgram
            ResumeRate ResumeTimeout ResvEpilog ResvOverRun ResvProlog SchedulerTimeSlice
            ScronParameters SerializerParameters SerializerPlugins SlurmSchedLogFile
            SlurmSchedLogLevel SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg SlurmctldSyslogDebug
            SlurmdHttpAuthParameters SlurmdSyslogDebug SlurmrestdHttpAuthParameters
            SlurmrestdParameters SlurmstepdParameters SuspendExcNodes SuspendExcParts
            SuspendExcStates SuspendProgram SuspendRate SuspendTimeout SwitchParameters TCPTimeout
            TaskPluginParam TopologyParam TopologyPlugin TrackWCKey UnkillableStepProgram
            UnkillableStepTimeout UrlParserType X11Parameters
        """),
    ],
)

PARAMETER_LISTS = {
    "DependencyParameters": Schema(
        [Key("kill_invalid_depend", "kill_invalid_dependents", parse_flag)]
    ),
    "MetricsParameters": Schema([Key("ignore_private_data", "metrics_ignore_privacy", parse_flag)]),
    "SchedulerParameters": Schema(
        [
            Key("bf_max_job_test", "backfill_depth", partial(_positive, most=1_000_000)),
            Key("max_script_size", "max_script_bytes", partial(_positive, most=16 << 20)),
            Key("nohold_on_prolog_fail", "nohold_on_prolog_fail", parse_flag),
            Key("requeue_delay", "requeue_delay_s", parse_count),
        ]
    ),
    "SlurmctldParameters": Schema(
        [
            Key("job_submit_timeout", "job_submit_timeout_s", partial(_positive, most=600)),
            Key("switch_drain_on_failure", "switch_drain_on_failure", parse_flag),
            Key("switch_retries", "switch_retries", _short),
            Key("switch_retry_delay", "switch_retry_delay_s", _short),
            Key("switch_timeout", "switch_timeout_s", partial(_positive, most=65533)),
        ]
    ),
    "SlurmdParameters": Schema([Key("config_overrides", "config_overrides", parse_flag)]),
}
"""Keys whose value is itself a list of `name[=value]`."""


def _shown_token_settings(settings: TokenSettings) -> str:
    values = ((key, getattr(settings, key.field)) for key in _TOKEN_PARAMETERS.keys.values())
    unset = TokenSettings()
    return ",".join(f"{k.name}={_shown(v)}" for k, v in values if v != getattr(unset, k.field))


_SHOWN_AS: dict[str, Callable[[Any], str]] = {
    "AuthAltParameters": _shown_token_settings,
    "AuthAltTypes": lambda is_on: "auth/jwt" * is_on,
    "MetricsType": lambda is_on: "metrics/openmetrics" * is_on,
    "SlurmctldHttpAuthParameters": _shown_token_settings,
    "PriorityType": lambda is_basic: "priority/basic" * is_basic,
    "ProctrackType": lambda by_cgroup: "proctrack/" + ("cgroup" if by_cgroup else "linuxproc"),
    "SrunPortRange": "{0[0]}-{0[1]}".format,
}


def show(config: Config) -> Iterator[tuple[str, str]]:
    """The settings in force, as `scontrol show config` lists them."""
    for key in SETTINGS.keys.values():
        if not key.name.startswith("Control"):
            name, value = key.name.replace("ctldHost", "ctldHost[0]"), _value(config, key)
            value = _SHOWN_AS[key.name](value) if key.name in _SHOWN_AS else value
            yield name, f"{_shown(value)} {key.unit * (value is not None)}".rstrip()
    for name, schema in PARAMETER_LISTS.items():
        keys = schema.keys.values()
        yield name, ",".join(f"{key.name}={_shown(_value(config, key))}" for key in keys)


def differences(old: Config, new: Config) -> list[str]:
    """The keys that have changed, but for those of plugins."""
    schemas = (SETTINGS, *PARAMETER_LISTS.values())
    keys = [key for schema in schemas for key in schema.keys.values()]
    keys += [Key("NodeName", "nodes"), Key("PartitionName", "partitions")]
    keys += [Key("gres.conf", "gres_records")]
    changed = {key.field: key.name for key in keys if _value(old, key) != _value(new, key)}
    return list(changed.values())


def _value(config: Config, key: Key) -> object:
    return getattr(
        config.hooks if key.field in HookSettings.__struct_fields__ else config, key.field
    )


def _shown(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case tuple():
            return ",".join(map(str, value)) or "(null)"
    return "(null)" if value in (None, "") else str(value)
