"""What the journal needs from a store plugin."""

from collections.abc import Iterator
from typing import Protocol


class StoreFull(Exception):
    """There is no room, and the entry is surely not stored."""


class StoreError(Exception):
    """The store is damaged, or it is unknown whether the entry is stored."""


class Store(Protocol):
    """Numbered entries of bytes. Calls come one at a time, though not from one thread."""

    location: str
    """Where an operator finds it."""

    def read(self) -> Iterator[tuple[int, bytes]]:
        """Every entry, in order."""

    def append(self, number: int, entry: bytes, keep_from: int) -> None:
        """Durably add an entry. Those numbered below `keep_from` may go in the same transaction."""

    def close(self) -> None: ...
