"""The shell's order of things, on a real store and with no sockets."""

import threading
from contextlib import closing

import pytest
import trio

from spur.host import calls
from spur.host.actions import plan_hooks
from spur.host.core.events import Called
from spur.host.core.world import Setup
from spur.host.errors import CannotRun
from spur.host.hooks import Hooks
from spur.host.plugins import load_plugins, picked_plugins
from spur.host.runner.runner import HookRunner
from spur.host.shell import controller as shell
from spur.host.shell.saved_state import SavedState
from spur.host.store import StoreError
from spur.testing.cluster import ROOT, job_spec


class Peer:
    def __init__(self, happenings):
        self.send = lambda reply: happenings.append(type(reply.answer).__name__)


@pytest.fixture
def saved(make_config, tmp_path):
    config = make_config(f"StateSaveLocation={tmp_path}")
    hooks = Hooks(load_plugins(config, picked_plugins(config)))
    with closing(SavedState(tmp_path, hooks)) as saved:
        yield saved, Setup(config, hooks, plan_hooks(config, hooks))


async def submit_thrice(saved, setup, happenings):
    runner = HookRunner(setup.config)
    controller, peer = shell.Controller(setup, saved, saved.load(), runner), Peer(happenings)
    submit = calls.Submit((job_spec(),), b"#!", b"")
    for number, request in enumerate([submit, submit, submit, calls.Shutdown(nodes_too=False)]):
        controller.post(Called(peer, calls.Call(number, ROOT, request)))
    with trio.fail_after(30):
        await controller.run()


@pytest.mark.trio
@pytest.mark.parametrize(("quick_s", "in_thread"), [(30, False), (0, True)])
async def test_a_batch_is_one_commit_before_any_reply(saved, monkeypatch, quick_s, in_thread):
    happenings, commit = [], saved[0].commit

    def watched_commit(changes):
        commit(changes)
        is_main = threading.current_thread() is threading.main_thread()
        happenings.append((len(changes.jobs), not is_main))

    monkeypatch.setattr(shell, "_QUICK_COMMIT_S", quick_s)
    monkeypatch.setattr(saved[0], "commit", watched_commit)
    await submit_thrice(*saved, happenings)
    assert happenings[-5:] == [(3, in_thread), "Submitted", "Submitted", "Submitted", "Done"]


@pytest.mark.trio
async def test_an_unsure_commit_stops_the_controller_with_nothing_said(saved, monkeypatch):
    def fail(changes):
        if changes.jobs:
            raise StoreError("sync failed")

    happenings = []
    monkeypatch.setattr(saved[0], "commit", fail)
    with pytest.raises(CannotRun, match="may or may not be stored"):
        await submit_thrice(*saved, happenings)
    assert happenings == []
