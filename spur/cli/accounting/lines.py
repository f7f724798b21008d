"""What one line of sacct or sstat is about, and the figures that its fields share."""

import math
import os
from collections import Counter
from dataclasses import dataclass

from spur.cli.options import Values
from spur.cli.session import Session
from spur.cli.views.facts import Viewer
from spur.conf import filenames, hostlist, task_ranges
from spur.conf.gres import gres_totals
from spur.conf.units import format_duration, format_mib
from spur.host.history import RunRecord, StepRecord
from spur.host.node_messages import Consumption
from spur.host.readings import JobChange
from spur.host.records import BATCH_STEP
from spur.host.sluid import format_sluid

UNITS = "KMGTP"

_ONE_UNIT_DOWN = str.maketrans("MGTP", "KMGT")


class Reader:
    """Whoever looks at the lines, with their wishes."""

    def __init__(self, session: Session, values: Values, now: float) -> None:
        self.viewer, self.now = Viewer(session, now), now
        self.cluster = session.config.cluster_name
        self.window = (0.0, math.inf)
        """Starts and ends are moved into it."""
        self.expands_patterns = "expand-patterns" in values
        self._unit, self._converts = values.get("units"), "noconvert" not in values
        self._has_chosen_tres = bool(session.config.accounted_tres)

    def size(self, size_bytes: float) -> str:
        if self._unit:
            size = size_bytes / (1024 << 10 * UNITS.index(self._unit))
            return f"{size:.{0 if size.is_integer() else 2}f}{self._unit}" if size else "0"
        if not self._converts:
            return str(int(size_bytes))
        return format_mib(math.ceil(size_bytes / 1024)).translate(_ONE_UNIT_DOWN)

    def memory(self, mib: int) -> str:
        if self._unit:
            return self.size(mib << 20)
        return format_mib(mib) if self._converts else f"{mib}M"

    def tres(self, cpus: int, memory_mib: int, nodes: int, gres: str, *, billed: bool) -> str:
        """With no AccountingStorageTRES, all generic resources are shown, by name."""
        counts, by_name = gres_totals(gres) if gres else Counter[str](), Counter[str]()
        for kind, count in counts.items():
            by_name[kind.partition(":")[0]] += count
        every_kind = "".join(f",gres/{name}={count}" for name, count in sorted(by_name.items()))
        devices = self.viewer.accounted(counts) if self._has_chosen_tres else every_kind
        memory = f",mem={self.memory(memory_mib)}" if memory_mib else ""
        return f"billing={cpus}," * billed + f"cpu={cpus}{devices}{memory},node={nodes}"


@dataclass(slots=True)
class Line:
    reader: Reader
    run: RunRecord
    step: StepRecord | None
    used: Consumption
    """A run's is that of all its steps."""

    @property
    def own(self) -> RunRecord | StepRecord:
        return self.step or self.run

    @property
    def step_suffix(self) -> str:
        if not self.step:
            return ""
        return ".batch" if self.step.id == BATCH_STEP else f".{self.step.id}"

    @property
    def state(self) -> str:
        if self.step:
            is_paused = self.run.state == "SUSPENDED" and not self.step.ended_at
            return "SUSPENDED" if is_paused else self.step.state
        by = self.run.cancelled_by
        return self.run.state if by is None else f"{self.run.state} by {by}"

    @property
    def started_at(self) -> float:
        since, until = self.reader.window
        return self.own.started_at and min(max(self.own.started_at, since), until)

    @property
    def ended_at(self) -> float:
        since, until = self.reader.window
        if not self.own.ended_at:
            return until if self.own.started_at and until < math.inf else 0
        return min(max(self.own.ended_at, since), until)

    @property
    def elapsed_s(self) -> int:
        seconds = int(self.ended_at or self.reader.now) - int(self.started_at)
        return max(0, seconds - round(self.own.suspended_s)) if self.started_at else 0

    @property
    def planned_s(self) -> int:
        run = self.run
        until = run.started_at or run.ended_at or self.reader.now
        return max(0, int(until) - int(run.eligible_at)) if run.eligible_at else 0

    @property
    def cpu_s(self) -> float:
        return self.used.user_cpu_s + self.used.system_cpu_s

    def path(self, pattern: str) -> str:
        run = self.run
        if self.step or not (pattern and self.reader.expands_patterns):
            return "" if self.step else pattern
        place = None if run.array_task is None else (run.array_id, run.array_task)
        fields = filenames.job_fields(
            run.job_id, format_sluid(run.sluid), run.name, run.user, place
        )
        if run.node_list:
            fields |= {"N": hostlist.expand(run.node_list)[0], "n": 0, "t": 0}
        return os.path.join(run.work_dir, filenames.expand(pattern, fields))


def shown_id(run: RunRecord | JobChange, throttle: int = 0) -> str:
    if run.array_tasks:
        tasks = task_ranges.shown(run.array_tasks)
        return f"{run.array_id}_[{tasks}{f'%{throttle}' if throttle else ''}]"
    if run.array_task is not None:
        return f"{run.array_id}_{run.array_task}"
    return f"{run.leader_id}+{run.job_id - run.leader_id}" if run.leader_id else str(run.job_id)


def cpu_time(seconds: float) -> str:
    """With milliseconds, if it is under an hour."""
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    if whole >= 3600 or not milliseconds:
        return format_duration(whole)
    return f"{whole // 60:02}:{whole % 60:02}.{milliseconds:03}"
