"""Records in a ring of files, written with no sync.

Each start begins a new file, so a record that a crash has cut short can only be a file's last.
"""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from spur import frames

_MAX_FILES = 256
_log = logging.getLogger(__name__)


class FileRing:
    def __init__(self, folder: Path, what: str, most_bytes: int, file_bytes: int) -> None:
        self._folder, self._what = folder, what
        self._most_bytes, self._file_bytes = most_bytes, file_bytes
        self._file: BinaryIO | None = None
        self._bytes_in_file = 0
        self._is_failing = False

    def append(self, records: Iterable[bytes]) -> None:
        """Losing these is no reason to stop, so a failure is only logged."""
        try:
            if not self._file or self._bytes_in_file > self._file_bytes:
                self._file, self._bytes_in_file = self._new_file(), 0
            self._bytes_in_file += self._file.write(frames.pack(*records))
            self._file.flush()
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                _log.warning("cannot record %s in %s: %s", self._what, self._folder, error.strerror)
            self._is_failing = True
            self.close()

    def newest_first(self) -> Iterator[bytes]:
        """It may run in a thread."""
        for path in self._files():
            with contextlib.suppress(OSError, ValueError):
                yield from reversed(frames.unpack(path.read_bytes()))

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with contextlib.suppress(OSError):
                file.close()

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 12), reverse=True)

    def _new_file(self) -> BinaryIO:
        self.close()
        self._folder.mkdir(mode=0o700, exist_ok=True)
        files, size = self._files(), self._file_bytes
        for count, path in enumerate(files):
            size += path.stat().st_size
            if size > self._most_bytes or count >= _MAX_FILES:
                path.unlink()
        return (self._folder / f"{int(files[0].name) + 1 if files else 1:012}").open("xb")
