"""The numbered stream of changes that `spur events` reads. Readers pull, so none has a buffer.

Each commit has a record here, written before it and published after it. So at a start the log
either reaches the journal's last commit, and the stream goes on, or it has lost its end to a power
cut, and a stream with a new name begins.
"""

import contextlib
import re
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import trio

from spur.host.errors import ErrorCode, Refusal
from spur.host.readings import Change, Events, NodeChange, ReadEvents
from spur.host.shell.file_ring import FileRing

MAX_KEPT = 100_000
MAX_LOOKED_AT = 1000
"""For one answer. A reader that wants none of them still gets a newer cursor."""

_MOST_BYTES, _FILE_BYTES = 48 << 20, 4 << 20
_LONGEST_WAIT_S = 30
_PAUSE_S = 0.02
_CURSOR = re.compile(r"([0-9a-f]{12})-([0-9]{1,18})")


class _Record(msgspec.Struct):
    stream: str
    commit: int
    last: int
    changes: list[Change]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Record).decode


class EventLog:
    def __init__(self, folder: Path) -> None:
        self._ring = FileRing(folder, "events", _MOST_BYTES, _FILE_BYTES)
        self._stream, self._last = secrets.token_hex(6), 0
        self._kept: list[Change] = []
        self._unpublished: list[Change] = []
        self._news = trio.Event()

    def load(self, last_commit: int) -> None:
        if records := list(self._records_up_to(last_commit)):
            self._stream, self._last = records[0].stream, records[0].last
            self._kept = [change for record in reversed(records) for change in record.changes]
        self.write_ahead(last_commit)  # This voids a record whose commit never happened.

    @property
    def next_number(self) -> int:
        return self._last + len(self._unpublished) + 1

    def add(self, change: Change) -> None:
        self._unpublished.append(change)

    def take_back(self, node: str) -> Change | None:
        """The last that was added, if it is about this node and still unpublished."""
        last = self._unpublished[-1] if self._unpublished else None
        is_it = isinstance(last, NodeChange) and last.node == node
        return self._unpublished.pop() if is_it else None

    def forget_unpublished(self) -> None:
        self._unpublished = []

    def write_ahead(self, commit: int) -> None:
        record = _Record(self._stream, commit, self.next_number - 1, self._unpublished)
        self._ring.append([_encode(record)])

    def publish(self) -> None:
        if self._unpublished:
            self._kept += self._unpublished
            self._last, self._unpublished = self.next_number - 1, []
            if len(self._kept) > MAX_KEPT + MAX_KEPT // 50:
                del self._kept[:-MAX_KEPT]
            self._news.set()
            self._news = trio.Event()

    async def read(self, request: ReadEvents, is_wanted: Callable[[Change], bool]) -> Events:
        seen = start = self._number_of(request.since)
        end, changes = start + max(1, min(request.most, MAX_LOOKED_AT)), list[Change]()
        with trio.move_on_after(_LONGEST_WAIT_S):
            while True:
                index = self._index_after(seen)
                looked_at = self._kept[index : index + end - seen]
                changes, seen = list(filter(is_wanted, looked_at)), seen + len(looked_at)
                if changes or seen == end or not request.wait:
                    break
                news = self._news
                if looked_at:
                    await trio.sleep(_PAUSE_S)  # Not every commit need wake every reader.
                await news.wait()
        return Events(self._stream, changes, seen, has_more=seen < self._last)

    def close(self) -> None:
        self._ring.close()

    def _number_of(self, cursor: str) -> int:
        if cursor in ("", "oldest"):
            return self._last - len(self._kept) if cursor else self._last
        if not (match := _CURSOR.fullmatch(cursor)):
            raise Refusal(ErrorCode.UNSPECIFIED, f"{cursor[:40]!r} is not a cursor")
        if match[1] != self._stream or int(match[2]) > self._last:
            raise _gone(f"cursor {cursor} is not of this stream, or was lost in a restart")
        return int(match[2])

    def _index_after(self, number: int) -> int:
        if (index := len(self._kept) - (self._last - number)) < 0:
            raise _gone(f"cursor {self._stream}-{number} is too old: {-index:,} events are gone")
        return index

    def _records_up_to(self, last_commit: int) -> Iterator[_Record]:
        """Newest first, for as long as none is missing."""
        commit, count, later = last_commit, 0, None
        with contextlib.suppress(msgspec.DecodeError):
            for record in map(_decode, self._ring.newest_first() if last_commit else ()):
                if record.commit == commit + 1:
                    continue  # That commit failed, or was cut off.
                if later is None:
                    is_next = record.commit == commit
                else:
                    before = later.last - len(later.changes)
                    is_next = (record.stream, record.last) == (later.stream, before)
                if not is_next or count >= MAX_KEPT:
                    return
                yield record
                commit, later = record.commit, record
                count += len(record.changes) or 1  # Commits without events take time to read too.


def _gone(why: str) -> Refusal:
    advice = "take a new cursor, and read the present state with squeue, sacct or sinfo"
    return Refusal(ErrorCode.INVALID_TIME, f"{why}; {advice}")
