"""Which runs a request of sacct means. Live runs and the plugin's are judged alike."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from operator import attrgetter

from msgspec.structs import replace

from spur.conf import hostlist, task_ranges
from spur.host.history import SEVERAL_TASKS, HistoryQuery, RunRecord, serial_of
from spur.host.limits import check_size
from spur.host.readings import MAX_WANTED, JobChange, ReadHistory
from spur.host.specs import JobRef

Test = Callable[[RunRecord], object]

_MOST_REFS_TO_ONE = 256
_WIDEST_GAP = 100
"""Between named tasks that are fetched together."""
_FIELDS_OF_LISTS = {
    "uids": "uid",
    "gids": "gid",
    "names": "name",
    "accounts": "account",
    "qos": "qos",
    "wckeys": "wckey",
}
_FIELDS_OF_RANGES = {
    "node_counts": "nodes",
    "cpu_counts": "cpus",
    "time_limits_min": "time_limit_min",
}


class NamedJobs:
    """Raises Refusal if one job is named in so many ways that telling its runs would take long."""

    def __init__(self, refs: Iterable[JobRef]) -> None:
        self._by_id: defaultdict[int, list[JobRef]] = defaultdict(list)
        self._by_task: defaultdict[int, dict[int, list[JobRef]]] = defaultdict(dict)
        for ref in dict.fromkeys(refs):
            if ref.tasks.isdecimal():
                alike = self._by_task[ref.id].setdefault(int(ref.tasks), [])
            else:
                alike = self._by_id[ref.sluid or ref.id]
            alike.append(ref)
            check_size("the list of one job's steps and ranges", len(alike), _MOST_REFS_TO_ONE)
        self._ranges = cache(lambda tasks: list(task_ranges.ranges(tasks)))

    def refs_to(self, run: RunRecord | JobChange) -> list[JobRef]:
        ids = {run.sluid, run.job_id, run.array_id, run.leader_id}
        refs = [ref for each in ids for ref in self._by_id.get(each, ()) if self._names(ref, run)]
        if not (by_task := self._by_task.get(run.array_id)):
            return refs
        if run.array_task is not None:
            return refs + by_task.get(run.array_task, [])
        ranges = self._ranges(run.array_tasks)
        tasks = [task for task in by_task if task_ranges.has(ranges, task)]
        return refs + [ref for task in tasks for ref in by_task[task]]

    def _names(self, ref: JobRef, run: RunRecord | JobChange) -> bool:
        if ref.component is not None:
            return (run.leader_id or run.job_id, run.job_id) == (ref.id, ref.id + ref.component)
        if not ref.tasks:
            return True
        if run.array_id != ref.id:
            return False
        if run.array_task is not None:
            return task_ranges.has(self._ranges(ref.tasks), run.array_task)
        return bool(task_ranges.common(run.array_tasks, ref.tasks))


class Selection:
    """Raises Refusal or ValueError if the request's lists are too much."""

    def __init__(self, request: ReadHistory, now: float) -> None:
        self._request, self._named = request, NamedJobs(request.jobs)
        self._since = now if request.since is None else request.since
        self._until = math.floor(now if request.until is None else request.until) + 1
        """The first moment after the window. Users see whole seconds."""
        self._tests = [*self._tests_of_fields(), self._is_in_window]
        if request.jobs:
            self._tests.append(self._named.refs_to)

    @property
    def query(self) -> HistoryQuery:
        request = self._request
        whole = [ref for ref in request.jobs if not (ref.tasks or ref.sluid)]
        return HistoryQuery(
            request.after,
            self._since,
            self._until,
            request.uids,
            request.names,
            job_ids=tuple({ref.id + (ref.component or 0) for ref in whole}),
            head_ids=tuple({ref.id for ref in whole if ref.component is None}),
            spans=_spans(request.jobs),
            serials=tuple({serial_of(ref.sluid) for ref in request.jobs if ref.sluid}),
        )

    def matches(self, run: RunRecord) -> bool:
        return all(test(run) for test in self._tests)

    def narrowed(self, run: RunRecord) -> RunRecord:
        """With only those of its tasks that are named."""
        refs = self._named.refs_to(run) if run.array_tasks else ()
        if not refs or not all(ref.tasks for ref in refs):
            return run
        singles = sorted({int(ref.tasks) for ref in refs if ref.tasks.isdecimal()})
        parts = [
            task_ranges.common(run.array_tasks, ref.tasks)
            for ref in refs
            if not ref.tasks.isdecimal()
        ]
        named = ",".join(filter(None, (hostlist.compress_numbers(singles), *parts)))
        if (tasks := task_ranges.parse(named)).isdecimal():
            return replace(run, array_task=int(tasks), array_tasks="")
        return replace(run, array_tasks=tasks)

    def named_steps(self, run: RunRecord) -> set[int | None]:
        """Empty if the whole run is wanted."""
        ids = {ref.step_id for ref in self._named.refs_to(run)}
        return set() if None in ids else ids

    def _tests_of_fields(self) -> Iterable[Test]:
        def among(wanted: set[object], value_of: Callable[[RunRecord], object]) -> Test:
            return lambda run: value_of(run) in wanted

        def within(least: int, most: int, value_of: Callable[[RunRecord], int]) -> Test:
            return lambda run: least <= value_of(run) <= most

        request = self._request
        for name, field in _FIELDS_OF_LISTS.items():
            if wanted := getattr(request, name):
                yield among(set(wanted), attrgetter(field))
        for name, field in _FIELDS_OF_RANGES.items():
            if bounds := getattr(request, name):
                yield within(bounds[0], bounds[1], attrgetter(field))
        if partitions := set(request.partitions):
            yield lambda run: not partitions.isdisjoint(run.partition.split(","))
        if features := set(request.features):
            yield lambda run: features <= set(run.constraint.translate(_OPERATORS).split())
        if hosts := set(hostlist.expand(request.nodes)):
            has_any = lru_cache(1024)(lambda names: not hosts.isdisjoint(hostlist.expand(names)))
            yield lambda run: has_any(run.node_list)

    def _is_in_window(self, run: RunRecord) -> bool:
        if states := self._request.states:
            return any(self._was(run, state) for state in states)
        begin = run.submitted_at if self._request.jobs else run.eligible_at
        return self._overlaps(begin, run.ended_at)

    def _was(self, run: RunRecord, state: str) -> bool:
        if state == "PENDING":
            return self._overlaps(run.eligible_at, run.started_at or run.ended_at)
        if state == "RUNNING" or state == run.state == "SUSPENDED":
            return self._overlaps(run.started_at, run.ended_at)
        return state == run.state and self._overlaps(run.ended_at, run.ended_at)

    def _overlaps(self, begin: float, end: float) -> bool:
        return 0 < begin < self._until and (not end or end >= self._since)


_OPERATORS = str.maketrans(dict.fromkeys("&|,*[]()", " "))


def _spans(refs: Iterable[JobRef]) -> tuple[tuple[int, int, int], ...]:
    """They cover the named tasks, and the records that stand for several."""
    wanted = {(ref.id, each[0], each[-1]) for ref in refs for each in task_ranges.ranges(ref.tasks)}
    wanted |= {(head, SEVERAL_TASKS, SEVERAL_TASKS) for head, _, _ in wanted}
    spans: list[tuple[int, int, int]] = []
    for head, first, last in sorted(wanted):
        if spans and spans[-1][0] == head and first <= spans[-1][2] + _WIDEST_GAP:
            _, first, end = spans.pop()
            last = max(last, end)
        spans.append((head, first, last))
    check_size("the list of ranges of tasks", len(spans), 2 * MAX_WANTED)
    return tuple(spans)
