import pytest
from msgspec.structs import replace

from spur.api import Refusal
from spur.host import calls
from spur.host.node_messages import HostInfo, StepEnded
from spur.testing.cluster import Cluster


def reconnect(cluster, name):
    cluster.connect(cluster.nodes[name])
    cluster.deliver_all()


def test_what_ended_while_a_node_was_away_is_learnt_when_it_returns(cluster):
    ended, running = (cluster.submit(tres_per_node="gres/gpu:a100:1") for _ in range(2))
    cluster.disconnect(node := cluster.nodes["n1"])
    node.exit(StepEnded(next(iter(node.running))[0], -5, 3 << 8))
    cluster.advance(200)
    assert cluster.node("n1").states == ("MIXED", "NOT_RESPONDING")

    reconnect(cluster, "n1")
    assert [cluster.job(each).state for each in (ended, running)] == ["FAILED", "RUNNING"]
    assert (cluster.node("n1").gres_in_use, node.ended) == ("gpu:a100:1(IDX:1)", {})


@pytest.mark.parametrize(("setting", "states"), [(0, ("DOWN",)), (1, ("IDLE",))])
def test_a_silent_node_goes_down_and_its_strays_are_killed(make_config, setting, states):
    cluster = Cluster(make_config(f"ReturnToService={setting}"))
    again, once = cluster.submit(), cluster.submit(requeue=False)
    cluster.disconnect(node := cluster.nodes["n3"])
    cluster.advance(300)
    assert (cluster.job(again).restarts, cluster.job(once).state) == (1, "NODE_FAIL")
    assert cluster.node("n3").node.reason == "Not responding"

    reconnect(cluster, "n3")
    newcomer = cluster.submit(required_nodes="n3")
    assert (len(node.terminating), cluster.job(newcomer).state) == (2, "PENDING")
    cluster.call(calls.Cancel((calls.JobRef(newcomer),)))
    cluster.end_terminating()
    assert cluster.node("n3").states == states


def test_nodes_get_a_full_time_out_after_the_controller_was_down(cluster):
    job = cluster.submit()
    cluster.now += 1000
    cluster.crash()
    cluster.advance(299)
    assert cluster.job(job).state == "RUNNING"


def test_a_reboot_requeues_the_nodes_jobs(cluster):
    job = cluster.submit(min_nodes=3)
    cluster.nodes["n2"].reboot()
    reconnect(cluster, "n2")
    assert list(cluster.nodes["n1"].terminating.values()) == ["DUE TO NODE FAILURE"]
    cluster.end_terminating()
    assert (cluster.job(job).state, cluster.node("n2").states) == ("PENDING", ("IDLE",))


def test_a_node_that_cannot_launch_drains_and_the_job_moves(cluster):
    job = cluster.submit()
    cluster.end_step(job, problem="cannot save a script: disk full", node_at_fault=True)
    assert cluster.node("n3").node.reason == "cannot save a script: disk full"
    assert (cluster.job(job).state, cluster.job(job).node_list) == ("RUNNING", "n2")


def test_too_little_memory_is_invalid_until_the_node_registers_again(cluster):
    node = cluster.nodes["n1"]
    enough, node.host = node.host, HostInfo(cpus=8, memory_mib=100)
    reconnect(cluster, "n1")
    assert cluster.node("n1").states == ("IDLE", "DRAIN", "INVALID_REG")
    with pytest.raises(Refusal):
        cluster.call(calls.UpdateNodes("n1", "RESUME"))

    node.host = enough
    reconnect(cluster, "n1")
    cluster.call(calls.UpdateNodes("n1", "RESUME"))
    assert cluster.node("n1").states == ("IDLE",)


def test_a_missing_gpu_drains_the_node_with_both_counts(make_config):
    cluster = Cluster(make_config(gres="NodeName=n1 Name=gpu Type=a100 File=/dev/nvidia[0-3]"))
    cluster.nodes["n1"].survey = replace(cluster.nodes["n1"].survey, absent_files=("/dev/nvidia3",))
    reconnect(cluster, "n1")
    assert cluster.node("n1").node.reason == "gres/gpu count reported lower than configured (3 < 4)"


def test_an_update_that_names_an_unknown_node_changes_none(cluster):
    cluster.call(calls.UpdateNodes("n1", "DRAIN", "fan"))
    with pytest.raises(Refusal):
        cluster.call(calls.UpdateNodes("n[1,9]", "RESUME"))
    cluster.crash_and_recover()
    assert cluster.node("n1").states == ("IDLE", "DRAIN")


def test_a_restart_with_other_gpus_requeues_only_the_jobs_that_hold_some(cluster, make_config):
    with_gpu = cluster.submit(tres_per_node="gres/gpu:a100:4")
    without = cluster.submit(required_nodes="n1")
    cluster.config = make_config(swap=("a100:4", "a100:3"))
    cluster.crash_and_recover()
    cluster.end_terminating()
    cluster.advance(120)
    assert (cluster.job(with_gpu).reason, cluster.job(without).state) == (
        "BadConstraints",
        "RUNNING",
    )


def test_a_restart_without_a_node_or_partition_keeps_every_job(cluster, make_config):
    running = cluster.submit(required_nodes="n3", requeue=False)
    pending = cluster.submit(partition="gpu", begin_at=cluster.now + 1)
    config = make_config()
    main = replace(config.partitions[0], nodes=("n1", "n2"))
    cluster.config = replace(config, nodes=config.nodes[:2], partitions=(main,))
    del cluster.nodes["n3"]
    cluster.crash_and_recover()
    cluster.advance(1)
    assert (cluster.job(running).state, cluster.job(pending).reason) == (
        "NODE_FAIL",
        "PartitionConfig",
    )


def test_a_list_of_nodes_is_resumed_where_that_applies(cluster):
    cluster.call(calls.UpdateNodes("n2", "DRAIN", "fan"))
    (warning,) = cluster.call(calls.UpdateNodes("n[1-3]", "RESUME")).warnings
    assert ("n[1,3]" in warning, cluster.node("n2").states) == (True, ("IDLE",))
