"""srun's options, and the environment variables that stand for them."""

import signal
from functools import partial

from spur.cli import allocation
from spur.cli.allocation import from_variables
from spur.cli.cpu_bind import parse_cpu_bind
from spur.cli.export import has_bound_step_around
from spur.cli.job_options import JOB_OPTIONS, overlay
from spur.cli.options import Option, Table, Values, name_of, unsupported
from spur.cli.session import Session
from spur.cli.values import parse_job_ref, parse_signal
from spur.conf.schema import words
from spur.conf.units import parse_count, parse_flag
from spur.host.limits import MAX_COMPONENTS

_RENAMED = {
    "SBATCH_CONTAINER": "SRUN_CONTAINER",
    "SBATCH_ERROR": "SRUN_ERROR",
    "SBATCH_EXPORT": "SRUN_EXPORT_ENV",
    "SBATCH_INPUT": "SRUN_INPUT",
    "SBATCH_OUTPUT": "SRUN_OUTPUT",
}
_OF_NEW_JOBS = {
    "SLURM_CPUS_PER_GPU": "cpus-per-gpu",
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_DEPENDENCY": "dependency",
    "SLURM_DISTRIBUTION": "distribution",
    "SLURM_GPU_FREQ": "gpu-freq",
    "SLURM_GPUS": "gpus",
    "SLURM_GPUS_PER_NODE": "gpus-per-node",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_JOB_NAME": "job-name",
    "SLURM_MEM_PER_CPU": "mem-per-cpu",
    "SLURM_MEM_PER_GPU": "mem-per-gpu",
    "SLURM_MEM_PER_NODE": "mem",
    "SLURM_NETWORK": "network",
    "SLURM_NNODES": "nodes",
    "SLURM_JOB_NUM_NODES": "nodes",
    "SLURM_NPROCS": "ntasks",
    "SLURM_NTASKS": "ntasks",
    "SLURM_NTASKS_PER_CORE": "ntasks-per-core",
    "SLURM_NTASKS_PER_GPU": "ntasks-per-gpu",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
    "SLURM_NTASKS_PER_SOCKET": "ntasks-per-socket",
    "SLURM_THREADS_PER_CORE": "threads-per-core",
    "SLURM_TRES_BIND": "tres-bind",
    "SLURM_TRES_PER_TASK": "tres-per-task",
}
"""Within a job these describe the job, and the controller has a step inherit from that."""
_MORE_VARIABLES = {
    "SLURM_EXPORT_ENV": "export",
    "SLURM_IMMEDIATE": "immediate",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_REMOTE_CWD": "chdir",
    "SLURM_STDERRMODE": "error",
    "SLURM_STDINMODE": "input",
    "SLURM_STDOUTMODE": "output",
    "SLURM_WORKING_DIR": "chdir",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
}
_IGNORABLE = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT),
    *(signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2),
)


def _with_own_variable(option: Option) -> Option:
    name = _RENAMED.get(option.variable) or option.variable.replace("SBATCH_", "SLURM_")
    return option._replace(variable="" if name in _OF_NEW_JOBS else name)


def _program(name: str, when: str, variable: str) -> Option:
    return Option(
        f"--{name}=PROGRAM",
        f"run this {when}",
        lambda text: "" if text.lower() == "none" else text,
        variable,
    )


def _groups(text: str) -> list[int]:
    groups: list[int] = []
    for item in text.split(",", MAX_COMPONENTS):
        first, dash, last = item.strip().partition("-")
        least = parse_count(first, 0, MAX_COMPONENTS - 1)
        groups += range(least, 1 + parse_count(last if dash else first, least, MAX_COMPONENTS - 1))
    return sorted(set(groups))


def _ignorable_signals(text: str) -> list[int]:
    if any(number not in _IGNORABLE for number in map(parse_signal, words(text))):
        raise ValueError("srun can ignore HUP, INT, QUIT, TERM, USR1 and USR2")
    return list(map(parse_signal, words(text)))


OPTIONS = Table(
    "srun",
    "executable [args...]",
    [
        *map(_with_own_variable, JOB_OPTIONS),
        Option("--cpu-bind=TYPE", "keep tasks on CPUs; `help` lists the types", parse_cpu_bind),
        Option("--debugger-test", "list each task's program, and run nothing"),
        Option("-X --disable-status", "pass Ctrl-C to the tasks", variable="SLURM_DISABLE_STATUS"),
        _program("epilog", "here after the step", "SLURM_EPILOG"),
        Option("--exact", "take only the CPUs that the tasks need", variable="SLURM_EXACT"),
        Option("--external-launcher", "run mpirun's daemons, with all that the job has"),
        Option("--het-group=LIST", "run in these components of the job, as in 0,2-3", _groups),
        Option("--ignore-signals=SIGNALS", "take no notice of these", _ignorable_signals),
        allocation.IMMEDIATE,
        Option("--jobid=ID", "run in this job", parse_job_ref),
        Option("-K --kill-on-bad-exit[=0|1]", "end all tasks if one fails", parse_flag),
        Option("-l --label", "put the task's rank before each line", variable="SLURM_LABELIO"),
        Option(
            "--mpi=TYPE", "help MPI ranks meet; `list` names the types", str.lower, "SLURM_MPI_TYPE"
        ),
        Option("--multi-prog", "read each task's program from a file"),
        Option(
            "--overlap", "share CPUs, memory and GPUs with other steps", variable="SLURM_OVERLAP"
        ),
        Option("-E --preserve-env", "leave SLURM_NTASKS and SLURM_NNODES as they are"),
        _program("prolog", "here before the step", "SLURM_PROLOG"),
        Option("--pty[=FD]", "give task 0 a terminal", partial(parse_count, most=1023), bare=0),
        Option("--quit-on-interrupt", "kill the tasks at the first Ctrl-C"),
        Option("-r --relative=N", "start at this node of the job, counted from 0", parse_count),
        _program("task-epilog", "after each task", "SLURM_TASK_EPILOG"),
        _program("task-prolog", "before each task", "SLURM_TASK_PROLOG"),
        Option(
            "-u --unbuffered",
            "keep programs from holding their output back",
            variable="SLURM_UNBUFFEREDIO",
        ),
        Option(
            "-W --wait=SECONDS", "end all tasks so long after the first", parse_count, "SLURM_WAIT"
        ),
        *unsupported("""
            --async --bcast[=]$SLURM_BCAST --bcast-exclude= --compress[=] --msg-timeout=
            -Z,--no-allocate --parsable --send-libs[=] --slurmd-debug= -T,--threads= --treewidth=
            --wait-for-children --x11[=]
        """),
    ],
    exit_code=255,
)

_OF_JOBS_ONLY = """
    account begin comment constraint contiguous core-spec cores-per-socket deadline dependency extra
    extra-node-info hold mail-type mail-user mincpus network nice ntasks-per-core ntasks-per-socket
    oversubscribe partition prefer priority qos signal spread-job thread-spec threads-per-core
    tmp use-min-nodes wckey
""".split()  # noqa: SIM905
_ADVICE = frozenset(name_of(option) for option in JOB_OPTIONS if option.is_advice)


def in_force(session: Session, given: Values, *, is_in_job: bool) -> Values:
    more = _MORE_VARIABLES
    if not has_bound_step_around(session):
        more = more | {"SLURM_CPU_BIND": "cpu-bind"}
    return overlay(
        allocation.verbosity(session, "SLURM_DEBUG"),
        {} if is_in_job else from_variables(session, OPTIONS, _OF_NEW_JOBS),
        from_variables(session, OPTIONS, more),
        OPTIONS.from_environment(session),
        from_variables(session, OPTIONS, {"SLURM_STEP_GRES": "gres"}) if is_in_job else {},
        given,
    )


def warn_of_job_options(session: Session, given: Values) -> None:
    if ignored := [f"--{name}" for name in _OF_JOBS_ONLY if name in given]:
        session.warn(f"{', '.join(ignored)} cannot apply to a step of an existing job")
    for name in sorted(_ADVICE.intersection(given)):
        session.warn(f"--{name} is not honoured by this version of Spur")


def with_job_defaults(session: Session, values: Values) -> Values:
    """A step is shaped like its job, in whatever its own options leave open."""
    if "external-launcher" in values:
        return values
    suffix = f"_HET_GROUP_{values['het-group']}" if "het-group" in values else ""
    has_cpus = "cpus-per-gpu" in values or "cpu" in values.get("tres-per-task", "").lower()
    names = {} if has_cpus else {"SLURM_CPUS_PER_TASK": "cpus-per-task"}
    has_gpus = not values.keys().isdisjoint(("gpus", "gpus-per-node", "gres"))
    if "ntasks" not in values and not (
        has_gpus and values.keys() & {"gpus-per-task", "ntasks-per-gpu"}
    ):
        names["SLURM_NTASKS_PER_NODE"] = "ntasks-per-node"
        has_own_shape = not values.keys().isdisjoint(("nodes", "nodelist", "exclude", "relative"))
        has_density = f"SLURM_NTASKS_PER_NODE{suffix}" in session.environment
        if "ntasks-per-node" not in values and not (has_own_shape and has_density):
            names["SLURM_NTASKS"] = "ntasks"
    return from_variables(session, OPTIONS, {k + suffix: v for k, v in names.items()}) | values
