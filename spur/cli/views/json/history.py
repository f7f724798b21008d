"""The JSON fields of runs and steps as the history has them."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import msgspec

from spur.cli.accounting.lines import Line, Reader
from spur.cli.views.json.envelope import reply_shape
from spur.cli.views.json.jobs import EXIT_CODE
from spur.cli.views.json.model import (
    INT32,
    INT64,
    NUMBER32,
    NUMBER64,
    TEXT,
    TEXTS,
    Field,
    ListOf,
    Shape,
)
from spur.conf import hostlist
from spur.conf.gres import gres_totals
from spur.host.history import RunRecord, StepRecord
from spur.host.node_messages import Consumption
from spur.host.readings import Runs
from spur.host.sluid import format_sluid

Amount = tuple[str, int]
"""Such as `("gres/gpu", 2)`."""


class Row(msgspec.Struct, gc=False):
    line: Line
    steps: list["Row"] = []


def run_rows(reader: Reader, page: Runs) -> Iterator[Row]:
    reader.expands_patterns = True
    steps_of = defaultdict(list)
    for step in page.steps:
        steps_of[step.sluid].append(step)
    for run in page.runs:
        steps = steps_of[run.sluid]
        whole = Line(reader, run, None, sum((step.used for step in steps), Consumption()))
        yield Row(whole, [Row(Line(reader, run, step, step.used)) for step in steps])


def _amounts(cpus: int, memory_mib: int, nodes: int, gres: str) -> list[Amount]:
    devices = {f"gres/{kind}": count for kind, count in gres_totals(gres).items()} if gres else {}
    for typed in [kind for kind in devices if ":" in kind]:
        name = typed.partition(":")[0]
        devices[name] = devices.get(name, 0) + devices[typed]
    return [("cpu", cpus), ("mem", memory_mib), ("node", nodes), *devices.items()] if nodes else []


def _allocated(row: Row) -> list[Amount]:
    own: RunRecord | StepRecord = row.line.own
    return _amounts(own.cpus, own.memory_mib, own.nodes, own.gres)


def _asked(row: Row) -> list[Amount]:
    run = row.line.run
    return _amounts(run.asked_cpus, run.asked_memory_mib, run.asked_nodes, run.asked_gres)


def _measured(amounts: Callable[[Line], dict[str, int]]) -> Callable[[Row], list[Amount]]:
    return lambda row: list(amounts(row.line).items()) if row.line.used.tasks else []


def _taken_in(line: Line, tasks: int) -> dict[str, int]:
    return {
        "cpu": int(1000 * line.cpu_s) // tasks,
        "mem": line.used.summed_peaks_bytes // tasks,
        "fs/disk": line.used.read_bytes // tasks,
    }


def _cpu_time(name: str, seconds: Callable[[Line], float]) -> list[Field]:
    return [
        Field(f"time.{name}.seconds", INT64, "Of CPU time", lambda row: int(seconds(row.line))),
        Field(
            f"time.{name}.microseconds",
            INT64,
            "On top of those",
            lambda row: int(seconds(row.line) % 1 * 1e6),
        ),
    ]


def _run_state(row: Row) -> list[str]:
    state = row.line.run.state
    return ["RUNNING", state] if state in ("CONFIGURING", "COMPLETING", "STOPPED") else [state]


_RUN = "line.run"
# fmt: off
_AMOUNTS = ListOf(Shape("tres", [
    Field("type", TEXT, "Such as cpu, mem or gres", lambda amount: amount[0].partition("/")[0]),
    Field("name", TEXT, "Such as gpu", lambda amount: amount[0].partition("/")[2]),
    Field("count", INT64, "How much", lambda amount: amount[1]),
]))
_OF_BOTH = [
    Field("exit_code", EXIT_CODE, "How it ended", "line.own.status"),
    Field("time.elapsed", INT32, "Seconds that it has run", "line.elapsed_s"),
    Field("time.limit", NUMBER32, "In minutes", "line.own.time_limit_min"),
    Field("time.suspended", INT32, "Seconds paused", lambda row: round(row.line.own.suspended_s)),
    *_cpu_time("system", lambda line: line.used.system_cpu_s),
    *_cpu_time("user", lambda line: line.used.user_cpu_s),
    *_cpu_time("total", lambda line: line.cpu_s),
    Field("tres.allocated", _AMOUNTS, "What it has held, with memory in MiB", _allocated),
]
_STEP = Shape("step", [
    Field("step.id", TEXT, "Such as 7.batch", lambda r: f"{r.line.run.job_id}{r.line.step_suffix}"),
    Field("step.name", TEXT, "As given", "line.own.name"),
    Field("state", TEXTS, "Now, or as it ended", lambda row: [row.line.state]),
    Field("nodes.count", INT32, "How many", "line.own.nodes"),
    Field("nodes.range", TEXT, "As a host list", "line.own.node_list"),
    Field("nodes.list", TEXTS, "One by one", lambda row: hostlist.expand(row.line.own.node_list)),
    Field("tasks.count", INT32, "How many", "line.step.tasks"),
    Field("time.start", NUMBER64, "When it was launched", "line.started_at"),
    Field("time.end", NUMBER64, "When it ended, or 0", "line.ended_at"),
    *_OF_BOTH,
    Field("tres.requested.max", _AMOUNTS, "The most bytes that any task had resident",
          _measured(lambda line: {"mem": line.used.peak_memory_bytes})),
    Field("tres.requested.average", _AMOUNTS, "The total, divided by the tasks",
          _measured(lambda line: _taken_in(line, line.used.tasks))),
    Field("tres.requested.total", _AMOUNTS, "CPU milliseconds, peak bytes resident and bytes read",
          _measured(lambda line: _taken_in(line, 1))),
    Field("tres.consumed.average", _AMOUNTS, "The total, divided by the tasks",
          _measured(lambda line: {"fs/disk": line.used.written_bytes // line.used.tasks})),
    Field("tres.consumed.total", _AMOUNTS, "Bytes written",
          _measured(lambda line: {"fs/disk": line.used.written_bytes})),
])
_WCKEY = Shape("wckey_tag_struct", [
    Field("wckey", TEXT, "As given", str),
    Field("flags", TEXTS, "Always empty", lambda _: ()),
])
_JOB = Shape("job", [
    Field("job_id", INT32, "The job", f"{_RUN}.job_id"),
    Field("name", TEXT, "As given", f"{_RUN}.name"),
    Field("account", TEXT, "As given", f"{_RUN}.account"),
    Field("allocation_nodes", INT32, "How many it has held", f"{_RUN}.nodes"),
    Field("array.job_id", INT32, "Its array, or 0", f"{_RUN}.array_id"),
    Field("array.limits.max.running.tasks", INT32, "At once, or 0", f"{_RUN}.array_throttle"),
    Field("array.task_id", NUMBER32, "Its index", f"{_RUN}.array_task"),
    Field("array.task", TEXT, "The tasks that share this record", f"{_RUN}.array_tasks"),
    Field("cluster", TEXT, "ClusterName", "line.reader.cluster"),
    Field("comment.administrator", TEXT, "An operator's note", f"{_RUN}.admin_comment"),
    Field("comment.job", TEXT, "Its owner's note", f"{_RUN}.comment"),
    Field("constraints", TEXT, "What its nodes had to have", f"{_RUN}.constraint"),
    Field("derived_exit_code", EXIT_CODE, "The worst of its steps", f"{_RUN}.steps_status"),
    Field("extra", TEXT, "Text for the site's hooks", f"{_RUN}.extra"),
    Field("group", TEXT, "Its owner's", lambda r: r.line.reader.viewer.group_name(r.line.run.gid)),
    Field("het.job_id", INT32, "Its leader, or 0", f"{_RUN}.leader_id"),
    Field("het.job_offset", NUMBER32, "Its place after the leader",
          lambda r: r.line.run.job_id - r.line.run.leader_id if r.line.run.leader_id else None),
    Field("nodes", TEXT, "Where it ran", lambda row: row.line.run.node_list or "None assigned"),
    Field("partition", TEXT, "Where it ran or waited", f"{_RUN}.partition"),
    Field("priority", NUMBER32, "Its last", f"{_RUN}.priority"),
    Field("qos", TEXT, "As given", f"{_RUN}.qos"),
    Field("required.CPUs", INT32, "How many it needed", f"{_RUN}.asked_cpus"),
    Field("restart_cnt", INT32, "Runs before this one", f"{_RUN}.restarts"),
    Field("sluid", TEXT, "Names this run", lambda row: format_sluid(row.line.run.sluid), since=45),
    Field("state.current", TEXTS, "Now, or as it ended", _run_state),
    Field("state.reason", TEXT, "Why", f"{_RUN}.reason"),
    Field("stdin", TEXT, "A file pattern", f"{_RUN}.stdin"),
    Field("stdout", TEXT, "A file pattern", f"{_RUN}.stdout"),
    Field("stderr", TEXT, "A file pattern", f"{_RUN}.stderr"),
    Field("stdin_expanded", TEXT, "The file itself", lambda r: r.line.path(r.line.run.stdin)),
    Field("stdout_expanded", TEXT, "The file itself", lambda r: r.line.path(r.line.run.stdout)),
    Field("stderr_expanded", TEXT, "The file itself", lambda r: r.line.path(r.line.run.stderr)),
    Field("steps", ListOf(_STEP), "A record for each", "steps"),
    Field("submit_line", TEXT, "The command that made it", f"{_RUN}.submit_line"),
    Field("time.submission", INT64, "Unix seconds", lambda row: int(row.line.run.submitted_at)),
    Field("time.eligible", INT64, "Unix seconds", lambda row: int(row.line.run.eligible_at)),
    Field("time.start", INT64, "Unix seconds, or 0", lambda row: int(row.line.started_at)),
    Field("time.end", INT64, "Unix seconds, or 0", lambda row: int(row.line.ended_at)),
    Field("time.planned", NUMBER64, "Seconds that it waited", "line.planned_s"),
    *_OF_BOTH,
    Field("tres.requested", _AMOUNTS, "What it needed, with memory in MiB", _asked),
    Field("user", TEXT, "Its owner", f"{_RUN}.user"),
    Field("wckey", _WCKEY, "Its workload key", f"{_RUN}.wckey"),
    Field("working_directory", TEXT, "Where it ran", f"{_RUN}.work_dir"),
])
# fmt: on

HISTORY_REPLY = reply_shape(
    "openapi_slurmdbd_jobs_resp", Field("jobs", ListOf(_JOB), "A record for each run")
)
