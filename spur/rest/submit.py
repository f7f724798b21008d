"""New jobs: from the request's fields, and where it leaves one unset from `#SBATCH` lines."""

import socket

from msgspec.structs import replace

from spur.cli.commands import sbatch
from spur.cli.export import exported_environment
from spur.cli.job_options import overlay
from spur.cli.options import Values
from spur.cli.placement_options import with_listed_hosts
from spur.cli.session import Failure
from spur.cli.views.json.envelope import reply_shape
from spur.cli.views.json.model import INT32, TEXT, Field, ListOf, Shape
from spur.conf import environment
from spur.conf.schema import words
from spur.host.calls import Submit, Submitted
from spur.host.errors import ErrorCode, Refusal
from spur.host.limits import MAX_COMPONENTS, MAX_ENVIRONMENT_BYTES, check_size, check_spec_sizes
from spur.host.specs import JobSpec, Resources, Script
from spur.rest.exchange import Exchange
from spur.rest.job_description import JOB_DESCRIPTION, Changes, settled
from spur.rest.problems import NO_ENVIRONMENT, NO_WORK_DIR, Problem, problem_of
from spur.rest.route import Content, Route

DEFAULT_NAME = "rest"

# The fields that bear on other options, or on later components, when sbatch merges them.
_OPTIONS = {
    **{name: name for name in ("account", "comment", "dependency", "hold", "nice", "priority")},
    "qos": "qos",
    "wckey": "wckey",
    "name": "job-name",
    "work_dir": "chdir",
    "time_limit_min": "time",
    "begin_at": "begin",
    "finish_by": "deadline",
    "warning": "signal",
    "tasks": "ntasks",
    "cpus_per_task": "cpus-per-task",
    "memory_per_node_mib": "mem",
    "memory_per_cpu_mib": "mem-per-cpu",
}
# A request that sets one of a group unsets what the script has for the others.
_RIVALS: tuple[Changes, ...] = (
    {"memory_per_node_mib": None, "memory_per_cpu_mib": None, "memory_per_tres": ""},
    {"cpus_per_task": None, "cpus_per_tres": ""},
    {"spare_cores": None, "spare_threads": None},
)
_FOR_A_SCRIPT = {
    "stdin": "standard_input",
    "stdout": "standard_output",
    "stderr": "standard_error",
    "append": "open_mode",
    "command": "argv",
    "requeue": "requeue",
}
_HOST = socket.gethostname().partition(".")[0]
_OF_RESOURCES = frozenset(Resources.__struct_fields__)
_OF_SCRIPT = frozenset(Script.__struct_fields__)


async def _submit(exchange: Exchange) -> Content:
    jobs = _components(exchange, "jobs")
    leader, is_group = jobs[0], "jobs" in exchange.body
    own, shared = leader.pop("script", ""), exchange.body.get("script", "")
    if own and shared and own != shared:
        raise Failure("the request has one script, and its job another")
    script, variables = (own or shared).encode(), leader.pop("environment", b"")
    if not script and not leader.get("is_external"):
        if is_group:
            why = "the first component has no script, and is not an EXTERNAL_JOB"
            raise Problem(why, code=ErrorCode.NO_SCRIPT, source="_job_post_het_submit")
        raise Problem("the job has no script, and is not an EXTERNAL_JOB")
    for index, job in enumerate(jobs[1:], start=1):
        if job.pop("script", ""):
            exchange.warn(f"jobs[{index}].script is not run: only the first component's is")
        if job.pop("environment", variables) != variables:
            exchange.warn(f"jobs[{index}].environment is not used: only the first component's is")

    exchange.source = "slurm_submit_batch_het_job()" if is_group else "slurm_submit_batch_job()"
    if script:
        sbatch.check_script(script, exchange.config.max_script_bytes)
    options = await _with_directives(exchange, script, jobs)
    if not leader.get("is_external"):
        if not variables:
            raise Problem("give `environment`, a list of NAME=VALUE", code=NO_ENVIRONMENT)
        if not (leader.get("work_dir") or options[0].get("chdir")):
            raise Problem("give `current_working_directory`", code=NO_WORK_DIR)
    elif variables:
        exchange.warn("environment is not used: an external job starts no process")
    if options[0] and variables:
        variables = _exported(exchange, variables, options[0])
    return await _send(exchange, jobs, options, script, variables) | {"step_id": "batch"}


async def _allocate(exchange: Exchange) -> Content:
    jobs = _components(exchange, "hetjob")
    for job in jobs:
        if job.pop("script", ""):
            raise Failure("an allocation runs no script: post it to job/submit")
        if job.pop("environment", b""):
            exchange.warn("environment is not used: an allocation starts no process")
        job["is_allocation"] = not job.get("is_external")
    exchange.source = "slurm_allocate_resources()"
    return await _send(exchange, jobs, [{} for _ in jobs], b"", b"")


def _components(exchange: Exchange, list_name: str) -> list[Changes]:
    body = exchange.body
    if not body.get(list_name):
        body.pop(list_name, None)
    if ("job" in body) == (list_name in body):
        raise Problem(f"give exactly one of `job` and `{list_name}`")
    jobs = body.get(list_name) or [body["job"]]
    if any(job.get("priority") == 0 for job in jobs):
        exchange.warn("priority 0 holds the job")
    return [settled(exchange, {k: v for k, v in job.items() if v != ""}) for job in jobs]


async def _with_directives(exchange: Exchange, script: bytes, jobs: list[Changes]) -> list[Values]:
    """The options of each component, of which the script may have more than the request."""
    if b"#SBATCH" not in script and b"#PBS" not in script:
        return [{} for _ in jobs]
    header = sbatch.read_header(exchange, script, "the script", {})
    for name in ("test-only", "wrap", "help", "usage", "version"):
        if any(name in values for values in header):
            raise Failure(f"#SBATCH --{name} cannot be used in a request")
    for name in ("wait", "propagate"):
        if name in header[0]:
            exchange.warn(f"#SBATCH --{name} is not honoured in a request")
    given = [{_OPTIONS[k]: v for k, v in job.items() if v and k in _OPTIONS} for job in jobs]
    # Only the components that the script adds inherit from the request: from its last.
    last = len(jobs) - 1
    merged = sbatch.merge(exchange, header, [{} for _ in range(last)] + given[last:])
    merged[:last] = map(overlay, merged[:last], given)
    return [await with_listed_hosts(exchange, values) for values in merged]


def _exported(exchange: Exchange, variables: bytes, values: Values) -> bytes:
    """The request's environment is to the job what the shell's is to sbatch."""
    check_size("the environment", len(variables), MAX_ENVIRONMENT_BYTES)
    exchange.name, exchange.raw_environment = "sbatch", variables
    exchange.environment = {
        k.decode(): v.decode() for k, v in environment.unpack(variables).items()
    }
    exported = exported_environment(exchange, values)
    exchange.environment = {}
    return exported


async def _send(
    exchange: Exchange, jobs: list[Changes], options: list[Values], script: bytes, variables: bytes
) -> Content:
    exchange.folder = jobs[0].get("work_dir") or options[0].get("chdir") or "/"
    if not exchange.folder.startswith("/"):
        raise Problem("the working directory must be an absolute path", code=NO_WORK_DIR)
    jobs = jobs + [{}] * (len(options) - len(jobs))
    try:
        specs = tuple(_spec(exchange, *each) for each in zip(jobs, options, strict=True))
        answer = await exchange.call(Submit(specs, script, variables), Submitted)
    except Refusal as refusal:
        raise problem_of(refusal, is_new_job=True) from None
    return {"job_id": answer.job_id, "job_submit_user_msg": "\n".join(answer.messages)}


def _yielding(exchange: Exchange, values: Values, changes: Changes) -> Values:
    """The script's options, less whatever would contradict the request's fields."""
    values = dict(values)
    if "array" in changes:
        values["array"] = changes["array"]
    if "nodes" in values:
        least, most = values["nodes"]
        least = changes.get("min_nodes", min(least, changes.get("max_nodes", least)))
        values["nodes"] = least, changes.get("max_nodes", max(least, most))
    if "tasks" not in changes and 0 < values.get("ntasks", 0) < changes.get("min_nodes", 0):
        exchange.warn("#SBATCH --ntasks is not used: the request asks for more nodes than that")
        del values["ntasks"]
    if "cpus_per_task" in changes and "tres-per-task" in values:
        items = words(values["tres-per-task"])
        values["tres-per-task"] = ",".join(i for i in items if not i.lower().startswith("cpu"))
    return values


def _spec(exchange: Exchange, changes: Changes, values: Values) -> JobSpec:
    values = _yielding(exchange, values, changes)
    if changes.get("is_allocation") or changes.get("is_external"):
        for name, field in _FOR_A_SCRIPT.items():
            if name in changes:
                exchange.warn(f"{field} is not used: the job runs no script")
    for rivals in _RIVALS:
        if len(given := [name for name in rivals if name in changes]) > 1:
            raise Failure(f"{' and '.join(given)} are mutually exclusive")
        changes = rivals | changes if given else changes
    if values:
        spec = replace(sbatch.batch_spec(exchange, values, DEFAULT_NAME, []), submit_line="")
    else:
        spec = JobSpec(DEFAULT_NAME, exchange.folder, submit_host=_HOST, submit_dir=exchange.folder)
    spec = _changed(spec, changes)
    check_spec_sizes(spec)
    least, most = spec.resources.min_nodes, spec.resources.max_nodes
    if least and most and most < least:
        raise Refusal(ErrorCode.INVALID_NODE_COUNT, f"at least {least} nodes, and at most {most}")
    return spec


def _changed(spec: JobSpec, changes: Changes) -> JobSpec:
    own: Changes = {}
    resources: Changes = {}
    script: Changes = {}
    for name, value in changes.items():
        part = resources if name in _OF_RESOURCES else script if name in _OF_SCRIPT else own
        part[name] = value
    own["resources"] = replace(spec.resources, **resources)
    own["script"] = replace(spec.script, **script)
    return replace(spec, **own)


_JOB = Field("job", JOB_DESCRIPTION, "A job of one component")
_COMPONENTS = ListOf(JOB_DESCRIPTION, most=MAX_COMPONENTS)
_JOB_ID = Field("job_id", INT32, "The job, or its first component")
_MESSAGE = Field("job_submit_user_msg", TEXT, "What the site's hooks have to say")
ROUTES = [
    Route(
        "POST",
        "job/submit",
        "post_job_submit",
        "Queue a batch job",
        _submit,
        reply_shape(
            "openapi_job_submit_response",
            _JOB_ID,
            Field("step_id", TEXT, "Always `batch`"),
            _MESSAGE,
        ),
        "_job_post",
        Shape(
            "job_submit_req",
            [
                Field("script", TEXT, "In place of the script of the job or first component"),
                Field("jobs", _COMPONENTS, "In place of `job`: components that start together"),
                _JOB,
            ],
        ),
    ),
    Route(
        "POST",
        "job/allocate",
        "post_job_allocate",
        "Queue a job that only holds resources, for steps, until it is cancelled or out of time",
        _allocate,
        reply_shape("openapi_job_alloc_resp", _JOB_ID, _MESSAGE),
        "_job_post",
        Shape(
            "job_alloc_req",
            [
                Field("hetjob", _COMPONENTS, "In place of `job`: components that start together"),
                _JOB,
            ],
        ),
    ),
]
