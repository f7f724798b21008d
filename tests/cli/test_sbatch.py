import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spur.host.specs import WarningSignal


def header(*lines):
    return "\n".join(["#!/bin/sh", *lines, "true"]).encode()


def read(spec, field):
    return getattr(next(p for p in (spec, spec.resources, spec.script) if hasattr(p, field)), field)


@pytest.mark.parametrize(
    ("directive", "field", "value"),
    [
        (" -J a # note", "name", "a"),
        (" -J a#b", "name", "a"),
        (' -J "a#b"', "name", "a#b"),
        (r" -J a\#b", "name", "a#b"),
        (" -J 'my job'", "name", "my job"),
        (r" -J my\ job", "name", "my job"),
        ("--job=x", "name", "x"),
        (" -J x \\", "name", "x"),
        ("", "name", "job.sh"),
        (" -N2 -n4 -pgpu", "partition", "gpu"),
        (" --tasks=4", "tasks_per_node", 4),
        (" --nice", "nice", 100),
        (" -o ~/x.$USER.%j", "stdout", "~/x.$USER.%j"),
        (" -o log/hetjob_%j", "stdout", "log/hetjob_%j"),
        (" -t 5\n#SBATCH -t 9", "time_limit_min", 9),
        (" --time\t10:30", "time_limit_min", 11),
        (" -t 0-04:00", "time_limit_min", 240),
        (" -t 0:0:1", "time_limit_min", 1),
        (" --mem='2gb'", "memory_per_node_mib", 2048),
        (" --mem=512K", "memory_per_node_mib", 1),
        (" --gres=gpu:1\n#SBATCH --gres=gpu:a100", "tres_per_node", "gres/gpu:a100"),
        (" --gpus=a100:2", "tres_per_job", "gres/gpu:a100:2"),
        (" -N 2-4", "max_nodes", 4),
        (" --signal=B:USR1@120", "warning", WarningSignal(10, 120, batch_only=True)),
        (" --signal=15", "warning", WarningSignal(15, 60)),
        (' -C "[a100|v100]" --mail-type=None', "constraint", "[a100|v100]"),
        (" -A proj@v100", "account", "proj@v100"),
        (" --requeue --no-requeue", "requeue", False),
        (" -D ../other", "work_dir", "/home/other"),
        (" -J a\n\n##SBATCH -J b\n # SBATCH -J c\n  #SBATCH -J d\n#sbatch -J e", "name", "a"),
        (" -J a\ntrue\n#SBATCH -J b", "name", "a"),
        ("\n#PBS -N x", "name", "x"),
        ("\n#PBS -l nodes=2:ppn=3,walltime=01:30:00", "time_limit_min", 90),
    ],
)
def test_directives_as_people_write_them(run, cluster, directive, field, value):
    result = run("sbatch job.sh", script=header(f"#SBATCH{directive}"))
    assert result == ("Submitted batch job 1\n", "", 0)
    assert read(cluster.job(1).spec, field) == value


@pytest.mark.parametrize(
    ("directive", "code", "message"),
    [
        ("-J my job", 255, "Invalid directive found in batch script: job"),
        ("--mem=4 G", 255, "Invalid directive found in batch script: G"),
        ("--nice 5", 255, "Invalid directive found in batch script: 5"),
        ("\u2013N 1", 255, "Invalid directive"),
        ("--time = 10", 255, "Invalid --time specification"),
        ("-t 1:00:00:00", 255, "Invalid --time specification"),
        ("--mem=1.5G", 255, "Invalid --mem specification"),
        ("--mail-type=BOGUS", 255, "Invalid --mail-type specification"),
        ("-N=2", 255, '"=2" is not a valid node count'),
        ("--cpus=8", 255, "possibilities: '--cpus-per-gpu' '--cpus-per-task'"),
        ("--workdir=.", 255, "unrecognized option '--workdir=.'"),
        ("-n $N", 1, 'Invalid numeric value "$N" for --ntasks.'),
        ('-J "open', 1, "job.sh: line 2: Unmatched"),
        ("-p=gpu", 1, "invalid partition specified: =gpu"),
        ("--mem=4G --mem-per-cpu=1G", 1, "mutually exclusive"),
        ("-t 0", 1, "partition main has MaxTime=1-00:00:00"),
        ("--bb=capacity=1G", 1, "--bb is not supported"),
    ],
)
def test_faulty_directives(run, cluster, directive, code, message):
    result = run("sbatch job.sh", script=header(f"#SBATCH {directive}"))
    assert (result.out, result.code, cluster.state.jobs.rows) == ("", code, {})
    assert message in result.err


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (b"", "is empty"),
        (b"\n#!/bin/sh\n", "does not look like a batch script"),
        (b"#!/bin/sh\r\ntrue\r\n", "DOS line breaks"),
        ("#!/bin/sh\n".encode("utf-16"), "UTF-16"),
        (b"#!/bin/sh\n#SBATCH -J caf\xe9\n", "not valid UTF-8"),
        (b"#!" + b"x" * (4 << 20), "over the limit of 4,194,304 bytes"),
        (b"#!/bin/sh\n" + b"#SBATCH hetjob\n" * 200, "may have 128 components"),
        (b"#!/bin/sh\n" + b"#SBATCH -x a[1-250000]\n" * 5000, "4,096 option words"),
    ],
    ids=range(8),
)
def test_a_faulty_script_gets_one_line(run, script, message):
    result = run("sbatch job.sh", script=script)
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert message in result.err


def test_a_byte_order_mark_is_dropped(run, cluster):
    run("sbatch job.sh", script=b"\xef\xbb\xbf" + header())
    assert cluster.state.blobs[cluster.job(1).program] == header()


def test_the_command_line_beats_variables_which_beat_the_script(run, cluster):
    script = header("#SBATCH -J script -t 5 --mem=1G --comment=kept")
    run(
        "sbatch -t 7 --mem-per-cpu=2 job.sh",
        script=script,
        SBATCH_JOB_NAME="env",
        SBATCH_TIMELIMIT=6,
    )
    fields = ("name", "time_limit_min", "memory_per_node_mib", "memory_per_cpu_mib", "comment")
    assert [read(cluster.job(1).spec, each) for each in fields] == ["env", 7, None, 2, "kept"]


def test_a_component_inherits_name_time_and_memory_but_not_its_shape(run, cluster):
    script = header("#SBATCH -J a -t 5 -p gpu -n 2 --mem=1G", "#SBATCH HetJob", "#SBATCH -c 3")
    run("sbatch job.sh", script=script)
    fields = (
        "name",
        "time_limit_min",
        "memory_per_node_mib",
        "partition",
        "tasks",
        "cpus_per_task",
    )
    assert [read(cluster.job(2).spec, each) for each in fields] == ["a", 5, 1024, "", None, 3]


def test_what_is_not_honoured_is_said(run):
    result = run("sbatch job.sh", script=header("#SBATCH --mail-type=END", "#PBS -l place=free"))
    assert result.code == 0
    assert "--mail-type is not honoured" in result.err
    assert "#PBS -l place=free is not honoured" in result.err


WORDS = """
    -N -n -c -t -w -x -C -p -G -b -o -h -a -s -j -S -O --mem --gres= --export= --signal= --nice=
    --wrap -- : 0 1 -1 2-1 99999999999999999999 2147483647 n[1- n[1-3] gpu:1 %.99999i %# , [ (
    now+1x job.sh ''
    show update job node JobId=1 NodeName=n1 State= TimeLimit=+ Nice=-1 hold 1+9 1.batch \u0663
"""


@settings(max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["sbatch", "squeue", "sinfo", "scancel", "scontrol"]),
    st.lists(st.sampled_from(WORDS.split()), max_size=5),
)
def test_no_command_line_raises(run, command, words):
    result = run(" ".join([command, *words]), script=header())
    assert result.code == 0 or result.err or result.out
