import msgspec
import pytest

from spur.host import calls
from spur.host.calls import JobRef
from spur.host.hook_calls import Ending, HookResult
from spur.testing.cluster import Cluster
from spur.testing.fakes import FakeSwitch

JOBINFO = b"\x81\xa1k\x01"
SET_UP = HookResult(Ending.SUCCEEDED, JOBINFO)
DONE = DECLINED = HookResult(Ending.SUCCEEDED)
AGAIN = HookResult(Ending.AGAIN)


@pytest.fixture
def switched(make_config):
    def make(extra="", *, blocking=True, plugins="a"):
        return Cluster(make_config(extra), {n: FakeSwitch() for n in plugins}, blocking=blocking)

    return make


def under_way(cluster):
    return [(call.hook.removeprefix("switch_job_"), jobinfo(call)) for call in cluster.hook_calls]


def jobinfo(call):
    value = msgspec.msgpack.decode(call.arguments).get("jobinfo")
    return value and msgspec.msgpack.encode(value)


def ended_job(cluster):
    job = cluster.submit(network="fabric")
    cluster.end_hook(SET_UP)
    cluster.end_step(job)
    return job


def test_nothing_is_launched_until_the_setup_reports(switched):
    cluster = switched("DebugFlags=Switch")
    plain, job = (
        cluster.submit(required_nodes="n1"),
        cluster.submit(network="fabric", required_nodes="n3"),
    )
    assert [cluster.job(each).state for each in (plain, job)] == ["RUNNING", "CONFIGURING"]
    assert not cluster.nodes["n3"].running

    cluster.end_hook(SET_UP)
    assert cluster.nodes["n3"].running
    assert cluster.log[-1] == f"switch setup done for JobId={job}"


@pytest.mark.parametrize(
    ("ending", "reason", "teardowns"),
    [
        (Ending.FAILED, "switch setup failed", []),
        (Ending.AGAIN, "switch setup failed", []),
        (Ending.LOST, "switch setup failed", [("complete", None)]),
        (Ending.TIMED_OUT, "switch setup timed out", [("complete", None)]),
    ],
)
def test_a_failed_setup_cancels_a_job_that_cannot_be_requeued(switched, ending, reason, teardowns):
    cluster = switched(blocking=False)
    job = cluster.submit(network="fabric", requeue=False)
    cluster.end_hook(HookResult(ending))
    assert (cluster.job(job).state, cluster.job(job).reason) == ("CANCELLED", reason)
    assert (under_way(cluster), cluster.node("n3").states) == (teardowns, ("IDLE",))


def test_a_job_whose_setup_keeps_failing_is_held_in_the_end(switched):
    cluster = switched("MaxBatchRequeue=2")
    job = cluster.submit(network="fabric")
    for delay_s in (120, 240):
        cluster.end_hook(HookResult(Ending.FAILED))
        cluster.advance(delay_s - 1)
        assert not cluster.hook_calls
        cluster.advance(1)
    cluster.end_hook(HookResult(Ending.FAILED, message="no fabric"))
    cluster.advance(10_000)
    assert cluster.job(job).reason == "switch setup failed, requeued held: no fabric"
    assert not cluster.hook_calls


def test_a_declined_job_gets_no_teardown(switched):
    cluster = switched()
    job = cluster.submit(network="fabric")
    cluster.end_hook(DECLINED)
    cluster.end_step(job)
    assert (cluster.job(job).state, cluster.hook_calls) == ("COMPLETED", [])


def test_a_blocking_teardown_keeps_every_job_off_its_nodes(switched):
    cluster = switched()
    job = ended_job(cluster)
    waiting = cluster.submit(required_nodes="n3")
    assert [cluster.job(each).state for each in (job, waiting)] == ["COMPLETING", "PENDING"]
    assert cluster.node("n3").states == ("IDLE", "COMPLETING")

    assert jobinfo(cluster.end_hook(DONE)) == JOBINFO
    assert [cluster.job(each).state for each in (job, waiting)] == ["COMPLETED", "RUNNING"]


def test_eagain_is_retried_at_intervals_and_then_drains(switched):
    cluster = switched()
    job = ended_job(cluster)
    for _ in range(2):
        cluster.end_hook(AGAIN)
        cluster.advance(29)
        assert not cluster.hook_calls
        cluster.advance(1)
    cluster.end_hook(AGAIN)

    assert cluster.job(job).state == "COMPLETED"
    assert cluster.node("n3").node.reason == "Switch job complete failed"
    assert "switch teardown still not done after 3 calls for JobId=1" in cluster.log
    assert "drained n3 after a failed switch teardown" in cluster.log


@pytest.mark.parametrize("ending", [Ending.FAILED, Ending.AGAIN, Ending.LOST, Ending.TIMED_OUT])
@pytest.mark.parametrize(("drains", "states"), [("yes", ("IDLE", "DRAIN")), ("no", ("IDLE",))])
def test_a_failed_teardown_that_held_nothing(switched, ending, drains, states):
    cluster = switched(f"SlurmctldParameters=switch_drain_on_failure={drains}", blocking=False)
    ended_job(cluster)
    cluster.advance(400)  # By now the job has been purged.
    cluster.end_hook(HookResult(ending))
    assert cluster.node("n3").states == states


def test_a_job_that_ends_during_its_setup_holds_its_nodes_through_the_teardown(switched):
    cluster = switched(blocking=False)
    job = cluster.submit(network="fabric")
    cluster.call(calls.Cancel((JobRef(job),)))
    cluster.end_hook(SET_UP)
    assert (cluster.job(job).state, under_way(cluster)) == ("COMPLETING", [("complete", JOBINFO)])
    cluster.end_hook(DONE)
    assert (cluster.job(job).state, cluster.nodes["n3"].starts) == ("CANCELLED", {})


def test_a_setup_cut_off_by_a_crash_runs_again_for_the_same_run(switched):
    cluster = switched()
    sluid = cluster.job(cluster.submit(network="fabric")).sluid
    cluster.crash_and_recover()
    assert [(call.hook, call.run) for call in cluster.hook_calls] == [("switch_job_start", sluid)]

    cluster.end_hook(HookResult(Ending.FAILED))  # The first call may still have left something.
    assert under_way(cluster) == [("complete", None)]


def test_a_setup_of_an_ended_job_is_not_repeated_but_torn_down(switched):
    cluster = switched(blocking=False)
    job = cluster.submit(network="fabric")
    cluster.call(calls.Cancel((JobRef(job),)))
    cluster.crash_and_recover()
    assert (cluster.job(job).state, under_way(cluster)) == ("COMPLETING", [("complete", None)])


@pytest.mark.parametrize("blocking", [True, False])
def test_a_teardown_survives_a_crash(switched, blocking):
    cluster = switched(blocking=blocking)
    ended_job(cluster)
    cluster.crash_and_recover()
    assert under_way(cluster) == [("complete", JOBINFO)]
    assert cluster.node("n3").states == ("IDLE", "COMPLETING")


def test_the_next_run_waits_for_the_last_ones_teardown(switched):
    cluster = switched(blocking=False)
    job = cluster.submit(network="fabric")
    cluster.end_hook(SET_UP)
    cluster.call(calls.Requeue((JobRef(job),)))
    cluster.end_terminating()
    cluster.advance(120)
    assert (cluster.job(job).state, under_way(cluster)) == ("CONFIGURING", [("complete", JOBINFO)])
    cluster.end_hook(DONE)
    assert under_way(cluster) == [("start", None)]


def test_several_plugins_start_in_order_and_undo_in_reverse(switched):
    cluster = switched(plugins="abc")
    cluster.submit(network="fabric")
    results = SET_UP, SET_UP, HookResult(Ending.FAILED), DONE, DONE
    assert [cluster.end_hook(result).plugin for result in results] == list("abcba")
