"""Finds runs in the order of their places, by the index that suits the query.

A few matches are fetched through their own index and sorted. Many would be sorted again for every
page, so then the index of places is walked, which over all pages is done once.
"""

import heapq
import itertools
import math
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

from spur.api import HistoryQuery

MAX_SORTED = 20_000
MAX_PARAMETERS = 900
"""SQLite before 3.32 takes 999."""

_PLACE = "head_id, task, job_id, serial"
_WINDOW = "ended BETWEEN ? AND ? AND submitted <= ?"

Row = tuple[Any, ...]


def marks(count: int) -> str:
    return f"({','.join('?' * count)})"


def in_slices(items: Sequence[Any], size: int = MAX_PARAMETERS) -> Iterator[Sequence[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def records(db: sqlite3.Connection, query: HistoryQuery) -> Generator[bytes, None, None]:
    with ExitStack() as cursors:  # One that is left open would keep the log from being reused.
        sources = [
            cursors.enter_context(closing(db.execute(sql, values)))
            for sql, values in _statements(db, query)
        ]
        for _, same in itertools.groupby(heapq.merge(*sources), key=lambda row: row[3]):
            yield next(same)[4]


def _statements(db: sqlite3.Connection, query: HistoryQuery) -> Iterator[tuple[str, Row]]:
    # No run in the window can have ended later than this, so an old one needs no long scan.
    (longest_s,) = db.execute("SELECT max(ended - submitted) FROM runs").fetchone()
    window = int(query.since), query.until + (longest_s or 0), query.until

    def select(index: str, condition: str, *values: object) -> tuple[str, Row]:
        source = f"runs INDEXED BY {index}" if index else "runs"
        where = f"{condition} AND {_WINDOW} AND ({_PLACE}) > (?, ?, ?, ?)"
        sql = f"SELECT {_PLACE}, record FROM {source} WHERE {where} ORDER BY {_PLACE}"
        return sql, (*values, *window, *query.after)

    if query.names_jobs:
        head_id, task = query.after[:2]
        for ids in in_slices(query.job_ids):
            yield select("by_job", f"job_id IN {marks(len(ids))}", *ids)
        for serials in in_slices(query.serials):
            yield select("", f"serial IN {marks(len(serials))}", *serials)
        for ids in in_slices([head for head in query.head_ids if head > head_id]):
            yield select("by_place", f"head_id IN {marks(len(ids))}", *ids)
        begun = [(head_id, task, math.inf)] * (head_id in query.head_ids)
        for head, first, last in (*begun, *query.spans):
            if head >= head_id:
                first = max(first, task) if head == head_id else first
                yield select("by_place", "head_id = ? AND task BETWEEN ? AND ?", head, first, last)
        return

    filters = [
        (index, f"{column} IN {marks(len(values))}", tuple[object, ...](values))
        for index, column, values in (
            ("by_name", "name", query.names),
            ("by_user", "uid", query.uids),
        )
        if 0 < len(values) <= MAX_PARAMETERS // 2
    ]
    wanted = " AND ".join(condition for _, condition, _ in filters) or "1"
    values = [value for _, _, each in filters for value in each]
    for index, condition, its_values in filters or [("by_time", "1", ())]:
        matches = f"SELECT serial FROM runs INDEXED BY {index} WHERE {condition} AND {_WINDOW}"
        counting = f"SELECT count(*) FROM ({matches} LIMIT {MAX_SORTED + 1})"
        if db.execute(counting, (*its_values, *window)).fetchone()[0] <= MAX_SORTED:
            yield select(index, wanted, *values)
            return
    yield select("by_place", wanted, *values)
