import json
import textwrap

import pytest

from spur.testing.cluster import ROOT


@pytest.fixture
def busy(run, cluster):
    for options in [
        "-J train-resnet50 -p gpu -N2 --ntasks-per-node=2 -c2 --gres=gpu:1 --mem=2G -t 30",
        "-J fill -w n3 -n4",
        "-J quick -w n1",
        "-J big -N3 --exclusive",
        "-J next -N3",
        "-J held -H",
    ]:
        assert run(f"sbatch {options} --wrap true").code == 0
    cluster.end_step(3, status=3 << 8)
    cluster.advance(36)
    return run


TRANSCRIPT = """
$ squeue
             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)
                 1       gpu train-re    owner  R       0:36      2 n[1-2]
                 4      main      big    owner PD       0:00      3 (Resources)
                 5      main     next    owner PD       0:00      3 (Priority)
                 6      main     held    owner PD       0:00      1 (JobHeldUser)
                 2      main     fill    owner  R       0:36      1 n3
$ squeue -t all -j 1,3 -S -i -o '%.4i %6j %T %r %l %L %C %m %b %S'
JOBI NAME   STATE REASON TIME_LIMIT TIME_LEFT CPUS MIN_MEMORY TRES_PER_NODE START_TIME
   3 quick  FAILED NonZeroExitCode 1:00:00 1:00:00 1 500M N/A 2027-01-15T08:00:00
   1 train- RUNNING None 30:00 29:24 8 2G gres/gpu:1 2027-01-15T08:00:00
$ squeue -j 1,4 -O JobID:6,Name:.16,tres-alloc:.36,NumTasks:.6{}
JOBID             NAME                          TRES_ALLOC TASKS{}
1       train-resnet50       cpu=8,mem=4G,node=2,billing=8     4{}
4                  big    cpu=3,mem=1500M,node=3,billing=3     3{}
$ squeue -j 1 -o %.4l
TIME
30:00
$ squeue -hs
        1.batch    batch       gpu    owner      0:36 n1
        2.batch    batch      main    owner      0:36 n3
$ squeue -h -o %i --me -w n2 -t R -n train-resnet50,big
1
$ sinfo
PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST
main*        up 1-00:00:00      2    mix n[1-2]
main*        up 1-00:00:00      1  alloc n3
gpu          up    4:00:00      2    mix n[1-2]
$ sinfo -s
PARTITION AVAIL  TIMELIMIT   NODES(A/I/O/T) NODELIST
main*        up 1-00:00:00          3/0/0/3 n[1-3]
gpu          up    4:00:00          2/0/0/2 n[1-2]
$ sinfo -ho '%F %C %m'
3/0/0/3 12/8/0/20 8000+
$ sinfo -hN -p gpu -O NodeList:4,StateLong:7,Gres:12,GresUsed:
n1  mixed  gpu:a100:4  gpu:a100:1(IDX:0)
n2  mixed  gpu:v100:2  gpu:v100:1(IDX:0)
$ sinfo -ho %N -t alloc+~mixed
n3
$ scontrol show hostlist n3,n1,n2,gpu09,gpu10
n[3,1-2],gpu[09-10]
"""


@pytest.mark.parametrize("entry", TRANSCRIPT.split("\n$ ")[1:], ids=lambda e: e.partition("\n")[0])
def test_output(busy, entry):
    line, _, expected = entry.partition("\n")
    assert busy(line) == (expected.rstrip("\n") + "\n", "", 0)


def test_a_jobs_details(busy):
    expected = """
        NumNodes=2 NumCPUs=8 NumTasks=4 CPUs/Task=2 ReqB:S:C:T=0:0:*:*
        ReqTRES=cpu=8,mem=4G,node=2,billing=8
        AllocTRES=cpu=8,mem=4G,node=2,billing=8
        Socks/Node=* NtasksPerN:B:S:C=2:0:*:* CoreSpec=*
        JOB_GRES=gpu:a100:1,gpu:v100:1
          Nodes=n1 CPU_IDs=0-1,4-5 Mem=2048 GRES=gpu:a100:1(IDX:0)
          Nodes=n2 CPU_IDs=0-1,4-5 Mem=2048 GRES=gpu:v100:1(IDX:0)
    """
    output = busy("scontrol -d show job 1").out
    assert textwrap.indent(textwrap.dedent(expected), "   ") in output
    assert "   StdOut=/home/owner/slurm-1.out\n" in output


def test_json(busy):
    jobs = json.loads(busy("scontrol --json -d -a show jobs").out)["jobs"]
    assert [job["job_state"] for job in jobs[1:4]] == [["RUNNING"], ["FAILED"], ["PENDING"]]
    assert jobs[2]["exit_code"]["return_code"] == {"set": True, "infinite": False, "number": 3}
    (node,) = json.loads(busy("scontrol show node n3 --json").out)["nodes"]
    assert (node["state"], node["alloc_cpus"], node["partitions"]) == (["ALLOCATED"], 4, ["main"])


def test_every_word_of_a_partition_is_a_key_with_a_value(busy):
    words = busy("scontrol show part -o").out.split()
    assert "TRES=cpu=20,mem=40000M,node=3,billing=20" in words
    assert all(word.partition("=")[2] for word in words)


def test_draining_shows_with_its_reason(busy):
    busy("scontrol update NodeName=n[2-3] State=DRAIN Reason='bad fan'", user=ROOT)
    assert busy("sinfo -hR").out == "bad fan              root      2027-01-15T08:00:36 n[2-3]\n"
    assert "State=MIXED+DRAIN " in busy("scontrol show node n2").out


def test_updates_and_filters_reach_the_right_jobs(busy):
    assert busy("scontrol update job 5 TimeLimit=10 Comment=shorter NumNodes=1").code == 0
    assert busy("squeue -hj5 -o '%l %k %D'").out == "10:00 shorter 1\n"
    assert busy("scancel --state=PD --name=big").code == 0
    assert busy("squeue -h -t CA -o %j").out == "big\n"


@pytest.mark.parametrize(
    ("line", "error", "code"),
    [
        ("squeue -j 999", "slurm_load_jobs error: Invalid job id specified", 1),
        ("squeue -t sleeping", "squeue: error: Invalid job state specified: sleeping", 1),
        ("squeue -o %99999i", "squeue: error: a format may have", 1),
        ("sinfo -t npc", 'sinfo: error: Bad state string: "npc"', 1),
        ("scancel", "scancel: error: No job identification provided", 1),
        ("scancel 999", "", 0),
        ("scancel -u nobody_here", "scancel: error: Invalid user: nobody_here", 1),
        ("scontrol frobnicate", "invalid keyword: frobnicate", 1),
        ("scontrol hold 3", "Job has already finished for job 3\nslurm_suspend error:", 1),
        ("scontrol requeue 1.0", "scontrol: error: a step can only be cancelled", 1),
        ("scontrol requeue 4", "Job is pending execution for job 4", 1),
        ("scontrol update JobId=1 Partition=main", "Job is no longer pending execution", 1),
        (
            "scontrol update JobId=4 Colour=red",
            "scontrol: error: Update of this parameter is not",
            1,
        ),
        ("scontrol update NodeName=n3 State=DRAIN", "You must specify a reason", 1),
        ("scontrol update PartitionName=main State=DOWN", "slurm_update error: Invalid user id", 1),
    ],
)
def test_errors(busy, line, error, code):
    result = busy(line)
    assert (result.err[: len(error) or None], result.code) == (error, code)


def test_a_name_cannot_forge_a_line_or_drive_the_terminal(run):
    run("sbatch -J 'a\n9 R \x1b[2J' --wrap true")
    assert run("squeue -ho %j").out == "a\\n9 R \\x1b[2J\n"
    assert run("scontrol -o show job").out.count("\n") == 1


def test_more_jobs_than_one_request_takes_are_all_cancelled(run, cluster):
    for _ in range(300):
        cluster.submit(hold=True)
    assert run("scancel --me") == ("", "", 0)
    assert run("squeue -h").out == ""


def test_a_file_name_pattern_cannot_inflate_a_listing(run):
    run(f"sbatch -J {'n' * 4096} -o {'%x' * 2048} --wrap true")
    assert len(run("scontrol show job").out) < 30_000
