import sqlite3
import struct
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from spur.conf.model import Config
from spur.host.errors import CannotRun
from spur.host.hooks import Hooks
from spur.host.journal import Damage, Journal
from spur.host.plugins import load_plugins
from spur.host.records import Changes, Counters
from spur.host.shell.saved_state import SavedState


def test_the_journal_follows_the_live_jobs_not_their_history(cluster):
    survivor = cluster.submit(hold=True)
    for _ in range(300):
        cluster.end_step(cluster.submit())
        cluster.advance(300)

    assert len(cluster.store.entries) < 100 < cluster.journal.last / 5
    cluster.crash_and_recover()
    assert list(cluster.state.jobs.rows) == [survivor]


@pytest.mark.parametrize("missing", [1, 3])
def test_a_missing_entry_is_never_skipped(cluster, missing):
    for _ in range(4):
        cluster.submit()
    del cluster.store.entries[missing]
    with pytest.raises(Damage, match=f"entries {missing} to {missing} are missing"):
        Journal(cluster.store).replay()


def open_state(folder):
    config = Config("", state_dir=str(folder))
    return closing(SavedState(folder, Hooks(load_plugins(config, ["store/sqlite"]))))


def commit_twenty(saved):
    saved.load()
    for n in range(1, 21):
        saved.commit(Changes(blobs={b"%d" % n: b"x" * 3000}, counters={"": Counters(n + 1)}))


@pytest.fixture
def killed(tmp_path):
    """The files as a killed controller leaves them: the commits are still in SQLite's log."""
    (copy := tmp_path / "killed").mkdir()
    with open_state(tmp_path / "live") as saved:
        commit_twenty(saved)
        for file in (tmp_path / "live").iterdir():
            (copy / file.name).write_bytes(file.read_bytes())
    return copy


@pytest.fixture
def stopped(tmp_path):
    with open_state(tmp_path) as saved:
        commit_twenty(saved)
    return tmp_path


def zero_the_middle(file: Path):
    with file.open("r+b") as opened:
        opened.seek(file.stat().st_size // 8192 * 4096)
        opened.write(bytes(4096))


@pytest.mark.parametrize("tail", [bytes(8192), b"\0\0\0\x09half a record"], ids=["zeros", "torn"])
def test_a_torn_or_padded_end_loses_nothing_acknowledged(killed, tail):
    with (killed / "spur.db-wal").open("ab") as log:
        log.write(tail)
    with open_state(killed) as saved:
        assert len(saved.load().blobs) == 20


def test_a_hole_in_sqlites_log_stops_the_start_although_sqlite_would_skip_it(killed):
    zero_the_middle(killed / "spur.db-wal")
    message = r"spur\.db: it ends at entry \d+ of 20 committed.*start with -i"
    for _ in range(2):
        with open_state(killed) as saved, pytest.raises(CannotRun, match=message):
            saved.load()


def test_a_hole_in_the_database_names_file_place_and_way_out(stopped):
    zero_the_middle(stopped / "spur.db")
    with open_state(stopped) as saved, pytest.raises(CannotRun, match=r"spur\.db: .*entry \d+.*-i"):
        saved.load()


def test_an_entry_from_a_newer_version_stops_the_start(stopped):
    rest = struct.pack("<HQQ", 99, 21, 1) + b"\x80"
    with closing(sqlite3.connect(stopped / "spur.db")) as db, db:
        db.execute(
            "INSERT INTO journal VALUES (21, ?)", [struct.pack("<I", zlib.crc32(rest)) + rest]
        )
    with open_state(stopped) as saved, pytest.raises(CannotRun, match="entry 21 has format 99"):
        saved.load()


def test_a_deleted_database_is_noticed(stopped):
    (stopped / "spur.db").unlink()
    with open_state(stopped) as saved, pytest.raises(CannotRun, match="ends at entry 0 of 20"):
        saved.load()


def test_damage_that_is_set_aside_is_kept_and_reuses_no_job_id(stopped):
    zero_the_middle(stopped / "spur.db")
    damaged = (stopped / "spur.db").read_bytes()
    with open_state(stopped) as saved:
        assert saved.load(ignore_damage=True) == Changes()
    with open_state(stopped) as saved:
        assert (saved.load(), saved.next_job_id) == (Changes(), 21)
    assert (stopped / "spur.db.old").read_bytes()[100:] == damaged[100:]  # Past the header.


def test_only_its_owner_can_read_the_state(killed, tmp_path):
    assert {file.stat().st_mode & 0o077 for file in (tmp_path / "live").iterdir()} == {0}
