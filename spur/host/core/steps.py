"""Launching steps, and what their ends mean for their jobs."""

import signal
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from spur.conf import hostlist
from spur.conf.gres import gres_totals
from spur.host.calls import CreateStep, JobRef, SignalScope, StepCreated, StepPiece
from spur.host.core import actions, endings, past
from spur.host.core.claims import claim_of
from spur.host.core.demands import with_implied_tasks
from spur.host.core.environment import batch_variables, step_variables
from spur.host.core.layout import as_inherited, lay_out, task_sockets
from spur.host.core.naming import find_job
from spur.host.core.submit import check_payload
from spur.host.core.world import World
from spur.host.errors import ErrorCode, PluginFault, Refusal
from spur.host.limits import MAX_TEXT_LENGTH, check_resource_sizes, check_size
from spur.host.node_messages import Launch, SignalStep, StepEnded
from spur.host.records import BATCH_STEP, Hold, Job, Outcome, Part, Phase, Span, Step
from spur.host.specs import Resources, StepSpec, User
from spur.status import exit_code

_BATCH = StepSpec("batch")
_WHERE = ("min_nodes", "max_nodes", "tasks", "tasks_per_node", "required_nodes", "excluded_nodes")


def launch_job(world: World, job: Job) -> None:
    """Start what the job was submitted to run: its script, or the step of its srun."""
    if job.spec.is_allocation or job.spec.resources.is_external:
        return
    if job.spec.step is None:
        first = job.allocation[0]
        part = Part(
            job.sluid, BATCH_STEP, first.node, 0, (0,), first.cpus, 0, first.devices, first.amounts
        )
        _launch(world, job, _BATCH, [part], job.program, job.environment)
        return
    # The job's shares already answer to the rest, and the step takes them whole.
    asked = with_implied_tasks(job.spec.resources, job.demand.devices)
    shape = Resources(
        tasks=asked.tasks,
        tasks_per_node=asked.tasks_per_node,
        cpus_per_task=asked.cpus_per_task,
        overcommit=asked.overcommit,
    )
    spec = _inheriting(job, replace(job.spec.step, resources=shape))
    try:
        parts = lay_out(world, job, spec, 0)
    except (Refusal, PluginFault) as error:
        endings.end_group(world, job, Outcome.FAILED, reason=f"Unable to create step: {error}")
        return
    world.state.jobs[job.id] = replace(job, next_step_id=1)
    _launch(world, job, spec, parts, job.program, job.environment)


def create_step(world: World, user: User, job: Job, request: CreateStep) -> StepCreated:
    """A group's components draw their steps' ids from one series."""
    pieces = [
        (job, StepPiece(job.group_offset, request.spec, request.program, request.environment))
    ]
    pieces += [(find_job(world, JobRef(job.leader_id, p.component)), p) for p in request.more]
    if len({each.id for each, _ in pieces}) < len(pieces):
        raise Refusal(ErrorCode.INVALID_JOB, "a step can have each component only once")
    step_id = max([each.next_step_id for each in world.state.group_of(job)])
    laid_out = [_laid_out(world, user, each, piece, step_id) for each, piece in pieces]
    span = None
    if request.more:
        parts = [part for _, its_parts in laid_out for part in its_parts]
        counts = tuple(len(part.ranks) for part in parts)
        span = Span(hostlist.compress([part.node for part in parts]), counts)
    first_node = first_rank = 0
    for (each, piece), (spec, parts) in zip(pieces, laid_out, strict=True):
        world.state.jobs[each.id] = replace(each, next_step_id=step_id + 1)
        program, environment = map(world.state.intern, (piece.program, piece.environment))
        if first_node:
            parts = [_moved(part, first_node, first_rank) for part in parts]
        _launch(world, each, spec, parts, program, environment, span)
        first_node += len(parts)
        first_rank += sum([len(part.ranks) for part in parts])
    return StepCreated(job.id, job.sluid, step_id)


def _moved(part: Part, nodes: int, ranks: int) -> Part:
    return replace(part, index=part.index + nodes, ranks=tuple(n + ranks for n in part.ranks))


def _laid_out(
    world: World, user: User, job: Job, request: StepPiece, step_id: int
) -> tuple[StepSpec, list[Part]]:
    """Raises Refusal."""
    if user.uid != job.user.uid:
        raise Refusal(ErrorCode.ACCESS_DENIED)
    if job.spec.resources.is_external:
        raise Refusal(ErrorCode.NOT_SUPPORTED, "an external job has no steps")
    if job.phase is Phase.PENDING:
        raise Refusal(ErrorCode.JOB_PENDING)
    if job.phase is Phase.CONFIGURING or job.state == "SUSPENDED":
        raise Refusal(ErrorCode.NODES_BUSY)
    if job.phase is not Phase.RUNNING:
        raise Refusal(ErrorCode.ALREADY_DONE)
    if step_id >= world.config.max_step_count:
        raise Refusal(ErrorCode.TOO_MANY_STEPS)
    check_size("the name", len(request.spec.name), MAX_TEXT_LENGTH)
    check_payload(world, request.program, request.environment)
    check_resource_sizes(request.spec.resources)
    parts = lay_out(world, job, spec := _inheriting(job, request.spec), step_id)
    _task_variables(world, job, spec, parts)  # A binding that cannot be kept refuses the step.
    return spec, parts


def send_launches(world: World, step: Step, parts: Sequence[Part]) -> None:
    job, is_batch = world.state.jobs[step.job_id], step.id == BATCH_STEP
    shared = batch_variables(world, job) if is_batch else step_variables(world, job, step)
    try:
        devices = [
            world.device_variables(
                world.state.nodes[p.node].devices, p.devices, p.amounts, is_batch
            )
            for p in parts
        ]
        bound = _task_variables(world, job, step.spec, parts)
    except (PluginFault, Refusal) as fault:
        world.log("error", f"JobId={job.id} cannot be launched: {fault}")
        for part in parts:
            problem = fault.detail if isinstance(fault, Refusal) else str(fault)
            part_ended(world, part, StepEnded(*step.key, status=1 << 8, problem=problem))
        return
    script = job.spec.script if is_batch else None
    if script and script.append is None:
        # A requeued job must not wipe out what its earlier runs wrote.
        script = replace(script, append=world.config.job_file_append or job.restarts > 0)
    task_counts = (step.span or step).task_counts
    task_count, stepinfo = sum(task_counts), actions.stepinfo(world, job)
    is_claimed = world.config.task_plugins or step.spec.cpu_bind
    shares = {share.node: share for share in job.allocation} if is_claimed else None
    for part, device_variables in zip(parts, devices, strict=True):
        launch = Launch(
            *step.key,
            job_id=job.id,
            job_name=job.spec.name,
            user=job.user,
            node_index=part.index,
            ranks=part.ranks,
            task_count=task_count,
            program=world.state.blobs[step.program],
            environment=world.state.blobs[step.environment],
            variables={**shared, **device_variables, "SLURM_CPUS_ON_NODE": str(part.cpus)},
            work_dir=job.spec.work_dir,
            script=script,
            kill_wait_s=world.config.kill_wait_s,
            partition=job.partition,
            stepinfo=stepinfo,
            hooks=world.config.hooks,
            task_variables=bound.get(part.node, ()),
            array_place=job.array_place,
            task_counts=() if is_batch else task_counts,
            claim=claim_of(world, job, step, part, shares[part.node]) if shares else None,
        )
        world.order(part.node, launch)


def unreachable_node(world: World, chosen: Iterable[Step]) -> str | None:
    """Signals are not recorded, so one for a node that is not connected would be lost."""
    parts = (part for step in chosen for part in world.state.parts_of_step[step.key])
    return next((part.node for part in parts if part.node not in world.links), None)


def signal_steps(world: World, chosen: Iterable[Step], number: int, scope: SignalScope) -> None:
    for step in chosen:
        is_batch = step.id == BATCH_STEP
        if scope is not (SignalScope.STEPS if is_batch else SignalScope.BATCH_SHELL):
            order = SignalStep(*step.key, number, shell_only=scope is SignalScope.BATCH_SHELL)
            for part in world.state.parts_of_step[step.key]:
                world.order(part.node, order)


def part_ended(world: World, part: Part, report: StepEnded) -> None:
    del world.state.parts[part.key]
    step = before = world.state.steps[part.step_key]
    if exit_code(report.status) > exit_code(step.status):
        step = replace(step, status=report.status)
    if report.problem and not step.problem:
        step = replace(step, problem=report.problem)
    if report.used.tasks or report.ran_out_of_memory:
        is_out = step.ran_out_of_memory or report.ran_out_of_memory
        step = replace(step, used=step.used + report.used, ran_out_of_memory=is_out)
    if step.key not in world.state.parts_of_step:
        del world.state.steps[step.key]
        past.step_ended(world, step)
        _step_ended(world, step, never_started=report.node_at_fault)
        return
    if step is not before:
        world.state.steps[step.key] = step
    if report.problem:
        endings.terminate_step(world, step, "DUE TO TASK FAILURE")


def pieces_of(world: World, job: Job, step_id: int) -> list[Step]:
    """What is left of a step, on any component of the job."""
    found = (world.state.steps.get((each.sluid, step_id)) for each in world.state.group_of(job))
    return [step for step in found if step]


def _inheriting(job: Job, spec: StepSpec) -> StepSpec:
    asked = spec.resources
    if spec.is_external:  # Its daemons start the real tasks, which need all that the job has.
        where = {name: getattr(asked, name) for name in _WHERE}
        anywhere = Resources(**where, overcommit=True)
        return replace(spec, resources=anywhere, overlap=True, exact=False, inherits_devices=True)
    inherited = as_inherited(asked, job.spec.resources)
    return replace(spec, resources=inherited, inherits_devices=not asked.asks_for_devices)


def _task_variables(
    world: World, job: Job, spec: StepSpec, parts: Sequence[Part]
) -> dict[str, tuple[dict[str, str | None], ...]]:
    if not (binding := spec.resources.binding):
        return {}
    cores, variables = {share.node: share.core_set for share in job.allocation}, {}
    for part in parts:
        node = world.state.nodes[part.node]
        sockets = task_sockets(cores[part.node], node.config.cores_per_socket, len(part.ranks))
        variables[part.node] = world.task_variables(
            node.devices, part.devices, part.amounts, binding, sockets
        )
    return variables


def _launch(
    world: World,
    job: Job,
    spec: StepSpec,
    parts: list[Part],
    program: bytes,
    environment: bytes,
    span: Span | None = None,
) -> None:
    step = Step(
        job.sluid,
        parts[0].step_id,
        job.id,
        spec,
        program,
        environment,
        started_at=world.now,
        node_list=hostlist.compress([part.node for part in parts]),
        task_counts=tuple([len(part.ranks) for part in parts]),
        cpus=sum([part.cpus for part in parts]),
        span=span,
        job_suspended_s=job.suspended_s,
        **_holdings_of(world, job, parts) if world.keeps_history else {},
    )
    world.state.steps[step.key] = step
    for part in parts:
        world.state.parts[part.key] = part
    send_launches(world, step, parts)


def _holdings_of(world: World, job: Job, parts: Sequence[Part]) -> dict[str, Any]:
    """As history shows them."""
    shares, totals = {share.node: share for share in job.allocation}, Counter[str]()
    for part in parts:
        if part.devices or part.amounts:
            devices = world.state.nodes[part.node].devices
            totals.update(gres_totals(world.describe_share(devices, part.devices, part.amounts)))
    return {
        "memory_mib": sum([part.memory_mib or shares[part.node].memory_mib for part in parts]),
        "gres": ",".join([f"{kind}:{count}" for kind, count in totals.items()]),
    }


def _step_ended(world: World, step: Step, *, never_started: bool) -> None:
    job = world.state.jobs[step.job_id]
    if step.id != BATCH_STEP and exit_code(step.status) > exit_code(job.steps_status):
        world.state.jobs[job.id] = job = replace(job, steps_status=step.status)
    if job.spec.is_allocation or step.id != (BATCH_STEP if job.is_batch else 0):
        return
    if step.status != job.status:
        world.state.jobs[job.id] = job = replace(job, status=step.status)
    if job.phase is not Phase.RUNNING:
        return
    if never_started and job.requeueable:
        held_reason = f"{step.problem}, requeued held"
        endings.fail_before_launch(world, job, step.problem, held_reason=held_reason, delay_s=0)
    elif job.is_batch and job.requeueable and _is_requeue_exit(world, step.status):
        is_held = step.status >> 8 in world.config.requeue_hold_exits
        world.state.jobs[job.id] = job = replace(job, is_special_exit=is_held)
        hold, reason = (Hold.USER, "JobHeldUser") if is_held else (Hold.NONE, "Priority")
        endings.requeue_group(world, job, Outcome.FAILED, hold=hold, reason=reason)
    elif step.ran_out_of_memory:
        endings.end_group(world, job, Outcome.OUT_OF_MEMORY, reason="OutOfMemory")
    else:
        end_with_status(world, job, step.status, step.problem)


def _is_requeue_exit(world: World, status: int) -> bool:
    return status >> 8 in (*world.config.requeue_exits, *world.config.requeue_hold_exits)


def end_with_status(world: World, job: Job, status: int, problem: str = "") -> None:
    if status or problem:
        endings.end_group(world, job, Outcome.FAILED, reason=problem or _reason(status))
    else:
        endings.end_group(world, job, Outcome.COMPLETED)


def _reason(status: int) -> str:
    if number := status & 127:
        return f"RaisedSignal:{number}({signal.strsignal(number)})"
    return "NonZeroExitCode"
