import msgspec
import pytest

from spur.cli import multi_prog
from spur.cli.cpu_bind import parse_cpu_bind
from spur.host.specs import User
from spur.host.srun_program import SrunProgram
from spur.testing.commands import Shell

PROGRAMS = "# two kinds\n0,3 echo a %t \\\n  %o\n1-2 ./b 'x  %t' 100%\n* c\n"
EXPECTED = [
    [b"echo", b"a", b"0", b"0"],
    [b"./b", b"x  %t", b"100%"],
    [b"./b", b"x  %t", b"100%"],
    [b"echo", b"a", b"3", b"1"],
    [b"c"],
]


class Asked(BaseException):
    pass


@pytest.fixture
def srun(make_config):
    """The request that a line makes, or its result if it makes none."""

    def ask(request, _):
        raise Asked(request)

    def run(line, files=None, config="", **variables):
        shell = Shell(
            make_config(config), ask, User(1000, 1000, "ada"), "/w", variables, files or {}
        )
        try:
            return shell.run(f"srun {line}")
        except Asked as asked:
            return asked.args[0]

    return run


def program_of(request):
    return msgspec.msgpack.decode(request.program, type=SrunProgram)


@pytest.mark.parametrize(
    "text",
    [
        PROGRAMS,
        PROGRAMS.replace("\n", "\r\n"),
        "\ufeff" + PROGRAMS.rstrip(),
        "\n \n  " + PROGRAMS.replace("\n", " \t\n ").replace("1-2 ", "\n1-2\t"),
    ],
)
def test_a_multi_prog_file_as_editors_save_it(srun, text):
    program = program_of(srun("-n5 --multi-prog f", {"f": text.encode()}))
    assert [program.argv_of(rank) for rank in range(5)] == EXPECTED


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (b"0 a\n2 b", "No executable program specified for task 1"),
        (b"0-1 a", "No executable program specified for task 2"),
        (b"0-1 a\n1-2 b", "it names task 1 twice"),
        (b"0-3 a", "it names task 3, and the last task is 2"),
        (b"* a\n0 b", "line 2: the line with `*` must be the last"),
        (b"\n2-0 a", "line 2: expected ranks"),
        (b"0, 1, 2 a", "line 1: expected ranks"),
        (b"0 - 2 a", "line 1: expected ranks"),
        (b"0-2 echo 'a", "line 1: a quote is not closed"),
        (b"0-2", "line 1: expected ranks, and then a program"),
        (b"# nothing", "it names no program"),
        ("0-2 a".encode("utf-16"), "UTF-16"),
        pytest.param(b"#" * (multi_prog.MAX_BYTES + 1), "bytes long", id="long"),
    ],
)
def test_a_faulty_multi_prog_file_is_explained(srun, text, problem):
    result = srun("-n3 --multi-prog f", {"f": text})
    assert (result.code, problem in result.err) == (1, True)


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        ("q", ""),
        ("V,Core", "verbose,cores"),
        ("no,quiet", "none"),
        ("map_cpu:0*2,0x10,verbose", "verbose,map_cpu:0,0,16"),
        ("mask_cpu:F,0x30*2", "mask_cpu:0xf,0x30,0x30"),
    ],
)
def test_cpu_bind_has_one_spelling(text, spelling):
    assert parse_cpu_bind(text) == spelling


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("--cpu-bind=cores,sockets", "cores and sockets exclude each other"),
        ("--cpu-bind=map_cpu:", "no way to bind"),
        ("--cpu-bind=map_cpu:a", "not a number"),
        ("--cpu-bind=map_cpu:0*999999999", "4,096 items"),
        ("--cpu-bind=mask_cpu:0", "some bit set"),
        ("--mpi=pmix", "Invalid MPI type 'pmix'"),
        ("-r1", "--relative needs a job"),
        ("--jobid=1 -r1 -w n1", "--relative and --nodelist are mutually exclusive"),
        ("--pty -o file", "--pty and --output are mutually exclusive"),
        ("-n2 -o 2", "--output=2 names no task"),
        ("--ignore-signals=KILL", "srun can ignore"),
        ("--propagate=SPEED", "Invalid --propagate"),
        ("--bcast", "--bcast is not supported"),
    ],
)
def test_faulty_options_are_named(srun, line, problem):
    result = srun(f"{line} true")
    assert result.code
    assert problem in result.err


def test_variables_shape_a_new_job_and_the_command_line_beats_them(srun):
    variables = {"SLURM_NPROCS": "5", "SLURM_NNODES": "2", "SLURM_MEM_PER_CPU": "9"}
    asked = srun("--mem=7 true", **variables).specs[0].resources
    assert (asked.tasks, asked.min_nodes) == (5, 2)
    assert (asked.memory_per_cpu_mib, asked.memory_per_node_mib) == (None, 7)


def test_a_step_takes_its_shape_only_from_its_own_jobs_variables(srun):
    variables = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_JOB_NAME": "job"}
    step = srun("true", **variables).spec
    assert (step.name, step.resources.tasks) == ("true", 4)
    assert srun("--jobid=8 true", **variables).spec.resources.tasks is None


def test_a_step_does_not_inherit_the_binding_of_the_step_around_it(srun):
    variables = {"SLURM_JOB_ID": "7", "SLURM_CPU_BIND": "quiet,mask_cpu:0x3"}
    assert srun("true", **variables).spec.cpu_bind == "mask_cpu:0x3"
    variables |= {"SLURM_CPU_BIND_TYPE": "mask_cpu:", "SLURM_CPU_BIND_LIST": "0x3"}
    variables |= {"SLURM_CPU_BIND_VERBOSE": "quiet", "SLURM_SRUN_COMM_PORT": "1", "PMI_FD": "5"}
    request = srun("true", **variables)
    assert request.spec.cpu_bind == ""
    assert b"PMI_FD" not in request.environment
    assert b"SLURM_CPU_BIND" not in request.environment
    assert srun("true", **variables | {"SLURM_CPU_BIND": "none"}).spec.cpu_bind == "none"


def test_mpi_default_is_for_tasks_and_not_for_launchers(srun):
    lines = ("true", "--mpi=none true", "--external-launcher true")
    kinds = [program_of(srun(line, config="MpiDefault=pmi2")).mpi for line in lines]
    assert kinds == ["pmi2", "", ""]
    assert srun("--mpi=list").out == "MPI plugin types are...\n\tnone\n\tpmi2\n"


def test_scripts_choose_the_exit_code_of_sruns_own_failures(srun):
    assert srun("--mpi=pmix true", SLURM_EXIT_ERROR="42").code == 42
