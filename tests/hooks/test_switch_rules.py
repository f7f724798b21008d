"""Every outcome of a setup and a teardown, and every recovery, in each language."""

import itertools
import re
from typing import NamedTuple

import pytest

from spur.host import calls
from spur.host.calls import JobRef
from spur.testing.cluster import ROOT
from tests.live.site import wait_until

# A job's network names what its setup does, and its comment what its teardown does.
LUA = """
local function wait() while not io.open("{folder}/go") do os.execute("sleep 0.01") end end
local does = {{
{ways}
}}
function slurm_switch_block_job_complete() return {blocks} end
function slurm_switch_job_start(job)
  print("setup", job.sluid)
  return does[job.network]()
end
function slurm_switch_job_complete(job, jobinfo)
  print("teardown", job.sluid, jobinfo and jobinfo.key or "nothing")
  return does[job.comment]()
end
"""
PYTHON = """
import ctypes, os, sys, time, trio
from spur.api import *
def wait():
    while not os.path.exists("{folder}/go"): time.sleep(0.01)
{ways}
def switch_block_job_complete(): return bool("{blocks}" == "true")
{kind} switch_job_start(job):
    {pause}print("setup", job.sluid)
    return globals()["_" + job.network]()
{kind} switch_job_complete(job, jobinfo):
    {pause}print("teardown", job.sluid, jobinfo["key"] if jobinfo else "nothing")
    return globals()["_" + job.comment]()
"""
WAYS = {
    "manage": ("return 0, { key = 7 }", "return {'key': 7}"),
    "succeed": ("return 0", "return None"),
    "slow": ("wait() return 0, { key = 7 }", "wait(); return {'key': 7}"),
    "slow_decline": ("wait() return 0", "wait()"),
    "fail": ("return slurm.ERROR, { key = 7 }", "raise ActionFailed('no')"),
    "negative": ("return -1", "return -1"),
    "deep": (
        "local t = {} for _ = 1, 17 do t = { t } end return 0, t",
        "return eval('[' * 17 + ']' * 17)",
    ),
    "again": ("return slurm.EAGAIN", "raise TryAgain"),
    "positive": ("return 5", "return 5"),
    "text": ("return 'done'", "return 'done'"),
    "error": ("return nope.x", "return nope.x"),
    "cycle": ("local t = {} t[1] = t return 0, t", "t = []; t.append(t); return t"),
    "code": ("return 0, { print }", "return [print]"),
    "huge": ("return 0, { ('x'):rep(9e6 // 1) }", "return 'x' * 9_000_000"),
    "hog": ("local s = 'x' while true do s = s .. s end", "return bytearray(1 << 40)"),
    "exit": ("os.exit(0)", "sys.exit(0)"),
    "exit_again": ("os.exit(11)", "sys.exit(11)"),
    "exit_badly": ("os.exit(3)", "sys.exit(3)"),
    "crash": ("os.execute('kill -SEGV $PPID')", "ctypes.string_at(0)"),
    "loop": ("while true do os.time() end", "sum(iter(int, 1))"),
}
LANGUAGES = ("lua", "python", "async")


class Setup(NamedTuple):
    state: str
    reason: str
    teardowns: list[str]


FAILED = "CANCELLED", "switch setup failed"
SETUPS = {
    "manage": Setup("COMPLETED", "None", ["7"]),
    "succeed": Setup("COMPLETED", "None", []),
    **dict.fromkeys(("fail", "negative", "again", "error"), Setup(*FAILED, [])),
    **dict.fromkeys(
        ("cycle", "deep", "code", "huge", "hog", "exit", "crash"), Setup(*FAILED, ["nothing"])
    ),
    "loop": Setup("CANCELLED", "switch setup timed out", ["nothing"]),
}
TEARDOWN_FAILED = "switch teardown failed for JobId="
TEARDOWNS = {
    **dict.fromkeys(("succeed", "positive", "text", "exit")),
    **dict.fromkeys(("fail", "negative", "error", "exit_badly", "crash"), TEARDOWN_FAILED),
    **dict.fromkeys(("again", "exit_again"), "switch teardown still not done after"),
    "loop": "switch completion did not report within 2 s",
}
"""What is logged as the nodes drain."""


@pytest.fixture(params=LANGUAGES)
def switched(request, open_lab, tmp_path):
    def switched(*, blocks=False, timeout_s=2, more=""):
        given = {"folder": tmp_path, "blocks": str(blocks).lower()}
        settings = f"SlurmctldParameters=switch_timeout={timeout_s}{more}\nSwitchType="
        if request.param == "lua":
            ways = "\n".join(f"{name} = function() {lua} end," for name, (lua, _) in WAYS.items())
            return open_lab(settings + "lua", switch_lua=LUA.format(ways=ways, **given))
        ways = "\n".join(f"def _{name}(): {python}" for name, (_, python) in WAYS.items())
        is_async = request.param == "async"
        given |= {"kind": "async " * is_async + "def", "pause": "await trio.sleep(0); " * is_async}
        return open_lab(settings + "python", switch_py=PYTHON.format(ways=ways, **given))

    return switched


def submit(lab, setup="manage", teardown="succeed", **fields):
    return lab.submit(network=setup, comment=teardown, **fields)


def said(caplog, job, what):
    """The words after `what` in each of the job's calls."""
    found = re.findall(rf"JobId={job}: {what}\s(.*)", "\n".join(caplog.messages))
    return [line.split() for line in found]


def until_said(caplog, job, what, times=1):
    wait_until(lambda: len(said(caplog, job, what)) >= times)


def test_setup_outcomes(switched, caplog, tmp_path):
    lab = switched()
    jobs = {way: submit(lab, way, requeue=False) for way in SETUPS}
    lab.settle()
    for job in jobs.values():
        lab.end_step(job)
    lab.settle()

    script = next(tmp_path.glob("switch.*")).read_text().splitlines()
    for way, job in jobs.items():
        row = lab.job(job)
        teardowns = [words[1] for words in said(caplog, job, "teardown")]
        assert (way, Setup(row.state, row.reason, teardowns)) == (way, SETUPS[way])
        if way in ("error", "hog", "exit", "crash", "loop"):
            line = int(re.search(r"/switch\.(lua|py):(\d+): ", row.last_failure)[2])
            or_its_hook = "|.*switch_job_start" * (way in ("crash", "loop"))  # If it dies mid-word.
            assert re.match(rf"(def _)?{way}\b{or_its_hook}", script[line - 1])
        elif way in ("cycle", "code", "huge"):
            assert re.search(r"/switch\.(lua|py):\d+: ", row.last_failure)
    assert {lab.node(name).states for name in lab.nodes} == {("IDLE",)}


def test_a_batch_job_is_requeued_and_in_the_end_held_with_the_scripts_message(switched):
    lab = switched(more=" MaxBatchRequeue=1")
    job = submit(lab, "error")
    lab.settle()
    assert (lab.job(job).state, lab.job(job).restarts, lab.job(job).hold) == ("PENDING", 1, 0)
    lab.advance(120)
    lab.settle()
    assert re.match(
        r"switch setup failed, requeued held: .*switch\.\w+:\d+: .*nope", lab.job(job).reason
    )


@pytest.mark.parametrize(("way", "teardowns"), [("slow", ["7"]), ("slow_decline", [])])
def test_a_job_that_ends_during_its_setup(switched, caplog, tmp_path, way, teardowns):
    lab = switched(timeout_s=30)
    job = submit(lab, way)
    lab.call(calls.Cancel((JobRef(job),)))
    assert (lab.job(job).state, lab.node("n3").states) == ("COMPLETING", ("IDLE", "COMPLETING"))
    (tmp_path / "go").touch()
    lab.settle()
    assert [words[1] for words in said(caplog, job, "teardown")] == teardowns
    assert (lab.job(job).state, lab.node("n3").states) == ("CANCELLED", ("IDLE",))


def test_a_setup_past_its_deadline_is_dead_before_its_teardown(switched, caplog, tmp_path):
    lab = switched()
    submit(lab, "slow", requeue=False)
    lab.settle()
    (tmp_path / "go").touch()
    assert [record.result.ending for record in lab.recorded_calls] == ["timed out", "succeeded"]


@pytest.mark.parametrize("blocks", [True, False])
def test_teardown_outcomes(switched, caplog, blocks):
    lab = switched(blocks=blocks)
    for way, complaint in TEARDOWNS.items():
        job = submit(lab, teardown=way)
        lab.settle()
        lab.log.clear()
        lab.end_step(job)
        while_called = lab.job(job).state, lab.node("n3").states
        assert while_called == (
            ("COMPLETING", ("IDLE", "COMPLETING")) if blocks else ("COMPLETED", ("IDLE",))
        )
        for _ in range(3):
            lab.settle()
            lab.advance(30)

        times = 3 if blocks and "again" in way else 1
        assert (way, [words[1] for words in said(caplog, job, "teardown")]) == (way, ["7"] * times)
        assert lab.job(job).state == "COMPLETED"
        assert (way, lab.node("n3").node.reason) == (
            way,
            "Switch job complete failed" * bool(complaint),
        )
        if complaint:
            assert any(line.startswith(complaint) for line in lab.log)
            assert "drained n3 after a failed switch teardown" in lab.log
            lab.call(calls.UpdateNodes("n3", "RESUME"))


def test_a_failed_teardown_may_just_release(switched):
    lab = switched(blocks=True, more=",switch_drain_on_failure=no,switch_retries=0")
    job = submit(lab, teardown="again")
    lab.settle()
    lab.end_step(job)
    lab.settle()
    assert (lab.job(job).state, lab.node("n3").states) == ("COMPLETED", ("IDLE",))


def test_recovery(switched, caplog, tmp_path):
    lab = switched(timeout_s=30)
    running, unheld = submit(lab), submit(lab, teardown="slow_decline", required_nodes="n1")
    declined = submit(lab, "succeed")
    lab.settle()
    lab.end_step(unheld)
    starting, ended = submit(lab, "slow"), submit(lab, "slow", required_nodes="n2")
    for job, what in ((starting, "setup"), (ended, "setup"), (unheld, "teardown")):
        until_said(caplog, job, what)
    lab.call(calls.Cancel((JobRef(ended),)))

    lab.crash_and_recover()
    assert lab.job(starting).state == "CONFIGURING"
    assert all("COMPLETING" in lab.node(name).states for name in ("n1", "n2"))
    until_said(caplog, starting, "setup", 2)
    (tmp_path / "go").touch()
    lab.settle()
    for job in (running, declined, starting):
        lab.end_step(job)
    lab.settle()

    expected = {
        running: (1, ["7"]),
        declined: (1, []),
        starting: (2, ["7"]),
        ended: (1, ["nothing"]),
        unheld: (1, ["7", "7"]),
    }
    for job, (setups, teardowns) in expected.items():
        calls_made = said(caplog, job, "setup"), said(caplog, job, "teardown")
        assert (len(calls_made[0]), [words[1] for words in calls_made[1]]) == (setups, teardowns)
        assert len({words[0] for words in itertools.chain(*calls_made)}) == 1
    assert {lab.node(name).states for name in lab.nodes} == {("IDLE",)}


def test_a_restart_resets_the_count_of_retries(switched, caplog):
    lab = switched(blocks=True, more=",switch_retries=1")
    job = submit(lab, teardown="again")
    lab.settle()
    lab.end_step(job)
    lab.settle()
    lab.crash_and_recover()
    lab.settle()
    assert (len(said(caplog, job, "teardown")), lab.job(job).state) == (2, "COMPLETING")
    lab.advance(30)
    lab.settle()
    assert (len(said(caplog, job, "teardown")), lab.node("n3").states) == (3, ("IDLE", "DRAIN"))


@pytest.mark.parametrize(("change", "after"), [("DRAIN", ("IDLE", "DRAIN")), ("DOWN", ("DOWN",))])
def test_what_is_done_to_a_held_node_stands(switched, tmp_path, change, after):
    lab = switched(blocks=True, timeout_s=30)
    job = submit(lab, teardown="slow_decline")
    lab.settle()
    lab.end_step(job)
    lab.call(calls.UpdateNodes("n3", change, "repair"), ROOT)
    assert "COMPLETING" in lab.node("n3").states
    (tmp_path / "go").touch()
    lab.settle()
    assert lab.node("n3").states == after
