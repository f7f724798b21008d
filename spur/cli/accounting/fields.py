"""The fields of sacct and sstat."""

from collections.abc import Callable
from operator import attrgetter

from spur.cli.accounting.lines import Line, cpu_time, shown_id
from spur.cli.accounting.table import Catalogue, Field
from spur.cli.views import facts
from spur.conf.units import UNLIMITED, format_duration
from spur.host.sluid import format_sluid

Text = Callable[[Line], object]


def _any(name: str, width: int, text: Text, *, is_users_text: bool = False) -> Field:
    return Field(name, width, text, is_users_text)


def _of_run(name: str, width: int, text: Text) -> Field:
    return Field(name, width, lambda line: "" if line.step else text(line))


def _said(name: str, width: int, attribute: str) -> Field:
    return _of_run(name, width, attrgetter(f"run.{attribute}"))._replace(is_users_text=True)


def _measured(name: str, width: int, text: Text) -> Field:
    return Field(name, width, lambda line: text(line) if line.step and line.used.tasks else "")


def _moment(name: str, when: Callable[[Line], float]) -> Field:
    def text(line: Line) -> str:
        return line.reader.viewer.moment(when(line), "None" if line.own.ended_at else "Unknown")

    return Field(name, 19, text)


def _average(name: str, width: int, attribute: str) -> Field:
    total = attrgetter(f"used.{attribute}")
    return _measured(name, width, lambda line: line.reader.size(total(line) / line.used.tasks))


def _allocated(line: Line) -> str:
    if not (own := line.own).nodes:
        return ""
    return line.reader.tres(own.cpus, own.memory_mib, own.nodes, own.gres, billed=not line.step)


def _asked(line: Line) -> str:
    run = line.run
    return line.reader.tres(
        run.asked_cpus, run.asked_memory_mib, run.asked_nodes, run.asked_gres, billed=True
    )


def _time_limit(line: Line, *, raw: bool) -> object:
    minutes = line.own.time_limit_min
    if minutes == UNLIMITED:
        return "" if line.step else "UNLIMITED"
    return minutes if raw else facts.limit(minutes)


def _taken_in(line: Line, tasks: int) -> str:
    cpu, read = format_duration(int(line.cpu_s / tasks)), line.used.read_bytes // tasks
    return f"cpu={cpu},fs/disk={read},mem={line.reader.size(line.used.summed_peaks_bytes / tasks)}"


_OF_BOTH = [
    _any("AllocTRES", 10, _allocated),
    _measured("AveCPU", 10, lambda line: format_duration(int(line.cpu_s / line.used.tasks))),
    _average("AveDiskRead", 14, "read_bytes"),
    _average("AveDiskWrite", 14, "written_bytes"),
    _average("AveRSS", 10, "summed_peaks_bytes"),
    _any("JobID", -12, lambda line: shown_id(line.run, line.run.array_throttle) + line.step_suffix),
    _measured("MaxRSS", 10, lambda line: line.reader.size(line.used.peak_memory_bytes)),
    _measured("MaxRSSNode", 10, lambda line: line.used.peak_node),
    _measured("MaxRSSTask", 10, lambda line: line.used.peak_rank),
    _any("NodeList", 15, lambda line: line.own.node_list or "None assigned"),
    _any("NTasks", 8, lambda line: line.step.tasks if line.step else ""),
    _any("SLUID", -14, lambda line: format_sluid(line.run.sluid) + line.step_suffix),
    _measured("TRESUsageInAve", 14, lambda line: _taken_in(line, line.used.tasks)),
    _measured(
        "TRESUsageInMax", 14, lambda line: f"mem={line.reader.size(line.used.peak_memory_bytes)}"
    ),
    _measured("TRESUsageInMaxNode", 18, lambda line: f"mem={line.used.peak_node}"),
    _measured("TRESUsageInMaxTask", 18, lambda line: f"mem={line.used.peak_rank}"),
    _measured("TRESUsageInTot", 14, lambda line: _taken_in(line, 1)),
    _measured(
        "TRESUsageOutAve", 15, lambda line: f"fs/disk={line.used.written_bytes // line.used.tasks}"
    ),
    _measured("TRESUsageOutTot", 15, lambda line: f"fs/disk={line.used.written_bytes}"),
]

_OF_SACCT = [
    _any("Account", 10, lambda line: line.run.account, is_users_text=True),
    _said("AdminComment", 15, "admin_comment"),
    _any("AllocCPUS", 10, lambda line: line.own.cpus),
    _any("AllocNodes", 10, lambda line: line.own.nodes),
    _any("Cluster", 10, lambda line: line.reader.cluster),
    _said("Comment", 14, "comment"),
    _said("Constraints", 19, "constraint"),
    _any("CPUTime", 10, lambda line: format_duration(line.elapsed_s * line.own.cpus)),
    _any("CPUTimeRAW", 10, lambda line: line.elapsed_s * line.own.cpus),
    _any("DBIndex", 16, lambda line: line.run.serial),
    _of_run("DerivedExitCode", 15, lambda line: facts.exit_pair(line.run.steps_status)),
    _any("Elapsed", 10, lambda line: format_duration(line.elapsed_s)),
    _any("ElapsedRaw", 10, lambda line: line.elapsed_s),
    _moment("Eligible", lambda line: line.step.started_at if line.step else line.run.eligible_at),
    _moment("End", lambda line: line.ended_at),
    _of_run("Exclusive", 9, lambda line: line.run.exclusive),
    _any("ExitCode", 8, lambda line: facts.exit_pair(line.own.status)),
    _said("Extra", 14, "extra"),
    _of_run("GID", 6, lambda line: line.run.gid),
    _of_run("Group", 9, lambda line: line.reader.viewer.group_name(line.run.gid)),
    _any("JobIDRaw", -12, lambda line: f"{line.run.job_id}{line.step_suffix}"),
    _any("JobName", 10, lambda line: line.own.name, is_users_text=True),
    _any("NCPUS", 10, lambda line: line.own.cpus),
    _any("NNodes", 8, lambda line: line.own.nodes or line.run.asked_nodes),
    _any("OriginalSLUID", -14, lambda line: format_sluid(line.run.sluid) + line.step_suffix),
    _of_run("OverSubscribe", 13, lambda line: line.run.oversubscribe),
    _of_run("Partition", 10, lambda line: line.run.partition),
    _of_run("Planned", 10, lambda line: format_duration(line.planned_s)),
    _of_run("PlannedCPU", 10, lambda line: format_duration(line.planned_s * line.run.asked_cpus)),
    _of_run("PlannedCPURAW", 13, lambda line: line.planned_s * line.run.asked_cpus),
    _of_run("Priority", 10, lambda line: line.run.priority),
    _said("QOS", 10, "qos"),
    _said("QOSREQ", 10, "qos"),
    _said("Reason", 22, "reason"),
    _any("ReqCPUS", 8, lambda line: line.step.cpus if line.step else line.run.asked_cpus),
    _of_run("ReqMem", 10, lambda line: line.reader.memory(line.run.asked_memory_mib)),
    _any("ReqNodes", 8, lambda line: line.step.nodes if line.step else line.run.asked_nodes),
    _of_run("ReqTRES", 10, _asked),
    _of_run("Restarts", 8, lambda line: line.run.restarts),
    _moment("Start", lambda line: line.started_at),
    _any("State", 10, lambda line: line.state),
    _any("StdErr", 20, lambda line: line.path(line.run.stderr), is_users_text=True),
    _any("StdIn", 20, lambda line: line.path(line.run.stdin), is_users_text=True),
    _any("StdOut", 20, lambda line: line.path(line.run.stdout), is_users_text=True),
    _moment("Submit", lambda line: line.step.started_at if line.step else line.run.submitted_at),
    _said("SubmitLine", 20, "submit_line"),
    _any("Suspended", 10, lambda line: format_duration(round(line.own.suspended_s))),
    _any("SystemCPU", 10, lambda line: cpu_time(line.used.system_cpu_s)),
    _any("Timelimit", 10, lambda line: _time_limit(line, raw=False)),
    _any("TimelimitRaw", 12, lambda line: _time_limit(line, raw=True)),
    _any("TotalCPU", 10, lambda line: cpu_time(line.cpu_s)),
    _of_run("UID", 6, lambda line: line.run.uid),
    _of_run("User", 9, lambda line: line.run.user),
    _any("UserCPU", 10, lambda line: cpu_time(line.used.user_cpu_s)),
    _said("WCKey", 10, "wckey"),
    _said("WorkDir", 20, "work_dir"),
    # No job has any of these, since Spur has no option that would set them.
    *(
        _any(name, 20, lambda _: "")
        for name in ("Container", "Licenses", "McsLabel", "ReqReservation", "Reservation")
    ),
]

_UNMEASURED = """
    AveCPUFreq AvePages AveVMSize ConsumedEnergy ConsumedEnergyRaw MaxDiskRead MaxDiskReadNode
    MaxDiskReadTask MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask MaxPages MaxPagesNode
    MaxPagesTask MaxVMSize MaxVMSizeNode MaxVMSizeTask MinCPU MinCPUNode MinCPUTask TRESUsageInMin
    TRESUsageInMinNode TRESUsageInMinTask TRESUsageOutMax TRESUsageOutMaxNode TRESUsageOutMaxTask
    TRESUsageOutMin TRESUsageOutMinNode TRESUsageOutMinTask
""".split()  # noqa: SIM905
_FREQUENCIES = ("ReqCPUFreq", "ReqCPUFreqGov", "ReqCPUFreqMax", "ReqCPUFreqMin")
_UNKEPT = """
    AssocID BlockID FailedNode Flags Layout QOSRAW ReservationId SegmentSize SystemComment WCKeyID
""".split()  # noqa: SIM905

SACCT_FIELDS = Catalogue([*_OF_BOTH, *_OF_SACCT], _UNMEASURED, (*_FREQUENCIES, *_UNKEPT))
SSTAT_FIELDS = Catalogue(_OF_BOTH, _UNMEASURED, (*_FREQUENCIES, "Pids"))
