"""`sched/backfill` and `sched/builtin`: which waiting jobs start, and when the others should.

A *pass* goes through the queue in order, and judges like jobs once. A job that fits starts at once,
unless a waiting job ahead of it wants the same nodes. Then the jobs ahead are given reservations
(plan.py), and it starts only if it leaves those whole. So the first job is never starved.

Reservations are made only as a pass needs them. Between passes a *sweep* makes the rest, for users'
start estimates, and moves them forward as jobs end early.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from spur.api import Config, News, Placement, Plugin, Rank, Scheduling, WaitingJob, Work, hookimpl
from spur.plugins.backfill.plan import Plan

_SHORTEST_S = 60
_JUDGED_PER_RESERVATION = 20
_MOST_ARRIVALS = 64
_SWEEP_HANDICAP = 6000  # Of each step's effort, so that a sweep delays requests less than a pass.
_QUICK_SWEEP = 2000
_REST_S_PER_EFFORT = 20e-6  # So sweeps take about a twentieth of the controller's time.


class Backfill(Plugin):
    lets_jobs_pass = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._scheduling: Scheduling | None = None

    @hookimpl
    def schedule_jobs(self, scheduling: Scheduling, news: News) -> float:
        if scheduling is not self._scheduling:
            self._scheduling = scheduling
            self._scheduler = _Scheduler(
                scheduling, self.config.backfill_depth, self.lets_jobs_pass
            )
        try:
            return min(self._scheduler.step(news), self._scheduler.plan.next_overdue_at)
        except Exception:
            self._scheduling = None
            raise

    @hookimpl
    def estimate_start(self, job: WaitingJob, scheduling: Scheduling, latest: float) -> Work | None:
        return (
            self._scheduler.plan.estimate(job, latest) if scheduling is self._scheduling else None
        )


class InOrder(Backfill):
    lets_jobs_pass = False


class _Scheduler:
    def __init__(self, scheduling: Scheduling, depth: int, lets_jobs_pass: bool) -> None:
        self._scheduling, self._depth, self._lets_jobs_pass = scheduling, depth, lets_jobs_pass
        self.plan = Plan(scheduling, depth, in_order=not lets_jobs_pass)
        self._wanted_nodes = 0
        """By the jobs that the pass has left waiting."""
        self._has_held_back = False
        self._reached: Rank | None = None
        self._started: WaitingJob | None = None
        self._pass: Work | None = self._whole_pass()
        self._arrivals: list[WaitingJob] = []
        self._sweep: Work | None = None
        self._sweep_effort, self._next_sweep_at = 0, 0.0
        self._is_sweep_due = self._has_put_sweep_off = False

    def step(self, news: News) -> float:
        """Returns when to be called again."""
        has_news = bool(news.arrived or news.left or news.has_more_room)
        self._take(news)
        while self._pass or self._arrivals:
            if not self._pass:
                arrivals = sorted(set(filter(self._scheduling.is_waiting, self._arrivals)))
                self._pass, self._arrivals = self._arrivals_pass(arrivals), []
            if not _finishes(self._pass):
                return self._scheduling.now
            self._pass = None
        self._is_sweep_due |= has_news and bool(self._wanted_nodes)
        if not self._sweep and (
            not self._is_sweep_due or self._scheduling.now < self._next_sweep_at
        ):
            return self._next_sweep_at if self._is_sweep_due else math.inf
        # What the news has led to is committed and answered first.
        self._has_put_sweep_off = has_news and not self._has_put_sweep_off
        return self._scheduling.now if self._has_put_sweep_off else self._go_on_sweeping()

    def _take(self, news: News) -> None:
        has_lost_reservation, reached = self.plan.take(news), self._reached
        self._arrivals += news.arrived
        self._is_sweep_due |= has_lost_reservation
        if (
            news.has_more_room
            or has_lost_reservation
            or len(self._arrivals) > _MOST_ARRIVALS
            or (not self._lets_jobs_pass and (news.arrived or news.left))
            or (self._pass and reached and any(job.rank < reached for job in news.arrived))
        ):
            self._pass, self._arrivals = self._whole_pass(), []

    def _go_on_sweeping(self) -> float:
        scheduling = self._scheduling
        if not self._sweep:
            self._sweep, self._sweep_effort, self._is_sweep_due = self.plan.sweep(), 0, False
        scheduling.effort = before = max(scheduling.effort, _SWEEP_HANDICAP)
        is_done = _finishes(self._sweep)
        self._sweep_effort += scheduling.effort - before
        if not is_done:
            return scheduling.now
        rest_s = _REST_S_PER_EFFORT * self._sweep_effort * (self._sweep_effort > _QUICK_SWEEP)
        self._sweep, self._next_sweep_at = None, scheduling.now + rest_s
        has_moved, self.plan.has_moved = self.plan.has_moved, False
        if has_moved and self._has_held_back:
            self._pass = self._whole_pass()
            return scheduling.now
        return max(self._next_sweep_at, scheduling.now) if self._is_sweep_due else math.inf

    def _whole_pass(self) -> Work:
        scheduling, judged = self._scheduling, Counter[str]()
        self._wanted_nodes, self._has_held_back = 0, False
        yield from self.plan.drop_impossible()
        self.plan.begin_pass()
        walk, too_long = scheduling.walk(), dict[object, float]()
        for job in self._with_each_task(walk):
            self._reached = job.rank
            if job.duration_s < too_long.get(job.kind, math.inf):
                own = self.plan.to_start_on(job)
                reserved = own and scheduling.place(job, again=own.placement)
                if not (placement := reserved or scheduling.place(job)):
                    walk.skip_kind()
                elif (yield from self._start(job, placement)):
                    if scheduling.is_spent:
                        yield
                    continue
                elif job.kind not in too_long and not (yield from self._fits_if_short(job)):
                    walk.skip_kind()
                too_long[job.kind] = job.duration_s
                if self._is_left_waiting(job) and not self._lets_jobs_pass:
                    walk.skip_partition()
            judged[job.partition] += 1
            if judged[job.partition] > _JUDGED_PER_RESERVATION * self._depth:
                walk.skip_partition()
            if scheduling.is_spent:
                yield

    def _arrivals_pass(self, jobs: Iterable[WaitingJob]) -> Work:
        """Nothing else has changed, so only these can start."""
        self.plan.begin_pass()
        for job in self._with_each_task(jobs):
            self._reached = job.rank
            placement = self._scheduling.place(job)
            if not placement or not (yield from self._start(job, placement)):
                self._is_left_waiting(job)
            if self._scheduling.is_spent:
                yield

    def _with_each_task(self, jobs: Iterable[WaitingJob]) -> Iterator[WaitingJob]:
        """An array comes again for as long as its tasks start."""
        for job in jobs:
            self._started = None
            yield job
            while self._started is job and self._scheduling.is_waiting(job):
                self._started = None
                yield job

    def _start(self, job: WaitingJob, placement: Placement | None) -> Work:
        """Returns whether it has."""
        if self._wanted_nodes and self._wanted_nodes & self._scheduling.nodes_of(job):
            placement = yield from self._place_behind_others(job)
            self._has_held_back |= not placement
        if not placement or not self._scheduling.start(job, placement):
            return False
        self.plan.started(job, placement)
        self._started = job
        return True

    def _place_behind_others(self, job: WaitingJob) -> Work:
        if not self._lets_jobs_pass:
            return self._scheduling.place(job, among=~self._wanted_nodes)
        return (yield from self.plan.place_now(job))

    def _fits_if_short(self, job: WaitingJob) -> Work:
        return (yield from self._place_behind_others(replace(job, duration_s=_SHORTEST_S)))

    def _is_left_waiting(self, job: WaitingJob) -> bool:
        """False for one that no job's end would let start, which stands in nobody's way."""
        if could_run := self._scheduling.could_run(job):
            self._wanted_nodes |= self._scheduling.nodes_of(job)
        return could_run


def _finishes(work: Work) -> bool:
    return next(work, True) is True
