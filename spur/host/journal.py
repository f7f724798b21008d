"""The durable record of the state tables. docs/journal.md gives the format.

Each commit is one entry, holding whole rows. So a snapshot needs no format of its own: once the
journal has outgrown the state, every live row is written again, a slice with each commit, and the
entries from before the first slice are dropped.
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from spur.host.records import TABLES, Changes
from spur.host.store import Store

FORMAT_VERSION = 1

_HEADER = struct.Struct("<IHQQ")  # CRC-32 of all that follows, version, own number, base
_decode = msgspec.msgpack.Decoder(Changes).decode


class Damage(Exception):
    """The journal cannot be read whole. The message names the place."""


class Journal:
    def __init__(self, store: Store, *, snapshot_after_bytes: int = 8 << 20) -> None:
        self._store, self._least_bytes = store, snapshot_after_bytes
        self.last = 0
        self._base = 1
        """The first entry that is still needed."""
        self._bytes = self._bytes_before_snapshot = self._snapshot_bytes = 0
        self._snapshot_from: int | None = None
        self._slices: Iterator[None] | None = None

    def replay(self) -> Changes:
        """Every live row. Call it once, before any commit. Raises Damage or StoreError."""
        rows = Changes()
        for changes in self._entries():
            for table in TABLES:
                live: dict[Any, Any] = getattr(rows, table)
                for key, row in getattr(changes, table).items():
                    if row is None:
                        live.pop(key, None)
                    else:
                        live[key] = row
        return rows

    @property
    def is_in_snapshot(self) -> bool:
        """If so, commit again soon, even with no changes."""
        return self._snapshot_from is not None

    def advance_snapshot(self, rewrite_in_slices: Callable[[], Iterator[None]]) -> None:
        """Call before deciding on a commit. It begins a snapshot when one is due."""
        if not self.is_in_snapshot and self._bytes > self._least_bytes + 2 * self._snapshot_bytes:
            self._snapshot_from, self._bytes_before_snapshot = self.last + 1, self._bytes
            self._slices = rewrite_in_slices()
        if self._slices and next(self._slices, "no more"):
            self._slices = None

    def commit(self, changes: Changes) -> None:
        """Return once `changes` are durable. Raises StoreFull or StoreError."""
        base = self._snapshot_from if self._snapshot_from and not self._slices else self._base
        entry = bytearray(_HEADER.pack(0, FORMAT_VERSION, self.last + 1, base))
        msgspec.msgpack.Encoder().encode_into(changes, entry, -1)
        struct.pack_into("<I", entry, 0, zlib.crc32(memoryview(entry)[4:]))
        self._store.append(self.last + 1, bytes(entry), base)
        self.last += 1
        self._bytes += len(entry)
        if base == self._snapshot_from:
            self._bytes = self._snapshot_bytes = self._bytes - self._bytes_before_snapshot
            self._base, self._snapshot_from = base, None

    def _entries(self) -> Iterator[Changes]:
        first = 0
        for number, entry in self._store.read():
            if first and number != self.last + 1:
                raise Damage(f"entries {self.last + 1} to {number - 1} are missing")
            changes = self._check(number, entry)
            first, self.last = first or number, number
            self._bytes += len(entry)
            yield changes
        if first > self._base:
            raise Damage(f"entries {self._base} to {first - 1} are missing")

    def _check(self, number: int, entry: bytes) -> Changes:
        if len(entry) < _HEADER.size:
            raise Damage(f"entry {number} is cut short")
        crc, version, own_number, self._base = _HEADER.unpack_from(entry)
        if crc != zlib.crc32(memoryview(entry)[4:]) or own_number != number:
            raise Damage(f"entry {number} fails its checksum")
        if version > FORMAT_VERSION:
            raise Damage(
                f"entry {number} has format {version}, and this Spur reads up to {FORMAT_VERSION}:"
                " run the version that wrote it"
            )
        try:
            return _decode(memoryview(entry)[_HEADER.size :])
        except msgspec.DecodeError as error:
            raise Damage(f"entry {number} cannot be decoded: {error}") from error
