"""Moves ended runs and steps from the state to the history plugin, in batches and in a thread.

Rows leave the state only once the plugin has them for good, so a crash or a failing plugin can
make it hear of one twice, but never miss one.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice

import trio
from msgspec.structs import replace

from spur.host.core.events import Archived
from spur.host.core.state import State
from spur.host.core.world import World
from spur.host.history import History
from spur.host.records import Changes, Job, Outcome, Phase, Step
from spur.host.shell.history.records import run_record, step_record

MAX_BATCH = 1000
LINGER_S = 0.5
"""So that many jobs share one sync. Queries see the state's rows meanwhile."""

_RETRY_S = 2
_EXPIRY_INTERVAL_S = 3600
_log = logging.getLogger(__name__)


class Archiver:
    def __init__(
        self,
        history: History,
        committed: Callable[[], Awaitable[World]],
        post: Callable[[Archived], None],
    ) -> None:
        self._history, self._committed, self._post = history, committed, post
        self._has_work, self._one_writer = trio.Event(), trio.CapacityLimiter(1)
        self._is_failing = False

    def look_at(self, state: State) -> None:
        if state.past_runs.rows or state.past_steps.rows:
            self._has_work.set()

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._expire)
            while True:
                await self._has_work.wait()
                await trio.sleep(await self._archive_some())

    async def _archive_some(self) -> float:
        """Returns how long to pause."""
        state = (await self._committed()).state
        steps = list(islice(state.past_steps.rows.values(), MAX_BATCH))
        jobs = list(islice(state.past_runs.rows.values(), MAX_BATCH))
        if jobs or steps:
            try:
                await trio.to_thread.run_sync(
                    _add, self._history, jobs, steps, limiter=self._one_writer
                )
            except Exception as error:
                if not self._is_failing:
                    _log.error("cannot write the history, so ended jobs wait for it: %s", error)
                self._is_failing = True
                return _RETRY_S
            if self._is_failing:
                _log.info("the history can be written again")
            self._is_failing = False
            self._post(Archived([job.sluid for job in jobs], [step.key for step in steps]))
        self._has_work = trio.Event()
        return 0 if MAX_BATCH in (len(jobs), len(steps)) else LINGER_S

    async def _expire(self) -> None:
        while True:
            try:
                has_more = await trio.to_thread.run_sync(
                    self._history.expire, time.time(), limiter=self._one_writer
                )
            except Exception as error:
                _log.error("cannot drop old jobs from the history: %s", error)
                has_more = False
            await trio.sleep(LINGER_S if has_more else _EXPIRY_INTERVAL_S)


def write_off(history: History, rows: Changes, now: float) -> None:
    """Record what a state holds that is about to be set aside. Its live jobs end as cancelled."""
    jobs = [job for job in rows.past_runs.values() if job]
    jobs += [
        replace(
            job,
            phase=Phase.FINISHED,
            outcome=job.outcome or Outcome.CANCELLED,
            reason=job.reason if job.outcome else "StateDiscarded",
            ended_at=job.ended_at or now,
            will_requeue=False,
        )
        for job in rows.jobs.values()
        if job and job.phase is not Phase.FINISHED
    ]
    steps = [step for step in rows.past_steps.values() if step]
    steps += [replace(s, ended_at=now, cause="discarded") for s in rows.steps.values() if s]
    _add(history, jobs, steps)


def _add(history: History, jobs: Sequence[Job], steps: Sequence[Step]) -> None:
    history.add([run_record(job, job.ended_at) for job in jobs], list(map(step_record, steps)))
