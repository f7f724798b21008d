"""Which jobs belong to an array, or wait for one another. All of it follows from the rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice

from sortedcontainers import SortedList

from spur.host.core.state import State
from spur.host.records import Job, Outcome, Phase

Name = tuple[int, str]
"""A user's id, and a job's name."""


class Tally:
    """The rows of one array, by their ids."""

    def __init__(self) -> None:
        self.rows: dict[int, None] = {}
        self.unfinished: dict[int, None] = {}
        self.of_several: dict[int, None] = {}
        self.of_task: dict[int, int] = {}
        self.throttled: dict[int, None] = {}
        self.pending = self.failed = 0

    @property
    def started(self) -> int:
        """And not yet finished."""
        return len(self.unfinished) - self.pending

    def change(self, old: Job | None, new: Job | None) -> None:
        for job, sign in ((old, -1), (new, 1)):
            if job and job.phase is Phase.PENDING:
                self.pending += sign
            elif job and job.phase is Phase.FINISHED and job.outcome is not Outcome.COMPLETED:
                self.failed += sign
        if new:
            self.rows[new.id] = None
            _keep_if(self.unfinished, new.id, new.phase is not Phase.FINISHED)
            _keep_if(self.of_several, new.id, new.array_task is None)
            if new.array_task is not None:
                self.of_task[new.array_task] = new.id
        elif old:
            del self.rows[old.id]
            self.of_several.pop(old.id, None)
            self.of_task.pop(-1 if old.array_task is None else old.array_task, None)
        if old:
            self.throttled.pop(old.id, None)


class Relatives:
    def __init__(self, state: State, unsettle: Callable[[Iterable[int]], None]) -> None:
        self._state, self._unsettle = state, unsettle
        self.arrays: dict[int, Tally] = {}
        self._waiting: dict[int, dict[int | None, dict[int, None]]] = {}
        """By the id and the task that they wait for. Each is woken once."""
        state.jobs.watch(self._follow)

    def wake_on(self, job_id: int, task: int | None, dependent: int) -> None:
        self._waiting.setdefault(job_id, {}).setdefault(task, {})[dependent] = None

    def is_throttled(self, job: Job) -> bool:
        return bool(job.array_id) and (
            0 < self._state.arrays[job.array_id].throttle <= self.arrays[job.array_id].started
        )

    def wake_throttled(self, array_id: int) -> None:
        tally, throttle = self.arrays[array_id], self._state.arrays[array_id].throttle
        woken = list(
            islice(tally.throttled, max(0, throttle - tally.started) if throttle else None)
        )
        for job_id in woken:
            del tally.throttled[job_id]
        self._unsettle(woken)

    @cached_property
    def namesakes(self) -> "Namesakes":
        """Kept only once a job has asked to be a singleton."""
        return Namesakes(self._state, self._unsettle)

    def _follow(self, old: Job | None, new: Job | None) -> None:
        job = new or old
        assert job
        if job.array_id:
            if not (tally := self.arrays.get(job.array_id)):
                tally = self.arrays[job.array_id] = Tally()
            tally.change(old, new)
            if not tally.rows:
                del self.arrays[job.array_id]
            elif tally.throttled:
                self.wake_throttled(job.array_id)
        if self._waiting and old and new and old.phase is not new.phase:
            self._wake_dependents(old, new)

    def _wake_dependents(self, old: Job, new: Job) -> None:
        if new.id != new.array_id:
            self._wake(new.id, [None])
        if new.array_id in self._waiting:
            tally = self.arrays[new.array_id]
            tasks = list(self._waiting[new.array_id]) if new.array_tasks else [new.array_task]
            is_last = not tally.unfinished or (old.phase is not Phase.RUNNING and not tally.pending)
            self._wake(new.array_id, [*tasks, None] if is_last else tasks)

    def _wake(self, job_id: int, tasks: Iterable[int | None]) -> None:
        if by_task := self._waiting.get(job_id):
            for task in tasks:
                self._unsettle(by_task.pop(task, ()))
            if not by_task:
                del self._waiting[job_id]


class Namesakes:
    """The unfinished jobs of each user and name: those that have started, and then by id."""

    def __init__(self, state: State, unsettle: Callable[[Iterable[int]], None]) -> None:
        self._unsettle = unsettle
        self._jobs: defaultdict[Name, SortedList[tuple[bool, int]]] = defaultdict(SortedList)
        state.jobs.watch(self._follow)

    def is_first(self, job: Job) -> bool:
        return self._jobs[job.user.uid, job.spec.name][0][1] == job.id

    def _follow(self, old: Job | None, new: Job | None) -> None:
        before, now = _place_of(old), _place_of(new)
        if before == now:
            return
        if now:
            self._jobs[now[0]].add(now[1])
            self._unsettle([job_id for _, job_id in self._jobs[now[0]][:2]])
        if before:
            (jobs := self._jobs[before[0]]).remove(before[1])
            if jobs:
                self._unsettle([jobs[0][1]])
            else:
                del self._jobs[before[0]]


def _place_of(job: Job | None) -> tuple[Name, tuple[bool, int]] | None:
    if not job or job.phase is Phase.FINISHED:
        return None
    return (job.user.uid, job.spec.name), (job.phase is Phase.PENDING, job.id)


def _keep_if(ids: dict[int, None], job_id: int, belongs: bool) -> None:
    if belongs:
        ids[job_id] = None
    else:
        ids.pop(job_id, None)
