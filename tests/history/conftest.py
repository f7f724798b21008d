import datetime
import time
from contextlib import closing
from functools import partial

import pytest
import trio

from spur.host.calls import Refused
from spur.host.core.core import Core
from spur.host.core.events import Archived
from spur.host.errors import Refusal
from spur.host.readings import MeasureSteps, ReadHistory
from spur.host.shell.history.gauge import Gauge
from spur.host.shell.history.pages import Pages
from spur.host.shell.history.records import run_record, step_record
from spur.plugins.history_sqlite.database import Database
from spur.testing import cluster as in_memory
from spur.testing.commands import Shell


class Lab(in_memory.Cluster):
    """A cluster in memory with a real history. Its clock starts at one o'clock last night."""

    def __init__(self, config, history):
        self.history = history
        super().__init__(config)
        self.now = datetime.datetime.combine(datetime.date.today(), datetime.time(1)).timestamp()
        self.crash_and_recover()

    def archive(self, *, forget=True):
        runs, steps = self.state.past_runs.rows, self.state.past_steps.rows
        records = [run_record(job, self.now) for job in runs.values()]
        self.history.add(records, list(map(step_record, steps.values())))
        if forget:
            self.step([Archived(list(runs), list(steps))])

    def run(self, line, user=in_memory.OWNER, **environment):
        files = {"/dev/null": b""}
        return Shell(self.config, self._answer, user, "/home/owner", environment, files).run(line)

    def sh(self, line, user=in_memory.OWNER):
        result = self.run(line, user)
        assert (result.code, result.err) == (0, "")
        return result.out.splitlines()

    async def _world(self):
        return self.core.world

    def _answer(self, request, user):
        errands = {
            ReadHistory: Pages(self.history, self._world).read,
            MeasureSteps: partial(Gauge().measure, self.core.world),
        }
        if not (errand := errands.get(type(request))):
            return self.exchange(request, user)
        try:
            return trio.run(errand, user, request)
        except Refusal as refusal:
            return Refused(refusal.code, refusal.detail)


@pytest.fixture
def history(tmp_path):
    with closing(Database(tmp_path / "history.db", retention_s=1000)) as history:
        yield history


@pytest.fixture
def new_lab(make_config, history, monkeypatch):
    def with_history(setup, rows, now):
        return Core(setup._replace(keeps_history=True), rows, now)

    def new_lab(extra=""):
        lab = Lab(make_config(extra), history)
        monkeypatch.setattr(time, "time", lambda: lab.now)
        return lab

    monkeypatch.setattr(in_memory, "Core", with_history)
    return new_lab


@pytest.fixture
def lab(new_lab):
    return new_lab()
