"""The recorded calls that `spur hook log` shows."""

import contextlib
import struct
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec.structs import replace

from spur.host.hook_calls import CallRecord
from spur.host.shell.file_ring import FileRing

MAX_BYTES = 64 << 20
MAX_PART_BYTES = 128 << 10
"""A longer input or output is left out of its record."""
MAX_RECALLED = 10_000

_FILE_BYTES = 4 << 20
_OWNER = struct.Struct("<QI")  # Job id and uid, so that a search need not decode.
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(CallRecord).decode


class CallLog:
    def __init__(self, folder: Path) -> None:
        self._ring = FileRing(folder, "hook calls", MAX_BYTES, _FILE_BYTES)

    def append(self, records: list[CallRecord]) -> None:
        self._ring.append(map(_encoded, records))

    def recall(
        self, job_id: int | None, uid: int | None, most: int, hooks: Collection[str] = ()
    ) -> list[CallRecord]:
        """The last that match, oldest first. It may run in a thread."""
        found: list[CallRecord] = []
        for body in (each for each in self._ring.newest_first() if len(each) > _OWNER.size):
            its_job, its_uid = _OWNER.unpack_from(body)
            if job_id in (None, its_job) and uid in (None, its_uid):
                with contextlib.suppress(msgspec.DecodeError):
                    record = _decode(body[_OWNER.size :])
                    found += [record] if not hooks or record.call.hook in hooks else []
                if len(found) >= min(most, MAX_RECALLED):
                    break
        return found[::-1]

    def close(self) -> None:
        self._ring.close()


def _encoded(record: CallRecord) -> bytes:
    call, result = record.call, record.result
    if len(call.arguments) > MAX_PART_BYTES:
        record = replace(record, call=replace(call, arguments=b""))
    if result.value and len(result.value) > MAX_PART_BYTES:
        record = replace(record, result=replace(result, value=b""))
    return _OWNER.pack(call.job_id, call.uid) + _encode(record)
