"""The jobs that are ready to start, in order, and grouped so that like ones are judged once."""

import heapq
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import cast

from msgspec.structs import replace
from sortedcontainers import SortedList

from spur.host.core.ledger import Need
from spur.host.records import Job, Route
from spur.host.scheduling import LONGEST_S, Rank, WaitingJob

Wishes = Sequence[tuple[Job, Route]]
"""Each component of a group, with the route that it is to take."""


class Kind:
    """Jobs that ask for the same in one partition. The rest is what is known of them."""

    __slots__ = (
        "full_at",
        "head",
        "is_fitted",
        "jobs",
        "judged_at",
        "key",
        "needs",
        "obstacle",
        "wishes",
    )

    def __init__(self, key: Hashable, wishes: Wishes) -> None:
        self.key, self.wishes = key, wishes
        self.jobs: SortedList[WaitingJob] = SortedList()
        self.head: WaitingJob | None = None
        self.judged_at = self.full_at = -1
        self.obstacle: str | None = None
        """Why no job's end would let them start."""
        self.is_fitted = False
        self.needs: list[Need] = []


def kind_of(job: WaitingJob) -> Kind:
    return cast(Kind, job.kind)


def as_waiting(wishes: Wishes, tier: int, kind: Kind) -> WaitingJob:
    job, route = wishes[0]
    rank = -tier, job.spec.nice - job.priority, job.id, route.partition
    minutes = max([route.time_limit_min for _, route in wishes])
    return WaitingJob(rank, job.id, route.partition, min(60 * minutes, LONGEST_S), kind)


def wishes_of(group: Sequence[Job], route: Route) -> Wishes:
    return [(group[0], route), *[(job, job.routes[0]) for job in group[1:]]]


class Queue:
    """Holds the leader of each group, under every partition that it may run in."""

    def __init__(self, tier_of: Callable[[str], int], is_too_long: Callable[[Route], bool]) -> None:
        self._tier_of, self._is_too_long = tier_of, is_too_long
        self._leaders: dict[int, Job] = {}
        self.entries: dict[int, tuple[WaitingJob, ...]] = {}
        self._kinds: dict[Hashable, Kind] = {}
        self.heads: dict[str, SortedList[WaitingJob]] = {}
        """For each partition, the first job of each kind."""
        self.arrived: list[WaitingJob] = []
        self.left: set[int] = set()
        self.has_had_private_jobs = False

    def put(self, group: Sequence[Job]) -> None:
        leader = group[0]
        if self._leaders.get(leader.id) is leader:
            return
        self.discard(leader.id)
        self._leaders[leader.id], entries = leader, []
        for route in leader.routes:
            wishes = wishes_of(group, route)
            key = tuple([self._key(job, its_route) for job, its_route in wishes])
            if not (kind := self._kinds.get(key)):
                kind = self._kinds[key] = Kind(key, wishes)
                self.has_had_private_jobs |= any(each.is_private for _, each in wishes)
            entries.append(job := as_waiting(wishes, self._tier_of(route.partition), kind))
            kind.jobs.add(job)
            if not kind.head or job < kind.head:
                self._replace_head(route.partition, kind, job)
        self.entries[leader.id] = tuple(entries)
        self.arrived += entries

    def keep(self, array: Job) -> None:
        """It has one task fewer, and is news again for a scheduler that has gone on."""
        self._leaders[array.id] = array
        if self.arrived[-1:] != [self.entries[array.id][-1]]:
            self.arrived += self.entries[array.id]

    def discard(self, job_id: int) -> None:
        if self._leaders.pop(job_id, None):
            self.left.add(job_id)
            for job in self.entries.pop(job_id):
                jobs = (kind := kind_of(job)).jobs
                if kind.head is not job:
                    jobs.remove(job)
                    continue
                jobs.pop(0)
                self._replace_head(job.partition, kind, jobs[0] if jobs else None)
                if not kind.head:
                    del self._kinds[kind.key]

    def has(self, job: WaitingJob) -> bool:
        return job in self.entries.get(job.id, ())

    def _key(self, job: Job, route: Route) -> Hashable:
        owner = job.user.uid if route.is_private else None
        sharing = route.jobs_per_core, owner, self._is_too_long(route)
        return route.partition, route.demand, job.spec.resources, sharing

    def _replace_head(self, partition: str, kind: Kind, new: WaitingJob | None) -> None:
        if (heads := self.heads.get(partition)) is None:
            heads = self.heads[partition] = SortedList()
        if kind.head:
            heads.remove(kind.head)
        kind.head = new
        if new:
            heads.add(new)
        elif not heads:
            del self.heads[partition]


class QueueWalk:
    """Its cost follows the jobs that it yields and the kinds that it skips, not the queue."""

    def __init__(
        self, queue: Queue, partitions: Sequence[str], may_start: Callable[[WaitingJob], bool]
    ) -> None:
        self._queue, self._may_start = queue, may_start
        self._partitions = set(partitions)
        self._current: WaitingJob | None = None
        self._skips_kind = False

    def skip_kind(self) -> None:
        self._skips_kind = True

    def skip_partition(self) -> None:
        if self._current:
            self._partitions.discard(self._current.partition)

    def __iter__(self) -> Iterator[WaitingJob]:
        """The heap has each partition's next head, and the next job of each kind that is begun."""
        queue = self._queue
        heap = [
            _entry(queue.heads[name][0], True) for name in self._partitions & queue.heads.keys()
        ]
        heapq.heapify(heap)
        while heap:
            _, is_head, _, job = heapq.heappop(heap)
            if job.partition not in self._partitions:
                continue
            if job is not self._current:
                self._current, self._skips_kind = job, not self._may_start(job)
                if not self._skips_kind and queue.has(job):
                    yield job
                head = (kind := kind_of(job)).head
                is_next_a_head = not head or (is_head and head.rank > job.rank)
                if not (self._skips_kind or is_next_a_head) and (later := _after(kind.jobs, job)):
                    heapq.heappush(heap, _entry(later, False))
            if is_head and (later := _after(queue.heads.get(job.partition), job)):
                heapq.heappush(heap, _entry(later, True))


def _entry(job: WaitingJob, is_head: bool) -> tuple[Rank, bool, int, WaitingJob]:
    return job.rank, is_head, id(job), job


def _after(jobs: "SortedList[WaitingJob] | None", job: WaitingJob) -> WaitingJob | None:
    if not jobs:
        return None
    if (first := jobs[0]).rank > job.rank:
        return first
    bound = replace(job, id=job.id + 1)  # Compares by rank alone, even with a job that has left.
    return next(jobs.irange(bound), None)
