import itertools
import random
import sqlite3
from contextlib import closing

import msgspec
import pytest
from msgspec.structs import replace

from spur.api import HistoryQuery, RunRecord, StepRecord
from spur.plugins.history_sqlite import SqliteHistory, database, schema, search
from spur.plugins.history_sqlite.database import Database, Unusable

CLUSTER = 4095 << 52


def run(number, **fields):
    plain = RunRecord(CLUSTER + number, number, 5, 5, "u", "job", "COMPLETED", number)
    return replace(plain, **{"ended_at": number + 10, **fields})


def step(number, ended_at=1):
    return StepRecord(CLUSTER + number, 0, "true", "COMPLETED", 1, ended_at)


@pytest.fixture
def runs(history):
    chance = random.Random(0)
    runs = [
        run(
            number,
            uid=chance.randrange(3),
            name=chance.choice("abc"),
            **({"array_id": 100, "array_task": 400 - number} if 100 <= number < 400 else {}),
        )
        for number in range(1, 1500)
    ]
    history.add(runs, [])
    return sorted(runs, key=lambda each: each.place)


QUERIES = [
    (HistoryQuery(), lambda run: True),
    (HistoryQuery(since=90, until=500), lambda run: 80 <= run.job_id <= 500),
    (HistoryQuery(uids=(0, 2)), lambda run: run.uid != 1),
    (HistoryQuery(names=("a",), uids=(1,)), lambda run: (run.name, run.uid) == ("a", 1)),
    (HistoryQuery(job_ids=tuple(range(1, 1200))), lambda run: run.job_id < 1200),
    (
        HistoryQuery(job_ids=(7, 150), head_ids=(7, 100)),
        lambda run: run.array_id or run.job_id == 7,
    ),
    (HistoryQuery(spans=((100, 5, 9), (100, 8, 90))), lambda run: 5 <= (run.array_task or 0) <= 90),
    (HistoryQuery(serials=(3, 1400)), lambda run: run.job_id in (3, 1400)),
]


@pytest.mark.parametrize("most_sorted", [10, 10_000])
def test_pages_add_up_to_what_matches(history, runs, monkeypatch, most_sorted):
    monkeypatch.setattr(search, "MAX_SORTED", most_sorted)
    for query, matches in QUERIES:
        found = []
        while True:
            with closing(history.find(query)) as rest:
                if not (page := list(itertools.islice(rest, 70))):
                    break
            found, query = found + page, replace(query, after=page[-1].place)
        assert found == list(filter(matches, runs))


@pytest.mark.parametrize(
    ("query", "plan"),
    [
        (HistoryQuery(job_ids=(7,)), "by_job (job_id=?"),
        (HistoryQuery(head_ids=(7,)), "by_place (head_id=?"),
        (HistoryQuery(spans=((100, 5, 9),)), "by_place (head_id=? AND task>? AND task<?"),
        (HistoryQuery(serials=(7,)), "PRIMARY KEY (rowid=?"),
        (HistoryQuery(names=("a",), since=5), "by_name (name=? AND ended>?"),
        (HistoryQuery(uids=(1,), since=5), "by_user (uid=? AND ended>?"),
        (HistoryQuery(since=1000), "by_time (ended>?"),
        (HistoryQuery(after=(900, 0, 900, 900)), "by_place ((head_id,task,job_id"),
    ],
)
def test_every_kind_of_query_has_an_index(runs, tmp_path, monkeypatch, query, plan):
    monkeypatch.setattr(search, "MAX_SORTED", 1000)
    with closing(schema.connect(tmp_path / "history.db")) as db:
        ((sql, values),) = search._statements(db, query)
        assert plan in str(db.execute(f"EXPLAIN QUERY PLAN {sql}", values).fetchall())


def test_adding_again_changes_nothing(history, tmp_path):
    for _ in range(2):
        history.add([run(1), run(9)], [step(1)])
    assert list(history.find(HistoryQuery())) == [run(1), run(9)]
    assert (history.steps_of([run(1), run(9)]), history.last_job_id()) == ([step(1)], 9)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("history.db*")} == {0o600}


def test_old_runs_go_with_their_steps(history, monkeypatch):
    monkeypatch.setattr(database, "_EXPIRED_AT_ONCE", 2)
    runs = [run(2), run(3), run(4), run(5, ended_at=500)]
    history.add(runs, [step(number) for number in range(1, 6)])
    assert [history.expire(1100), history.expire(1100)] == [True, False]
    assert list(history.find(HistoryQuery())) == runs[-1:]
    assert history.steps_of([run(1), *runs]) == [step(5)]


def test_a_newer_format_is_left_alone(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "history.db")) as db:
        db.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(Unusable, match="has format 99"):
        Database(path, None).add([run(1)], [])
    assert path.read_bytes() == before


def test_a_file_of_format_1_opens(history, tmp_path):
    """Written out here, so that a change to the format cannot pass by changing both sides."""
    record = {"sluid": 7, "job_id": 3, "uid": 5, "gid": 6, "user": "u", "name": "n"}
    record |= {"state": "FAILED", "submitted_at": 1.0, "ended_at": 2.0, "status": 256}
    its_step = {"sluid": 7, "id": -5, "name": "batch", "state": "FAILED", "started_at": 1.0}
    its_step |= {"used": {"tasks": 1, "peak_memory_bytes": 4096}}
    with closing(sqlite3.connect(tmp_path / "history.db")) as db, db:
        db.executescript("""
            CREATE TABLE runs (head_id, task, job_id, serial INTEGER PRIMARY KEY,
                uid, name, submitted, ended, record);
            CREATE INDEX by_job ON runs (job_id);
            CREATE TABLE steps (serial, id, ended, record, PRIMARY KEY (serial, id)) WITHOUT ROWID;
            PRAGMA user_version = 1;
        """)
        pack = msgspec.msgpack.encode
        db.execute("INSERT INTO runs VALUES (3, 0, 3, 7, 5, 'n', 1, 2, ?)", [pack(record)])
        db.execute("INSERT INTO steps VALUES (7, -5, 2, ?)", [pack(its_step)])
    found = list(history.find(HistoryQuery(job_ids=(3,))))
    assert msgspec.to_builtins([found, history.steps_of(found)]) == [[record], [its_step]]


@pytest.mark.parametrize(("days", "is_wrong"), [("30", 0), ("unlimited", 0), ("0", 1), ("1y", 1)])
def test_the_retention_is_checked(make_config, days, is_wrong):
    assert len(SqliteHistory(make_config(f"HistoryDays={days}")).check_config()) == is_wrong
