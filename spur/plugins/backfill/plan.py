"""Reservations for the jobs at the front of each partition.

Each is made beside the running jobs, until their time limits, and the reservations of the jobs
ahead of it. It keeps its cores and devices until it can be moved to an earlier time.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

from spur.api import Forecast, News, Placement, Rank, Scheduling, WaitingJob, Work
from spur.plugins.backfill.outlook import PRESENT, Outlook
from spur.plugins.backfill.timetable import Reservation, Timetable, nodes_in

_EXACT_TRIES = 32
_OVERDUE_S = 600
_REVIEW_EFFORT_PER_PASS = 3000
_EFFORT_PER_TRY = 60


class Plan:
    def __init__(self, scheduling: Scheduling, depth: int, *, in_order: bool) -> None:
        self._scheduling, self._depth, self._in_order = scheduling, depth, in_order
        self._timetable = timetable = Timetable(scheduling)
        self._present, self._future = (
            Outlook(timetable, PRESENT),
            Outlook(timetable, scheduling.now),
        )
        self._reservations = timetable.reservations
        self._version = 0
        """Goes up with each change that could make a reservation wrong or too late."""
        self._last_rank: Rank | None = None
        self._unverified: list[WaitingJob] = []
        """Jobs with reservations from before the cluster changed."""
        self._taken_at = scheduling.now
        self.has_moved = False
        self.begin_pass()

    @property
    def next_overdue_at(self) -> float:
        """When a job that should have ended by then can no longer be counted on to."""
        if not self._reservations:
            return math.inf
        return self._timetable.first_end_after(self._taken_at - _OVERDUE_S) + _OVERDUE_S

    def take(self, news: News) -> bool:
        """Returns whether a reservation has gone, or may have to."""
        self._timetable.nodes_changed(news.nodes)
        has_lost = bool([job_id for job_id in news.left if self._timetable.remove(job_id)])
        has_lost |= self.next_overdue_at <= self._scheduling.now
        if news.has_cluster_changed:
            self._unverified = [each.job for each in self._reservations.values()]
        last, self._taken_at = self._last_rank, self._scheduling.now
        is_overtaken = last and any(job.rank < last for job in news.arrived)
        self._version += bool(has_lost or is_overtaken or news.has_more_room)
        return has_lost

    def begin_pass(self) -> None:
        self._front = _Front(self._scheduling, self._depth)

    def reservation_of(self, job: WaitingJob) -> Reservation | None:
        reservation = self._reservations.get(job.id)
        return reservation if reservation and reservation.job is job else None

    def to_start_on(self, job: WaitingJob) -> Reservation | None:
        """A job keeps to its reservation, and so clear of later ones, unless it could do better."""
        own = self.reservation_of(job)
        return None if own and own.placement.is_second_best else own

    def started(self, job: WaitingJob, placement: Placement) -> None:
        """The news of it comes only with the next step."""
        self._timetable.nodes_changed(nodes_in(placement))
        self._timetable.remove(job.id)
        self._version += 1

    def place_now(self, job: WaitingJob, front: "_Front | None" = None) -> Work:
        """Returns a Placement that delays no job ahead, or None. Without `front`, for a pass."""
        yield from self._reserve_ahead_of(job, front or self._front)
        if self._in_order and self._not_before(job) > self._scheduling.now:
            return None
        own = self.reservation_of(job)
        if not own or own.start > self._scheduling.now:
            _, reserved = self._timetable.starting_before(self._scheduling.now + job.duration_s)
            if (placement := self._scheduling.place(job, among=~reserved)) or not reserved:
                return placement
        own = self.to_start_on(job)
        return (yield from self._present.alone(self._try(self._present, job, PRESENT, None, own)))

    def drop_impossible(self) -> Work:
        while self._unverified:
            job = self._unverified.pop()
            if self.reservation_of(job) and not self._scheduling.could_run(job):
                self._timetable.remove(job.id)
                self._scheduling.expect(job, None)
            if self._scheduling.is_spent:
                yield

    def sweep(self) -> Work:
        for job in _Front(self._scheduling, self._depth).before(None):
            if self._is_doubtful(job):
                yield from self._future.alone(self._reserve(job))
            if self._scheduling.is_spent:
                yield
        if self._reservations:
            yield from self._present.keep_warm()

    def estimate(self, job: WaitingJob, latest: float) -> Work:
        """Returns a Forecast, or None."""
        front = _Front(self._scheduling, self._depth)
        if self._scheduling.place(job) and (placement := (yield from self.place_now(job, front))):
            return Forecast(self._scheduling.now, placement)
        if latest <= self._scheduling.now:
            return None
        yield from self._reserve_ahead_of(job, front)
        found: Reservation | None = yield from self._future.alone(self._earliest(job))
        return Forecast(found.start, found.placement) if found and found.start <= latest else None

    def _reserve_ahead_of(self, job: WaitingJob, front: "_Front") -> Work:
        """Old reservations are reviewed only while that is quick. The sweep gets to the others."""
        for other in front.before(job):
            if self._is_doubtful(other):
                old = self._reservations.get(other.id)
                front.review_effort += old.effort if old else 0
                if not old or front.review_effort < _REVIEW_EFFORT_PER_PASS:
                    yield from self._future.alone(self._reserve(other))
            if self._scheduling.is_spent:
                yield

    def _is_doubtful(self, job: WaitingJob) -> bool:
        if not (old := self._reservations.get(job.id)):
            return True
        return (old.version if old.job is job else old.no_sooner_as.get(job)) != self._version

    def _reserve(self, job: WaitingJob) -> Work:
        """A job in several partitions has its reservation in the one where it starts first."""
        version = self._version
        new: Reservation | None = yield from self._earliest(job)
        if not self._scheduling.is_waiting(job):
            return
        old = self._reservations.get(job.id)
        if old and old.job is not job:
            if not new or (old.start, old.job.rank) < (new.start, job.rank):
                old.no_sooner_as[job] = version
                return
            new.no_sooner_as[old.job] = old.version
        elif old and new and (old.start, old.placement) == (new.start, new.placement):
            old.version, old.effort = new.version, new.effort
            return
        self.has_moved |= self._timetable.remove(job.id)
        if new:
            self._timetable.add(new)
            self._last_rank = max(job.rank, self._last_rank or job.rank)
        self._scheduling.expect(job, Forecast(new.start, new.placement) if new else None)
        if old and old.job is job and not (new and new.start <= old.start):
            for other in filter(self._scheduling.could_run, old.no_sooner_as):
                yield from self._reserve(other)

    def _earliest(self, job: WaitingJob) -> Work:
        """Returns a Reservation, or None. Nodes whose jobs will not end are a last resort."""
        yield from self._timetable.catch_up()
        version, before, among = self._version, self._future.effort, self._scheduling.in_service
        stuck = self._timetable.nodes_ending(-math.inf, self._scheduling.now - _OVERDUE_S)
        for nodes in dict.fromkeys((among & ~sum(1 << node for node in stuck), among)):
            if found := (yield from self._search(job, nodes)):
                effort = self._future.effort - before
                return Reservation(
                    job, found.start, found.start + job.duration_s, found.placement, version, effort
                )
        return None

    def _search(self, job: WaitingJob, among: int) -> Work:
        """Try each time at which something ends: at first all, then ever fewer, and then bisect."""
        timetable, ends, own = self._timetable, self._timetable.ends, self.reservation_of(job)
        start, failed, tries = self._not_before(job), None, 0
        while True:
            kept = own if own and own.start <= start else None
            if placement := (yield from self._try(self._future, job, start, among, kept)):
                break
            if (index := timetable.ends_up_to(start)) == len(ends):
                return None
            failed, tries = start, tries + 1
            stride = int(1.25 ** min(tries - _EXACT_TRIES, 100)) if tries > _EXACT_TRIES else 0
            start = ends[min(index + stride, len(ends) - 1)][0]
            start = own.start if own and failed < own.start < start else start
        while failed is not None and (low := timetable.ends_up_to(failed)) < (
            high := ends.bisect_left((start, -(1 << 63)))
        ):
            middle = ends[(low + high) // 2][0]
            if earlier := (yield from self._try(self._future, job, middle, among, None)):
                start, placement = middle, earlier
            else:
                failed = middle
        return Forecast(start, placement)

    def _try(
        self,
        outlook: Outlook,
        job: WaitingJob,
        start: float,
        among: int | None,
        own: Reservation | None,
    ) -> Work:
        yield from outlook.show(start, partial(self._ahead_of, job, start))
        outlook.effort += _EFFORT_PER_TRY
        place = partial(self._scheduling.place, job, outlook.sketch, among=among)
        placement: Placement | None = (own and place(again=own.placement)) or place()
        if not placement and self._scheduling.is_spent:
            yield
        return placement

    def _not_before(self, job: WaitingJob) -> float:
        """Never before a like job ahead of it that is no longer, nor in order before any."""
        self._scheduling.effort += len(self._reservations) // 8
        if self._in_order:
            ahead = (r for r in self._reservations.values() if r.job.partition == job.partition)
        else:
            ahead = (
                each
                for each in self._reservations.values()
                if each.job.kind is job.kind
                and each.job.duration_s <= job.duration_s
                and each.version == self._version
            )
        return max([self._scheduling.now, *(r.start for r in ahead if r.job.rank < job.rank)])

    def _ahead_of(self, job: WaitingJob, start: float) -> set[Reservation]:
        """The reservations that the job would have to run beside."""
        end, rank = max(start, self._scheduling.now) + job.duration_s, job.rank
        earlier, _ = self._timetable.starting_before(end)
        self._scheduling.effort += len(earlier) // 12
        return {r for r in earlier if r.end > start and r.job.rank < rank and r.job.id != job.id}


class _Front:
    """The first jobs of each partition that could run. It goes through them once, in order."""

    def __init__(self, scheduling: Scheduling, depth: int) -> None:
        self._scheduling, self._jobs = scheduling, self._all(scheduling, depth)
        self._next: WaitingJob | None = None
        self.review_effort = 0

    def before(self, job: WaitingJob | None) -> Iterator[WaitingJob]:
        while other := self._next or next(self._jobs, None):
            if job and other.rank >= job.rank:
                self._next = other
                return
            self._next = None
            if self._scheduling.is_waiting(other):
                yield other

    @staticmethod
    def _all(scheduling: Scheduling, depth: int) -> Iterator[WaitingJob]:
        walk, counts = scheduling.walk(), Counter[str]()
        for job in walk:
            if not scheduling.could_run(job):
                walk.skip_kind()
                continue
            yield job
            counts[job.partition] += scheduling.is_waiting(job)
            if counts[job.partition] == depth:
                walk.skip_partition()
