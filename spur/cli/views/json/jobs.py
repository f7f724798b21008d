"""The JSON fields of jobs and running steps."""

import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import UNSET

from spur.cli.session import Session
from spur.cli.views import facts
from spur.cli.views.facts import Viewer
from spur.cli.views.json.envelope import LAST_UPDATE, reply_shape
from spur.cli.views.json.model import (
    FLAG,
    INT32,
    INT64,
    NUMBER16,
    NUMBER32,
    NUMBER64,
    TEXT,
    TEXTS,
    Common,
    Field,
    ListOf,
    Shape,
)
from spur.conf.model import NodeConfig
from spur.conf.units import UNLIMITED
from spur.host.calls import Listing
from spur.host.placement import Share
from spur.host.records import Job, Phase, Step
from spur.host.sluid import format_sluid
from spur.host.specs import MAIL_EVENTS

MAIL_TYPES = {event: event for event in MAIL_EVENTS} | {
    "TIME_LIMIT": "TIME=100%",
    **{f"TIME_LIMIT_{percent}": f"TIME={percent}%" for percent in (90, 80, 50)},
    "INVALID_DEPEND": "INVALID_DEPENDENCY",
}
"""By sbatch's name."""


class JobRow(msgspec.Struct, gc=False):
    job: Job
    viewer: Viewer
    cluster: str
    nodes: Mapping[str, NodeConfig] | None
    select_modes: Sequence[str]


class StepRow(msgspec.Struct, gc=False):
    step: Step
    job: Job
    cluster: str


class _ShareRow(msgspec.Struct, gc=False):
    index: int
    share: Share
    node: NodeConfig | None


def job_rows(
    session: Session, listing: Listing, jobs: Iterable[Job], nodes: Mapping[str, NodeConfig] | None
) -> Iterator[JobRow]:
    """With the jobs' `nodes`, they also say which cores each has."""
    viewer, modes = Viewer(session, listing.now), session.config.select_parameters
    return (JobRow(job, viewer, listing.cluster, nodes, modes) for job in jobs)


def _of_job(function: Callable[[Job], Any]) -> Callable[[JobRow], Any]:
    return lambda row: function(row.job)


def _signal_name(status: int) -> str:
    number = status & 127
    return signal.Signals(number).name.removeprefix("SIG") if 0 < number < 32 else ""


def _job_state(job: Job) -> list[str]:
    if job.phase is Phase.CONFIGURING:
        return ["RUNNING", "CONFIGURING"]
    if job.phase is Phase.COMPLETING and job.outcome:
        return ["PENDING" if job.will_requeue else job.outcome.name, "COMPLETING"]
    base = {"STOPPED": "RUNNING", "SPECIAL_EXIT": "PENDING"}.get(state := job.state)
    return [base, state] if base else [state]


def _flags(row: JobRow) -> list[str]:
    spec = row.job.spec
    flags = {
        "EXTERNAL_JOB": spec.resources.is_external,
        "HETEROGENEOUS_JOB": row.job.group,
        "KILL_INVALID_DEPENDENCY": spec.kill_on_invalid_dependency,
        "NO_KILL_INVALID_DEPENDENCY": spec.kill_on_invalid_dependency is False,
        "PREFER_MINIMUM_NODE_COUNT": spec.resources.use_min_nodes,
        "SPREAD_JOB": spec.resources.spread,
    }
    return [name for name, is_set in flags.items() if is_set]


def _shared(row: JobRow) -> list[str]:
    asked = row.job.spec.resources
    word = "none" if asked.exclusive else "oversubscribe" if asked.oversubscribe else ""
    return [word or asked.isolation.lower()] if word or asked.isolation else []


def _core_grid(row: _ShareRow) -> tuple[tuple[int, int, int], ...]:
    """For each socket: its index, its number of cores, and the set of those held."""
    if not (node := row.node):
        return ()
    width, held = node.cores_per_socket, row.share.core_set
    return tuple((n, width, (held >> n * width) % (1 << width)) for n in range(node.sockets))


def _shares(row: JobRow) -> list[_ShareRow]:
    nodes = row.nodes or {}
    return [_ShareRow(n, each, nodes.get(each.node)) for n, each in enumerate(row.job.allocation)]


EXIT_CODE = Common(
    Shape(
        "process_exit_code_verbose",
        [
            Field(
                "status",
                TEXTS,
                "SUCCESS, ERROR or SIGNALED",
                lambda status: ["SIGNALED" if status & 127 else "ERROR" if status else "SUCCESS"],
            ),
            Field("return_code", NUMBER32, "If it exited", lambda s: None if s & 127 else s >> 8),
            Field("signal.id", NUMBER16, "If it was killed", lambda status: status & 127 or None),
            Field("signal.name", TEXT, "Such as TERM", _signal_name),
        ],
    )
)
_CORE = Shape(
    "job_res_core",
    [
        Field("index", INT32, "On its socket", lambda core: core[0]),
        Field(
            "status",
            TEXTS,
            "ALLOCATED if the job has it",
            lambda core: ["ALLOCATED" if core[1] else "UNALLOCATED"],
        ),
    ],
)
_SOCKET = Shape(
    "job_res_socket",
    [
        Field("index", INT32, "On its node", lambda socket: socket[0]),
        Field(
            "cores",
            ListOf(_CORE),
            "All of the socket's",
            lambda socket: [(n, socket[2] >> n & 1) for n in range(socket[1])],
        ),
    ],
)
_SHARE = Shape(
    "job_res_node",
    [
        Field("index", INT32, "Among the job's nodes", "index"),
        Field("name", TEXT, "The node", "share.node"),
        Field("cpus.count", INT32, "How many the job has here", "share.cpus"),
        Field("memory.allocated", INT64, "In MiB", "share.memory_mib"),
        Field("sockets", ListOf(Common(_SOCKET)), "Which cores the job has here", _core_grid),
    ],
)
_RESOURCES = Shape(
    "job_res",
    [
        Field("select_type", TEXTS, "SelectTypeParameters", "select_modes"),
        Field("nodes.count", INT32, "How many it has", _of_job(facts.node_count)),
        Field("nodes.list", TEXT, "As a host list", "job.node_list"),
        Field("nodes.whole", FLAG, "It has them to itself", "job.demand.exclusive"),
        Field("nodes.allocation", ListOf(_SHARE), "What it has on each", _shares),
        Field("cpus", INT32, "Over all nodes", _of_job(facts.cpu_count)),
        Field("threads_per_core", NUMBER16, "As asked", "job.spec.resources.threads_per_core"),
    ],
)
_RUN_ID = Shape(
    "slurm_step_id",
    [
        Field("sluid", TEXT, "Names this run of the job", lambda job: format_sluid(job.sluid)),
        Field("job_id", NUMBER32, "The job", "id"),
        Field("step_id", TEXT, "Always `entire`", lambda _: "entire"),
    ],
)

_STATE_FIELDS = [
    Field("job_id", INT32, "The job", "job.id"),
    Field("job_state", TEXTS, "The base state, then flags", _of_job(_job_state)),
    Field("array_job_id", NUMBER32, "Its array, or 0", "job.array_id"),
    Field("array_task_id", NUMBER32, "Its index in the array", "job.array_task"),
    Field(
        "array_task_string",
        TEXT,
        "The waiting tasks of an array that this record stands for",
        lambda row: facts.shown_tasks(row.job) if row.job.array_tasks else "",
    ),
    Field("het_job_id", NUMBER32, "Its leader, or 0", lambda r: (r.job.group or (0,))[0]),
    Field("het_job_offset", NUMBER32, "Its place after the leader", "job.group_offset"),
]
_ASKED = "job.spec.resources"
# fmt: off
_JOB = Shape("job_info", [
    *_STATE_FIELDS,
    Field("account", TEXT, "As given", "job.spec.account"),
    Field("admin_comment", TEXT, "An operator's note", "job.spec.admin_comment"),
    Field("allocating_node", TEXT, "The host that it was submitted on", "job.spec.submit_host"),
    Field("array_max_tasks", NUMBER32, "How many tasks may run at once", "job.array_throttle"),
    Field("batch_flag", FLAG, "It runs a script", "job.is_batch"),
    Field("batch_host", TEXT, "Its first node", "job.batch_host"),
    Field("cluster", TEXT, "ClusterName", "cluster"),
    Field("command", TEXT, "The file of its script", "job.spec.command"),
    Field("comment", TEXT, "Its owner's note", "job.spec.comment"),
    Field("contiguous", FLAG, "Its nodes must follow one another", f"{_ASKED}.contiguous"),
    Field("cores_per_socket", NUMBER16, "At least", f"{_ASKED}.cores_per_socket"),
    Field("cpus", NUMBER32, "Held, or else needed", _of_job(facts.cpu_count)),
    Field("cpus_per_task", NUMBER16, "In force", "job.demand.cpus_per_task"),
    Field("cpus_per_tres", TEXT, "CPUs for each device", f"{_ASKED}.cpus_per_tres"),
    Field("current_working_directory", TEXT, "Where it runs", "job.spec.work_dir"),
    Field("deadline", NUMBER64, "When it must have ended, or 0", "job.spec.finish_by"),
    Field("dependency", TEXT, "What it still waits for", _of_job(facts.dependency)),
    Field("derived_exit_code", EXIT_CODE, "The worst of its steps", "job.steps_status"),
    Field("eligible_time", NUMBER64, "From when it may start", lambda r: int(r.job.eligible_at)),
    Field("end_time", NUMBER64, "When it ended or has to end", "job.end_time"),
    Field("excluded_nodes", TEXT, "Nodes that it keeps off", f"{_ASKED}.excluded_nodes"),
    Field("exit_code", EXIT_CODE, "Of its script", "job.status"),
    Field("extra", TEXT, "Text for the site's hooks", "job.spec.extra"),
    Field("features", TEXT, "What its nodes must have", f"{_ASKED}.constraint"),
    Field("flags", TEXTS, "Such as EXTERNAL_JOB", _flags),
    Field("gres_detail", TEXTS, "Its devices, node by node",
          lambda row: [share.gres for share in row.job.allocation if share.gres]),
    Field("group_id", INT32, "Its owner's group", "job.user.gid"),
    Field("group_name", TEXT, "That group's name", lambda r: r.viewer.group_name(r.job.user.gid)),
    Field("het_job_id_set", TEXT, "The ids of all components", "job.group_range"),
    Field("hold", FLAG, "It waits to be released", lambda row: bool(row.job.hold)),
    Field("job_resources", _RESOURCES, "What it has been given",
          lambda row: row if row.nodes and row.job.allocation else UNSET),
    Field("mail_type", TEXTS, "When mail is sent",
          lambda row: [MAIL_TYPES[event] for event in row.job.spec.mail_events]),
    Field("mail_user", TEXT, "To whom", lambda row: row.job.spec.mail_user or row.job.user.name),
    Field("max_nodes", NUMBER32, "As asked, or 0", lambda r: r.job.spec.resources.max_nodes or 0),
    Field("memory_per_cpu", NUMBER64, "In MiB", lambda r: r.job.demand.memory_per_cpu_mib or None),
    Field("memory_per_node", NUMBER64, "In MiB",
          lambda r: None if r.job.demand.memory_per_cpu_mib else r.job.demand.memory_per_node_mib),
    Field("memory_per_tres", TEXT, "MiB for each device", f"{_ASKED}.memory_per_tres"),
    Field("minimum_cpus_per_node", NUMBER16, "In force", "job.demand.min_cpus_per_node"),
    Field("name", TEXT, "As given", "job.spec.name"),
    Field("network", TEXT, "What it asks of the switch plugin", "job.spec.network"),
    Field("nice", INT32, "How far it lets others go first", "job.spec.nice"),
    Field("node_count", NUMBER32, "Held, or else needed", _of_job(facts.node_count)),
    Field("nodes", TEXT, "Those that it has been given", "job.node_list"),
    Field("partition", TEXT, "Where it runs, or all where it may", "job.partition"),
    Field("prefer", TEXT, "Features that it would like", f"{_ASKED}.prefer"),
    Field("priority", NUMBER32, "Zero while it is held", _of_job(facts.priority)),
    Field("qos", TEXT, "As given", "job.spec.qos"),
    Field("requeue", FLAG, "It may be run again", "job.requeueable"),
    Field("required_nodes", TEXT, "Nodes that it must have", f"{_ASKED}.required_nodes"),
    Field("restart_cnt", INT32, "How often it has been requeued", "job.restarts"),
    Field("scheduled_nodes", TEXT, "Where it is expected to start", "job.expected_nodes"),
    Field("shared", TEXTS, "With whom it has asked to share nodes", _shared),
    Field("sockets_per_node", NUMBER16, "At least", f"{_ASKED}.sockets_per_node"),
    Field("standard_error", TEXT, "A file pattern; empty for the output", "job.spec.script.stderr"),
    Field("standard_input", TEXT, "A file pattern",
          lambda row: row.job.spec.script.stdin if row.job.is_batch else ""),
    Field("standard_output", TEXT, "A file pattern",
          lambda row: row.job.spec.script.stdout if row.job.is_batch else ""),
    Field("start_time", NUMBER64, "When it started, or is expected to",
          lambda row: facts.start_time(row.job, row.viewer.now)),
    Field("state_reason", TEXT, "Why it waits or has ended", "job.reason"),
    Field("stderr_expanded", TEXT, "The file itself",
          lambda row: facts.stdio_path(row.job, row.job.spec.script.stderr)),
    Field("stdin_expanded", TEXT, "The file itself",
          lambda row: facts.stdio_path(row.job, row.job.spec.script.stdin)),
    Field("stdout_expanded", TEXT, "The file itself",
          lambda row: facts.stdio_path(row.job, row.job.spec.script.stdout)),
    Field("step_id", _RUN_ID, "This run", "job"),
    Field("submit_line", TEXT, "The command that made it", "job.spec.submit_line"),
    Field("submit_time", NUMBER64, "When it was taken", lambda row: int(row.job.submitted_at)),
    Field("suspend_time", NUMBER64, "When it was last suspended or resumed", "job.suspended_at"),
    Field("tasks", NUMBER32, "How many", _of_job(facts.task_count)),
    Field("tasks_per_node", NUMBER16, "As asked, or 0",
          lambda row: row.job.spec.resources.tasks_per_node or 0),
    Field("threads_per_core", NUMBER16, "As asked", f"{_ASKED}.threads_per_core"),
    Field("time_limit", NUMBER32, "In minutes", "job.time_limit_min"),
    Field("tres_alloc_str", TEXT, "All that it holds",
          lambda row: row.viewer.tres(row.job, allocated=True) if row.job.allocation else ""),
    Field("tres_bind", TEXT, "How devices go to tasks", f"{_ASKED}.binding"),
    Field("tres_freq", TEXT, "Clocks, as recorded", f"{_ASKED}.tres_freq"),
    Field("tres_per_job", TEXT, "Devices for the whole job", f"{_ASKED}.tres_per_job"),
    Field("tres_per_node", TEXT, "Devices on each node", f"{_ASKED}.tres_per_node"),
    Field("tres_per_socket", TEXT, "Devices on each socket", f"{_ASKED}.tres_per_socket"),
    Field("tres_per_task", TEXT, "CPUs and devices for each task", f"{_ASKED}.per_task"),
    Field("tres_req_str", TEXT, "All that it needs",
          lambda row: row.viewer.tres(row.job, allocated=False)),
    Field("user_id", INT32, "Its owner", "job.user.uid"),
    Field("user_name", TEXT, "That user's name", "job.user.name"),
    Field("wckey", TEXT, "As given", "job.spec.wckey"),
])
_STEP = Shape("step_info", [
    Field("array.job_id", INT32, "The job's array, or 0", "job.array_id"),
    Field("array.task_id", INT32, "The job's index in it", lambda row: row.job.array_task or 0),
    Field("cluster", TEXT, "ClusterName", "cluster"),
    Field("id", TEXT, "Such as 7.0", lambda row: facts.step_id(row.step, row.job)),
    Field("name", TEXT, "As given", "step.spec.name"),
    Field("nodes", TEXT, "Where it runs", "step.node_list"),
    Field("number_cpus", INT32, "Over all nodes", "step.cpus"),
    Field("number_tasks", INT32, "Over all nodes", lambda row: sum(row.step.task_counts)),
    Field("partition", TEXT, "The job's", "job.partition"),
    Field("sluid", TEXT, "The job's run", lambda row: format_sluid(row.step.sluid)),
    Field("srun_host", TEXT, "Where its srun is", "step.spec.srun_host"),
    Field("srun_pid", INT32, "That process", "step.spec.srun_pid"),
    Field("start_time", NUMBER64, "When it was launched", "step.started_at"),
    Field("state", TEXTS, "The base state, then flags",
          lambda row: ["RUNNING", "COMPLETING"] if row.step.cause else ["RUNNING"]),
    Field("time_limit", NUMBER32, "In minutes", lambda r: r.step.spec.time_limit_min or UNLIMITED),
    Field("user", TEXT, "The job's owner", "job.user.name"),
])
# fmt: on


def _jobs_reply(name: str, job: Shape) -> Shape:
    return reply_shape(name, Field("jobs", ListOf(job), "A record for each"), LAST_UPDATE)


JOBS_REPLY = _jobs_reply("openapi_job_info_resp", _JOB)
JOB_STATES_REPLY = _jobs_reply("", Shape("", _STATE_FIELDS))
"""A part of JOBS_REPLY, whose schema it goes by."""
STEPS_REPLY = reply_shape("", Field("steps", ListOf(_STEP), "A record for each"), LAST_UPDATE)
