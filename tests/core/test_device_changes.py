"""Devices that change under running jobs: at a start, a reconfigure and a registration."""

import pytest
from msgspec.structs import replace

from spur.api import GresRecord, Refusal, Survey
from spur.host import calls
from spur.host.core.events import Reconfigured
from spur.host.node_messages import StepEnded
from spur.testing.cluster import ROOT

NODE = "NodeName=n1 Sockets=2 CoresPerSocket=6"
FOUR = "Name=gpu File=/dev/g[0-3]"


def three_jobs(cluster):
    return [cluster.sbatch(f"--no-requeue --gres={each}") for each in ("shard:1", "gpu:1", "bw:2")]


@pytest.mark.parametrize("when", ["start", "reconfigure"])
@pytest.mark.parametrize(
    ("gres", "states", "change"),
    [
        ("gpu:a:4,bw:9", "C R R", "gres/shard count changed from 40 to 0"),
        ("gpu:a:4,shard:39,bw:9", "C R R", "gres/shard count changed from 40 to 39"),
        ("gpu:a:4,shard:41,bw:10", "R R R", None),
        ("gpu:a:4,mps:400,bw:9,shard:40", "R R R", None),
        ("gpu:a:4,shard:40,bw:8", "R R C", "gres/bw count changed from 9 to 8"),
        ("gpu:a:2,shard:40,bw:9", "C C R", "gres/gpu count changed from 4 to 2"),
        ("gpu:a:5,shard:50,bw:9", "C C R", "gres/gpu count changed from 4 to 5"),
        ("gpu:b:4,shard:40,bw:9", "C C R", "gres/gpu changed its type from a to b"),
    ],
)
def test_only_the_jobs_whose_devices_have_changed_are_ended(site, when, gres, states, change):
    cluster = site(f"{NODE} Gres=gpu:a:4,shard:40,bw:9")
    jobs = three_jobs(cluster)
    if when == "start":
        cluster.restart_with(f"{NODE} Gres={gres}")
    else:
        cluster.config = cluster.read(f"{NODE} Gres={gres}", "")
        cluster.step([Reconfigured(cluster.config, cluster.core.world.plan)])
    assert cluster.states(*jobs) == states

    cluster.reconnect()
    newcomer = cluster.sbatch()
    assert cluster.states(newcomer) == ("P" if change else "R")
    cluster.end_terminating()
    cluster.crash_and_recover()
    ended = {(job.state, job.reason) for job in map(cluster.job, jobs) if job.state != "RUNNING"}
    assert ended == ({("NODE_FAIL", f"node n1: {change}")} if change else set())

    for job in (*jobs, newcomer):
        cluster.end_step(job)
    assert cluster.node("n1").states == ("IDLE",)
    assert cluster.states(cluster.sbatch(f"--gres={gres.partition(',')[0]} -n12")) == "R"


def test_a_job_that_runs_on_keeps_its_slices_under_their_new_numbers(site):
    cluster = site(f"{NODE} Gres=gpu:4,shard:40,bw:9")
    shard, _, counter = three_jobs(cluster)
    cluster.srun(counter)
    cluster.restart_with(f"{NODE} Gres=gpu:4,lic:1,bw:9,shard:41")
    cluster.reconnect()
    assert cluster.job(shard).allocation[0].gres == "shard:1(1/10,0/10,0/10,0/11)"
    assert cluster.node("n1").gres_in_use == "gpu:1(IDX:1),lic:0,bw:2,shard:1(1/10,-/10,0/10,0/11)"
    with pytest.raises(Refusal, match="busy"):
        cluster.srun(counter, "--exact --gres=bw:1")


def test_other_cores_end_every_job_and_a_requeued_one_says_why(site):
    cluster = site(f"{NODE} Gres=gpu:4")
    job = cluster.sbatch()
    cluster.restart_with("NodeName=n1 Sockets=1 CoresPerSocket=12 Gres=gpu:4")
    cluster.reconnect()
    cluster.end_terminating()
    shown = cluster.run(f"scontrol show job {job}").out
    assert "JobState=PENDING" in shown
    assert "Restarts=1" in shown
    assert "SystemComment=node n1: its cores have changed from 2x6x1 to 1x12x1" in shown


def test_a_gpu_disappears(site):
    cluster = site(f"{NODE} Gres=gpu:4", FOUR)
    first, second, third, last = (cluster.sbatch("-G1") for _ in range(4))
    for job in (second, third):
        cluster.end_step(job)
    node = cluster.nodes["n1"]
    node.survey = replace(node.survey, absent_files=("/dev/g3",))
    cluster.reconnect()
    cluster.end_terminating()
    assert cluster.states(first, last) == "R P"
    assert cluster.job(last).last_failure == "node n1: gres/gpu /dev/g3 is gone"
    assert cluster.node("n1").node.reason == "gres/gpu count reported lower than configured (3 < 4)"
    assert cluster.run("scontrol update NodeName=n1 State=RESUME", ROOT).code

    cluster.end_step(first)
    cluster.restart_with(f"{NODE} Gres=gpu:3", "Name=gpu File=/dev/g[0-2]")
    cluster.reconnect()
    cluster.call(calls.UpdateNodes("n1", "RESUME"))
    cluster.advance(120)
    assert cluster.states(last, cluster.sbatch("-G2"), cluster.sbatch("-G1")) == "R R P"


def test_a_node_that_cannot_launch_swallows_no_job_and_comes_back_whole(site):
    cluster = site("MinJobAge=0\nNodeName=n[1-2] CPUs=4 Gres=gpu:2")
    jobs, broken = [cluster.sbatch("-G1") for _ in range(20)], cluster.nodes["n1"]
    for _ in range(40):
        for key in list(broken.running):
            broken.exit(StepEnded(*key, 256, "spool: Permission denied", node_at_fault=True))
        for key in list(cluster.nodes["n2"].running):
            cluster.nodes["n2"].exit(StepEnded(*key))
        cluster.advance(30)
    assert {(job.state, job.node_list) for job in map(cluster.job, jobs)} == {("COMPLETED", "n2")}
    assert cluster.node("n1").node.reason == "spool: Permission denied"
    assert broken.starts.total() == 2

    cluster.call(calls.UpdateNodes("n1", "RESUME"))
    assert cluster.held("-w n1 -G2 -n4") == ["n1 CPU_IDs=0-3 Mem=4 GRES=gpu:2(IDX:0-1)"]


def found(*numbers, kind="nvidia_a100-sxm4", **fields):
    return tuple(
        GresRecord("gpu", kind, (f"/dev/nvidia{n}",), is_one_device=True, uuid=f"GPU-{n}", **fields)
        for n in numbers
    )


def test_detected_gpus_are_known_by_their_places_and_remembered(site):
    cluster = site(f"{NODE} Gres=gpu:a100:3", "AutoDetect=nvml")
    node = cluster.nodes["n1"]
    node.survey = Survey(detected=found(2, 0, 1, cores=(6, 7), flags=("nvidia_gpu_env",)))
    cluster.reconnect()
    jobs = [cluster.sbatch("--gres=gpu:a100") for _ in range(3)]
    variables = cluster.launches(jobs[0])["n1"].variables
    assert (variables["CUDA_VISIBLE_DEVICES"], "ROCR_VISIBLE_DEVICES" in variables) == ("0", False)
    cluster.crash()
    assert (cluster.node("n1").gres, cluster.states(*jobs)) == ("gpu:a100:3(S:1)", "R R R")

    node.survey = Survey(detected=found(2, 1))
    cluster.reconnect()
    assert cluster.states(*jobs) == "R C R"
    assert cluster.job(jobs[2]).allocation[0].gres == "gpu:a100:1(IDX:1)"


@pytest.mark.parametrize(
    ("gres", "lines", "detected", "reason"),
    [
        ("gpu:5", FOUR, None, "gres/gpu count reported lower than configured (4 < 5)"),
        ("gpu:3", FOUR, None, ""),
        ("bw:9", "Name=bw Count=8", None, "gres/bw count reported lower than configured (8 < 9)"),
        ("gpu:4,shard:9", f"{FOUR}\nName=shard File=/dev/g[0-3] Count=8", None, "(8 < 9)"),
        (
            "gpu:a:1",
            "Name=gpu Type=b File=/g",
            None,
            "gres/gpu type (b) reported but not configured",
        ),
        (
            "gpu:1",
            "Name=gpu File=/g Cores=0-2",
            None,
            "core specification 0-2 doesn't match socket boundaries. (Socket 0 is cores 0-5)",
        ),
        ("gpu:2", "", found(0), "(1 < 2)"),
        ("gpu:1", "Name=gpu File=/dev/nvidia7", found(0), "(0 < 1)"),
        ("gpu:v100:1", "", found(0), "type (nvidia_a100-sxm4) reported but not configured"),
        (
            "gpu:1",
            "Name=gpu File=/dev/nvidia0 Cores=0-5",
            found(0, cores=(6, 7)),
            "Cores=0-5, and it is near 6-7",
        ),
        (
            "gpu:1",
            "Name=gpu File=/dev/nvidia0 Links=-1,1",
            found(0, links=(-1, 2)),
            "Links=-1,1, and it has -1,2",
        ),
        ("gpu:1", "Name=gpu Type=a100 File=/dev/nvidia1", found(0, 1), ""),
    ],
)
def test_what_a_node_reports_is_checked(site, gres, lines, detected, reason):
    cluster = site(f"{NODE} Gres={gres}", lines)
    cluster.nodes["n1"].survey = replace(cluster.nodes["n1"].survey, detected=detected)
    cluster.reconnect()
    status = cluster.node("n1")
    assert reason in status.node.reason
    assert ("INVALID_REG" in status.states) == bool(reason)


def test_a_node_with_too_little_disk_is_drained(site):
    cluster = site(f"{NODE} TmpDisk=100")
    cluster.nodes["n1"].host = replace(cluster.nodes["n1"].host, tmp_disk_mib=99)
    cluster.reconnect()
    assert cluster.node("n1").node.reason == "Low TmpDisk (99 < 100)"
