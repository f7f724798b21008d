"""The fields of a job in a request. Each sets the field of that meaning in `spur.host.specs`."""

from collections.abc import Callable, Mapping
from typing import Any

from spur.cli.commands import sbatch
from spur.cli.placement_options import as_tres, parse_node_range, resources
from spur.cli.session import Failure, Session
from spur.cli.users import group_name
from spur.cli.values import parse_signal
from spur.cli.views.json.jobs import MAIL_TYPES
from spur.cli.views.json.model import (
    COUNT,
    FLAG,
    NUMBER16,
    NUMBER64,
    TEXT,
    Field,
    Number,
    Shape,
    Words,
    integer,
)
from spur.conf.schema import words
from spur.conf.units import MAX_COUNT, UNLIMITED
from spur.host.limits import MAX_TEXT_LENGTH
from spur.host.specs import WarningSignal

Changes = dict[str, Any]

_LAST_MOMENT = 1 << 36
_SIZE = integer(0, MAX_COUNT)
_FLAGS: dict[str, Changes] = {
    "EXTERNAL_JOB": {"is_external": True},
    "GRES_BINDING_ENFORCED": {"gres_flags": "enforce-binding"},
    "GRES_BINDING_DISABLED": {"gres_flags": "disable-binding"},
    "KILL_INVALID_DEPENDENCY": {"kill_on_invalid_dependency": True},
    "NO_KILL_INVALID_DEPENDENCY": {"kill_on_invalid_dependency": False},
    "PREFER_MINIMUM_NODE_COUNT": {"use_min_nodes": True},
    "SPREAD_JOB": {"spread": True},
}
_SHARING = {
    word: {
        "exclusive": word == "none",
        "oversubscribe": word == "oversubscribe",
        "isolation": word.upper() if word in ("user", "mcs", "topo") else "",
    }
    for word in ("none", "oversubscribe", "user", "mcs", "topo")
}
_OPEN_MODES = {"APPEND": {"append": True}, "TRUNCATE": {"append": False}}
# Without one of these, a job would run past a limit, outside its isolation, or as another job.
_INDISPENSABLE = frozenset(
    """
    batch_features burst_buffer cluster_constraint clusters container container_id container_type
    crontab distribution_plane_size end_time immediate licenses max_pids maximum_cpus mcs_label
    memory_update_delay memory_update_margin oom_kill_step reboot reservation reserve_ports rlimits
    runtime segment_size selinux_context
    """.split()  # noqa: SIM905
)


def _choices(name: str, meanings: Mapping[str, Changes], description: str) -> Field:
    def changes(chosen: list[str]) -> Changes:
        found: Changes = {}
        for word in chosen:
            for key, value in meanings[word].items():
                if found.setdefault(key, value) != value:
                    raise ValueError(f"{word} contradicts a word before it")
        return found

    return Field(name, Words(*meanings, most=16), description, changes)


def _parsed(name: str, description: str, parse: Callable[[str], Changes]) -> Field:
    """An empty text leaves it unset."""

    def changes(text: str) -> Changes:
        if len(text) > MAX_TEXT_LENGTH:
            raise ValueError(f"it is {len(text):,} long, and the limit is {MAX_TEXT_LENGTH:,}")
        try:
            return parse(text) if text else {}
        except Failure as failure:
            raise ValueError(str(failure)) from None

    return Field(name, TEXT, description, changes)


def _devices(name: str, description: str) -> Field:
    return _parsed(name, description, lambda text: {name: as_tres(list(words(text)))})


def _hosts(name: str, description: str) -> Field:
    return Field(name, Words(), description, lambda hosts: {name: ",".join(hosts)})


def _distribution(text: str) -> Changes:
    return sbatch.OPTIONS.parse([f"--distribution={text}"])[0]


def _nodes(text: str) -> Changes:
    return {
        "node_range": dict(zip(("min_nodes", "max_nodes"), parse_node_range(text), strict=True))
    }


def _mail_events(types: list[str]) -> Changes:
    return {"mail_events": tuple(event for event, name in MAIL_TYPES.items() if name in types)}


def _environment(variables: list[str]) -> Changes:
    for variable in variables:
        if variable.find("=") < 1:
            raise ValueError(f"expected NAME=VALUE, not {variable[:64]!r}")
    return {"environment": "\0".join(variables).encode()}


def _command_line(argv: list[str]) -> Changes:
    return {"command": argv[0], "arguments": tuple(map(str.encode, argv[1:]))} if argv else {}


# fmt: off
JOB_DESCRIPTION = Shape("job_desc_msg", [
    Field("script", TEXT, "It starts with `#!`. Its #SBATCH lines set what this object does not"),
    Field("environment", Words(splits=False), "The script's, each as NAME=VALUE", _environment),
    Field("argv", Words(splits=False), "The script's name, then its arguments", _command_line),
    Field("current_working_directory", TEXT, "An absolute path", "work_dir"),
    Field("name", TEXT, "What listings call the job"),
    Field("account", TEXT, "Recorded with the job"),
    Field("qos", TEXT, "Recorded with the job"),
    Field("wckey", TEXT, "Recorded with the job"),
    Field("comment", TEXT, "A note, recorded with the job"),
    Field("extra", TEXT, "Text for the site's hooks"),
    Field("user_id", TEXT, "The caller's own. X-SLURM-USER-NAME acts for another user"),
    Field("group_id", TEXT, "The caller's own"),
    _choices("flags", _FLAGS, "EXTERNAL_JOB only holds resources, and has no script"),

    Field("partition", TEXT, "One name, or several with commas between them"),
    Field("time_limit", Number(32, may_be_infinite=True), "In minutes; 0 is no limit",
          lambda minutes: {"time_limit_min": minutes or UNLIMITED}),
    Field("begin_time", Number(64, _LAST_MOMENT), "Start no sooner, in Unix seconds", "begin_at"),
    Field("deadline", integer(0, _LAST_MOMENT, bits=64), "Drop the job if it cannot end by then",
          "finish_by"),
    Field("array", TEXT, "Run once for each task, as in 0-99:2%10"),
    Field("dependency", TEXT, "Wait for other jobs, as in afterok:7:8"),
    Field("hold", FLAG, "Wait to be released; false releases"),
    Field("priority", Number(32, UNLIMITED - 1), "For operators; 0 holds the job"),
    Field("nice", integer(-MAX_COUNT, MAX_COUNT), "Let other jobs go first"),
    Field("requeue", FLAG, "Whether the job may be run again"),

    _parsed("nodes", "How many, as in 2 or 2-4", _nodes),
    Field("minimum_nodes", COUNT, "The least number of nodes", "min_nodes"),
    Field("maximum_nodes", COUNT, "The greatest number of nodes", "max_nodes"),
    Field("tasks", COUNT, "How many tasks"),
    Field("tasks_per_node", COUNT, "Tasks on each node"),
    Field("tasks_per_socket", COUNT, "Tasks on each socket, at most"),
    Field("tasks_per_core", COUNT, "Tasks on each core, at most"),
    Field("ntasks_per_tres", COUNT, "Tasks for each GPU", "tasks_per_gpu"),
    Field("cpus_per_task", COUNT, "CPUs for each task"),
    Field("minimum_cpus", COUNT, "CPUs over all nodes, at least", "min_cpus"),
    Field("minimum_cpus_per_node", COUNT, "CPUs on each node, at least", "min_cpus_per_node"),
    Field("sockets_per_node", COUNT, "Use only nodes with at least so many"),
    Field("cores_per_socket", COUNT, "Use only nodes with at least so many", since=45),
    Field("threads_per_core", COUNT, "Use so many threads of each core"),
    Field("core_specification", _SIZE, "Take whole nodes, less so many cores", "spare_cores"),
    Field("thread_specification", _SIZE, "Take whole nodes, less so many threads", "spare_threads"),
    Field("memory_per_node", NUMBER64, "In MiB; 0 is all of it", "memory_per_node_mib"),
    Field("memory_per_cpu", NUMBER64, "In MiB", "memory_per_cpu_mib"),
    Field("temporary_disk_per_node", _SIZE, "MiB of TmpDisk, at least", "tmp_disk_mib"),
    _devices("tres_per_job", "Devices for the whole job, as in gres/gpu:4"),
    _devices("tres_per_node", "Devices on each node, as in gres/gpu:a100:2"),
    _devices("tres_per_socket", "Devices on each of `sockets_per_node`"),
    _parsed("tres_per_task", "As in cpu=4,gres/gpu=1", lambda text: {"tres_per_task": text}),
    _devices("cpus_per_tres", "CPUs for each device, as in gres/gpu:8"),
    _devices("memory_per_tres", "MiB for each device, as in gres/gpu:4096"),
    Field("tres_bind", TEXT, "Give each task its own devices, as in gres/gpu:closest"),
    Field("network", TEXT, "Ask the switch plugin for a fabric setup"),
    _hosts("required_nodes", "Use these nodes"),
    _hosts("excluded_nodes", "Keep off these nodes"),
    Field("constraints", TEXT, "Use only nodes with these features", "constraint"),
    Field("prefer", TEXT, "Use nodes with these features if they are free"),
    Field("contiguous", FLAG, "Use nodes that follow one another"),
    Field("overcommit", FLAG, "Let tasks share CPUs"),
    _choices("shared", _SHARING, "With whom to share nodes; `none` takes them whole"),
    _parsed("distribution", "block, cyclic, plane=N or arbitrary", _distribution),

    Field("standard_input", TEXT, "A file pattern, in which %j is the job id", "stdin"),
    Field("standard_output", TEXT, "A file pattern", "stdout"),
    Field("standard_error", TEXT, "A file pattern, if not with the output", "stderr"),
    _choices("open_mode", _OPEN_MODES, "What becomes of output files that exist"),
    Field("mail_type", Words(*MAIL_TYPES.values(), most=16), "When to send mail", _mail_events),
    Field("mail_user", TEXT, "Where to send it, if not to the job's owner"),
    _parsed("kill_warning_signal", "Warn of the time limit with this signal",
            lambda text: {"warning_signal": parse_signal(text)}),
    Field("kill_warning_delay", NUMBER16, "So many seconds ahead; 60 by default", "warning_lead_s"),
    _choices("kill_warning_flags", {"BATCH_JOB": {"warning_batch_only": True}},
             "Warn only the script, and not the steps"),
], refuses=_INDISPENSABLE.__contains__)
# fmt: on


def settled(session: Session, described: Changes) -> Changes:
    """With what depends on several fields, or on the caller, worked out."""
    changes, user = dict(described), session.user
    if changes.pop("user_id", "") not in ("", user.name, str(user.uid)):
        raise Failure("user_id is not the caller's: name another user in X-SLURM-USER-NAME")
    if (group := changes.pop("group_id", "")) and group not in (
        str(user.gid),
        group_name(user.gid),
    ):
        raise Failure("group_id is not the caller's own group")
    for name, count in changes.pop("node_range", {}).items():
        if changes.setdefault(name, count) != count:
            raise Failure("`nodes` contradicts minimum_nodes or maximum_nodes")
    if changes.get("priority") == 0:
        del changes["priority"]
        changes["hold"] = True
    if text := changes.get("tres_per_task"):
        values = {"tres-per-task": text, "cpus-per-task": changes.get("cpus_per_task")}
        asked = resources(session, values)
        changes["tres_per_task"] = asked.tres_per_task
        changes |= {"cpus_per_task": asked.cpus_per_task} if asked.cpus_per_task else {}
    lead_s, batch_only = changes.pop("warning_lead_s", 0), changes.pop("warning_batch_only", False)
    if number := changes.pop("warning_signal", 0):
        changes["warning"] = WarningSignal(number, lead_s or 60, batch_only)
    elif lead_s or batch_only:
        raise Failure("kill_warning_delay and kill_warning_flags need kill_warning_signal")
    return changes
