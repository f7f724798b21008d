"""Counts what goes through the controller, for sdiag and the metrics."""

import copy
from collections import Counter
from collections.abc import Iterable

from spur.host.calls import Call
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.hook_calls import CallRecord, Ending
from spur.host.records import Job, Outcome, Phase
from spur.host.specs import User
from spur.host.statistics import HookFigures, Statistics, Timing

_COUNTED_AS = {Outcome.COMPLETED: "completed", Outcome.CANCELLED: "canceled"}
_KINDS = ("submitted", "started", "completed", "canceled", "failed")
_NO_FAILURE = (Ending.SUCCEEDED, Ending.REFUSED, Ending.STOPPED)


class Meter:
    def __init__(self, now: float) -> None:
        self._jobs: Counter[str]
        self._reset(now)

    def watch(self, world: World) -> None:
        self._phases, counted = Counter[Phase](), self._jobs.copy()
        world.state.jobs.watch(self._follow_job)
        self._jobs = counted  # Those that were there already are not new.

    def count_call(self, call: Call) -> None:
        self._by_type[type(call.request).__name__] += 1
        self._by_user[call.user.name] += 1

    def count_hooks(self, records: Iterable[CallRecord]) -> None:
        for record in records:
            figures = self._hooks.setdefault(record.call.hook, HookFigures(Timing()))
            figures.calls.add(record.result.duration_s)
            figures.failures += record.result.ending not in _NO_FAILURE
            figures.retries += record.call.attempt > 1

    def read(self, world: World, user: User, now: float, *, reset: bool) -> Statistics:
        """Raises Refusal."""
        if reset and not world.is_operator(user):
            raise Refusal(ErrorCode.ACCESS_DENIED)
        if reset:
            self._reset(now)
        is_private = world.only_sees_own(user) or world.only_sees_own(user, "users")
        return Statistics(
            now,
            self._since,
            copy.copy(self.cycles),
            copy.copy(self.commits),
            jobs={kind: self._jobs[kind] for kind in _KINDS},
            jobs_pending=self._phases[Phase.PENDING],
            jobs_running=self._phases[Phase.CONFIGURING] + self._phases[Phase.RUNNING],
            queue_length=len(world.queue.entries),
            hooks=copy.deepcopy(self._hooks),
            hooks_outstanding=len(world.calls_under_way),
            requests_by_type=dict(self._by_type),
            requests_by_user={
                name: n for name, n in self._by_user.items() if name == user.name or not is_private
            },
        )

    def _reset(self, now: float) -> None:
        self._since, self.cycles, self.commits = now, Timing(), Timing()
        self._jobs, self._by_type, self._by_user = Counter[str](), Counter[str](), Counter[str]()
        self._hooks: dict[str, HookFigures] = {}

    def _follow_job(self, old: Job | None, new: Job | None) -> None:
        if old and new and old.phase is new.phase:
            return
        if old:
            self._phases[old.phase] -= 1
        if not new:
            return
        self._phases[new.phase] += 1
        if not old:
            self._jobs["submitted"] += 1
        elif new.phase is Phase.RUNNING:
            self._jobs["started"] += 1
        elif new.phase is Phase.FINISHED and new.outcome:
            self._jobs[_COUNTED_AS.get(new.outcome, "failed")] += 1
