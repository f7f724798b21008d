"""StateSaveLocation: the lock on it, the journal, and the mark that shows a journal cut short.

`job_state` holds the number of the last commit and the next job id. It is written after each
commit, so it can lag but never lead, and a store that ends before it has lost acknowledged work.
Tools watch its mtime too.
"""

import contextlib
import logging
import os
import re
from pathlib import Path

from spur.host.errors import CannotRun
from spur.host.hooks import Hooks
from spur.host.journal import Damage, Journal
from spur.host.records import Changes
from spur.host.shell.call_log import CallLog
from spur.host.shell.event_log import EventLog
from spur.host.store import Store, StoreError, StoreFull
from spur.process.locks import take_lock

_MARK = re.compile(rb"commit (\d+) next_job_id (\d+)\n")
_log = logging.getLogger(__name__)


class SavedState:
    journal: Journal

    def __init__(self, folder: Path, hooks: Hooks) -> None:
        self._folder, self._hooks = folder, hooks
        self._store: Store | None = None
        self.call_log = CallLog(folder / "hook_calls")
        self.event_log = EventLog(folder / "events")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._mark = os.open(folder / "job_state", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise CannotRun(f"cannot use StateSaveLocation {folder}: {error.strerror}") from error
        if not take_lock(self._mark):
            os.close(self._mark)
            raise CannotRun(f"another controller is running on {folder}")
        mark = _MARK.match(os.pread(self._mark, 256, 0))
        self._last_commit, self.next_job_id = map(int, mark.groups()) if mark else (0, 1)

    def load(self, *, discard: bool = False, ignore_damage: bool = False) -> Changes:
        """The live rows. What is discarded is set aside, and no job id is used again."""
        try:
            return self._load(discard)
        except (Damage, StoreError, StoreFull) as error:
            where = self._store.location if self._store else self._folder
            if not ignore_damage or isinstance(error, StoreFull):
                raise CannotRun(
                    f"cannot read the state in {where}: {error}. Restore {self._folder} from a"
                    " backup, or start with -i to set it aside and lose its jobs"
                ) from error
            _log.error("setting aside the damaged state in %s: %s", where, error)
            return self.load(discard=True)

    def commit(self, changes: Changes) -> None:
        self.journal.commit(changes)
        if counters := changes.counters.get(""):
            self.next_job_id = max(self.next_job_id, counters.next_job_id)
        with contextlib.suppress(OSError):  # The commit stands, and the mark may lag.
            self._write_mark(self.journal.last)

    def close(self) -> None:
        self.call_log.close()
        self.event_log.close()
        if self._store:
            self._store.close()
        os.close(self._mark)

    def _load(self, discard: bool) -> Changes:
        if discard:
            self._write_mark(0)
            if self._store:
                self._store.close()
                self._store = None
        self._store = self._store or self._hooks.open_store(discard)
        self.journal = Journal(self._store)
        rows = self.journal.replay()
        if self.journal.last < self._last_commit:
            raise Damage(f"it ends at entry {self.journal.last} of {self._last_commit} committed")
        return rows

    def _write_mark(self, last_commit: int) -> None:
        self._last_commit = last_commit
        os.pwrite(
            self._mark, b"commit %020d next_job_id %020d\n" % (last_commit, self.next_job_id), 0
        )
