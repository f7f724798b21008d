"""The columns of squeue."""

from collections.abc import Callable

from spur.cli.views import facts
from spur.cli.views.columns import Field, Fields, constant
from spur.cli.views.facts import Viewer
from spur.cli.views.job_states import SHORT_NAMES
from spur.conf.hostlist import natural_order
from spur.conf.units import UNLIMITED, format_brief_duration
from spur.host.records import Job, Outcome, Phase, Step
from spur.host.sluid import format_sluid

Moment = Callable[[Job], float]

_NULL = "(null)"
_SHOW_REASON = (Outcome.FAILED, Outcome.TIMEOUT, Outcome.DEADLINE, Outcome.OUT_OF_MEMORY)

# What every job has, since Spur has no option that would set it otherwise.
_UNSET = [
    ("v", "Reservation", "RESERVATION", _NULL),
    ("W", "Licenses", "LICENSES", _NULL),
    ("X", "CoreSpec", "CORE_SPEC", "N/A"),
]

_LACKING = """
    AssocID BoardsPerNode BurstBuffer BurstBufferState ClusterFeature Container ContainerID CronJob
    DelayBoot LastSchedEval LicensesAlloc MaxCPUs MCSLabel MinTime NTPerBoard Origin OriginRaw
    PreemptTime Profile Reboot ReqSwitch ResizeTime Runtime SegmentSize SiblingsActive
    SiblingsActiveRaw SiblingsViable SiblingsViableRaw SPerBoard Wait4Switch
"""

_REQUEST_TEXTS = {
    "cpus-per-tres": "cpus_per_tres",
    "mem-per-tres": "memory_per_tres",
    "Prefer": "prefer",
    "tres-bind": "binding",
    "tres-freq": "tres_freq",
    "tres-per-job": "tres_per_job",
    "tres-per-socket": "tres_per_socket",
    "tres-per-task": "per_task",
}


def job_fields(viewer: Viewer, cluster: str) -> Fields[Job]:
    def moment(letter: str, name: str, header: str, when: Moment) -> Field[Job]:
        return Field(
            letter, name, header, lambda j: viewer.moment(when(j), "N/A"), lambda j: when(j) or 1e18
        )

    def seconds_left(job: Job) -> int:
        return max(0, 60 * job.time_limit_min - viewer.seconds_run(job))

    def time_left(job: Job) -> str:
        return (
            "UNLIMITED"
            if job.time_limit_min == UNLIMITED
            else format_brief_duration(seconds_left(job))
        )

    def seconds_pending(job: Job) -> int:
        return max(0, int(job.started_at or job.ended_at or viewer.now) - int(job.submitted_at))

    def memory_mib(job: Job) -> int:
        return job.demand.memory_per_node_mib or job.demand.memory_per_cpu_mib

    fields: list[Field[Job]] = [
        Field("a", "Account", "ACCOUNT", lambda j: j.spec.account or _NULL),
        Field("A", "JobID", "JOBID", lambda j: j.id),
        Field(
            "b",
            "tres-per-node Gres",
            "TRES_PER_NODE",
            lambda j: j.spec.resources.tres_per_node or "N/A",
        ),
        Field("B", "BatchHost", "EXEC_HOST", lambda j: j.batch_host or "n/a"),
        Field("c", "MinCpus", "MIN_CPUS", lambda j: j.demand.min_cpus_per_node),
        Field("C", "NumCPUs", "CPUS", facts.cpu_count),
        Field("D", "NumNodes", "NODES", facts.node_count),
        moment("e", "EndTime", "END_TIME", lambda j: j.end_time),
        Field("f", "Feature", "FEATURES", lambda j: j.spec.resources.constraint or _NULL),
        Field("F", "ArrayJobID", "ARRAY_JOB_ID", lambda j: j.array_id or j.id),
        Field("E", "Dependency", "DEPENDENCY", lambda j: facts.dependency(j) or _NULL),
        Field("K", "ArrayTaskID", "ARRAY_TASK_ID", lambda j: facts.shown_tasks(j) or "N/A", _place),
        moment("", "Deadline", "DEADLINE", lambda j: j.spec.finish_by),
        Field("g", "GroupName", "GROUP", lambda j: viewer.group_name(j.user.gid)),
        Field("G", "GroupID", "GROUP", lambda j: j.user.gid),
        Field("i", "JobArrayID", "JOBID", facts.shown_id, _place),
        Field("j", "Name", "NAME", lambda j: j.spec.name),
        Field("k", "Comment", "COMMENT", lambda j: j.spec.comment or _NULL),
        Field(
            "l",
            "TimeLimit",
            "TIME_LIMIT",
            lambda j: facts.limit(j.time_limit_min, brief=True),
            lambda j: j.time_limit_min,
        ),
        Field("L", "TimeLeft", "TIME_LEFT", time_left, seconds_left),
        Field("m", "MinMemory", "MIN_MEMORY", lambda j: viewer.size(memory_mib(j)), memory_mib),
        Field(
            "M",
            "TimeUsed",
            "TIME",
            lambda j: format_brief_duration(viewer.seconds_run(j)),
            viewer.seconds_run,
        ),
        Field("n", "ReqNodes", "REQ_NODES", lambda j: j.spec.resources.required_nodes),
        Field(
            "N", "NodeList", "NODELIST", lambda j: j.node_list, lambda j: natural_order(j.node_list)
        ),
        Field("o", "Command", "COMMAND", lambda j: j.spec.command or _NULL),
        Field(
            "p", "Priority", "PRIORITY", lambda j: f"{facts.priority(j) / UNLIMITED:.14f}", _rank
        ),
        Field("P", "Partition", "PARTITION", lambda j: j.partition),
        Field("q", "QOS", "QOS", lambda j: j.spec.qos or _NULL),
        Field("Q", "PriorityLong", "PRIORITY", facts.priority, _rank),
        Field("r", "Reason", "REASON", lambda j: j.reason),
        Field("R", "ReasonList", "NODELIST(REASON)", _nodes_or_reason),
        Field("s", "SLUID", "SLUID", lambda j: format_sluid(j.sluid)),
        moment("S", "StartTime", "START_TIME", lambda j: facts.start_time(j, viewer.now)),
        Field("t", "StateCompact", "ST", lambda j: SHORT_NAMES[j.state]),
        Field("T", "State", "STATE", lambda j: j.state),
        Field("u", "UserName", "USER", lambda j: j.user.name),
        Field("U", "UserID", "UID", lambda j: j.user.uid),
        moment("V", "SubmitTime", "SUBMIT_TIME", lambda j: j.submitted_at),
        Field("w", "WCKey", "WCKEY", lambda j: j.spec.wckey or _NULL),
        Field("x", "ExcNodes", "EXC_NODES", lambda j: j.spec.resources.excluded_nodes),
        Field("y", "Nice", "NICE", lambda j: j.spec.nice),
        Field("Z", "WorkDir", "WORK_DIR", lambda j: j.spec.work_dir),
        Field("d", "MinTmpDisk", "MIN_TMP_DISK", lambda j: j.spec.resources.tmp_disk_mib or 0),
        Field("h", "OverSubscribe", "OVER_SUBSCRIBE", lambda j: j.routes[0].oversubscribe),
        Field("H", "Sockets", "SOCKETS_PER_NODE", lambda j: _shape(j)[0]),
        Field("I", "Cores", "CORES_PER_SOCKET", lambda j: _shape(j)[1]),
        Field("J", "Threads", "THREADS_PER_CORE", lambda j: _shape(j)[2]),
        Field("z", "SCT", "S:C:T", lambda j: ":".join(_shape(j))),
        Field("O", "Contiguous", "CONTIGUOUS", lambda j: int(j.spec.resources.contiguous)),
        Field("Y", "SchedNodes", "SCHEDNODES", lambda j: j.expected_nodes or _NULL),
        Field("", "Exclusive", "EXCLUSIVE", lambda j: j.routes[0].exclusive),
        Field("", "AllocNodes", "ALLOC_NODES", lambda j: j.spec.submit_host),
        moment("", "AccrueTime", "ACCRUE_TIME", lambda j: j.eligible_at),
        Field("", "admin_comment", "ADMIN_COMMENT", lambda j: j.spec.admin_comment or _NULL),
        Field("", "AllocSID", "ALLOC_SID", lambda j: j.spec.submit_session),
        Field("", "MaxNodes", "MAX_NODES", lambda j: j.spec.resources.max_nodes or 0),
        Field("", "NTPerCore", "NTASKS_PER_CORE", lambda j: j.demand.max_tasks_per_core or "N/A"),
        Field("", "NTPerNode", "NTASKS_PER_NODE", lambda j: j.spec.resources.tasks_per_node or 0),
        Field(
            "", "NTPerSocket", "NTASKS_PER_SOCKET", lambda j: j.demand.max_tasks_per_socket or "N/A"
        ),
        Field("", "PendingTime", "PENDING_TIME", seconds_pending),
        Field("", "system_comment", "SYSTEM_COMMENT", lambda j: j.last_failure or _NULL),
        Field("", "BatchFlag", "BATCH_FLAG", lambda j: int(j.is_batch)),
        Field("", "Cluster", "CLUSTER", lambda _: cluster),
        Field("", "cpus-per-task", "CPUS_PER_TASK", lambda j: j.demand.cpus_per_task),
        Field("", "DerivedEC", "DERIVED_EC", lambda j: j.steps_status),
        moment("", "EligibleTime", "ELIGIBLE_TIME", lambda j: j.eligible_at),
        Field("", "exit_code", "EXIT_CODE", lambda j: j.status),
        Field(
            "",
            "HetJobID",
            "HET_JOB_ID",
            lambda j: j.leader_id if j.group else "N/A",
            lambda j: j.leader_id,
        ),
        Field("", "HetJobIDSet", "HET_JOB_ID_SET", lambda j: j.group_range or "N/A"),
        Field(
            "",
            "HetJobOffset",
            "HET_JOB_OFFSET",
            lambda j: j.group_offset if j.group else "N/A",
            lambda j: j.group_offset,
        ),
        Field("", "Network", "NETWORK", lambda j: j.spec.network or _NULL),
        Field("", "NumTasks", "TASKS", facts.task_count),
        Field("", "Requeue", "REQUEUE", lambda j: int(j.requeueable)),
        Field("", "RestartCnt", "RESTART_COUNT", lambda j: j.restarts),
        Field("", "StdErr", "STDERR", lambda j: j.spec.script.stderr),
        Field("", "StdIn", "STDIN", lambda j: j.spec.script.stdin if j.is_batch else ""),
        Field("", "StdOut", "STDOUT", lambda j: j.spec.script.stdout if j.is_batch else ""),
        Field(
            "",
            "tres-alloc tres",
            "TRES_ALLOC",
            lambda j: viewer.tres(j, allocated=bool(j.allocation)),
        ),
        *(_text_of_request(name, field) for name, field in _REQUEST_TEXTS.items()),
    ]
    return Fields("job", [*fields, *(constant(*each) for each in _UNSET)], _LACKING)


def step_fields(viewer: Viewer, jobs: dict[int, Job]) -> Fields[Step]:
    def seconds_run(step: Step) -> int:
        return max(0, int(viewer.now) - int(step.started_at))

    fields: list[Field[Step]] = [
        Field("A", "NumTasks", "TASKS", lambda s: sum(s.task_counts)),
        Field(
            "b", "tres-per-node", "TRES_PER_NODE", lambda s: s.spec.resources.tres_per_node or "N/A"
        ),
        Field(
            "i",
            "StepID",
            "STEPID",
            lambda s: facts.step_id(s, jobs[s.job_id]),
            lambda s: (s.job_id, s.id % 2**32),
        ),
        Field("j", "StepName Name", "NAME", lambda s: s.spec.name),
        Field(
            "l",
            "TimeLimit",
            "TIME_LIMIT",
            lambda s: facts.limit(s.spec.time_limit_min or UNLIMITED, brief=True),
        ),
        Field(
            "M", "TimeUsed", "TIME", lambda s: format_brief_duration(seconds_run(s)), seconds_run
        ),
        Field("N", "Nodes NodeList", "NODELIST", lambda s: s.node_list),
        Field("P", "Partition", "PARTITION", lambda s: jobs[s.job_id].partition),
        Field("S", "StartTime", "START_TIME", lambda s: viewer.moment(s.started_at)),
        Field("u", "UserName", "USER", lambda s: jobs[s.job_id].user.name),
        Field("U", "UserID", "UID", lambda s: jobs[s.job_id].user.uid),
        Field("", "JobID", "JOBID", lambda s: s.job_id),
        Field("", "StepState", "STATE", lambda s: "COMPLETING" if s.cause else "RUNNING"),
        Field("", "NumCPUs", "CPUS", lambda s: s.cpus),
    ]
    return Fields("job step", fields, "CPUFreq ResvPort tres-per-step")


def _text_of_request(name: str, field: str) -> Field[Job]:
    header = name.upper().replace("-", "_")
    return Field("", name, header, lambda job: getattr(job.spec.resources, field) or "N/A")


def _shape(job: Job) -> list[str]:
    asked = job.spec.resources
    return [
        str(n or "*")
        for n in (asked.sockets_per_node, asked.cores_per_socket, asked.threads_per_core)
    ]


def _place(job: Job) -> tuple[int, int]:
    return job.array_id or job.id, -1 if job.array_task is None else job.array_task


def _rank(job: Job) -> tuple[bool, int]:
    return not job.hold, job.priority - job.spec.nice


def _nodes_or_reason(job: Job) -> str:
    has_failed = job.phase is Phase.FINISHED and job.outcome in _SHOW_REASON
    return f"({job.reason})" if job.phase is Phase.PENDING or has_failed else job.node_list
