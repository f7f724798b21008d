"""The recorded calls that `spur hook log` shows: a ring of files, written with no sync.

Each start begins a new file, so a record that a crash has cut short can only be a file's last.
"""

import contextlib
import logging
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from spur import frames
from spur.host.hook_calls import CallRecord

MAX_BYTES = 64 << 20
MAX_PART_BYTES = 128 << 10
"""A longer input or output is left out of its record."""
MAX_RECALLED = 10_000

_FILE_BYTES = 4 << 20
_MAX_FILES = 256
_OWNER = struct.Struct("<QI")  # Job id and uid, so that a search need not decode.
_log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(CallRecord).decode


class CallLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: BinaryIO | None = None
        self._is_failing = False

    def append(self, records: list[CallRecord]) -> None:
        """Losing these is no reason to stop, so a failure is only logged."""
        try:
            if not self._file or self._file.tell() > _FILE_BYTES:
                self._file = self._new_file()
            self._file.write(b"".join(map(_framed, records)))
            self._file.flush()
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                _log.warning("cannot record hook calls in %s: %s", self._folder, error.strerror)
            self._is_failing = True
            self.close()

    def recall(
        self, job_id: int | None, uid: int | None, most: int, hooks: Collection[str] = ()
    ) -> list[CallRecord]:
        """The last that match, oldest first. It may run in a thread."""
        found: list[CallRecord] = []
        for body in self._newest_first():
            its_job, its_uid = _OWNER.unpack_from(body)
            if job_id in (None, its_job) and uid in (None, its_uid):
                with contextlib.suppress(msgspec.DecodeError):
                    record = _decode(body[_OWNER.size :])
                    found += [record] if not hooks or record.call.hook in hooks else []
                if len(found) >= min(most, MAX_RECALLED):
                    break
        return found[::-1]

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with contextlib.suppress(OSError):
                file.close()

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 12), reverse=True)

    def _newest_first(self) -> Iterator[bytes]:
        for path in self._files():
            with contextlib.suppress(OSError, ValueError):
                bodies = frames.unpack(path.read_bytes())
                yield from (body for body in reversed(bodies) if len(body) > _OWNER.size)

    def _new_file(self) -> BinaryIO:
        self.close()
        self._folder.mkdir(mode=0o700, exist_ok=True)
        files, size = self._files(), _FILE_BYTES
        for count, path in enumerate(files):
            size += path.stat().st_size
            if size > MAX_BYTES or count >= _MAX_FILES:
                path.unlink()
        return (self._folder / f"{int(files[0].name) + 1 if files else 1:012}").open("xb")


def _framed(record: CallRecord) -> bytes:
    call, result = record.call, record.result
    if len(call.arguments) > MAX_PART_BYTES:
        record = replace(record, call=replace(call, arguments=b""))
    if result.value and len(result.value) > MAX_PART_BYTES:
        record = replace(record, result=replace(result, value=b""))
    return frames.frame(0, _OWNER.pack(call.job_id, call.uid) + _encode(record))
