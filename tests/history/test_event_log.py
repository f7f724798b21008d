import itertools
from contextlib import ExitStack, closing

import pytest
import trio

from spur.host.errors import Refusal
from spur.host.readings import JobChange, NodeChange, ReadEvents
from spur.host.records import Changes
from spur.host.shell import event_log
from spur.host.shell.change_watcher import ChangeWatcher, wanted_by
from spur.host.shell.event_log import EventLog
from spur.host.specs import JobRef, User
from spur.testing.cluster import OWNER, ROOT

pytestmark = pytest.mark.trio


@pytest.fixture
def start(tmp_path):
    """Opens the log as a controller does whose journal ends at the given commit."""
    with ExitStack() as stack:

        def start(last_commit):
            log = stack.enter_context(closing(EventLog(tmp_path / "events")))
            log.load(last_commit)
            return log

        yield start


def commit(log, number, *nodes, publish=True):
    for node in nodes:
        log.add(NodeChange(log.next_number, 0, node, "UP", "", ""))
    log.write_ahead(number)
    if publish:
        log.publish()


async def read(log, since, **options):
    answer = await log.read(ReadEvents(since, **options), lambda change: change.node != "hidden")
    return [change.node for change in answer.changes], answer.cursor()


async def test_only_what_was_committed_outlives_a_crash(start):
    log = start(0)
    commit(log, 1, "a")
    _, cursor = await read(log, "")
    commit(log, 2, "b")
    commit(log, 3)
    commit(log, 4, "never", publish=False)
    assert (await read(log, cursor))[0] == ["b"]

    commit(start(3), 4, "c", publish=False)
    assert (await read(start(4), cursor))[0] == ["b", "c"]
    assert (await read(start(4), "oldest"))[0] == ["a", "b", "c"]


@pytest.mark.parametrize("last_commit", [0, 1, 4], ids=["discarded", "restored", "power cut"])
async def test_a_log_that_does_not_match_the_journal_voids_cursors(start, last_commit):
    log = start(0)
    for number in (1, 2, 3):
        commit(log, number, "a")
    _, cursor = await read(log, "oldest", most=1)
    commit(log := start(last_commit), last_commit + 1, "x", "y", "z")
    with pytest.raises(Refusal) as refusal:
        await read(log, cursor)
    assert "lost in a restart" in refusal.value.detail


async def test_a_cursor_that_is_too_old_is_refused(start, monkeypatch):
    monkeypatch.setattr(event_log, "MAX_KEPT", 2)
    _, cursor = await read(log := start(0), "")
    commit(log, 1, *"abcde")
    assert (await read(log, "oldest"))[0] == ["d", "e"]
    with pytest.raises(Refusal) as refusal:
        await read(log, cursor)
    assert "too old: 3 events are gone" in refusal.value.detail


async def test_a_reader_waits_for_what_it_wants(start, autojump_clock):
    _, cursor = await read(log := start(0), "")

    async def happen():
        for number, node in enumerate(("hidden", "a", "hidden", "hidden"), start=1):
            await trio.sleep(1)
            commit(log, number, node)

    async with trio.open_nursery() as tasks:
        tasks.start_soon(happen)
        nodes, cursor = await read(log, cursor, wait=True)
        assert (nodes, cursor[-2:], trio.current_time()) == (["a"], "-2", pytest.approx(2))
        nodes, cursor = await read(log, cursor, wait=True, most=2)
        assert (nodes, cursor[-2:]) == ([], "-4")


async def test_who_sees_which_changes(new_lab, start):
    lab, log = new_lab("PrivateData=jobs,nodes"), start(0)
    ChangeWatcher(lab.core.world, Changes(), log)
    lab.end_step(lab.submit())
    lab.submit(User(7, 7, "other"), hold=True)
    lab.sh("scontrol update nodename=n3 state=drain reason=fan", ROOT)
    log.publish()

    async def seen(user, job=None):
        request = ReadEvents("oldest", job)
        answer = await log.read(request, wanted_by(lab.core.world, user, request))
        return [
            (each.job_id if isinstance(each, JobChange) else each.node, each.previous, each.state)
            for each in answer.changes
        ]

    life = ["", "PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "COMPLETED"]
    own = [(1, *pair) for pair in itertools.pairwise(life)]
    assert await seen(ROOT) == [*own, (2, "", "PENDING"), ("n3", "UP", "DRAIN")]
    assert await seen(OWNER) == await seen(ROOT, JobRef(1)) == own
    assert await seen(OWNER, JobRef(2)) == []
