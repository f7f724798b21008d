"""The file's format. Columns are only there for indexes: each row has its whole record."""

import contextlib
import os
import sqlite3
from pathlib import Path

FORMAT_VERSION = 1

_TABLES = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS runs (
        head_id INTEGER NOT NULL,
        task INTEGER NOT NULL,
        job_id INTEGER NOT NULL,
        serial INTEGER PRIMARY KEY,
        uid INTEGER NOT NULL,
        name TEXT NOT NULL,
        submitted INTEGER NOT NULL,
        ended INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS by_place
        ON runs (head_id, task, job_id, serial, uid, ended, submitted);
    CREATE INDEX IF NOT EXISTS by_job ON runs (job_id);
    CREATE INDEX IF NOT EXISTS by_name ON runs (name, ended, submitted);
    CREATE INDEX IF NOT EXISTS by_user ON runs (uid, ended, submitted);
    CREATE INDEX IF NOT EXISTS by_time ON runs (ended, submitted);
    CREATE INDEX IF NOT EXISTS by_length ON runs (ended - submitted);
    CREATE TABLE IF NOT EXISTS steps (
        serial INTEGER NOT NULL,
        id INTEGER NOT NULL,
        ended INTEGER NOT NULL,
        record BLOB NOT NULL,
        PRIMARY KEY (serial, id)
    ) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 16777216;
"""


def connect(path: Path) -> sqlite3.Connection:
    # SQLite gives its log the same mode. Closing the file again later would drop SQLite's locks.
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=1)
    try:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise sqlite3.DatabaseError(
                f"it has format {version}, and this Spur reads up to {FORMAT_VERSION}"
            )
        db.executescript(_SETTINGS if version else _SETTINGS + _TABLES)
    except sqlite3.Error:
        db.close()
        raise
    return db
