import pytest

from spur.api import ErrorCode, Refusal, Share, hookimpl
from spur.conf.model import PartitionState
from spur.host import calls
from spur.host.calls import JobRef
from spur.host.records import Phase
from spur.host.views import JobRequest
from spur.testing.cluster import OWNER, Cluster, job_spec


def test_a_freed_gpu_goes_to_the_next_job_at_once(cluster):
    first = cluster.submit(tres_per_node="gres/gpu:a100:4")
    second = cluster.submit(tres_per_node="gres/gpu:a100:1")
    assert (cluster.job(second).state, cluster.job(second).reason) == ("PENDING", "Resources")

    cluster.end_step(first)

    assert [cluster.job(each).state for each in (first, second)] == ["COMPLETED", "RUNNING"]
    assert cluster.job(second).allocation[0].gres == "gpu:a100:1(IDX:0)"


def test_a_gpu_stays_taken_across_a_restart(cluster):
    first, second = (cluster.submit(tres_per_node="gres/gpu:a100:3") for _ in range(2))
    cluster.crash_and_recover()
    assert (cluster.job(first).state, cluster.job(second).reason) == ("RUNNING", "Resources")
    assert cluster.node("n1").gres_in_use == "gpu:a100:3(IDX:0-2)"


def test_small_jobs_do_not_starve_a_wide_one(cluster):
    cluster.submit(required_nodes="n1")
    wide, small = cluster.submit(min_nodes=3, exclusive=True), cluster.submit(time_limit_min=61)
    assert [cluster.job(each).reason for each in (wide, small)] == ["Resources", "Priority"]


def test_a_job_for_a_drained_node_blocks_nobody(cluster):
    cluster.call(calls.UpdateNodes("n3", "DRAIN", "fan"))
    stuck, other = cluster.submit(required_nodes="n3"), cluster.submit()
    assert (cluster.job(stuck).reason, cluster.job(other).state) == ("ReqNodeNotAvail", "RUNNING")

    cluster.call(calls.UpdateNodes("n3", "RESUME"))
    assert cluster.job(stuck).state == "RUNNING"


def test_a_wide_job_keeps_its_place_while_nodes_come_back_after_a_restart(cluster):
    cluster.submit(required_nodes="n1")
    cluster.submit(min_nodes=3, exclusive=True)
    small = cluster.submit(time_limit_min=61)
    cluster.crash()
    cluster.connect(cluster.nodes["n2"])
    assert cluster.job(small).state == "PENDING"

    cluster.advance(11)
    assert cluster.job(small).state == "RUNNING"


def test_order_is_tier_then_nice_then_age(make_config):
    cluster = Cluster(make_config("PartitionName=urgent Nodes=ALL PriorityTier=2"))
    whole = {"min_nodes": 3, "exclusive": True}
    running = cluster.submit(**whole)
    nice, plain = cluster.submit(nice=5, **whole), cluster.submit(**whole)
    urgent = cluster.submit(partition="urgent", **whole)
    for expected in (urgent, plain, nice):
        cluster.end_step(running)
        assert cluster.job(expected).state == "RUNNING"
        running = expected


def test_a_job_takes_whichever_of_its_partitions_is_up(cluster):
    cluster.call(calls.UpdatePartition("main", PartitionState.DOWN))
    cluster.crash_and_recover()
    waiting, either = cluster.submit(), cluster.submit(partition="main,gpu")
    assert cluster.job(waiting).reason == "PartitionDown"
    assert (cluster.job(either).partition, cluster.job(either).time_limit_min) == ("gpu", 240)


def test_begin_time(cluster):
    job = cluster.submit(begin_at=cluster.now + 100)
    cluster.advance(99)
    assert cluster.job(job).reason == "BeginTime"
    cluster.advance(1)
    assert cluster.job(job).state == "RUNNING"


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, {"n3": 2}),
        ({"min_nodes": 2, "tasks": 5, "excluded_nodes": "n3"}, {"n1": 4, "n2": 1}),
        ({"min_nodes": 2, "max_nodes": 9}, {"n1": 1, "n2": 1, "n3": 2}),
        ({"tasks": 20}, {"n1": 8, "n2": 8, "n3": 4}),
        ({"required_nodes": "n3", "threads_per_core": 1}, {"n3": 1}),
        ({"required_nodes": "n[1-2]", "min_nodes": 1, "excluded_nodes": "n2"}, {"n1": 1}),
        ({"tasks": 100, "overcommit": True, "required_nodes": "n1"}, {"n1": 1}),
        ({"tres_per_job": "gres/gpu:6"}, {"n1": 1, "n2": 1}),
        ({"constraint": "ib&v100"}, {"n2": 1}),
        ({"constraint": "a100|v100", "min_nodes": 2}, {"n1": 1, "n2": 1}),
        ({"constraint": "[a100|v100]", "min_nodes": 1, "max_nodes": 2}, {"n1": 1}),
    ],
)
def test_cpus_on_each_node(cluster, asked, expected):
    job = cluster.job(cluster.submit(**asked))
    assert {share.node: share.cpus for share in job.allocation} == expected


def test_with_no_default_a_job_takes_all_of_a_nodes_memory(make_config):
    cluster = Cluster(make_config(swap=("DefMemPerCPU=500", "")))
    first, second = (cluster.submit(required_nodes="n1") for _ in range(2))
    assert cluster.job(first).allocation[0].memory_mib == 16000
    assert cluster.job(second).state == "PENDING"


def test_memory_is_not_consumed_under_cr_core(make_config):
    cluster = Cluster(make_config("SelectTypeParameters=CR_Core"))
    jobs = [cluster.submit(required_nodes="n1", memory_per_node_mib=16000) for _ in range(2)]
    assert {cluster.job(each).state for each in jobs} == {"RUNNING"}


def test_cores_come_from_the_socket_of_the_gpu(make_config):
    gres = """
        NodeName=n2 Name=gpu Type=v100 File=/dev/nvidia2 Cores=4-7
        NodeName=n2 Name=gpu Type=v100 File=/dev/nvidia3 Cores=0-3
    """
    cluster = Cluster(make_config(gres=gres))
    job = cluster.job(cluster.submit(tres_per_node="gres/gpu:v100:1", tasks=3))
    (launch,) = cluster.nodes["n2"].running.values()
    assert (job.allocation[0].core_set, job.allocation[0].devices) == (0b0111_0000, 0b01)
    assert (launch.variables["CUDA_VISIBLE_DEVICES"], launch.variables["SLURM_JOB_GPUS"]) == (
        "2",
        "0",
    )
    assert cluster.node("n2").gres == "gpu:v100:2(S:0-1)"


@pytest.mark.parametrize(
    ("asked", "code", "named"),
    [
        ({"min_nodes": 9}, ErrorCode.TOO_MANY_CPUS, "9 nodes"),
        ({"tasks": 5000, "overcommit": True}, ErrorCode.TOO_MANY_CPUS, "10 nodes"),
        ({"cpus_per_task": 64}, ErrorCode.TOO_MANY_CPUS, "64 CPUs"),
        ({"memory_per_node_mib": 1 << 20}, ErrorCode.NO_SUCH_NODES, "1T of memory"),
        ({"tres_per_node": "gres/gpu:9"}, ErrorCode.NO_SUCH_NODES, "gpu:9 per node"),
        ({"tres_per_node": "gres/gpu:h100:1"}, ErrorCode.NO_SUCH_NODES, "gpu:h100:1"),
        ({"tres_per_node": "gres/fpga:1"}, ErrorCode.INVALID_GRES, "fpga"),
        ({"partition": "gpu", "required_nodes": "n3"}, ErrorCode.NO_SUCH_NODES, "requires"),
        ({"partition": "nowhere"}, ErrorCode.INVALID_PARTITION, "nowhere"),
        ({"required_nodes": "n9"}, ErrorCode.INVALID_NODE, "n9"),
        ({"excluded_nodes": "n[1-999999999]"}, ErrorCode.INVALID_NODE, "at most"),
        ({"constraint": "h100"}, ErrorCode.INVALID_FEATURE, "h100"),
        ({"constraint": "(" * 99}, ErrorCode.INVALID_FEATURE, "nests"),
        ({"constraint": "a100&v100"}, ErrorCode.NO_SUCH_NODES, "rules out"),
        ({"time_limit_min": 3000}, ErrorCode.INVALID_TIME_LIMIT, "MaxTime=1-00:00:00"),
        ({"comment": "x" * 5000}, ErrorCode.TOO_LONG, "comment"),
        ({"nice": -1}, ErrorCode.INVALID_NICE, ""),
    ],
)
def test_a_job_that_can_never_run_is_refused_and_changes_nothing(cluster, asked, code, named):
    before = cluster.state.rows()
    with pytest.raises(Refusal) as refused:
        cluster.submit(**asked)
    assert refused.value.code is code
    assert named in refused.value.detail
    assert cluster.state.rows() == before


def test_components_start_together_or_not_at_all(cluster):
    blocker = cluster.submit(required_nodes="n3", exclusive=True)
    specs = job_spec(required_nodes="n1"), job_spec(required_nodes="n3", tasks=2)
    leader = cluster.call(calls.Submit(specs, b"#!", b""), OWNER).job_id
    assert cluster.node("n1").cpus_in_use == 0

    cluster.end_step(blocker)
    (launch,) = cluster.nodes["n1"].running.values()
    assert launch.variables["SLURM_JOB_NODELIST_HET_GROUP_1"] == "n3"

    cluster.call(calls.Cancel((JobRef(leader, component=1),)))
    assert [cluster.job(leader + i).state for i in (0, 1)] == ["RUNNING", "CANCELLED"]
    cluster.call(calls.Requeue((JobRef(leader),)))
    cluster.end_terminating()
    assert {cluster.job(leader + i).phase for i in (0, 1)} == {Phase.PENDING}


def test_components_that_cannot_fit_together_are_refused(cluster):
    spec = job_spec(required_nodes="n3", exclusive=True)
    with pytest.raises(Refusal, match="not available"):
        cluster.call(calls.Submit((spec, spec), b"#!", b""), OWNER)


def test_changing_a_component_lets_its_stalled_group_start(cluster):
    cluster.call(calls.UpdateNodes("n3", "DRAIN", "fan"))
    specs = job_spec(), job_spec(required_nodes="n3")
    leader = cluster.call(calls.Submit(specs, b"#!", b""), OWNER).job_id
    assert cluster.job(leader).reason == "ReqNodeNotAvail"
    cluster.call(calls.UpdateJobs((JobRef(leader, 1),), JobRequest(required_nodes="")))
    assert cluster.job(leader).state == "RUNNING"


class Greedy:
    @hookimpl
    def select_nodes(self, demand):
        if demand.cpus_per_task == 2:
            return [Share("n1", 1, 2, b"\x03", 1000)]
        return 1 / (demand.cpus_per_task - 3) and None


def test_the_host_refuses_a_placement_on_taken_cores(make_config):
    cluster = Cluster(make_config(), {"greedy": Greedy()})
    first, second = (cluster.submit(cpus_per_task=2) for _ in range(2))
    assert cluster.job(first).state == "RUNNING"
    assert "cores that are not free on n1" in cluster.job(second).reason
    assert cluster.job(cluster.submit()).state == "RUNNING"


def test_a_plugin_that_raises_fails_that_request_and_is_named(make_config):
    cluster = Cluster(make_config(), {"greedy": Greedy()})
    with pytest.raises(Refusal) as refused:
        cluster.submit(cpus_per_task=3)
    assert refused.value.detail.startswith("greedy: select_nodes: ")
    assert "ZeroDivisionError" in refused.value.detail
