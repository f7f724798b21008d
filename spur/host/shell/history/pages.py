"""Answers sacct a page at a time, from the state and the history plugin together.

The state's rows are copied first and the plugin is asked afterwards. A row leaves the state only
once the plugin has it, so none is missed. Where both have one, the copy counts.
"""

import heapq
import itertools
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from operator import attrgetter

import trio
from msgspec.structs import replace

from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.history import (
    History,
    HistoryQuery,
    Place,
    RunRecord,
    StepRecord,
    place_of,
    serial_of,
)
from spur.host.limits import check_size
from spur.host.readings import MAX_WANTED, ReadHistory, Runs
from spur.host.records import Job, Phase
from spur.host.shell.history.records import run_record, step_record
from spur.host.shell.history.selection import Selection
from spur.host.specs import User

MAX_RUNS = 1000
MAX_LOOKED_AT = 10_000
MAX_STEPS = 5000
"""A page ends with the run that passes this."""

_RUNS_ASKED_FOR_STEPS = 100


class Pages:
    def __init__(self, history: History | None, committed: Callable[[], Awaitable[World]]) -> None:
        self._history, self._committed, self._turn = history, committed, trio.Lock()

    async def read(self, user: User, request: ReadHistory) -> Runs:
        if not self._history:
            raise Refusal(ErrorCode.DISABLED, "no plugin keeps a history")
        lists = request.jobs, request.uids, request.names
        check_size("a list of jobs, users or names", max(map(len, lists)), MAX_WANTED)
        async with self._turn:  # So that however many wait, there is only one copy.
            world = await self._committed()
            if world.only_sees_own(user):
                if request.uids and user.uid not in request.uids:
                    return Runs(time.time())
                request = replace(request, uids=(user.uid,))
            page = _Page(world, request, self._history)
            try:
                return await trio.to_thread.run_sync(page.read)
            except Refusal:
                raise
            except Exception as error:
                raise Refusal(ErrorCode.UNSPECIFIED, f"cannot read the history: {error}") from error


class _Page:
    def __init__(self, world: World, request: ReadHistory, history: History) -> None:
        """Only this runs on the loop."""
        state = world.state
        self._request, self._history, self._now = request, history, time.time()
        self._live = _live_candidates(world, request)
        self._past = list(state.past_runs.rows.values())
        self._steps = [*state.steps.rows.values(), *state.past_steps.rows.values()]
        self._arrays = dict(state.arrays.rows)
        self._throttled = {
            array.id
            for array in self._arrays.values()
            if 0 < array.throttle <= world.relatives.arrays[array.id].started
        }
        self._last_serial = serial_of(world.counters.last_sluid)

    def read(self) -> Runs:
        selection = Selection(self._request, self._now)
        with closing(self._history.find(query := selection.query)) as stored:
            runs, more_after = self._pick(selection, self._merged(query, stored))
        named = {run.sluid: ids for run in runs if (ids := selection.named_steps(run))}
        steps: list[StepRecord] = []
        for count, (run, its_steps) in enumerate(self._with_steps(runs), start=1):
            steps += [s for s in its_steps if run.sluid not in named or s.id in named[run.sluid]]
            if len(steps) >= MAX_STEPS and count < len(runs):
                runs, more_after = runs[:count], run.place
                break
        runs = list(map(selection.narrowed, runs))
        return Runs(self._now, runs, steps, list(named), more_after)

    def _pick(
        self, selection: Selection, candidates: Iterator[RunRecord]
    ) -> tuple[list[RunRecord], Place | None]:
        runs: list[RunRecord] = []
        every_run, last = self._request.every_run, None
        for looked_at, run in enumerate(candidates):
            is_full = len(runs) >= MAX_RUNS or looked_at >= MAX_LOOKED_AT
            if last and is_full and (every_run or run.job_id != last.job_id):
                return runs, last.place
            if selection.matches(last := run):
                if runs and not every_run and runs[-1].job_id == run.job_id:
                    runs.pop()
                runs.append(run)
        return runs, None

    def _merged(self, query: HistoryQuery, stored: Iterator[RunRecord]) -> Iterator[RunRecord]:
        jobs = [job for job in self._live if job.phase is not Phase.FINISHED] + self._past
        if uids := set(query.uids):
            jobs = [job for job in jobs if job.user.uid in uids]
        if names := set(query.names):
            jobs = [job for job in jobs if job.spec.name in names]
        by_place = {_place(job): job for job in jobs}
        places = sorted(place for place in by_place if place > query.after)
        copied = {job.sluid for job in jobs}
        # A task that has started since is still among the waiting ones of the copy.
        others = (
            run
            for run in stored
            if run.sluid not in copied
            and not (run.array_id in self._arrays and run.serial > self._last_serial)
        )
        ours = (self._record(by_place[place]) for place in places)
        return heapq.merge(ours, others, key=attrgetter("place"))

    def _record(self, job: Job) -> RunRecord:
        array = self._arrays.get(job.array_id)
        run = run_record(job, self._now, array.throttle if array else 0)
        is_held_back = job.phase is Phase.PENDING and job.array_id in self._throttled
        return replace(run, eligible_at=0) if is_held_back else run

    def _with_steps(self, runs: list[RunRecord]) -> Iterator[tuple[RunRecord, list[StepRecord]]]:
        rest = iter(runs if self._request.steps else ())
        while some := list(itertools.islice(rest, _RUNS_ASKED_FOR_STEPS)):
            steps: dict[int, dict[int, StepRecord]] = {run.sluid: {} for run in some}
            paused_s = {run.sluid: run.suspended_s for run in some}
            ours = (step_record(s, paused_s[s.sluid]) for s in self._steps if s.sluid in steps)
            for step in (*self._history.steps_of(some), *ours):
                steps[step.sluid][step.id] = step
            for run in some:
                yield run, sorted(steps[run.sluid].values(), key=attrgetter("id"))


def _live_candidates(world: World, request: ReadHistory) -> list[Job]:
    state, arrays = world.state, world.relatives.arrays
    if not request.jobs:
        return list(state.jobs.rows.values())
    ids = {ref.id for ref in request.jobs}
    named = [state.job_of_run(ref.sluid) for ref in request.jobs if ref.sluid]
    named += map(state.jobs.get, ids)
    tasks = [state.jobs[each] for id_ in ids & arrays.keys() for each in arrays[id_].unfinished]
    return tasks + [each for job in named if job for each in state.group_of(job)]


def _place(job: Job) -> Place:
    return place_of(
        job.id, job.sluid, job.array_id or job.leader_id, job.array_task, job.array_tasks
    )
