"""The cluster as a job would find it from some time on, for as long as it runs."""

import math
from collections.abc import Callable, Collection

from spur.api import Holding, Work
from spur.plugins.backfill.timetable import Reservation, Timetable

PRESENT = -math.inf
"""As a start: beside all that runs now, even past its time limit."""

_NODES_AT_ONCE = 64


class Outlook:
    """Moving it costs as much as the nodes that differ."""

    def __init__(self, timetable: Timetable, start: float) -> None:
        self._timetable, self._scheduling = timetable, timetable.scheduling
        self.sketch = self._scheduling.new_sketch()
        self.effort = 0
        """In all, so far."""
        self._start, self._shown = start, set[Reservation]()
        self._outdated: set[int] = set()
        self._user: Work | None = None
        timetable.watchers.append(self._outdated)

    def alone(self, work: Work) -> Work:
        """One user at a time moves it. The next finishes any work that was given up."""
        results = []

        def recorded() -> Work:
            results.append((yield from work))

        while not results:
            self._user = self._user or recorded()
            if next(self._user, True):
                self._user = None
            else:
                yield
        return results[0]

    def show(self, start: float, reservations: Callable[[], set[Reservation]]) -> Work:
        """Then the sketch has the jobs that run after `start`, and these reservations."""
        while True:
            yield from self._timetable.catch_up()
            self._move(start, reservations())
            while self._outdated:
                self._refresh()
                if self._scheduling.is_spent:
                    break
            if not self._outdated:
                return
            yield

    def keep_warm(self) -> Work:
        return self.alone(self.show(self._start, lambda: self._shown))

    def _move(self, start: float, shown: set[Reservation]) -> None:
        if start != self._start:
            self._outdated |= self._timetable.nodes_ending(*sorted((start, self._start)))
        changed = [node for each in shown ^ self._shown for node in each.nodes()]
        if start == PRESENT:  # A full node is no different with a reservation.
            changed = [node for node in changed if not self._scheduling.is_full(node)]
        self._outdated.update(changed)
        self._start, self._shown = start, shown
        self._spend(10 + len(changed))

    def _refresh(self) -> None:
        for _ in range(count := min(_NODES_AT_ONCE, len(self._outdated))):
            self.sketch.set_node(node := self._outdated.pop(), self._moments(node))
        self.sketch.announce()
        self._spend(10 + 9 * count)

    def _moments(self, node: int) -> list[Collection[Holding]]:
        """Use rises only where a reservation begins."""
        start, reserved = self._start, self._timetable.reserved_on.get(node) or {}
        running = [each for each in self._scheduling.holdings_on(node) if each.until > start]
        if not (shown := [each for each in reserved if each in self._shown]):
            return [running]
        self._spend(len(shown) ** 2 // 4)
        return [
            running,
            *(
                [each for each in running if each.until > time]
                + [each for r in shown if r.start <= time < r.end for each in reserved[r]]
                for time in {max(start, each.start) for each in shown}
            ),
        ]

    def _spend(self, effort: int) -> None:
        self.effort += effort
        self._scheduling.effort += effort
