import pytest

from spur.api import ErrorCode, Refusal, Resources
from spur.host import calls
from spur.host.calls import JobRef, SignalScope
from spur.host.specs import Distribution, StepSpec
from spur.testing.cluster import OWNER, ROOT


def create(cluster, job, *, user=OWNER, wait=False, spec=None, **asked):
    step = StepSpec("task", Resources(**asked), **spec or {})
    return cluster.call(calls.CreateStep(JobRef(job), step, b"argv", b"", wait), user)


def launches(cluster, step_id):
    return {
        name: launch
        for name, node in cluster.nodes.items()
        for launch in node.running.values()
        if launch.step_id == step_id
    }


@pytest.fixture
def job(cluster):
    return cluster.submit(partition="gpu", min_nodes=2, tasks=5, tres_per_node="gres/gpu:2")


@pytest.mark.parametrize(
    ("asked", "ranks"),
    [
        ({}, {"n1": (0,), "n2": (1,)}),
        ({"tasks": 5}, {"n1": (0, 1, 2, 3), "n2": (4,)}),
        ({"tasks": 5, "distribution": Distribution("CYCLIC")}, {"n1": (0, 2, 3, 4), "n2": (1,)}),
        ({"tasks": 1, "required_nodes": "n2"}, {"n2": (0,)}),
        ({"tasks": 2, "cpus_per_task": 2}, {"n1": (0, 1)}),
        ({"tasks": 6, "overcommit": True}, {"n1": (0, 1, 2), "n2": (3, 4, 5)}),
    ],
)
def test_ranks(cluster, job, asked, ranks):
    create(cluster, job, **asked)
    assert {name: launch.ranks for name, launch in launches(cluster, 0).items()} == ranks


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        ({"tasks": 6}, ErrorCode.TOO_MANY_CPUS),
        ({"min_nodes": 3}, ErrorCode.INVALID_NODE_COUNT),
        ({"memory_per_node_mib": 9000}, ErrorCode.INVALID_TASK_MEMORY),
        ({"tres_per_node": "gres/gpu:3"}, ErrorCode.INVALID_GRES),
        ({"tres_per_job": "gres/gpu:5"}, ErrorCode.INVALID_GRES),
        ({"required_nodes": "n3"}, ErrorCode.NO_SUCH_NODES),
        ({"user": ROOT}, ErrorCode.ACCESS_DENIED),
    ],
)
def test_a_step_that_the_job_cannot_hold_is_refused(cluster, job, asked, code):
    with pytest.raises(Refusal) as refused:
        create(cluster, job, wait=True, **asked)
    assert refused.value.code is code


def test_exact_steps_get_different_gpus_and_a_third_waits(cluster, job):
    one_gpu = {"tasks": 1, "required_nodes": "n1", "tres_per_node": "gres/gpu:1"}
    answers = [create(cluster, job, wait=True, spec={"exact": True}, **one_gpu) for _ in range(3)]
    gpus = [launches(cluster, each)["n1"].variables["CUDA_VISIBLE_DEVICES"] for each in (0, 1)]
    assert (gpus, answers[2]) == (["0", "1"], None)

    cluster.end_step(job, 1)
    assert launches(cluster, 2)["n1"].variables["CUDA_VISIBLE_DEVICES"] == "1"


def test_an_overlapping_step_need_not_wait_and_can_do_without_gpus(cluster, job):
    create(cluster, job)
    create(cluster, job, spec={"overlap": True}, tres_per_node="gres/none")
    assert launches(cluster, 1)["n1"].variables["CUDA_VISIBLE_DEVICES"] is None


def test_the_scripts_end_ends_its_steps(cluster, job):
    create(cluster, job)
    cluster.end_step(job)
    assert cluster.job(job).state == "COMPLETING"
    cluster.end_terminating()
    assert (cluster.job(job).state, cluster.job(job).steps_status) == ("COMPLETED", 15)


@pytest.mark.parametrize(
    ("scope", "step_ids"),
    [(SignalScope.STEPS, [0]), (SignalScope.BATCH_SHELL, [-5]), (SignalScope.EVERYTHING, [-5, 0])],
)
def test_who_gets_a_signal(cluster, job, scope, step_ids):
    create(cluster, job)
    cluster.call(calls.Signal((JobRef(job),), 10, scope), OWNER)
    assert [each.step_id for each in cluster.nodes["n1"].signals] == step_ids


def test_a_steps_own_time_limit_leaves_the_job_running(cluster, job):
    create(cluster, job, spec={"time_limit_min": 1})
    cluster.advance(60)
    cluster.end_terminating()
    assert (launches(cluster, 0), cluster.job(job).state) == ({}, "RUNNING")
