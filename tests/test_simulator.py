import pytest

from spur.host.core import actions, ledger, world
from spur.host.core.desk import Desk
from spur.testing.promises import BrokenPromise
from spur.testing.simulator import simulate


def test_promises_hold_through_crashes_and_lost_messages():
    tally = simulate(range(25), moves=600)

    reached = {kind for kind, count in tally.items() if count}
    assert reached >= {
        "COMPLETED",
        "CANCELLED",
        "FAILED",
        "TIMEOUT",
        "NODE_FAIL",
        "crashes before a commit",
        "crashes after a commit",
        "reboots",
        "repeated calls",
        "switch_job_complete",
    }


def test_a_seed_fixes_the_run():
    assert simulate(range(2), moves=300) == simulate(range(2), moves=300)


def forget_interrupted_setups(monkeypatch):
    monkeypatch.setattr(actions, "recover", lambda _: None)


def forget_tokens(monkeypatch):
    take = Desk.take

    def take_anew(desk, called):
        for key in list(desk._world.state.receipts.rows):
            del desk._world.state.receipts[key]
        return take(desk, called)

    monkeypatch.setattr(Desk, "take", take_anew)


def forget_bookings(monkeypatch):
    monkeypatch.setattr(ledger.Ledger, "book", lambda *_, taken: None)


def forget_strays(monkeypatch):
    always_none = property(lambda link: set(), lambda link, strays: None)
    monkeypatch.setattr(world.Link, "strays", always_none, raising=False)


@pytest.mark.parametrize(
    ("sabotage", "promise"),
    [
        (forget_interrupted_setups, "no teardown"),
        (forget_tokens, "two jobs"),
        (forget_bookings, "given out twice"),
        (forget_strays, "in use twice"),
    ],
)
def test_a_faulty_core_is_caught(monkeypatch, sabotage, promise):
    sabotage(monkeypatch)

    with pytest.raises(BrokenPromise, match=promise):
        simulate(range(100), moves=600)
