"""Taking new jobs in."""

from spur.host.calls import Submit, Submitted
from spur.host.core.routes import find_routes
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Hold, Job
from spur.host.specs import JobSpec, User

MAX_COMPONENTS = 128
MAX_ENVIRONMENT_BYTES = 4 << 20
MAX_ARGUMENT_BYTES = 1 << 20
MAX_TEXT_LENGTH = 4096
MAX_HOST_LIST_LENGTH = 1 << 20

_TEXTS = ("name", "work_dir", "partition", "network", "account", "qos", "wckey", "comment")


def submit(world: World, user: User, request: Submit) -> Submitted:
    if world.setup.sole_user not in (None, user.uid):
        detail = f"the nodes run as {world.config.node_user}, and can run nobody else's jobs"
        raise Refusal(ErrorCode.ACCESS_DENIED, detail)
    if not 1 <= len(request.specs) <= MAX_COMPONENTS:
        raise Refusal(ErrorCode.TOO_LONG, f"a job may have at most {MAX_COMPONENTS} components")
    if len(world.state.jobs.rows) + len(request.specs) > world.config.max_job_count:
        raise Refusal(ErrorCode.TOO_MANY_JOBS)
    check_payload(world, request.program, request.environment)
    for spec in request.specs:
        check_spec(world, user, spec)
    routes = [find_routes(world, spec) for spec in request.specs]

    ids = tuple(world.new_job_id() for _ in request.specs)
    program, environment = map(world.state.intern, (request.program, request.environment))
    held = any(spec.hold for spec in request.specs)
    for job_id, spec, its_routes in zip(ids, request.specs, routes, strict=True):
        requeue = world.config.job_requeue if spec.requeue is None else spec.requeue
        world.state.jobs[job_id] = Job(
            job_id,
            world.new_sluid(),
            user,
            spec,
            its_routes,
            world.now,
            program,
            environment,
            requeueable=requeue and spec.step is None,
            group=ids if len(ids) > 1 else (),
            hold=Hold.USER if held else Hold.NONE,
            reason="JobHeldUser" if held else "Priority",
            eligible_at=max(world.now, spec.begin_at),
        )
    return Submitted(ids[0], world.config.cluster_name)


def check_payload(world: World, program: bytes, environment: bytes) -> None:
    _check_length("the script", len(program), world.config.max_script_bytes)
    _check_length("the environment", len(environment), MAX_ENVIRONMENT_BYTES)


def check_spec(world: World, user: User, spec: JobSpec) -> None:
    if spec.nice < 0 and not world.is_operator(user):
        raise Refusal(ErrorCode.INVALID_NICE)
    resources, script = spec.resources, spec.script
    for field in _TEXTS:
        _check_length(f"the {field}", len(getattr(spec, field)), MAX_TEXT_LENGTH)
    for name in (script.stdin, script.stdout, script.stderr):
        _check_length("a file name", len(name), MAX_TEXT_LENGTH)
    for text in (resources.constraint, resources.tres_per_node, resources.tres_per_job):
        _check_length("a feature or GRES list", len(text), MAX_TEXT_LENGTH)
    for hosts in (resources.required_nodes, resources.excluded_nodes):
        _check_length("a host list", len(hosts), MAX_HOST_LIST_LENGTH)
    _check_length("the arguments", sum(map(len, script.arguments)), MAX_ARGUMENT_BYTES)


def _check_length(what: str, length: int, most: int) -> None:
    if length > most:
        raise Refusal(ErrorCode.TOO_LONG, f"{what} is {length:,} long, and the limit is {most:,}")
