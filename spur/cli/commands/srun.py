"""srun: run tasks as a step of the job that it is in, or else as a job of their own.

This part gets the step started. The user's process relays its stdio: see srun_io.py.
"""

import math
import os
import socket

from msgspec.structs import replace

from spur.cli import allocation, cpu_bind, multi_prog
from spur.cli.export import exported_environment
from spur.cli.job_options import job_spec, print_estimate
from spur.cli.options import Values, check_clusters
from spur.cli.placement_options import print_gres_help, resources, with_listed_hosts
from spur.cli.session import Failure, Session
from spur.cli.srun_launch import mpi_types, start_relay
from spur.cli.srun_options import OPTIONS as OPTIONS
from spur.cli.srun_options import in_force, warn_of_job_options, with_job_defaults
from spur.cli.values import parse_job_ref
from spur.cli.views.facts import Viewer
from spur.host import calls
from spur.host.calls import JobRef, Listing, StepCreated
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Phase
from spur.host.specs import JobSpec, Script, StepSpec
from spur.host.srun_program import ProgramLine, SrunProgram

_QUIET_WAIT_S = 1
_MAX_LISTED_TASKS = 4096
_RIVALS = {"pty": ("input", "output", "error", "label"), "relative": ("nodelist", "exclude")}
_NEED_A_JOB = ("het-group", "relative")


async def main(session: Session) -> int:
    with allocation.chosen_exit_codes(session):
        return await _run(session)


async def _run(session: Session) -> int:
    given, argv = OPTIONS.parse(session.arguments)
    if OPTIONS.print_help(session, given) or print_gres_help(session, given):
        return 0
    if given.get("mpi") == "list":
        session.print("\n\t".join(("MPI plugin types are...", *mpi_types())))
        return 0
    if given.get("cpu-bind") == "help":
        session.print(cpu_bind.HELP)
        return 0
    if "test-only" in given and "jobid" in given:
        return await _print_expected_start(session, given["jobid"])
    job = _enclosing_job(session, given)
    _check_command_line(given, argv, job)
    values = in_force(session, given, is_in_job=bool(job))
    if session.checkpoint:
        job_id, *step = map(int, session.checkpoint.split())
        return await (
            _follow_step(session, job_id, *step) if step else _follow_job(session, job_id, values)
        )
    values = await with_listed_hosts(session, values)
    if "test-only" in values:
        request = calls.Submit((_job_spec(session, values, argv),), b"", b"")
        return await print_estimate(session, request)
    if job and _variables_describe(session, job):
        values = with_job_defaults(session, values)
    lines: tuple[ProgramLine, ...] = ()
    if "multi-prog" in values:
        lines = await multi_prog.read_programs(session, argv[0], values.get("ntasks"))
        if "ntasks-per-node" not in values and (count := multi_prog.rank_count(lines)):
            values = {"ntasks": count} | values
    allocation.print_options(session, values)
    if "debugger-test" in values:
        return _list_programs(session, values, argv, lines)
    if not job:
        return await _run_job(session, values, argv, lines)
    check_clusters(session, values)
    warn_of_job_options(session, given)
    return await _run_step(session, job, values, argv, lines)


def _check_command_line(given: Values, argv: list[str], job: JobRef | None) -> None:
    if not argv:
        raise Failure("srun: fatal: No command given to execute.", verbatim=True)
    if ":" in argv:
        raise Failure("a lone `:` starts another component, and steps cannot span components")
    for name, rivals in _RIVALS.items():
        if name in given and (rival := next((each for each in rivals if each in given), None)):
            raise Failure(f"--{name} and --{rival} are mutually exclusive")
    for name in _NEED_A_JOB:
        if name in given and not job:
            raise Failure(f"--{name} needs a job to run in")


def _job_variable(session: Session) -> str:
    return session.environment.get("SLURM_JOB_ID") or session.environment.get("SLURM_JOBID", "")


def _enclosing_job(session: Session, given: Values) -> JobRef | None:
    if not (job := given.get("jobid")):
        if not (text := _job_variable(session)):
            return None
        try:
            job = parse_job_ref(text)
        except ValueError:
            raise Failure(f"SLURM_JOB_ID={text[:64]} is not a job id") from None
    return replace(job, component=given.get("het-group", job.component), step_id=None)


def _variables_describe(session: Session, job: JobRef) -> bool:
    """Not if `--jobid` reaches from one job into another."""
    return _job_variable(session).strip() in ("", str(job.id))


def _list_programs(
    session: Session, values: Values, argv: list[str], lines: tuple[ProgramLine, ...]
) -> int:
    program = SrunProgram(tuple(map(os.fsencode, argv)), "", 0, b"", "", lines=lines)
    if (tasks := values.get("ntasks", 1)) > _MAX_LISTED_TASKS // max(1, len(lines) // 64):
        raise Failure("--debugger-test has too many tasks and lines to list")
    for rank in range(tasks):
        name = (program.argv_of(rank) or [b""])[0].decode(errors="replace")
        session.complain(f"srun: task:{rank}, executable:{name[:256]}")
    return 0


async def _print_expected_start(session: Session, ref: JobRef) -> int:
    try:
        answer = await session.call(calls.Explain(ref), calls.Explanation)
    except Refusal as refusal:
        raise session.fail("allocation failure: ", refusal) from None
    if (job := answer.job).phase is not Phase.PENDING:
        raise Failure(f"allocation failure: {ErrorCode.NOT_PENDING.text}", verbatim=True)
    known = [each for each in answer.prospects if each.start_at]
    if best := min(known, key=lambda each: each.start_at or 0, default=None):
        when = Viewer(session, 0).moment(best.start_at)
        outlook = f"{when} on nodes {best.node_list} in partition {best.partition}"
    elif job.spec.begin_at > answer.now:
        outlook = f"{Viewer(session, 0).moment(job.spec.begin_at)} or later"
    else:
        outlook = f"an unknown time ({job.reason})"
    session.complain(f"srun: Job {job.id} to start at {outlook}")
    return 0


def _step_spec(session: Session, values: Values, argv: list[str]) -> StepSpec:
    return StepSpec(
        name=values.get("job-name", os.path.basename(argv[0])),
        overlap="overlap" in values,
        srun_host=socket.gethostname().partition(".")[0],
        srun_pid=session.pid,
        is_external="external-launcher" in values,
        cpu_bind=values.get("cpu-bind", ""),
        first_node=values.get("relative", 0),
    )


def _sized(session: Session, values: Values, step: StepSpec) -> StepSpec:
    """Only a step within a job has a size of its own."""
    return replace(
        step,
        resources=(asked := resources(session, values)),
        exact=bool(asked.cpus_per_task) or not values.keys().isdisjoint(("exact", "exclusive")),
        time_limit_min=values.get("time"),
    )


async def _run_step(
    session: Session, job: JobRef, values: Values, argv: list[str], lines: tuple[ProgramLine, ...]
) -> int:
    spec = _sized(session, values, _step_spec(session, values, argv))
    environment = exported_environment(session, values)
    try:
        program = await start_relay(session, values, argv, lines, is_own_job=False)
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
    return await _announce_step(session, values, step.job_id, step.sluid, step.step_id)


async def _create_step(session: Session, request: calls.CreateStep, values: Values) -> StepCreated:
    job_id, busy = request.job.id, ErrorCode.NODES_BUSY.text
    try:
        return await session.call(
            request, StepCreated, wait_s=values.get("immediate") or _QUIET_WAIT_S
        )
    except TimeoutError:
        if values.get("immediate"):
            raise allocation.TooLate(f"Unable to create step for job {job_id}: {busy}") from None
    if "quiet" not in values:
        session.complain(
            f"srun: Job {job_id} step creation temporarily disabled, retrying ({busy})"
        )
        session.save(b"")
    step = await session.call(request, StepCreated, wait_s=math.inf)
    if "quiet" not in values:
        session.complain(f"srun: Step created for StepId={step.job_id}.{step.step_id}")
    return step


def _job_spec(session: Session, values: Values, argv: list[str]) -> JobSpec:
    return replace(
        job_spec(session, values, os.path.basename(argv[0])),
        step=_step_spec(session, values, argv),
        command=argv[0],
        script=Script(arguments=tuple(word.encode(errors="surrogateescape") for word in argv[1:])),
    )


async def _run_job(
    session: Session, values: Values, argv: list[str], lines: tuple[ProgramLine, ...]
) -> int:
    spec = _job_spec(session, values, argv)
    try:
        program = await start_relay(session, values, argv, lines, is_own_job=True)
        request = calls.Submit((spec,), program, exported_environment(session, values))
        job_id = await allocation.submit(session, request)
    except Refusal as refusal:
        raise session.fail("srun: error: Unable to allocate resources: ", refusal) from None
    return await _follow_job(session, job_id, values)


async def _follow_job(session: Session, job_id: int, values: Values) -> int:
    job = await allocation.wait_for_start(session, job_id, values)
    if "verbose" in values and job.allocation:
        session.complain(f"srun: jobid {job_id}: nodes({len(job.allocation)}):`{job.node_list}'")
    return await _announce_step(session, values if job.next_step_id else {}, job_id, job.sluid, 0)


async def _announce_step(
    session: Session, values: Values, job_id: int, sluid: int, step_id: int
) -> int:
    if "verbose" in values:
        session.complain(f"srun: launching StepId={job_id}.{step_id}")
    session.save(b"%d %d %d" % (job_id, sluid, step_id))
    return await _follow_step(session, job_id, sluid, step_id)


async def _follow_step(session: Session, job_id: int, sluid: int, step_id: int) -> int:
    """What this says is shown only if some task has not reported its own end to the relay."""
    try:
        request = calls.WaitForStep(job_id, sluid, step_id)
        jobs = (await session.call(request, Listing, wait_s=math.inf)).jobs
    except Refusal as refusal:
        raise allocation.lost_track(session, job_id, refusal) from None
    why = allocation.reason_of(jobs[0]) if jobs else ""
    if jobs and not jobs[0].next_step_id:
        raise Failure(f"Job allocation {job_id} has been revoked{why}")
    raise Failure(f"StepId={job_id}.{step_id} ended before all its tasks reported{why}")
