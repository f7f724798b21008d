"""At most one deadline for each key."""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import Generic, TypeVar

Key = TypeVar("Key")

NEVER = math.inf


class Timers(Generic[Key]):
    def __init__(self) -> None:
        self._due: dict[Key, float] = {}
        # A deadline that has been moved stays here until it comes up, or the heap is rebuilt.
        self._heap: list[tuple[float, int, Key]] = []
        self._order = itertools.count()

    def set(self, key: Key, at: float) -> None:
        if at == NEVER:
            self._due.pop(key, None)
        elif self._due.get(key) != at:
            self._due[key] = at
            heapq.heappush(self._heap, (at, next(self._order), key))
            if len(self._heap) > 64 + 2 * len(self._due):
                self._heap = sorted((at, next(self._order), key) for key, at in self._due.items())

    def earliest(self) -> float:
        while self._heap and self._due.get(self._heap[0][2]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else NEVER

    def take_due(self, now: float, most: int = 1000) -> Iterator[Key]:
        for _ in range(most):
            if self.earliest() > now:
                return
            key = heapq.heappop(self._heap)[2]
            del self._due[key]
            yield key
