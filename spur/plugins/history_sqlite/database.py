"""The history itself. It has a connection for each thread, so a reader never waits for a sync."""

import contextlib
import itertools
import sqlite3
import threading
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import msgspec

from spur.api import HistoryQuery, RunRecord, StepRecord
from spur.plugins.history_sqlite import schema, search
from spur.plugins.history_sqlite.search import MAX_PARAMETERS, Row, in_slices, marks

_EXPIRED_AT_ONCE = 2000
_encode = msgspec.msgpack.Encoder().encode
_decode_run = msgspec.msgpack.Decoder(RunRecord).decode
_decode_step = msgspec.msgpack.Decoder(StepRecord).decode


class Unusable(Exception):
    pass


class Database:
    def __init__(self, path: Path, retention_s: int | None) -> None:
        self._path, self._retention_s = path, retention_s
        self._connections: dict[str, sqlite3.Connection] = {}
        self._connecting = threading.Lock()

    def add(self, runs: Sequence[RunRecord], steps: Sequence[StepRecord]) -> None:
        run_rows = [
            (*run.place, run.uid, run.name, int(run.submitted_at), int(run.ended_at), _encode(run))
            for run in runs
        ]
        step_rows = [(step.serial, step.id, int(step.ended_at), _encode(step)) for step in steps]
        with self._transaction() as db:
            _insert(db, "runs", run_rows)
            _insert(db, "steps", step_rows)

    def expire(self, now: float) -> bool:
        if self._retention_s is None:
            return False
        oldest = int(now) - self._retention_s
        expired = "SELECT serial FROM runs WHERE ended < ? ORDER BY ended, submitted LIMIT ?"
        with self._transaction() as db:
            db.execute(f"DELETE FROM steps WHERE serial IN ({expired})", (oldest, _EXPIRED_AT_ONCE))
            dropped = db.execute(
                f"DELETE FROM runs WHERE serial IN ({expired})", (oldest, _EXPIRED_AT_ONCE)
            )
            # Those of a run that was lost with a damaged state.
            db.execute(
                "DELETE FROM steps WHERE serial < (SELECT min(serial) FROM runs) AND ended < ?",
                (oldest,),
            )
        return dropped.rowcount == _EXPIRED_AT_ONCE

    def last_job_id(self) -> int:
        with self._connection("reader") as db:
            return int(db.execute("SELECT max(job_id) FROM runs").fetchone()[0] or 0)

    def find(self, query: HistoryQuery) -> Generator[RunRecord, None, None]:
        with self._connection("reader") as db, contextlib.closing(search.records(db, query)) as it:
            yield from map(_decode_run, it)

    def steps_of(self, runs: Sequence[RunRecord]) -> list[StepRecord]:
        with self._connection("reader") as db:
            return [
                _decode_step(record)
                for serials in in_slices([run.serial for run in runs])
                for (record,) in db.execute(
                    f"SELECT record FROM steps WHERE serial IN {marks(len(serials))}", serials
                )
            ]

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connection("writer") as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    @contextlib.contextmanager
    def _connection(self, role: str) -> Iterator[sqlite3.Connection]:
        """Opened when it is needed, and again after a failure, which may have been mended."""
        try:
            with self._connecting:
                if role not in self._connections:
                    self._connections[role] = schema.connect(self._path)
            yield self._connections[role]
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            if db := self._connections.pop(role, None):
                db.close()
            raise Unusable(f"{self._path}: {error}") from error


def _insert(db: sqlite3.Connection, table: str, rows: Sequence[Row]) -> None:
    """Many rows a statement, since after each the thread must win the interpreter back."""
    width = len(rows[0]) if rows else 1
    for some in in_slices(rows, MAX_PARAMETERS // width):
        values = ",".join([marks(width)] * len(some))
        db.execute(f"INSERT OR REPLACE INTO {table} VALUES {values}", [*itertools.chain(*some)])
