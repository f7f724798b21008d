"""srun: run tasks as a step of the job that it is in, or else as a job of their own.

This part gets the step started. The user's process relays its stdio: see srun_io.py.
"""

import asyncio
import math
import os
import socket

import msgspec
from msgspec.structs import replace

from spur.cli.export import exported_environment
from spur.cli.job_options import (
    JOB_OPTIONS,
    appends,
    job_spec,
    overlay,
    print_estimate,
)
from spur.cli.options import Option, Table, Values, unsupported
from spur.cli.placement_options import print_gres_help, resources, with_listed_hosts
from spur.cli.session import Failure, NoAnswer, Session
from spur.cli.values import parse_job_ref
from spur.conf.schema import choice
from spur.conf.units import parse_count, parse_flag
from spur.host import calls
from spur.host.calls import JobRef, Listing, StepCreated
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Job, Phase
from spur.host.specs import JobSpec, Script, StepSpec
from spur.host.srun_program import SrunProgram

_VARIABLES = {
    "SBATCH_ACCOUNT": "SLURM_ACCOUNT",
    "SBATCH_CONSTRAINT": "SLURM_CONSTRAINT",
    "SBATCH_ERROR": "SRUN_ERROR",
    "SBATCH_EXPORT": "SLURM_EXPORT_ENV",
    "SBATCH_GPU_BIND": "SLURM_GPU_BIND",
    "SBATCH_GRES": "SLURM_GRES",
    "SBATCH_GRES_FLAGS": "SLURM_GRES_FLAGS",
    "SBATCH_HINT": "SLURM_HINT",
    "SBATCH_INPUT": "SRUN_INPUT",
    "SBATCH_OPEN_MODE": "SLURM_OPEN_MODE",
    "SBATCH_OUTPUT": "SRUN_OUTPUT",
    "SBATCH_OVERCOMMIT": "SLURM_OVERCOMMIT",
    "SBATCH_PARTITION": "SLURM_PARTITION",
    "SBATCH_QOS": "SLURM_QOS",
    "SBATCH_TIMELIMIT": "SLURM_TIMELIMIT",
}


def _program_or_none(text: str) -> str:
    return "" if text.lower() == "none" else text


OPTIONS = Table(
    "srun",
    "executable [args...]",
    [
        *(option._replace(variable=_VARIABLES.get(option.variable, "")) for option in JOB_OPTIONS),
        Option("--cpu-bind=none", "Spur binds no task to CPUs", choice("NONE", "NO", "Q", "QUIET")),
        Option(
            "--epilog=PROGRAM", "run this here after the step", _program_or_none, "SLURM_EPILOG"
        ),
        Option("--exact", "take only the CPUs that the tasks need", variable="SLURM_EXACT"),
        Option("--het-group=N", "run in this component of the job", parse_count),
        Option("-I --immediate[=SECONDS]", "give up if it cannot start soon", parse_count, bare=1),
        Option("--jobid=ID", "run in this job", parse_job_ref),
        Option(
            "-K --kill-on-bad-exit[=0|1]",
            "end all tasks if one fails",
            parse_flag,
            "SLURM_KILL_BAD_EXIT",
        ),
        Option("-l --label", "put the task's rank before each line", variable="SLURM_LABELIO"),
        Option("--mpi=none", "Spur starts no PMI server", choice("NONE")),
        Option(
            "--overlap", "share CPUs, memory and GPUs with other steps", variable="SLURM_OVERLAP"
        ),
        Option(
            "--prolog=PROGRAM", "run this here before the step", _program_or_none, "SLURM_PROLOG"
        ),
        Option("--quit-on-interrupt", "end the step at the first Ctrl-C"),
        Option(
            "--task-epilog=PROGRAM",
            "run this after each task",
            _program_or_none,
            "SLURM_TASK_EPILOG",
        ),
        Option(
            "--task-prolog=PROGRAM",
            "run this before each task",
            _program_or_none,
            "SLURM_TASK_PROLOG",
        ),
        Option(
            "-u --unbuffered",
            "pass output on without waiting for whole lines",
            variable="SLURM_UNBUFFEREDIO",
        ),
        *unsupported("""
            --async --bcast[=] --bcast-exclude= --compress[=] -X,--disable-status
            --external-launcher --ignore-signals= --msg-timeout= --multi-prog -Z,--no-allocate
            --parsable -E,--preserve-env --pty[=] -r,--relative= --send-libs[=]
            --slurmd-debug= -T,--threads= --treewidth= -W,--wait=
            --wait-for-children --x11[=]
        """),
    ],
    exit_code=255,
)

_OF_JOBS_ONLY = """
    account begin comment constraint contiguous core-spec cores-per-socket extra extra-node-info
    hold mail-type mail-user mincpus network nice ntasks-per-core ntasks-per-socket oversubscribe
    partition prefer qos signal spread-job thread-spec threads-per-core tmp use-min-nodes wckey
"""
_QUIET_WAIT_S = 1


async def main(session: Session) -> int:
    given, argv = OPTIONS.parse(session.arguments)
    if OPTIONS.print_help(session, given) or print_gres_help(session, given):
        return 0
    if not argv:
        raise Failure("srun: fatal: No command given to execute.", verbatim=True)
    if ":" in argv:
        raise Failure("a lone `:` starts another component, and steps cannot span components")
    values = overlay(OPTIONS.from_environment(session), given)
    if session.checkpoint:
        job_id, *step = map(int, session.checkpoint.split())
        return await (
            _follow_step(session, job_id, *step) if step else _follow_job(session, job_id, values)
        )
    values = await with_listed_hosts(session, values)
    if "test-only" in values:
        return await print_estimate(
            session, calls.Submit((_job_spec(session, values, argv),), b"", b"")
        )
    if job := _enclosing_job(session, values):
        if ignored := [f"--{name}" for name in _OF_JOBS_ONLY.split() if name in given]:
            session.warn(f"{', '.join(ignored)} cannot apply to a step of an existing job")
        return await _run_step(session, job, _with_job_defaults(session, values), argv)
    if "het-group" in values:
        raise Failure("--het-group needs a job to run in")
    return await _run_job(session, values, argv)


def _enclosing_job(session: Session, values: Values) -> JobRef | None:
    if not (job := values.get("jobid")):
        if not (
            text := session.environment.get("SLURM_JOB_ID")
            or session.environment.get("SLURM_JOBID")
        ):
            return None
        try:
            job = parse_job_ref(text)
        except ValueError:
            raise Failure(f"SLURM_JOB_ID={text[:64]} is not a job id") from None
    return JobRef(job.id, values.get("het-group", job.component))


def _with_job_defaults(session: Session, values: Values) -> Values:
    """A step is shaped like its job, in whatever its own options leave open."""
    suffix = f"_HET_GROUP_{values['het-group']}" if "het-group" in values else ""
    has_cpus = "cpus-per-gpu" in values or "cpu" in values.get("tres-per-task", "").lower()
    names = {} if has_cpus else {"SLURM_CPUS_PER_TASK": "cpus-per-task"}
    has_gpus = not values.keys().isdisjoint(("gpus", "gpus-per-node", "gres"))
    if "ntasks" not in values and not (
        has_gpus and values.keys() & {"gpus-per-task", "ntasks-per-gpu"}
    ):
        names["SLURM_NTASKS_PER_NODE"] = "ntasks-per-node"
        has_own_shape = not values.keys().isdisjoint(("nodes", "nodelist", "exclude"))
        has_density = f"SLURM_NTASKS_PER_NODE{suffix}" in session.environment
        if "ntasks-per-node" not in values and not (has_own_shape and has_density):
            names["SLURM_NTASKS"] = "ntasks"
    found = ((option, session.environment.get(name + suffix)) for name, option in names.items())
    return OPTIONS.parse([f"--{option}={text}" for option, text in found if text])[0] | values


def _step_spec(session: Session, values: Values, argv: list[str]) -> StepSpec:
    return StepSpec(
        name=values.get("job-name", os.path.basename(argv[0])),
        overlap="overlap" in values,
        srun_host=socket.gethostname().partition(".")[0],
        srun_pid=session.pid,
    )


def _sized(session: Session, values: Values, step: StepSpec) -> StepSpec:
    """Only a step within a job has a size of its own."""
    return replace(
        step,
        resources=(asked := resources(session, values)),
        exact=bool(asked.cpus_per_task) or not values.keys().isdisjoint(("exact", "exclusive")),
        time_limit_min=values.get("time"),
    )


async def _program(session: Session, values: Values, argv: list[str]) -> bytes:
    stdin, append = values.get("input", "all"), appends(values)
    append = session.config.job_file_append if append is None else append
    flags = {
        "append": append,
        "input": stdin == "all" or stdin.isdecimal(),
        "kill-on-bad-exit": values.get("kill-on-bad-exit", session.config.kill_on_bad_exit),
        "quit-on-interrupt": "quit-on-interrupt" in values,
    }
    stdout, stderr = (
        "" if (name := values.get(o, "")) == "all" else name for o in ("output", "error")
    )
    work_dir = session.absolute(values.get("chdir", "."))
    if not (work_dir + stdin + stdout + stderr).isprintable():
        raise Failure("a directory or file name has control characters, or is not valid UTF-8")
    try:
        port, secret = await session.listen([name for name, is_set in flags.items() if is_set])
    except OSError as error:
        raise Failure(f"cannot listen in SrunPortRange: {error.strerror}") from None
    program = SrunProgram(
        tuple(word.encode(errors="surrogateescape") for word in argv),
        socket.gethostname(),
        port,
        secret,
        work_dir,
        session.umask,
        stdin,
        stdout,
        stderr,
        append,
        label="label" in values,
        unbuffered="unbuffered" in values,
        task_prolog=values.get("task-prolog", ""),
        task_epilog=values.get("task-epilog", ""),
        prolog=values.get("prolog"),
        epilog=values.get("epilog"),
    )
    return msgspec.msgpack.encode(program)


async def _run_step(session: Session, job: JobRef, values: Values, argv: list[str]) -> int:
    spec = _sized(session, values, _step_spec(session, values, argv))
    environment = exported_environment(session, values)
    try:
        program = await _program(session, values, argv)
        request = calls.CreateStep(job, spec, program, environment, wait=True)
        step = await _create_step(session, request, values)
    except Refusal as refusal:
        if refusal.code == ErrorCode.INVALID_JOB:
            hint = (
                f"\nsrun: Check SLURM_JOB_ID environment variable. Expired or invalid job {job.id}"
            )
            prefix = f"srun: error: Unable to confirm allocation for job {job.id}: "
            raise session.fail(prefix, refusal, hint) from None
        raise session.fail(
            f"srun: error: Unable to create step for job {job.id}: ", refusal
        ) from None
    if "verbose" in values:
        session.complain(f"srun: launching StepId={step.job_id}.{step.step_id}")
    session.save(b"%d %d %d" % (step.job_id, step.sluid, step.step_id))
    return await _follow_step(session, step.job_id, step.sluid, step.step_id)


async def _create_step(session: Session, request: calls.CreateStep, values: Values) -> StepCreated:
    try:
        return await session.call(
            request, StepCreated, wait_s=values.get("immediate") or _QUIET_WAIT_S
        )
    except TimeoutError:
        if "immediate" in values:
            raise Refusal(ErrorCode.NODES_BUSY) from None
    if "quiet" not in values:
        busy = f"step creation temporarily disabled, retrying ({ErrorCode.NODES_BUSY.text})"
        session.complain(f"srun: Job {request.job.id} {busy}")
        session.save(b"")
    return await session.call(request, StepCreated, wait_s=math.inf)


def _job_spec(session: Session, values: Values, argv: list[str]) -> JobSpec:
    return replace(
        job_spec(session, values, os.path.basename(argv[0])),
        step=_step_spec(session, values, argv),
        command=argv[0],
        script=Script(arguments=tuple(word.encode(errors="surrogateescape") for word in argv[1:])),
    )


async def _run_job(session: Session, values: Values, argv: list[str]) -> int:
    spec = _job_spec(session, values, argv)
    try:
        program = await _program(session, values, argv)
        request = calls.Submit((spec,), program, exported_environment(session, values))
        job_id = (await session.call(request, calls.Submitted)).job_id
    except Refusal as refusal:
        raise session.fail("srun: error: Unable to allocate resources: ", refusal) from None
    return await _follow_job(session, job_id, values)


async def _follow_job(session: Session, job_id: int, values: Values) -> int:
    try:
        job = await _wait_for_start(session, job_id, values)
    except (asyncio.CancelledError, TimeoutError) as why:
        try:
            await session.call(calls.Cancel((JobRef(job_id),)), calls.Verdicts)
        except NoAnswer:
            session.warn(f"job {job_id} could not be withdrawn, and will fail when it starts")
        if isinstance(why, TimeoutError):
            raise Failure(f"Unable to allocate resources: {ErrorCode.NODES_BUSY.text}") from None
        raise Failure(f"srun: Job allocation {job_id} has been revoked", verbatim=True) from None
    except Refusal as refusal:
        raise session.fail(f"srun: error: Lost track of job {job_id}: ", refusal) from None
    if "verbose" in values and job.allocation:
        session.complain(f"srun: jobid {job_id}: nodes({len(job.allocation)}):`{job.node_list}'")
    session.save(b"%d %d 0" % (job_id, job.sluid))
    return await _follow_step(session, job_id, job.sluid, 0)


async def _wait_for_start(session: Session, job_id: int, values: Values) -> Job:
    job = (await session.call(calls.ListJobs((job_id,)), Listing, wait_s=math.inf)).jobs[0]
    if job.phase >= Phase.RUNNING:
        return job
    is_told = job.phase is Phase.PENDING and values.keys().isdisjoint(("quiet", "immediate"))
    if is_told and not session.checkpoint:
        session.complain(f"srun: job {job_id} queued and waiting for resources")
    session.save(b"%d" % job_id)
    wait_s = values.get("immediate", math.inf) if job.phase is Phase.PENDING else math.inf
    job = (await session.call(calls.WaitForJob(job_id, running=True), Listing, wait_s=wait_s)).jobs[
        0
    ]
    if is_told and job.next_step_id:
        session.complain(f"srun: job {job_id} has been allocated resources")
    return job


async def _follow_step(session: Session, job_id: int, sluid: int, step_id: int) -> int:
    """What this says is shown only if some task has not reported its own end to the relay."""
    try:
        request = calls.WaitForStep(job_id, sluid, step_id)
        job = (await session.call(request, Listing, wait_s=math.inf)).jobs[0]
    except Refusal as refusal:
        raise session.fail(f"srun: error: Lost track of job {job_id}: ", refusal) from None
    why = "" if job.reason in ("None", "Priority") else f": {job.reason}"
    if not job.next_step_id:
        raise Failure(f"Job allocation {job_id} has been revoked{why}")
    raise Failure(f"StepId={job_id}.{step_id} ended before all its tasks reported{why}")
