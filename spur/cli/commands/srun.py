"""srun: run tasks as a step of the job that it is in, or else as a job of their own.

This part gets the step started. The user's process relays its stdio: see srun_io.py.
"""

import asyncio
import math
import os
import socket

from msgspec.structs import replace

from spur.cli import allocation, cpu_bind, srun_components, srun_previews
from spur.cli.export import exported_environment
from spur.cli.job_options import job_spec, print_estimate
from spur.cli.options import Values, check_clusters
from spur.cli.placement_options import print_gres_help, resources
from spur.cli.session import Failure, Session
from spur.cli.srun_components import Component
from spur.cli.srun_launch import encoded, mpi_types, start_relay
from spur.cli.srun_options import OPTIONS as OPTIONS
from spur.cli.srun_options import in_force, warn_of_job_options, with_job_defaults
from spur.cli.values import parse_job_ref
from spur.host import calls
from spur.host.calls import JobRef, Listing, StepCreated, StepPiece
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Job, Phase
from spur.host.specs import JobSpec, Resources, Script, StepSpec
from spur.host.srun_program import SrunProgram
from spur.status import exit_code

_QUIET_WAIT_S = 1
_RIVALS = {"pty": ("input", "output", "error", "label"), "relative": ("nodelist", "exclude")}
_NEED_A_JOB = ("het-group", "relative")


async def main(session: Session) -> int:
    with allocation.chosen_exit_codes(session):
        return await _run(session)


async def _run(session: Session) -> int:
    step = srun_components.read_components(session.arguments)
    if _print_help(session, given := step[0].values):
        return 0
    if "test-only" in given and "jobid" in given:
        return await srun_previews.print_expected_start(session, given["jobid"])
    job = _enclosing_job(session, given)
    for component in step:
        _check_command_line(component.values, component.argv, job)
    is_own_group = not job and len(step) > 1
    job_id, *place = map(int, session.checkpoint.split() or [b"0"])
    if place:
        return await _follow_step(session, job_id, *place, releases_job=is_own_group)
    if job:
        for component in step:
            warn_of_job_options(session, component.values)
        step = srun_components.on_groups(step)
    step = [c._replace(values=in_force(session, c.values, is_in_job=bool(job))) for c in step]
    if job_id and not is_own_group:
        return await _follow_job(session, job_id, step[0].values)
    step = [await srun_components.with_hosts(session, each) for each in step]
    if "test-only" in given:
        return await print_estimate(session, calls.Submit(_job_specs(session, step), b"", b""))
    if job and _variables_describe(session, job):
        step = [each._replace(values=with_job_defaults(session, each.values)) for each in step]
    is_alone = len(step) == 1
    step = [await srun_components.with_programs(session, c, is_alone=is_alone) for c in step]
    for component in step:
        check_clusters(session, component.values)
        allocation.print_options(session, component.values)
    if "debugger-test" in given:
        return srun_previews.list_programs(session, step)
    if job:
        return await _run_step(session, job, step)
    return await (_run_job(session, step) if is_alone else _run_group(session, step, job_id))


def _print_help(session: Session, given: Values) -> bool:
    if given.get("mpi") == "list":
        session.print("\n\t".join(("MPI plugin types are...", *mpi_types())))
    elif given.get("cpu-bind") == "help":
        session.print(cpu_bind.HELP)
    else:
        return OPTIONS.print_help(session, given) or print_gres_help(session, given)
    return True


def _check_command_line(given: Values, argv: list[str], job: JobRef | None) -> None:
    if not argv:
        raise Failure("srun: fatal: No command given to execute.", verbatim=True)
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
    return replace(job, step_id=None)


def _variables_describe(session: Session, job: JobRef) -> bool:
    """Not if `--jobid` reaches from one job into another."""
    return _job_variable(session).strip() in ("", str(job.id))


def _step_spec(session: Session, component: Component) -> StepSpec:
    values = component.values
    return StepSpec(
        name=values.get("job-name", os.path.basename(component.argv[0])),
        overlap="overlap" in values,
        srun_host=socket.gethostname().partition(".")[0],
        srun_pid=session.pid,
        is_external="external-launcher" in values,
        cpu_bind=values.get("cpu-bind", ""),
        first_node=values.get("relative", 0),
    )


def _sized(session: Session, component: Component) -> StepSpec:
    """Only a step within a job has a size of its own."""
    values = component.values
    return replace(
        _step_spec(session, component),
        resources=(asked := resources(session, values)),
        exact=bool(asked.cpus_per_task) or not values.keys().isdisjoint(("exact", "exclusive")),
        time_limit_min=values.get("time"),
    )


def _step_request(
    session: Session,
    job: JobRef,
    step: list[Component],
    specs: list[StepSpec],
    programs: list[SrunProgram],
) -> calls.CreateStep:
    first, *more = (
        StepPiece(
            each.values.get("het-group", index),
            spec,
            encoded(program),
            exported_environment(session, each.values),
        )
        for index, (each, spec, program) in enumerate(zip(step, specs, programs, strict=True))
    )
    job = replace(job, component=step[0].values.get("het-group", job.component))
    return calls.CreateStep(job, first.spec, first.program, first.environment, True, tuple(more))


async def _run_step(session: Session, job: JobRef, step: list[Component]) -> int:
    specs, values = [_sized(session, each) for each in step], step[0].values
    try:
        request = _step_request(session, job, step, specs, await start_relay(session, step))
        created = await _create_step(session, request, values)
    except Refusal as refusal:
        if refusal.code != ErrorCode.INVALID_JOB:
            raise _no_step(session, job.id, refusal) from None
        await _check_groups(session, job, max(each.values.get("het-group", 0) for each in step))
        hint = f"\nsrun: Check SLURM_JOB_ID environment variable. Expired or invalid job {job.id}"
        prefix = f"srun: error: Unable to confirm allocation for job {job.id}: "
        raise session.fail(prefix, refusal, hint) from None
    return await _announce_step(session, values, created)


async def _check_groups(session: Session, job: JobRef, highest: int) -> None:
    """After a refusal: the job may be there, and only lack a component."""
    try:
        jobs = (await session.call(calls.ListJobs((job.id,)), Listing)).jobs if highest else []
    except Refusal:
        return
    if jobs and highest >= (count := len(jobs[0].group) or 1):
        raise Failure(
            f"Attempt to run a job step with het-group value of {highest},"
            f" but the job allocation has maximum value of {count - 1}"
        )


def _no_step(session: Session, job_id: int, refusal: Refusal) -> Failure:
    return session.fail(f"srun: error: Unable to create step for job {job_id}: ", refusal)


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


def _job_specs(session: Session, step: list[Component]) -> tuple[JobSpec, ...]:
    """The controller starts the step of a plain job. Across components, srun asks for it."""
    return tuple(
        replace(
            job_spec(session, each.values, os.path.basename(each.argv[0])),
            step=_step_spec(session, each) if len(step) == 1 else None,
            is_allocation=len(step) > 1,
            command=each.argv[0],
            script=Script(tuple(word.encode(errors="surrogateescape") for word in each.argv[1:])),
        )
        for each in step
    )


def _no_job(session: Session, refusal: Refusal) -> Failure:
    return session.fail("srun: error: Unable to allocate resources: ", refusal)


async def _run_job(session: Session, step: list[Component]) -> int:
    specs, values = _job_specs(session, step), step[0].values
    try:
        (program,) = await start_relay(session, step, ["own-job"])
        request = calls.Submit(specs, encoded(program), exported_environment(session, values))
        job_id = await allocation.submit(session, request)
    except Refusal as refusal:
        raise _no_job(session, refusal) from None
    return await _follow_job(session, job_id, values)


async def _follow_job(session: Session, job_id: int, values: Values) -> int:
    job, *_ = await _wait_for_start(session, job_id, values)
    created = StepCreated(job_id, job.sluid, 0)
    return await _announce_step(session, values if job.next_step_id else {}, created)


async def _wait_for_start(session: Session, job_id: int, values: Values) -> list[Job]:
    jobs = await allocation.wait_for_start(session, job_id, values)
    for job in jobs:
        if "verbose" in values and (count := len(job.allocation)):
            session.complain(f"srun: jobid {job.id}: nodes({count}):`{job.node_list}'")
    return jobs


async def _run_group(session: Session, step: list[Component], job_id: int) -> int:
    """A heterogeneous job of srun's own. It has an id if an earlier front has submitted it."""
    specs, values = _job_specs(session, step), step[0].values
    try:
        programs = await start_relay(session, step, ["holds-job"])
        job_id = job_id or await allocation.submit(session, calls.Submit(specs, b"", b""))
    except Refusal as refusal:
        raise _no_job(session, refusal) from None
    jobs = await _wait_for_start(session, job_id, values)
    try:
        if ended := next((job for job in jobs if job.phase is not Phase.RUNNING), None):
            raise Failure(f"Job allocation {job_id} has been revoked{allocation.reason_of(ended)}")
        session.save(b"%d" % job_id)
        created = await _fill_group(session, jobs, step, programs)
    except asyncio.CancelledError:
        raise await allocation.withdrawn(session, job_id) from None
    except Failure:
        await allocation.release(session, job_id, calls.EndAllocation(job_id, 1 << 8))
        raise
    return await _announce_step(session, values, created, releases_job=True)


async def _fill_group(
    session: Session, jobs: list[Job], step: list[Component], programs: list[SrunProgram]
) -> StepCreated:
    """The step takes each component whole, with the tasks that the component was sized for."""
    job_id, specs = jobs[0].id, []
    try:
        answer = await session.call(calls.ShowVariables(job_id), calls.Variables, wait_s=math.inf)
        shared = {name: value for name, value in answer.values.items() if "_HET_" in name and value}
        for index, (job, each) in enumerate(zip(jobs, step, strict=True)):
            asked, tasks = job.spec.resources, shared.get(f"SLURM_NTASKS_HET_GROUP_{index}")
            shape = Resources(
                tasks=int(tasks) if tasks else None,
                tasks_per_node=asked.tasks_per_node,
                cpus_per_task=asked.cpus_per_task,
                overcommit=asked.overcommit,
            )
            specs.append(replace(_step_spec(session, each), resources=shape))
        programs = [replace(each, variables=shared | each.variables) for each in programs]
        request = _step_request(session, JobRef(job_id), step, specs, programs)
        return await session.call(request, StepCreated, wait_s=math.inf)
    except Refusal as refusal:
        raise _no_step(session, job_id, refusal) from None


async def _announce_step(
    session: Session, values: Values, step: StepCreated, *, releases_job: bool = False
) -> int:
    place = step.job_id, step.sluid, step.step_id
    if "verbose" in values:
        session.complain(f"srun: launching StepId={step.job_id}.{step.step_id}")
    session.save(b"%d %d %d" % place)
    return await _follow_step(session, *place, releases_job=releases_job)


async def _follow_step(session: Session, job_id: int, *place: int, releases_job: bool) -> int:
    """What this says is shown only if some task has not reported its own end to the relay."""
    sluid, step_id = place
    try:
        request = calls.WaitForStep(job_id, sluid, step_id)
        jobs = (await session.call(request, Listing, wait_s=math.inf)).jobs
    except asyncio.CancelledError:
        if not releases_job:
            raise
        # srun has gone, so its tasks are ending too.
        return await _follow_step(session, job_id, *place, releases_job=True)
    except Refusal as refusal:
        raise allocation.lost_track(session, job_id, refusal) from None
    if releases_job:
        status = max((job.steps_status for job in jobs), key=exit_code, default=0)
        await allocation.release(session, job_id, calls.EndAllocation(job_id, status))
    why = allocation.reason_of(jobs[0]) if jobs else ""
    if jobs and not any(job.next_step_id for job in jobs):
        raise Failure(f"Job allocation {job_id} has been revoked{why}")
    raise Failure(f"StepId={job_id}.{step_id} ended before all its tasks reported{why}")
