"""The rules of Prologs, Epilogs, mail and health checks."""

import msgspec
import pytest

from spur.host import calls
from spur.host.calls import JobRef
from spur.host.core import gates
from spur.host.core.events import Disconnected, HookEnded
from spur.host.errors import Refusal
from spur.host.hook_calls import Ending, HookResult
from spur.host.specs import StepSpec
from spur.testing.cluster import OWNER, ROOT, Cluster, User, job_spec
from spur.testing.fakes import FakePlugin

DONE = HookResult(Ending.SUCCEEDED)
BROKEN = HookResult(Ending.FAILED, message="/p.sh exited with code 1: no scratch")
SCREENED = HookResult(Ending.SUCCEEDED, msgspec.msgpack.encode({"comment": "seen"}))


@pytest.fixture
def with_hooks(make_config):
    return lambda hooks, extra="": Cluster(make_config(extra), {"site": FakePlugin(*hooks.split())})


def on(cluster, node):
    return [call.hook for call in cluster.nodes[node].hook_calls.values()]


def arguments(call):
    return msgspec.msgpack.decode(call.arguments)


def test_nodes_are_prepared_after_the_controller_and_before_the_launch(with_hooks):
    cluster = with_hooks("controller_prolog node_prolog")
    job = cluster.submit(required_nodes="n[1-2]", tres_per_node="gres/gpu:1")
    assert on(cluster, "n1") == []
    cluster.end_hook(DONE)
    call = cluster.end_hook(DONE, "n1")
    assert arguments(call)["device_variables"]["CUDA_VISIBLE_DEVICES"] == "0"
    assert (cluster.job(job).state, cluster.nodes["n1"].running) == ("CONFIGURING", {})
    cluster.end_hook(DONE, "n2")
    assert cluster.job(job).state == "RUNNING"


@pytest.mark.parametrize(
    ("extra", "fields", "state", "reason"),
    [
        ("", {}, "PENDING", f"launch failed requeued held: {BROKEN.message}"),
        ("SchedulerParameters=nohold_on_prolog_fail", {}, "PENDING", "BeginTime"),
        ("", {"requeue": False}, "CANCELLED", f"Prolog failed: {BROKEN.message}"),
        ("", {"step": StepSpec("task")}, "CANCELLED", f"Prolog failed: {BROKEN.message}"),
        (
            "PrologFlags=ForceRequeueOnFail",
            {"requeue": False},
            "PENDING",
            f"launch failed requeued held: {BROKEN.message}",
        ),
    ],
)
def test_a_failed_prolog_drains_its_own_node(with_hooks, extra, fields, state, reason):
    cluster = with_hooks("node_prolog", extra)
    job = cluster.submit(required_nodes="n[1-2]", **fields)
    cluster.end_hook(BROKEN, "n1")
    assert (cluster.job(job).state, cluster.job(job).reason) == (state, reason)
    assert [cluster.node(n).node.reason for n in ("n1", "n2")] == [
        f"Prolog error: {BROKEN.message}",
        "",
    ]
    assert on(cluster, "n2") == []


def test_a_failed_controller_prolog_requeues_and_drains_nothing(with_hooks):
    cluster = with_hooks("controller_prolog")
    job = cluster.submit()
    cluster.end_hook(BROKEN)
    assert (cluster.job(job).reason, cluster.job(job).restarts) == ("BeginTime", 1)
    assert cluster.job(job).last_failure == f"PrologSlurmctld failed: {BROKEN.message}"
    assert cluster.node("n3").states == ("IDLE",)


def test_a_cancel_kills_the_prolog_and_the_epilog_still_runs(with_hooks):
    cluster = with_hooks("node_prolog node_epilog")
    job = cluster.submit()
    cluster.call(calls.Cancel((JobRef(job),)))
    assert on(cluster, "n3") == ["node_epilog"]
    cluster.end_hook(DONE, "n3")
    assert (cluster.job(job).state, cluster.node("n3").states) == ("CANCELLED", ("IDLE",))


def test_each_node_is_free_as_soon_as_its_own_epilog_is_done(with_hooks):
    cluster = with_hooks("node_epilog")
    job = cluster.submit(required_nodes="n[1-2]", exclusive=True)
    waiting = [cluster.submit(required_nodes=name) for name in ("n1", "n2")]
    cluster.end_step(job)
    cluster.end_hook(DONE, "n1")
    assert [cluster.job(each).state for each in (job, *waiting)] == [
        "COMPLETING",
        "RUNNING",
        "PENDING",
    ]
    assert cluster.job(job).node_list == "n2"

    cluster.end_hook(BROKEN, "n2")
    assert (cluster.job(job).state, cluster.job(job).reason) == (
        "COMPLETED",
        f"Epilog failed: {BROKEN.message}",
    )
    assert cluster.node("n2").node.reason == f"Epilog error: {BROKEN.message}"


def test_the_controllers_epilog_holds_the_job_and_not_its_nodes(with_hooks):
    cluster = with_hooks("controller_epilog")
    cluster.end_step(job := cluster.submit(), status=3 << 8)
    assert (cluster.job(job).state, cluster.node("n3").states) == ("COMPLETING", ("IDLE",))
    assert arguments(cluster.end_hook(BROKEN))["job"]["status"] == 3 << 8
    assert (cluster.job(job).state, cluster.node("n3").states) == ("FAILED", ("IDLE",))


def test_a_nodes_call_outlives_the_controller_and_is_not_made_twice(with_hooks):
    cluster = with_hooks("node_prolog")
    job, node = cluster.submit(), cluster.nodes["n3"]
    cluster.crash()
    node.end_hook(*node.hook_calls.values(), DONE)
    cluster.crash_and_recover()
    assert (cluster.job(job).state, node.hook_calls, node.hook_reports) == ("RUNNING", {}, {})


def test_a_lost_node_lets_its_job_go_and_runs_the_epilog_when_it_is_back(with_hooks):
    cluster = with_hooks("node_epilog", "ReturnToService=1")
    job, node = cluster.submit(requeue=False), cluster.nodes["n3"]
    cluster.disconnect(node)
    cluster.advance(400)
    assert cluster.job(job).state == "NODE_FAIL"
    node.reboot()
    cluster.connect(node)
    later = cluster.submit(required_nodes="n3")
    assert (on(cluster, "n3"), cluster.job(later).state) == (["node_epilog"], "PENDING")
    cluster.end_hook(DONE, "n3")
    assert cluster.job(later).state == "RUNNING"


def mail_sent(cluster):
    return [arguments(cluster.end_hook(DONE))["event"] for _ in list(cluster.hook_calls)]


def test_mail_follows_a_jobs_life_and_holds_nothing_up(with_hooks):
    cluster = with_hooks("send_mail", "SchedulerParameters=requeue_delay=0")
    events = ("BEGIN", "END", "FAIL", "REQUEUE", "TIME_LIMIT", "TIME_LIMIT_80")
    job = cluster.submit(mail_events=events, time_limit_min=10)
    cluster.call(calls.Requeue((JobRef(job),)))
    cluster.end_terminating()
    cluster.advance(1)
    assert mail_sent(cluster) == ["BEGIN", "REQUEUE", "BEGIN"]
    cluster.advance(479)
    assert mail_sent(cluster) == []
    cluster.advance(121)
    cluster.end_terminating()
    assert cluster.job(job).state == "TIMEOUT"
    cluster.crash_and_recover()
    assert sorted(mail_sent(cluster)) == ["FAIL", "TIME_LIMIT", "TIME_LIMIT_80"]


def test_health_checks_go_to_nodes_in_the_right_state(with_hooks):
    cluster = with_hooks("health_check", "HealthCheckInterval=60 HealthCheckNodeState=IDLE")
    cluster.submit(required_nodes="n1")
    cluster.call(calls.UpdateNodes("n2", "DRAIN", "why"))
    cluster.advance(60)
    assert on(cluster, "n1") == []
    assert [arguments(cluster.end_hook(DONE, n))["is_healthy"] for n in ("n2", "n3")] == [
        False,
        True,
    ]


def test_outstanding_calls_are_listed_for_their_owner_and_unstuck_by_operators(with_hooks):
    cluster = with_hooks("node_epilog", "EpilogTimeout=50")
    cluster.end_step(job := cluster.submit(required_nodes="n[1-2]"))
    assert cluster.call(calls.ListHooks(), User(5, 5, "stranger")).calls == []
    first = cluster.call(calls.ListHooks(), OWNER).calls[0]
    assert (first.hook, first.nodes_held, first.deadline) == ("node_epilog", "n1", cluster.now + 50)
    with pytest.raises(Refusal, match="denied"):
        cluster.call(calls.UnstickHooks(job, abandon=True), OWNER)

    cluster.call(calls.UnstickHooks(job, abandon=False, nodes="n1"))
    assert [call.attempt for call in cluster.call(calls.ListHooks()).calls] == [2, 1]
    cluster.call(calls.UnstickHooks(job, abandon=True))
    assert (cluster.job(job).state, on(cluster, "n1")) == ("COMPLETED", [])
    assert cluster.node("n1").node.reason == "Epilog error: abandoned by root"


def test_a_request_that_is_given_up_at_a_gate_makes_no_job(with_hooks):
    cluster = with_hooks("job_submit")
    cluster.call(calls.Submit((job_spec(),), b"#!", b""))
    (call,) = cluster.hook_calls
    cluster.step([Disconnected(cluster.client), HookEnded(call, DONE)])
    assert (cluster.hook_calls, cluster.state.jobs.rows) == ([], {})


def test_a_submit_that_is_sent_again_passes_the_gate_once(with_hooks):
    cluster = with_hooks("job_submit")
    submit = calls.Submit((job_spec(),), b"#!", b"")
    cluster.call(submit, ROOT, b"token")
    cluster.end_hook(SCREENED)
    assert cluster.call(submit, ROOT, b"token").job_id == 1
    assert (cluster.hook_calls, cluster.job(1).spec.comment) == ([], "seen")


def test_the_queue_at_a_gate_is_bounded(with_hooks, monkeypatch):
    monkeypatch.setattr(gates, "MAX_WAITING_REQUESTS", 1)
    cluster, submit = with_hooks("job_submit"), calls.Submit((job_spec(),), b"#!", b"")
    cluster.call(submit)
    with pytest.raises(Refusal, match="temporarily unavailable"):
        cluster.call(submit)


def test_spare_cores_leave_the_job_the_rest_of_its_nodes(with_hooks):
    cluster = with_hooks("", "AllowSpecResourcesUsage=YES")
    job = cluster.job(cluster.submit(spare_cores=2))
    assert [(share.node, share.cpus) for share in job.allocation] in ([("n1", 6)], [("n2", 6)])
    with pytest.raises(Refusal):
        cluster.submit(spare_cores=8)
