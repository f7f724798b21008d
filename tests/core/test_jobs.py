import itertools

import pytest

from spur.api import ErrorCode, Refusal, User
from spur.host import calls
from spur.host.calls import JobRef
from spur.host.core import transitions
from spur.host.sluid import format_sluid, next_sluid
from spur.host.specs import WarningSignal
from spur.host.views import JobRequest
from spur.testing.cluster import OWNER, ROOT, job_spec

STRANGER = User(2000, 2000, "stranger")


def refusal_of(cluster, request, user=ROOT):
    with pytest.raises(Refusal) as refused:
        cluster.call(request, user)
    return refused.value.code


@pytest.mark.parametrize(
    ("report", "state", "reason"),
    [
        ({}, "COMPLETED", "None"),
        ({"status": 3 << 8}, "FAILED", "NonZeroExitCode"),
        ({"status": 9}, "FAILED", "RaisedSignal:9(Killed)"),
        ({"status": 1 << 8, "problem": "cannot open /x"}, "FAILED", "cannot open /x"),
    ],
)
def test_how_a_script_ends(cluster, report, state, reason):
    cluster.end_step(job := cluster.submit(), **report)
    assert (cluster.job(job).state, cluster.job(job).reason) == (state, reason)


def test_a_cancelled_job_keeps_its_cores_until_its_processes_are_gone(cluster):
    job, waiting = (cluster.submit(required_nodes="n3", tasks=4) for _ in range(2))
    cluster.call(calls.Cancel((JobRef(job),)), OWNER)
    assert [cluster.job(each).state for each in (job, waiting)] == ["COMPLETING", "PENDING"]
    assert cluster.node("n3").states == ("IDLE", "COMPLETING")

    cluster.end_terminating()
    assert [cluster.job(each).state for each in (job, waiting)] == ["CANCELLED", "RUNNING"]


def test_the_warning_and_the_time_limit_come_on_time(cluster):
    job = cluster.submit(time_limit_min=2, warning=WarningSignal(12, 30, batch_only=True))
    node = cluster.nodes["n3"]
    cluster.advance(89)
    assert not node.signals
    cluster.advance(1)
    cluster.crash_and_recover()
    assert [(each.number, each.shell_only) for each in node.signals] == [(12, True)]

    cluster.advance(30)
    assert list(node.terminating.values()) == ["DUE TO TIME LIMIT"]
    cluster.end_terminating()
    assert (cluster.job(job).state, cluster.job(job).reason) == ("TIMEOUT", "TimeLimit")


def test_a_warning_that_falls_due_during_a_restart_waits_for_the_node(cluster):
    cluster.submit(time_limit_min=2, warning=WarningSignal(12, 60, batch_only=True))
    cluster.crash()
    cluster.advance(70)
    cluster.connect(node := cluster.nodes["n3"])
    cluster.advance(2)
    assert [each.number for each in node.signals] == [12]


def test_a_requeue_makes_a_new_run_after_the_delay(cluster):
    first = cluster.job(job := cluster.submit())
    cluster.call(calls.Requeue((JobRef(job),)), OWNER)
    assert cluster.job(job).sluid == first.sluid
    cluster.end_terminating()
    assert (cluster.job(job).reason, cluster.job(job).restarts) == ("BeginTime", 1)

    cluster.advance(120)
    (launch,) = cluster.nodes["n3"].running.values()
    assert launch.sluid > first.sluid
    assert launch.script.append


def test_cancelling_overrules_a_requeue_under_way(cluster):
    refs = (JobRef(job := cluster.submit()),)
    cluster.call(calls.Requeue(refs))
    cluster.call(calls.Cancel(refs))
    cluster.end_terminating()
    assert cluster.job(job).state == "CANCELLED"


def test_an_owner_cannot_lift_an_operators_hold(cluster):
    refs = (JobRef(job := cluster.submit(hold=True)),)
    cluster.call(calls.HoldJobs(refs), ROOT)
    cluster.call(calls.HoldJobs(refs), OWNER)
    assert refusal_of(cluster, calls.Release(refs), OWNER) is ErrorCode.ACCESS_DENIED
    cluster.call(calls.Release(refs), ROOT)
    assert cluster.job(job).state == "RUNNING"


@pytest.mark.parametrize(
    "request_",
    [
        calls.Cancel((JobRef(1),)),
        calls.Signal((JobRef(1),), 10),
        calls.Requeue((JobRef(1),)),
        calls.UpdateJobs((JobRef(1),), JobRequest(comment="mine")),
        calls.UpdateNodes("n1", "DOWN", "because"),
        calls.Shutdown(nodes_too=True),
    ],
)
def test_a_user_can_act_only_as_themselves(cluster, request_):
    cluster.submit()
    before = cluster.state.rows()
    assert refusal_of(cluster, request_, STRANGER) in (
        ErrorCode.ACCESS_DENIED,
        ErrorCode.INVALID_USER,
    )
    assert cluster.state.rows() == before


def test_only_operators_extend_a_time_limit(cluster):
    refs = (JobRef(job := cluster.submit(time_limit_min=10)),)
    longer = calls.UpdateJobs(refs, JobRequest(), time_limit_change_min=5)
    assert refusal_of(cluster, longer, OWNER) is ErrorCode.ACCESS_DENIED
    cluster.call(longer, ROOT)
    cluster.advance(14 * 60)
    assert cluster.job(job).state == "RUNNING"
    cluster.call(calls.UpdateJobs(refs, JobRequest(time_limit_min=1)), OWNER)
    assert cluster.job(job).state == "COMPLETING"


def test_resources_of_a_pending_job_can_be_changed_to_ones_that_fit(cluster):
    refs = (JobRef(job := cluster.submit(hold=True)),)

    def to_nodes(count):
        return calls.UpdateJobs(refs, JobRequest(min_nodes=count))

    assert refusal_of(cluster, to_nodes(9)) is ErrorCode.TOO_MANY_CPUS
    cluster.call(to_nodes(3))
    cluster.call(calls.Release(refs))
    assert cluster.job(job).node_list == "n[1-3]"
    assert refusal_of(cluster, to_nodes(1)) is ErrorCode.NOT_PENDING


def test_a_retried_submit_makes_one_job_even_across_a_restart(cluster):
    request = calls.Submit((job_spec(),), b"#!", b"")
    first = cluster.call(request, OWNER, b"token")
    cluster.advance(80)
    cluster.crash_and_recover()
    cluster.advance(80)
    assert cluster.call(request, OWNER, b"token") == first
    assert cluster.call(request, STRANGER, b"token").job_id == first.job_id + 1


def test_nothing_is_left_of_finished_jobs_but_their_ids(cluster):
    jobs = [
        cluster.call(calls.Submit((job_spec(),), b"#!", b"A=1"), OWNER, b"%d" % n) for n in (1, 2)
    ]
    assert len(cluster.state.blobs.rows) == 2
    for job in jobs:
        cluster.end_step(job.job_id)
    cluster.advance(300)
    cluster.crash_and_recover()

    rows = cluster.state.rows()
    assert (rows.jobs, rows.blobs, rows.receipts) == ({}, {}, {})
    assert cluster.submit() == 3


def test_an_idle_controller_wakes_only_for_node_time_outs(cluster):
    cluster.advance(11)
    assert cluster.core.wake_at == cluster.now + cluster.config.node_timeout_s


def test_sluids_rise_when_the_clock_goes_back():
    first = next_sluid("lab", 0, now=1000)
    assert next_sluid("lab", first, now=999) == first + 1
    assert format_sluid(2**64 - 1) == "sFZZZZZZZZZZZZ"


@pytest.mark.parametrize(
    ("table", "events", "allowed"),
    [
        (transitions.JOBS, transitions.JobEvent, 8),
        (transitions.STEPS, transitions.StepEvent, 1),
        (transitions.NODES, transitions.NodeEvent, 15),
    ],
)
def test_every_state_is_reachable_and_other_pairs_are_refused(table, events, allowed):
    states = list(type(next(iter(table))))
    reached = []
    for state, event in itertools.product(states, events):
        if event in table[state]:
            reached.append(transitions.after(table, state, event))
        else:
            with pytest.raises(transitions.BrokenInvariant):
                transitions.after(table, state, event)
    assert len(reached) == allowed
    assert set(reached) >= set(states[1:])
