"""The state tables, and the indexes that follow from their rows."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any, Generic, TypeVar

from spur.host.node_messages import StepKey
from spur.host.records import (
    TABLES,
    Action,
    ActionKey,
    Array,
    Changes,
    Counters,
    Job,
    Node,
    Part,
    Partition,
    PluginRow,
    Receipt,
    Step,
)

Key = TypeVar("Key")
Row = TypeVar("Row")

_SLICE_BYTES = 4 << 20


def digest_of(blob: bytes) -> bytes:
    return hashlib.blake2b(blob, digest_size=16).digest()


class Table(Generic[Key, Row]):
    """Rows that are replaced, never changed. Watchers hear of each as (old, new)."""

    def __init__(self, rows: Mapping[Key, Row | None]) -> None:
        self.rows = {key: row for key, row in rows.items() if row is not None}
        self.get = self.rows.get
        self.changed: dict[Key, Row | None] = {}
        self._watchers: list[Callable[[Row | None, Row | None], None]] = []

    def watch(self, watcher: Callable[[Row | None, Row | None], None]) -> None:
        self._watchers.append(watcher)
        for row in self.rows.values():
            watcher(None, row)

    def __getitem__(self, key: Key) -> Row:
        return self.rows[key]

    def __setitem__(self, key: Key, row: Row) -> None:
        old = self.rows.get(key)
        self.rows[key] = self.changed[key] = row
        for watcher in self._watchers:
            watcher(old, row)

    def __delitem__(self, key: Key) -> None:
        old = self.rows.pop(key)
        self.changed[key] = None
        for watcher in self._watchers:
            watcher(old, None)


class Index(Generic[Key, Row]):
    """A table's rows, grouped by `group`. Those for which it gives None are left out."""

    def __init__(self, table: Table[Any, Row], group: Callable[[Row], Key | None]) -> None:
        self._group = group
        self._rows: dict[Key | None, dict[Hashable, Row]] = {}
        table.watch(self._follow)

    def __getitem__(self, key: Key) -> list[Row]:
        rows = self._rows.get(key)
        return list(rows.values()) if rows else []

    def __contains__(self, key: Key) -> bool:
        return key in self._rows

    def _follow(self, old: Any, new: Any) -> None:
        group = None if new is None else self._group(new)
        if old is not None and (left := self._group(old)) not in (None, group):
            del self._rows[left][old.key]
            if not self._rows[left]:
                del self._rows[left]
        if group is not None:
            self._rows.setdefault(group, {})[new.key] = new


class State:
    def __init__(self, rows: Changes) -> None:
        self.jobs: Table[int, Job] = Table(dict(sorted(rows.jobs.items())))
        self.steps: Table[StepKey, Step] = Table(rows.steps)
        self.parts: Table[tuple[int, int, str], Part] = Table(rows.parts)
        self.nodes: Table[str, Node] = Table(rows.nodes)
        self.partitions: Table[str, Partition] = Table(rows.partitions)
        self.actions: Table[ActionKey, Action] = Table(rows.actions)
        self.receipts: Table[bytes, Receipt] = Table(rows.receipts)
        self.blobs: Table[bytes, bytes] = Table(rows.blobs)
        self.counters: Table[str, Counters] = Table(rows.counters)
        self.plugin_rows: Table[tuple[str, str], PluginRow] = Table(rows.plugin_rows)
        self.arrays: Table[int, Array] = Table(rows.arrays)
        self.past_runs: Table[int, Job] = Table(rows.past_runs)
        self.past_steps: Table[StepKey, Step] = Table(rows.past_steps)
        self._tables: dict[str, Table[Any, Any]] = {name: getattr(self, name) for name in TABLES}

        self.steps_of_job = Index(self.steps, lambda step: step.job_id)
        self.parts_of_step = Index(self.parts, lambda part: part.step_key)
        self.parts_on_node = Index(self.parts, lambda part: part.node)
        self.actions_of_run = Index(self.actions, lambda action: action.sluid)
        self.actions_on_node = Index(self.actions, lambda action: action.node or None)
        self.controller_actions = Index(self.actions, lambda a: None if a.node else a.job_id)
        self.starting = Index(self.actions, lambda action: action.sluid if action.todo else None)
        self.holding = Index(self.actions, lambda a: a.sluid if a.holds_job else None)

        self._blob_users: Counter[bytes] = Counter()
        self.jobs.watch(self._count_blob_users)
        self.steps.watch(self._count_blob_users)

    def group_of(self, job: Job) -> list[Job]:
        return [self.jobs[job_id] for job_id in job.group or (job.id,)]

    def job_of_run(self, sluid: int) -> Job | None:
        return next(iter(self._jobs_by_run[sluid]), None)

    @cached_property
    def _jobs_by_run(self) -> Index[int, Job]:
        """Kept only once someone has named a job by its SLUID."""
        return Index(self.jobs, lambda job: job.sluid)

    def intern(self, blob: bytes) -> bytes:
        return self.keep_blob(digest_of(blob), blob)

    def keep_blob(self, digest: bytes, blob: bytes) -> bytes:
        """For as long as a job or step names its digest."""
        if digest not in self.blobs.rows:
            self.blobs[digest] = blob
        return digest

    def take_changes(self) -> Changes | None:
        changed = {name: table.changed for name, table in self._tables.items() if table.changed}
        for name in changed:
            self._tables[name].changed = {}
        return Changes(**changed) if changed else None

    def rows(self) -> Changes:
        return Changes(**{name: dict(table.rows) for name, table in self._tables.items()})

    def rewrite_in_slices(self, most_rows: int = 1000) -> Iterator[None]:
        """Mark every row as changed, pausing whenever there is enough for one commit."""
        rows = size = 0
        for table in self._tables.values():
            for key in list(table.rows):
                if (row := table.get(key)) is not None:
                    table.changed[key] = row
                    rows, size = rows + 1, size + (len(row) if table is self.blobs else 0)
                if rows >= most_rows or size >= _SLICE_BYTES:
                    yield
                    rows = size = 0

    def _count_blob_users(self, old: Job | Step | None, new: Job | Step | None) -> None:
        if new and not old:
            self._blob_users[new.program] += 1
            self._blob_users[new.environment] += 1
        elif old and not new:
            for digest in (old.program, old.environment):
                self._blob_users[digest] -= 1
                if not self._blob_users[digest]:
                    del self._blob_users[digest], self.blobs[digest]
