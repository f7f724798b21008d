"""The jobs that are ready to start, in the order in which they may."""

from collections import defaultdict

from sortedcontainers import SortedList

from spur.host.records import Job

Rank = tuple[int, int]


class Queue:
    """Holds the leader of each group, under every partition that it may run in."""

    def __init__(self) -> None:
        self.waiting: defaultdict[str, SortedList[Rank]] = defaultdict(SortedList)
        self._members: dict[int, Job] = {}
        self._stalled: set[tuple[int, str]] = set()
        self.reasons: dict[int, str] = {}
        """Why a job waits, where that is not just the jobs ahead of it. Never stored."""
        self.known_to_fit: set[tuple[int, str]] = set()
        self.needs_pass = False

    def put(self, job: Job) -> None:
        if self._members.get(job.id) is not job:
            self.discard(job.id)
            self._members[job.id] = job
            for route in job.routes:
                self.waiting[route.partition].add(_rank(job))
            self.needs_pass = True

    def discard(self, job_id: int) -> None:
        if job := self._members.pop(job_id, None):
            self.reasons.pop(job_id, None)
            for route in job.routes:
                self.waiting[route.partition].discard(_rank(job))
                self._stalled.discard((job_id, route.partition))
                self.known_to_fit.discard((job_id, route.partition))
            self.needs_pass = True

    def stall(self, job_id: int, partition: str, reason: str) -> None:
        """Step a job aside, so that it blocks nobody, until the cluster has changed."""
        self.waiting[partition].discard(_rank(self._members[job_id]))
        self._stalled.add((job_id, partition))
        self.reasons[job_id] = reason

    def cluster_changed(self, *, for_the_better: bool) -> None:
        self.known_to_fit.clear()
        self.needs_pass = True
        if for_the_better:
            for job_id, partition in self._stalled:
                self.waiting[partition].add(_rank(self._members[job_id]))
                self.reasons.pop(job_id, None)
            self._stalled.clear()


def _rank(job: Job) -> Rank:
    return job.spec.nice - job.priority, job.id
