"""Taking new jobs in."""

import re

from msgspec.structs import replace

from spur.host import limits
from spur.host.calls import Submit, Submitted
from spur.host.core import arrays, dependencies
from spur.host.core.describe import job_view
from spur.host.core.routes import could_run, find_routes, need_of
from spur.host.core.state import digest_of
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Array, Counters, Hold, Job
from spur.host.sluid import next_sluid
from spur.host.specs import JobSpec, User

# Mail programs take a leading `-` as an option, and `|` or `/` as a command or file.
_ADDRESSES = re.compile(r"(?>\w[\w.+%=@'-]*+(,(?=\w)|\Z))*")
_TOP_PRIORITY = 0xFFFF0000


def check_submission(world: World, user: User, request: Submit) -> None:
    """What a user may send, whatever hooks then make of it."""
    if world.setup.sole_user not in (None, user.uid):
        detail = f"the nodes run as {world.config.node_user}, and can run nobody else's jobs"
        raise Refusal(ErrorCode.ACCESS_DENIED, detail)
    limits.check_size("the list of components", len(request.specs), limits.MAX_COMPONENTS)
    _check_contents(world, request)
    if any(spec.nice < 0 for spec in request.specs) and not world.is_operator(user):
        raise Refusal(ErrorCode.INVALID_NICE)
    if any(
        s.priority or s.admin_comment or s.admin_hold for s in request.specs
    ) and not world.is_operator(user):
        raise Refusal(
            ErrorCode.ACCESS_DENIED, "only an operator may set a priority or AdminComment"
        )


def submit(world: World, user: User, sent: Submit, screened: Submit | None = None) -> Submitted:
    """`screened` is what the site's hooks have made of it."""
    request, (jobs, array, warnings) = screened or sent, checked_jobs(world, user, sent, screened)
    if array:
        world.state.arrays[array.id] = array
    world.state.counters[""] = Counters(jobs[-1].id + 1, jobs[-1].sluid)
    world.state.keep_blob(jobs[0].program, request.program)
    world.state.keep_blob(jobs[0].environment, request.environment)
    for job in jobs:
        world.state.jobs[job.id] = job
    return Submitted(jobs[0].id, warnings)


def checked_jobs(
    world: World, user: User, sent: Submit, screened: Submit | None
) -> tuple[list[Job], Array | None, tuple[str, ...]]:
    """The jobs that a request would make, their array, and warnings. It changes nothing."""
    request = screened or sent
    if screened:
        _check_contents(world, screened)
    else:
        check_submission(world, user, sent)
    if len(world.state.jobs.rows) + len(request.specs) > world.config.max_job_count:
        raise Refusal(ErrorCode.TOO_MANY_JOBS)
    warnings: dict[str, None] = {}
    specs = [_honoured(world, spec, warnings) for spec in request.specs]
    routes = [find_routes(world, spec) for spec in specs]
    firsts = (need_of(world, s.resources, each[0]) for s, each in zip(specs, routes, strict=True))
    if len(specs) > 1 and not could_run(world, list(firsts)):
        raise Refusal(ErrorCode.NO_SUCH_NODES, "the components do not fit side by side")

    ids = tuple(range(world.next_job_id, world.next_job_id + len(specs)))
    program, environment = map(digest_of, (request.program, request.environment))
    hold = max(Hold.ADMIN if spec.admin_hold else Hold(spec.hold) for spec in specs)
    jobs, array, sluid = [], None, world.counters.last_sluid
    for job_id, spec, its_routes in zip(ids, specs, routes, strict=True):
        requeue = world.config.job_requeue if spec.requeue is None else spec.requeue
        job = Job(
            job_id,
            sluid := next_sluid(world.config.cluster_name, sluid, world.now),
            user,
            spec,
            its_routes,
            world.now,
            program,
            environment,
            requeueable=requeue and spec.is_batch,
            group=ids if len(ids) > 1 else (),
            hold=hold,
            reason=f"JobHeld{hold.name.title()}" if hold else "Priority",
            priority=spec.priority or _first_priority(world, job_id),
            eligible_at=max(world.now, spec.begin_at),
        )
        if spec.array:
            if job.group or not job.is_batch:
                raise Refusal(ErrorCode.INVALID_ARRAY, "only a plain batch job can be an array")
            job, array = arrays.new_array(
                world, replace(job, spec=replace(spec, array="")), spec.array
            )
        if spec.dependency:
            job = replace(job, spec=replace(job.spec, dependency=""))
            job = dependencies.with_dependencies(world, job, spec.dependency)
        check_deadline(world, job)
        jobs.append(job)
        if world.has_admission:
            world.hooks.admit_job(job_view(job))
    return jobs, array, tuple(warnings)


def check_deadline(world: World, job: Job) -> None:
    if job.spec.finish_by and max(world.now, job.eligible_at) > last_start(job):
        raise Refusal(ErrorCode.INVALID_TIME_LIMIT, "it could not end by its deadline")


def last_start(job: Job) -> float:
    """For a job with a `--deadline`. With no `--time` it runs until then, for at least a minute."""
    return job.spec.finish_by - 60 * (job.spec.time_limit_min or 1)


def _first_priority(world: World, job_id: int) -> int:
    return max(1, _TOP_PRIORITY - job_id) if world.config.has_basic_priority else 1


def check_payload(world: World, program: bytes, environment: bytes) -> None:
    limits.check_size("the script", len(program), world.config.max_script_bytes)
    limits.check_size("the environment", len(environment), limits.MAX_ENVIRONMENT_BYTES)


def check_spec(spec: JobSpec) -> None:
    limits.check_spec_sizes(spec)
    if spec.mail_user and not _ADDRESSES.fullmatch(spec.mail_user):
        raise Refusal(ErrorCode.INVALID_USER, f"{spec.mail_user[:100]!r} is not a mail address")
    if not spec.work_dir.startswith("/") and not spec.resources.is_external:
        raise Refusal(ErrorCode.UNSPECIFIED, "the working directory must be an absolute path")


def _check_contents(world: World, request: Submit) -> None:
    check_payload(world, request.program, request.environment)
    for number, spec in enumerate(request.specs):
        check_spec(spec)
        if request.specs[0].resources.is_external and not spec.resources.is_external:
            detail = f"{number}: non-external component cannot follow an external hetjob leader"
            raise Refusal(ErrorCode.INVALID_EXTERNAL_JOB, detail)
    if not request.specs:
        raise Refusal(ErrorCode.NO_SIZE)
    if request.specs[0].resources.is_external and request.program:
        raise Refusal(ErrorCode.INVALID_EXTERNAL_JOB, "an external job has no script")


def _honoured(world: World, spec: JobSpec, warnings: dict[str, None]) -> JobSpec:
    if spec.mail_events and not world.plan.plugins["send_mail"]:
        warnings["--mail-type is not honoured: the controller has no MailProg"] = None
    asked = spec.resources
    if asked.tres_freq:
        warnings["--gpu-freq is recorded and not honoured: Spur sets no clocks"] = None
    if "verbose," in asked.tres_bind.lower():
        warnings["a binding's `verbose` is not honoured: tasks find theirs in variables"] = None
    if (asked.spare_cores or asked.spare_threads) and not world.config.allows_spare_cores:
        why = "AllowSpecResourcesUsage is off"
        warnings[f"--core-spec and --thread-spec are not honoured: {why}"] = None
        return replace(spec, resources=replace(asked, spare_cores=None, spare_threads=None))
    return spec
