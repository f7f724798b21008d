"""When each node's jobs end, and what is reserved on it."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter, or_
from typing import NamedTuple

from sortedcontainers import SortedList

from spur.api import Holding, Placement, Scheduling, WaitingJob, Work

_START = attrgetter("start")


def nodes_in(placement: Placement) -> list[int]:
    return [holding.node for held in placement.components for holding in held]


@dataclass(eq=False)
class Reservation:
    job: WaitingJob
    start: float
    end: float
    placement: Placement
    version: int = 0
    """Of the plan, when it was last known to be the earliest."""
    effort: int = 0
    """What it took to find."""
    no_sooner_as: dict[WaitingJob, int] = field(default_factory=dict)
    """The job in its other partitions, each with the version at which that was found."""

    def nodes(self) -> list[int]:
        return nodes_in(self.placement)


class _ByStart(NamedTuple):
    ordered: list[Reservation]
    nodes_of_first: list[int]


class Timetable:
    def __init__(self, scheduling: Scheduling) -> None:
        self.scheduling = scheduling
        self.reservations: dict[int, Reservation] = {}
        self.reserved_on: defaultdict[int, dict[Reservation, list[Holding]]] = defaultdict(dict)
        self.ends: SortedList[tuple[float, int]] = SortedList()
        """Each with its node or, for a reservation, minus its job's id."""
        self.watchers: list[set[int]] = []
        """Sets that are to have the nodes that change."""
        self._ends_on: dict[int, set[float]] = {}
        self._unread = set(range(scheduling.node_count))
        self._by_start: _ByStart | None = None

    def nodes_changed(self, nodes: Collection[int]) -> None:
        self._unread.update(nodes)

    def catch_up(self) -> Work:
        """Nothing is read until a job has to wait."""
        scheduling = self.scheduling
        while self._unread:
            node = self._unread.pop()
            old = self._ends_on.get(node, set())
            self._ends_on[node] = new = {each.until for each in scheduling.holdings_on(node)}
            for end in old - new:
                self.ends.remove((end, node))
            for end in new - old:
                self.ends.add((end, node))
            self._tell(node)
            scheduling.effort += 3 + 3 * len(old ^ new)
            if scheduling.is_spent:
                yield

    def add(self, reservation: Reservation) -> None:
        self.reservations[reservation.job.id], self._by_start = reservation, None
        self.ends.add((reservation.end, -reservation.job.id))
        for held in reservation.placement.components:
            for holding in held:
                self.reserved_on[holding.node].setdefault(reservation, []).append(holding)

    def remove(self, job_id: int) -> bool:
        if reservation := self.reservations.pop(job_id, None):
            self.ends.remove((reservation.end, -job_id))
            self._by_start = None
            for node in reservation.nodes():
                self.reserved_on[node].pop(reservation, None)
        return bool(reservation)

    def starting_before(self, time: float) -> tuple[list[Reservation], int]:
        """The reservations, and all their nodes."""
        if not self._by_start:
            ordered = sorted(self.reservations.values(), key=_START)
            nodes = accumulate((each.placement.nodes for each in ordered), or_, initial=0)
            self._by_start = _ByStart(ordered, list(nodes))
            self.scheduling.effort += len(ordered) // 3
        count = bisect_left(self._by_start.ordered, time, key=_START)
        return self._by_start.ordered[:count], self._by_start.nodes_of_first[count]

    def nodes_ending(self, after: float, until: float) -> set[int]:
        bounds = (after, self.scheduling.node_count), (until, self.scheduling.node_count)
        return {node for _, node in self.ends.irange(*bounds) if node >= 0}

    def first_end_after(self, time: float) -> float:
        index = self.ends_up_to(time)
        return self.ends[index][0] if index < len(self.ends) else math.inf

    def ends_up_to(self, time: float) -> int:
        return self.ends.bisect_right((time, self.scheduling.node_count))

    def _tell(self, node: int) -> None:
        for watcher in self.watchers:
            watcher.add(node)
