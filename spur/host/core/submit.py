"""Taking new jobs in."""

from spur.host import limits
from spur.host.calls import Submit, Submitted
from spur.host.core.routes import could_run, find_routes
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Hold, Job
from spur.host.specs import User


def submit(world: World, user: User, request: Submit) -> Submitted:
    if world.setup.sole_user not in (None, user.uid):
        detail = f"the nodes run as {world.config.node_user}, and can run nobody else's jobs"
        raise Refusal(ErrorCode.ACCESS_DENIED, detail)
    limits.check_size("the list of components", len(request.specs), limits.MAX_COMPONENTS)
    if len(world.state.jobs.rows) + len(request.specs) > world.config.max_job_count:
        raise Refusal(ErrorCode.TOO_MANY_JOBS)
    check_payload(world, request.program, request.environment)
    for spec in request.specs:
        limits.check_spec_sizes(spec)
        if spec.nice < 0 and not world.is_operator(user):
            raise Refusal(ErrorCode.INVALID_NICE)
    routes = [find_routes(world, spec) for spec in request.specs]
    firsts = [(spec.resources, each[0]) for spec, each in zip(request.specs, routes, strict=True)]
    if len(firsts) > 1 and not could_run(world, firsts):
        raise Refusal(ErrorCode.NO_SUCH_NODES, "the components do not fit side by side")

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
    return Submitted(ids[0])


def check_payload(world: World, program: bytes, environment: bytes) -> None:
    limits.check_size("the script", len(program), world.config.max_script_bytes)
    limits.check_size("the environment", len(environment), limits.MAX_ENVIRONMENT_BYTES)
