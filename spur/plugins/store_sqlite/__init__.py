"""`store/sqlite`: the journal in one SQLite file in StateSaveLocation."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from spur.api import Plugin, Store, StoreError, StoreFull, hookimpl

FILE_NAME = "spur.db"

_DROPPED_BYTES, _DROPPED_ENTRIES = 1 << 20, 256
_SETUP = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA wal_autocheckpoint = 256; -- a log that is reused syncs quicker than one that grows
    PRAGMA journal_size_limit = 16777216;
    CREATE TABLE IF NOT EXISTS journal (number INTEGER PRIMARY KEY, entry BLOB NOT NULL);
"""


class SqlitePlugin(Plugin):
    @hookimpl
    def open_store(self, discard: bool) -> Store:
        path = Path(self.config.state_dir, FILE_NAME)
        if discard and path.exists():
            # The log goes first: a stale one must never meet a new database.
            path.with_name(f"{FILE_NAME}.old-wal").unlink(missing_ok=True)
            with contextlib.suppress(FileNotFoundError):
                path.with_name(f"{FILE_NAME}-wal").replace(path.with_name(f"{FILE_NAME}.old-wal"))
            path.replace(path.with_name(f"{FILE_NAME}.old"))
        return SqliteStore(path)


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self.location = str(path)
        self._kept_from = 0
        with _translated_errors():
            # It holds users' scripts and environments. SQLite gives its log the same mode.
            path.touch(mode=0o600)
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            try:
                self._db.executescript(_SETUP)
            except sqlite3.Error as error:
                self._db.close()
                error.args = (f"{path.name}: {error}",)
                raise

    def read(self) -> Iterator[tuple[int, bytes]]:
        number = 0
        try:
            query = "SELECT number, CAST(entry AS BLOB) FROM journal ORDER BY number"
            for number, entry in self._db.execute(query):
                yield number, entry or b""
        except sqlite3.Error as error:
            raise StoreError(f"after entry {number}: {error}") from error

    def append(self, number: int, entry: bytes, keep_from: int) -> None:
        with _translated_errors(), self._db:
            is_tidy = keep_from <= self._kept_from
            if not is_tidy:
                self._db.execute("BEGIN")
                is_tidy = not self._drop_oldest(keep_from, 2 * len(entry) + _DROPPED_BYTES)
            self._db.execute("INSERT INTO journal VALUES (?, ?)", (number, entry))
        if is_tidy:
            self._kept_from = keep_from

    def _drop_oldest(self, keep_from: int, enough_bytes: int) -> bool:
        """Whether more may be left. Dropping all at once would hold up a commit for long."""
        query = "SELECT number, length(entry) FROM journal WHERE number < ? ORDER BY number LIMIT ?"
        rows = self._db.execute(query, (keep_from, _DROPPED_ENTRIES)).fetchall()
        sizes = itertools.accumulate(size or 0 for _, size in rows)
        last = next(
            (row[0] for row, size in zip(rows, sizes, strict=True) if size >= enough_bytes), None
        )
        has_more = last is not None or len(rows) == _DROPPED_ENTRIES
        if rows:
            self._db.execute("DELETE FROM journal WHERE number <= ?", (last or rows[-1][0],))
        return has_more

    def close(self) -> None:
        self._db.close()


@contextlib.contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        # A write that fails, as one over a quota does, leaves no whole commit. A failed sync may.
        if error.sqlite_errorname in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
            raise StoreFull(str(error)) from error
        raise StoreError(str(error)) from error
    except OSError as error:
        raise StoreError(str(error)) from error
