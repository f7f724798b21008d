import pytest

from spur.api import Usage
from spur.host.core import actions, ledger, world
from spur.host.core.desk import Desk
from spur.host.hook_calls import Ending, HookResult
from spur.testing.promises import BrokenPromise
from spur.testing.simulator import MOMENTS, Simulation, simulate

HOOKS = """
    job_submit job_modify switch_job_start switch_job_complete controller_prolog controller_epilog
    node_prolog node_epilog send_mail
""".split()  # noqa: SIM905
LIVES = {
    "smooth": (0, []),
    "a setup times out": (0, [HookResult(Ending.TIMED_OUT)] * 2),
    "a Prolog fails": (3, [HookResult(Ending.FAILED)]),
    "ends ask to be called again": (6, [HookResult(Ending.AGAIN)] * 4),
}
"""So many calls succeed, and then these results come."""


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
        *(f"crashes during {hook}" for hook in HOOKS),
    }


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("life", LIVES)
def test_a_crash_at_every_point_of_a_jobs_hooks(life, moment):
    results = [HookResult(Ending.SUCCEEDED, b"\x80")] * LIVES[life][0] + LIVES[life][1]
    (calm := Simulation(0, all_hooks=True)).run_one_job(results)
    assert calm.tally["COMPLETED"] == 1
    for step in range(1, calm.step_count):
        (shaken := Simulation(0, all_hooks=True)).run_one_job(results, crash=(step, moment))
        assert (shaken.tally[f"crashes {moment}"], shaken.tally["COMPLETED"]) == (1, 1)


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
    monkeypatch.setattr(ledger, "usage_of", lambda *_: Usage())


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
