"""Which nodes, cores and memory a job gets."""

import pytest

from spur.api import User

NODES = "NodeName=n[1-4] Sockets=2 CoresPerSocket=2 ThreadsPerCore=2"
OTHER = User(1001, 1001, "other")


def cpus(cluster, options):
    return [line.rpartition(" Mem=")[0].replace("CPU_IDs=", "") for line in cluster.held(options)]


def with_partition(keys):
    return f"{NODES}\nPartitionName=main Nodes=n1 Default=YES {keys}\nPartitionName=other Nodes=n1"


@pytest.mark.parametrize(
    ("modes", "options", "expected"),
    [
        ("CR_Core", "-n1", ["n1 0-1"]),
        ("CR_Core", "-n4", ["n1 0-1,4-5"]),
        ("CR_Core", "-c4", ["n1 0-3"]),
        ("CR_Core", "-c4 -m *:fcyclic", ["n1 0-1,4-5"]),
        ("CR_Core", "-n4 -m block:block", ["n1 0-3"]),
        ("CR_Core,CR_CORE_DEFAULT_DIST_BLOCK", "-n4", ["n1 0-3"]),
        ("CR_Core", "-N2 -n10", ["n1 0-7", "n2 0-1"]),
        ("CR_Core", "-n3 --ntasks-per-core=1", ["n1 0-5"]),
        ("CR_Core,CR_ONE_TASK_PER_CORE", "-n2", ["n1 0-1,4-5"]),
        ("CR_Core", "-n2 --threads-per-core=1", ["n1 0-1,4-5"]),
        ("CR_Core", "-n3 --ntasks-per-socket=1", ["n1 0-1,4-5", "n2 0-1"]),
        ("CR_Socket", "-n1", ["n1 0-3"]),
        ("CR_Socket", "-c5", ["n1 0-7"]),
        ("CR_Core", "-n4 --spread-job", ["n[1-4] 0-1"]),
        ("CR_Core", "-N2-3", ["n[1-3] 0-1"]),
        ("CR_Core", "-N2-3 --use-min-nodes", ["n[1-2] 0-1"]),
        ("CR_Core", "-N2 -x n2 --contiguous", ["n[3-4] 0-1"]),
        ("CR_Core", "-N2 -w n3 --contiguous", ["n[2-3] 0-1"]),
    ],
)
def test_cores(site, modes, options, expected):
    assert cpus(site(f"SelectTypeParameters={modes}\n{NODES}"), options) == expected


@pytest.mark.parametrize(
    ("lines", "nodes"),
    [
        (NODES, "n1 n1 n1"),
        (f"SelectTypeParameters=CR_Core,CR_LLN\n{NODES}", "n1 n2 n3"),
        (
            f"{NODES}\nNodeName=z CPUs=2 Weight=0\nPartitionName=p Nodes=ALL Default=YES LLN=YES",
            "z z n1",
        ),
    ],
)
def test_small_jobs_pack_unless_the_least_loaded_node_is_wanted(site, lines, nodes):
    cluster = site(lines)
    assert " ".join(cluster.job(cluster.sbatch()).node_list for _ in range(3)) == nodes


@pytest.mark.parametrize(
    ("options", "nodes"),
    [
        ("-C fast*1 -N2", "a1,b1"),
        ("-C [slow*1&fast*2]", "a1,b[1-2]"),
        ("-C [(slow|fast)*1&big*1]", "a1,b2"),
        ("-C [slow*3|fast*2]", "b[1-2]"),
        ("-C fast*2 -w b2 -N3", "a1,b[1-2]"),
        ("--prefer=big", "b2"),
        ("--prefer=big -C slow -N2", "a[1-2]"),
        ("--tmp=5", "b2"),
        ("-B 1:2", "b2"),
        ("--threads-per-core=2", "b1"),
    ],
)
def test_features_and_shapes(site, options, nodes):
    cluster = site(
        "NodeName=a[1-2] Features=slow\nNodeName=b1 ThreadsPerCore=2 Features=fast\n"
        "NodeName=b2 CoresPerSocket=2 TmpDisk=9 Features=fast,big"
    )
    assert (
        cluster.job(cluster.sbatch(options.replace("[", "'[").replace("]", "]'"))).node_list
        == nodes
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("-C f*0", "needs a number"),
        ("-C 'f*1|f*2'", "needs square brackets"),
        ("-C f*3 -N2", "at least 3 nodes and at most 2"),
        ("-N3 -x n2 --contiguous", "--exclude rules out, cannot provide 3 nodes in a row"),
        ("--tmp=1", "--tmp rules out"),
        ("-c9 -N1", "1 x 9 CPUs on 1 node: a node has at most 8 CPUs"),
        ("-s --exclusive", "mutually exclusive"),
        ("-m plane=0", "expected block, cyclic"),
    ],
)
def test_refusals(site, options, named):
    assert named in site(f"{NODES} Features=f").refusal(options)


@pytest.mark.parametrize(
    ("keys", "options", "expected"),
    [
        ("MaxMemPerCPU=100", "--mem-per-cpu=300", "CPU_IDs=0-3 Mem=400"),
        ("MaxMemPerCPU=100", "--mem=500", "CPU_IDs=0-5 Mem=500"),
        ("MaxMemPerCPU=100", "--mem=0", "CPU_IDs=0-1 Mem=200"),
        ("MaxMemPerNode=300", "--mem=0", "CPU_IDs=0-1 Mem=300"),
        ("MaxMemPerNode=300", "--mem=301", "MaxMemPerNode=300M"),
        ("MaxMemPerNode=300", "-c4 --mem-per-cpu=100", "a node gives at most 300M"),
        ("MaxCPUsPerNode=4", "-c5", "with MaxCPUsPerNode=4"),
    ],
)
def test_a_partitions_maxima(site, keys, options, expected):
    cluster = site(with_partition(keys))
    assert expected in (
        cluster.held(options)[0] if "CPU_IDs" in expected else cluster.refusal(options)
    )


@pytest.mark.parametrize("keys", ["MaxCPUsPerNode=4", "MaxCPUsPerSocket=2"])
def test_a_partition_leaves_the_rest_of_a_node_to_others(site, keys):
    cluster = site(with_partition(keys))
    own = [cluster.sbatch() for _ in range(3)]
    assert cluster.states(*own, cluster.sbatch("-p other -t1")) == "R R P R"
    cluster.crash_and_recover()
    cluster.end_step(own[0])
    assert cluster.states(own[2]) == "R"


@pytest.mark.parametrize(
    ("keys", "options", "running", "shown"),
    [
        ("", "-s", 1, "OverSubscribe=NO Exclusive=NO"),
        ("OverSubscribe=YES:3", "", 1, "OverSubscribe=OK Exclusive=NO"),
        ("OverSubscribe=YES:3", "-s", 3, "OverSubscribe=YES Exclusive=NO"),
        ("OverSubscribe=YES:3", "--exclusive", 1, "OverSubscribe=NO Exclusive=NODE"),
        ("OverSubscribe=FORCE", "", 4, "OverSubscribe=OK Exclusive=NO"),
        ("OverSubscribe=FORCE:6", "", 6, "OverSubscribe=OK Exclusive=NO"),
        ("OverSubscribe=FORCE", "--mem=400", 2, "OverSubscribe=OK Exclusive=NO"),
        ("OverSubscribe=EXCLUSIVE", "-s -c1", 1, "OverSubscribe=NO Exclusive=NODE"),
        ("Exclusive=NODE", "--exclusive=topo -c1", 1, "OverSubscribe=NO Exclusive=TOPO"),
    ],
)
def test_how_many_jobs_share_a_nodes_cores(site, keys, options, running, shown):
    cluster = site(with_partition(keys))
    jobs = [cluster.sbatch(f"-c8 {options}") for _ in range(7)]
    cluster.crash_and_recover()
    assert cluster.states(*jobs).count("R") == running
    assert shown in cluster.run("scontrol show job 1").out
    assert cluster.states(cluster.sbatch("-p other -s -t1")) == "P"


def test_free_cores_go_before_shared_ones_and_the_emptiest_before_those(site):
    cluster = site(with_partition("OverSubscribe=FORCE:3"))
    assert [cpus(cluster, "-c4")[0] for _ in range(6)] == ["n1 0-3", "n1 4-7"] * 3
    assert cluster.node("n1").cpus_in_use == 8


def test_a_user_can_keep_others_off_a_node(site):
    cluster = site("NodeName=n[1-2] CPUs=4")
    jobs = [
        cluster.sbatch("--exclusive=user"),
        cluster.sbatch(user=OTHER),
        cluster.sbatch("-w n1"),
        cluster.sbatch("--exclusive=user -w n2"),
    ]
    cluster.crash_and_recover()
    assert [cluster.job(job).node_list for job in jobs] == ["n1", "n2", "n1", ""]
    assert cluster.states(cluster.sbatch("-w n1 -t1", OTHER)) == "P"


@pytest.mark.parametrize(
    ("modes", "options", "ranks"),
    [
        ("", "-n10", ((0, 1, 2, 3, 4), (5, 6, 7, 8, 9))),
        ("", "-n10 -m block,Pack", (tuple(range(8)), (8, 9))),
        (",CR_Pack_Nodes", "-n4", ((0, 1, 2), (3,))),
        (",CR_Pack_Nodes", "-n4 -m NoPack", ((0, 1), (2, 3))),
        ("", "-n6 -m plane=2", ((0, 1, 4), (2, 3, 5))),
        ("", "-m arbitrary -w n2,n1,n2", ((1,), (0, 2))),
    ],
)
def test_ranks(site, modes, options, ranks):
    cluster = site(f"SelectTypeParameters=CR_Core{modes}\n{NODES}")
    launches = cluster.srun(cluster.sbatch("-N2 --exclusive"), options)
    assert (launches["n1"].ranks, launches["n2"].ranks) == ranks


def test_hosts_come_from_a_file_and_steps_take_their_jobs_distribution(site):
    cluster, files = site(NODES), {"hosts": b"\xef\xbb\xbfn3\r\n\r\nn2, n3 # two\r\n"}
    assert not cluster.run(
        "sbatch -m arbitrary --wrap true", files=files, SLURM_HOSTFILE="hosts"
    ).code
    launches = cluster.srun(1, "-n3")
    assert (launches["n2"].ranks, launches["n3"].ranks) == ((1,), (0, 2))
    assert not cluster.run("sbatch -F hosts --wrap true", files=files).code
    assert cluster.job(2).node_list == "n[2-3]"
    assert "cannot read none" in cluster.refusal("-F none")


@pytest.mark.parametrize("most", ["MaxMemPerNode=2000", "MaxMemPerCPU=400"])
def test_a_maximum_above_what_nodes_have_refuses_no_job(site, most):
    cluster = site(f"SelectTypeParameters=CR_Core_Memory\n{most}\nNodeName=n1 CPUs=4")
    assert cluster.held("-c4") == ["n1 CPU_IDs=0-3 Mem=1000 GRES="]


@pytest.mark.parametrize(
    ("options", "nodes"), [("-N2 -n12 -C a*2", "n[3-4]"), ("-N2 --contiguous -C a*2", "n[3-4]")]
)
def test_counted_features_suit_the_rest_of_the_job(site, options, nodes):
    cluster = site(
        "NodeName=n1 CPUs=2 Features=a\nNodeName=n2 CPUs=2\n"
        "NodeName=n3 CPUs=4 Features=a\nNodeName=n4 CPUs=8 Features=a"
    )
    assert cluster.job(cluster.sbatch(options)).node_list == nodes


def test_a_component_leaves_a_later_one_the_node_that_it_needs(site):
    cluster = site("NodeName=n[1-2] CPUs=2")
    job = cluster.sbatch("--exclusive : -w n1")
    assert [cluster.job(each).node_list for each in (job, job + 1)] == ["n2", "n1"]


def test_counts_are_limited_over_all_alternatives(site):
    cluster = site("NodeName=n[1-4] Features=a")
    assert "over 32 counts" in cluster.refusal(f"-C [{'|'.join('a' * 17)}]&a*1&a*1")


def test_waiting_jobs_follow_the_configuration_after_a_restart(site):
    cluster = site("NodeName=n[1-4] CPUs=1")
    flexible, lost = cluster.sbatch("-H -N1-4"), cluster.sbatch("-H -w n4")
    del cluster.nodes["n4"]
    cluster.restart_with("NodeName=n[1-3]\nPartitionName=main Nodes=ALL Default=YES MaxNodes=2")
    cluster.reconnect()
    cluster.run(f"scontrol release {flexible},{lost}")
    assert cluster.job(flexible).node_list == "n[1-2]"
    assert cluster.job(lost).reason == "BadConstraints"
