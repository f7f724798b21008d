"""Declaring, asking for and showing generic resources."""

import json

import pytest

from spur.api import ErrorCode, Refusal

TWO_SOCKETS = "NodeName=n[1-2] Sockets=2 CoresPerSocket=4"
NEAR = """
Name=gpu File=/dev/g[0-1] Cores=0-3
Name=gpu File=/dev/g[2-3] Cores=4-7
"""


def visible(launch, name="CUDA_VISIBLE_DEVICES"):
    """For each task."""
    tasks = launch.task_variables or [{}] * len(launch.ranks)
    return [(launch.variables | each).get(name) for each in tasks]


def test_every_kind_of_resource_is_shown_as_slurm_shows_it(site):
    cluster = site(
        f"{TWO_SOCKETS} Gres=gpu:4,shard:41,nic:2,bw:lustre:4G,lic:no_consume:3",
        f"{NEAR}Name=nic File=/dev/nic[0-1]",
    )
    node = cluster.node("n1")
    assert node.gres == "gpu:4(S:0-1),nic:2,shard:41(S:0-1),bw:lustre:4G,lic:no_consume:3"
    assert node.gres_in_use == "gpu:0(IDX:N/A),nic:0,shard:0(0/10,0/10,0/10,0/11),bw:lustre:0,lic:0"

    assert cluster.held("-w n1 --gres=nic,bw:1G,lic:2") == [
        "n1 CPU_IDs=0 Mem=1 GRES=nic:1(IDX:0),bw:lustre(CNT:1073741824),lic(CNT:0)"
    ]
    assert cluster.held("-w n1 --gres=shard:11") == [
        "n1 CPU_IDs=4 Mem=1 GRES=shard:11(0/10,0/10,0/10,11/11)"
    ]
    cluster.sbatch("-w n1 --gpus=1")
    assert cluster.node("n1").gres_in_use == (
        "gpu:1(IDX:2),nic:1,shard:11(0/10,0/10,-/10,11/11),bw:lustre:1073741824,lic:0"
    )
    assert "JOB_GRES=nic:1,bw:lustre:1073741824,lic:0" in cluster.run("scontrol -d show job 1").out


def test_a_gpu_is_shared_or_whole_and_never_both(site):
    cluster = site("NodeName=n1 CPUs=8 Gres=gpu:2,shard:8")
    shard, whole, waiting = (cluster.sbatch(f"--gres={each}:1") for each in ("shard", "gpu", "gpu"))
    assert cluster.states(shard, whole, waiting) == "R R P"
    assert [visible(cluster.launches(job)["n1"]) for job in (shard, whole)] == [["0"], ["1"]]
    assert cluster.launches(shard)["n1"].variables["SLURM_SHARDS_ON_NODE"] == "1"
    (node,) = json.loads(cluster.run("scontrol --json show node").out)["nodes"]
    assert node["gres_used"] == cluster.node("n1").gres_in_use == "gpu:1(IDX:1),shard:1(1/4,-/4)"

    cluster.end_step(shard)
    assert cluster.states(waiting, cluster.sbatch("--gres=shard:1")) == "R P"


@pytest.mark.parametrize(
    ("settings", "flags", "in_use"),
    [
        ("", "", "mps:80(80/100,0/100)"),
        ("", "Flags=all_sharing", "mps:120(80/100,40/100)"),
        (
            "SelectTypeParameters=CR_Core,LL_SHARED_GRES\n",
            "Flags=all_sharing",
            "mps:120(80/100,40/100)",
        ),
    ],
)
def test_mps_keeps_to_one_gpu_unless_told_otherwise(site, settings, flags, in_use):
    cluster = site(
        f"{settings}NodeName=n1 CPUs=8 Gres=gpu:2,mps:200", f"Name=mps Count=200 {flags}"
    )
    jobs = [cluster.sbatch("--gres=mps:40") for _ in range(3)]
    assert cluster.node("n1").gres_in_use == f"gpu:0(IDX:N/A),{in_use}"
    launch = cluster.launches(jobs[1])["n1"]
    assert visible(launch) == ["1" if settings else "0"]
    assert visible(launch, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") == ["40"]


def test_slices_span_gpus_only_where_the_site_allows_it(site):
    nodes = "NodeName=n1 CPUs=8 Gres=gpu:3,shard:12"
    assert "shard:5 per node: one device has at most 4" in site(nodes).refusal("--gres=shard:5")
    cluster = site(f"SelectTypeParameters=CR_Core,MULTIPLE_SHARING_GRES_PJ\n{nodes}")
    assert cluster.held("--gres=shard:5")[0].endswith("shard:5(4/4,1/4,0/4)")
    apart = cluster.sbatch("-n2 --tres-per-task=gres/shard=1 --gres-flags=one-task-per-sharing")
    assert visible(cluster.srun(apart, "-n2")["n1"]) == ["1", "2"]


def test_an_exclusive_job_gets_all_but_slices_and_explicit_devices(site):
    cluster = site("NodeName=n[1-2] Gres=gpu:2,shard:4,bw:5,lic:2", "Name=lic Flags=explicit")
    assert cluster.held("--exclusive")[0].endswith("GRES=gpu:2(IDX:0-1),bw(CNT:5)")
    assert cluster.held("--exclusive --gres=lic:1")[0].endswith("bw(CNT:5),lic(CNT:1)")
    assert visible(cluster.srun(1)["n1"]) == [None]


def test_no_consume_is_never_used_up(site):
    cluster = site("NodeName=n1 CPUs=4 Gres=lic:no_consume:2")
    assert cluster.states(*(cluster.sbatch("--gres=lic:2") for _ in range(3))) == "R R R"
    assert "a node has at most 2" in cluster.refusal("--gres=lic:3")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            "--gpus=6",
            ["n1 CPU_IDs=0 Mem=1 GRES=gpu:4(IDX:0-3)", "n2 CPU_IDs=0 Mem=1 GRES=gpu:2(IDX:0-1)"],
        ),
        ("--gpus=2 --gpus-per-node=1", ["n[1-2] CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:0)"]),
        ("--gpus=4 --gpus-per-task=2", ["n1 CPU_IDs=0,4 Mem=2 GRES=gpu:4(IDX:0-3)"]),
        ("--gpus-per-socket=1 --sockets-per-node=2", ["n1 CPU_IDs=0 Mem=1 GRES=gpu:2(IDX:0,2)"]),
        ("-n4 --ntasks-per-gpu=2", ["n1 CPU_IDs=0-3 Mem=4 GRES=gpu:2(IDX:0-1)"]),
        ("--gres=gpu:1 --ntasks-per-gpu=3", ["n1 CPU_IDs=0-2 Mem=3 GRES=gpu:1(IDX:0)"]),
        ("-G2 --cpus-per-gpu=3 --mem-per-gpu=70", ["n1 CPU_IDs=0-5 Mem=140 GRES=gpu:2(IDX:0-1)"]),
        ("-G4 --gres-flags=enforce-binding", ["n1 CPU_IDs=0,4 Mem=2 GRES=gpu:4(IDX:0-3)"]),
        ("-G1 -n2 --gres-flags=disable-binding", ["n1 CPU_IDs=0,4 Mem=2 GRES=gpu:1(IDX:0)"]),
        ("-n3 -O --gpus-per-task=1", ["n1 CPU_IDs=0 Mem=1 GRES=gpu:3(IDX:0,2-3)"]),
    ],
)
def test_the_gpu_options(site, options, expected):
    assert site(f"{TWO_SOCKETS} Gres=gpu:4", NEAR).held(options) == expected


def test_two_types_at_once_and_the_defaults_for_each_gpu(site):
    cluster = site(f"DefMemPerGPU=100\nDefCpuPerGPU=2\n{TWO_SOCKETS} Gres=gpu:a:2,gpu:b:2")
    assert cluster.held("--gres=gpu:a:1,gpu:b:2") == [
        "n1 CPU_IDs=0-2,4-6 Mem=300 GRES=gpu:a:1(IDX:0),gpu:b:2(IDX:2-3)"
    ]
    assert cluster.held("--gpus=a:1 -c1 --mem=5") == ["n1 CPU_IDs=3 Mem=5 GRES=gpu:a:1(IDX:1)"]


def test_enforced_binding_waits_for_the_cores_near_its_gpu(site):
    cluster = site(
        "NodeName=n1 Sockets=2 CoresPerSocket=4 Gres=gpu:1", "Name=gpu File=/g Cores=0-3"
    )
    blocker = cluster.sbatch("-c3")
    bound = cluster.sbatch("-G1 -c2 --gres-flags=enforce-binding")
    assert cluster.job(bound).reason == "Resources"
    assert "5 CPUs near its devices" in cluster.refusal("-G1 -c5 --gres-flags=enforce-binding")
    cluster.end_step(blocker)
    assert cluster.job(bound).allocation[0].core_set == 0b11


def test_small_jobs_leave_a_sockets_gpus_whole_and_pairs_follow_links(site):
    cluster = site(f"{TWO_SOCKETS} Gres=gpu:4", NEAR)
    assert [cluster.held("-G1")[0][-7:] for _ in range(2)] == ["(IDX:0)", "(IDX:1)"]

    links = ("-1,0,0,2", "0,-1,1,0", "0,1,-1,0", "2,0,0,-1")
    gres = "".join(f"Name=gpu File=/g{n} Links={each}\n" for n, each in enumerate(links))
    cluster = site("NodeName=n1 CPUs=4 Gres=gpu:4", gres)
    assert [cluster.held("-G2")[0][-9:] for _ in range(2)] == ["(IDX:0,3)", "(IDX:1-2)"]


def test_restricted_cores_are_for_jobs_with_gpus(site):
    cluster = site(
        "NodeName=n1 Sockets=2 CoresPerSocket=4 Gres=gpu:4 RestrictedCoresPerGPU=1", NEAR
    )
    assert "RestrictedCoresPerGPU=1(0-1,4-5)" in cluster.run("scontrol show node n1").out
    assert "keeps some for jobs with GPUs" in cluster.refusal("-n5")
    assert cluster.held("-n4")[0].startswith("n1 CPU_IDs=2-3,6-7")
    assert cluster.states(*(cluster.sbatch("-G1") for _ in range(4))) == "R R R R"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--gres=fpga", "GresTypes does not list fpga"),
        ("--gres=gpu:1,shard:1", "both gpu and shard"),
        ("--gres=gpu:1 --gpus-per-node=1", "asked for twice"),
        ("--gres=gpu:a:1,gpu:1", "with a type everywhere"),
        ("--gpus=1 -N2", "--gpus < -N"),
        ("--gpus=3 --gpus-per-node=2", "must be a multiple"),
        ("--gpus=2 --gpus-per-task=1 -n3", "do not agree"),
        ("--gpus-per-task=1", "without either --gpus or -n"),
        ("--gpus-per-socket=1", "requires --sockets-per-node"),
        ("-n3 --ntasks-per-gpu=2", "has to be a multiple"),
        ("-N1-2 -G2 --ntasks-per-gpu=2", "a range of nodes"),
        ("--cpus-per-gpu=2", "and no gpu is"),
        ("-G1 -c2 --cpus-per-gpu=2", "mutually exclusive"),
        ("-G1 --mem=1 --mem-per-gpu=2", "mutually exclusive"),
        ("-G1 --gres-flags=enforce-binding,disable-binding", "cannot be both"),
        ("-G1 --gres-flags=quick", "not 'quick'"),
        ("-G1 --gpu-bind=map_gpu:x", "not an entry of a map list"),
        ("--gres=shard:1 --tres-bind=gres/shard:closest", "only be bound per_task"),
        ("--gres=shard:1 --gpu-freq=high", "needs whole GPUs"),
        ("--tres-per-task=license/x=1", "takes cpu=N and gres/"),
        ("--gres=gpu:5", "gpu:5 per node: a node has at most 4"),
        ("--gres=bw:99999P", "cannot be asked for"),
        ("-G1 --mem-per-gpu=2G", "2G of memory per device: a node gives at most 1000M"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_by_name(site, options, named):
    assert named in site(f"{TWO_SOCKETS} Gres=gpu:4,shard:8,bw:1G", NEAR).refusal(options)


@pytest.mark.parametrize(
    ("of_job", "of_step", "expected"),
    [
        ("--gres=gpu:4", "-n2", ["0,1,2,3"] * 2),
        ("--gres=gpu:4", "-n2 --gres=none", [None] * 2),
        ("--gres=gpu:4", "-n2 --gpus-per-task=2", ["0,1", "2,3"]),
        ("--gres=gpu:4", "-n3 --gpu-bind=map_gpu:3,1", ["3", "1", "3"]),
        ("--gres=gpu:4", "-n3 --gpu-bind=verbose,mask:0x3*2,c", ["0,1", "0,1", "2,3"]),
        ("--gres=gpu:4 --gpu-bind=closest", "-n3", ["0,1", "2,3", "0,1"]),
        ("--gres=gpu:4", "-n4 --gpu-bind=single:1", ["0", "2", "1", "3"]),
        ("--gpus-per-task=1", "-n4", ["0", "2", "1", "3"]),
        ("--gpus-per-task=1", "-n1", ["0"]),
        ("--gpus-per-task=1", "-n2 --gpu-bind=none", ["0,1"] * 2),
        ("--ntasks-per-gpu=2", "-n4", ["0", "0", "1", "1"]),
    ],
)
def test_what_each_task_sees(site, of_job, of_step, expected):
    cluster = site(f"{TWO_SOCKETS} Gres=gpu:4", NEAR)
    launch = cluster.srun(cluster.sbatch(f"-N1 -n4 {of_job}"), of_step)["n1"]
    assert visible(launch) == visible(launch, "SLURM_STEP_GPUS") == expected


def test_a_binding_cannot_name_another_jobs_gpu(site):
    cluster = site("NodeName=n1 CPUs=4 Gres=gpu:4")
    cluster.sbatch("-G2")
    job = cluster.sbatch("-G2 -n2")
    assert visible(cluster.srun(job, "-n2 --overlap --gpu-bind=map:1,0")["n1"]) == ["3", "2"]
    with pytest.raises(Refusal) as refused:
        cluster.srun(job, "--overlap --gpu-bind=map:2")
    assert refused.value.detail == "the binding names gpu 2, and the step has 0 to 1"


def test_steps_take_turns_with_slices_and_inherit_the_cpus_of_a_gpu(site):
    cluster = site("NodeName=n1 CPUs=8 Gres=gpu:3,mps:300")
    job = cluster.sbatch("-n4 --gres=mps:100")
    for _ in range(2):
        launch = cluster.srun(job, "-n1 --exact --gres=mps:50")["n1"]
        assert visible(launch, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") == ["50"]
    for request, code in {"mps:1": ErrorCode.NODES_BUSY, "mps:101": ErrorCode.INVALID_GRES}.items():
        with pytest.raises(Refusal) as refused:
            cluster.srun(job, f"-n1 --exact --gres={request}")
        assert refused.value.code is code

    job = cluster.sbatch("-G2 --cpus-per-gpu=2")
    launches = [cluster.srun(job, "-n1 -G1")["n1"] for _ in range(2)]
    assert [(*visible(each), each.variables["SLURM_CPUS_ON_NODE"]) for each in launches] == [
        ("1", "2"),
        ("2", "2"),
    ]


def test_vendor_flags_pick_the_variables_and_pass_to_the_next_line(site):
    cluster = site(
        "NodeName=n1 Gres=gpu:2", "Name=gpu File=/g0 Flags=amd_gpu_env\nName=gpu File=/g1"
    )
    variables = cluster.launches(cluster.sbatch("-G2"))["n1"].variables
    assert (variables["ROCR_VISIBLE_DEVICES"], "CUDA_VISIBLE_DEVICES" in variables) == (
        "0,1",
        False,
    )


def test_accounted_devices_are_among_the_tres(site):
    cluster = site(
        "AccountingStorageTRES=gres/gpu,gres/gpu:a\nNodeName=n1 CPUs=2 Gres=gpu:a:2,bw:9"
    )
    job = cluster.sbatch("-n2 --gpus-per-task=1 --gres=bw:2")
    shown = cluster.run(f"scontrol show job {job}").out
    assert "AllocTRES=cpu=2,mem=2M,node=1,billing=2,gres/gpu=2,gres/gpu:a=2\n" in shown
    assert "TresBind=gres/gpu:per_task:1\n" in shown
    assert "CfgTRES=cpu=2,mem=1000M,billing=2,gres/gpu=2," in cluster.run("scontrol show node").out


def test_a_reserved_placement_does_not_put_mps_on_a_second_gpu(site):
    cluster = site(
        "NodeName=n1 CPUs=8 Gres=gpu:2,mps:200\nPartitionName=a Nodes=ALL Default=YES\n"
        "PartitionName=urgent Nodes=ALL PriorityTier=5"
    )
    whole, reserved = cluster.sbatch("-G1 -c6 -t10"), cluster.sbatch("--gres=mps:10 -c4 -t60")
    urgent = cluster.sbatch("-p urgent --gres=mps:10 -t60")
    cluster.end_step(whole)
    held = [cluster.job(each).allocation[0].gres for each in (reserved, urgent)]
    assert held == ["mps:10(0/100,10/100)"] * 2


@pytest.mark.parametrize("rate", ["--mem-per-gpu=100", "--cpus-per-gpu=4"])
def test_a_step_runs_in_an_exclusive_job_that_asked_for_fewer_gpus(site, rate):
    cluster = site("NodeName=n1 CPUs=8 Gres=gpu:4")
    launch = cluster.srun(cluster.sbatch(f"--exclusive -G1 {rate}"))["n1"]
    assert launch.variables["CUDA_VISIBLE_DEVICES"] == "0,1,2,3"


def test_overcommitted_tasks_get_their_gpus_whole(site):
    cluster = site("NodeName=n[1-3] CPUs=8 Gres=gpu:3")
    job = cluster.sbatch("-O -n3 --gpus-per-task=2")
    assert list(cluster.srun(job, "-O -n3")) == ["n1", "n2", "n3"]


def test_what_a_binding_cannot_do_is_said(site):
    cluster = site("NodeName=n1 Gres=gpu:1")
    assert "gpuu, which is not in GresTypes" in cluster.refusal("--tres-bind=gres/gpuu:closest -G1")
    done = cluster.run("sbatch -G1 --gpu-bind=verbose,closest --wrap true")
    assert (done.code, "`verbose` is not honoured" in done.err) == (0, True)


def test_a_partitions_own_memory_default_replaces_the_one_for_all(site):
    cluster = site(
        "NodeName=n1 CPUs=4\nPartitionName=DEFAULT DefMemPerNode=500\n"
        "PartitionName=main Nodes=ALL Default=YES DefMemPerCPU=10"
    )
    assert cluster.job(cluster.sbatch("-c2")).allocation[0].memory_mib == 20
