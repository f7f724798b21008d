"""Updating, signalling and requeueing jobs."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from spur.cli import job_filter
from spur.cli.accounting.values import uids
from spur.cli.commands import scancel
from spur.cli.options import Values
from spur.cli.session import Failure
from spur.cli.values import format_job_ref, parse_job_ref, parse_signal
from spur.cli.views.job_states import SHORT_NAMES
from spur.cli.views.json.envelope import reply_shape
from spur.cli.views.json.model import FLAG, INT32, NUMBER32, TEXT, Field, ListOf, Shape, Words
from spur.host.calls import Cancel, JobControl, JobRef, Refused, Requeue, UpdateJobs
from spur.host.errors import ErrorCode, Refusal, error_text
from spur.host.readings import MAX_WANTED
from spur.host.views import Asked, JobRequest
from spur.rest.exchange import Exchange
from spur.rest.job_description import JOB_DESCRIPTION, settled
from spur.rest.listings import named_job
from spur.rest.problems import Problem, error_of
from spur.rest.route import Content, Route

RequestFor = Callable[[tuple[JobRef, ...]], JobControl]

_CHANGEABLE = frozenset(Asked.__struct_fields__)
_FIELD_NAMES = {
    "command": "argv",
    "arguments": "argv",
    "append": "open_mode",
    "warning": "kill_warning_signal",
    "is_external": "EXTERNAL_JOB",
    "kill_on_invalid_dependency": "KILL_INVALID_DEPENDENCY",
}
_REQUEUE_FLAGS = {
    "Incomplete": "Only if it has not completed",
    "Hold": "Hold it too",
    "SpecialExit": "Hold it, in the state SPECIAL_EXIT",
}


class _Verdict(NamedTuple):
    job: JobRef
    code: int = 0
    detail: str = ""

    @property
    def text(self) -> str:
        return error_text(self.code) if self.code else ""


async def _update(exchange: Exchange) -> Content:
    changes = settled(exchange, exchange.body)
    if changes.pop("environment", b""):  # Clients send it with every description of a job.
        exchange.warn("a job's environment cannot be changed")
    if fixed := sorted({_FIELD_NAMES.get(name, name) for name in changes.keys() - _CHANGEABLE}):
        raise Failure(f"a job's {' and '.join(fixed)} cannot be changed")
    if not changes:
        raise Failure("No changes specified")
    wish = JobRequest(**changes)
    return {"results": await _to_named_job(exchange, partial(UpdateJobs, changes=wish))}


async def _signal_job(exchange: Exchange) -> Content:
    request = scancel.request_for(exchange.query, [named_job(exchange)])
    try:
        return {"status": await _to_named_job(exchange, lambda jobs: replace(request, jobs=jobs))}
    except Refusal as refusal:
        if refusal.code != ErrorCode.ALREADY_DONE or not isinstance(request, Cancel):
            raise
    exchange.warn("the job has already ended")
    return {"status": [_Verdict(named_job(exchange), ErrorCode.ALREADY_DONE)]}


async def _signal_jobs(exchange: Exchange) -> Content:
    values = exchange.body
    if (by_id := values.pop("user_id", None)) and values.setdefault("user", by_id) != by_id:
        raise Failure("user_name and user_id are not the same user")
    if values.get("jobs") == []:
        raise Failure("`jobs` is empty: leave it out to mean every job that the filter matches")
    refs, has_filter = values.get("jobs", []), not job_filter.FILTERS.isdisjoint(values)
    if not refs and not has_filter:
        raise Failure("name some jobs, or give a filter")
    if has_filter and exchange.has_key:
        raise Failure("Idempotency-Key cannot go with a filter: a repeat may match other jobs")
    request = scancel.request_for(values, refs)
    targets = await scancel.filtered(exchange, values, refs, request) if has_filter else refs
    # Others' jobs may happen to match a name or partition.
    harmless = [ErrorCode.ACCESS_DENIED] if not refs and "user" not in values else []
    harmless += [ErrorCode.ALREADY_DONE] if isinstance(request, Cancel) else []
    verdicts = await _to_each(exchange, lambda jobs: replace(request, jobs=jobs), targets, harmless)
    return {"status": verdicts}


async def _requeue_job(exchange: Exchange) -> Content:
    flags = [name for name, is_set in exchange.query.items() if is_set]
    return {"status": await _to_named_job(exchange, _requeue(flags))}


async def _requeue_jobs(exchange: Exchange) -> Content:
    if not (refs := exchange.body.get("jobs")):
        raise Failure("name some jobs")
    verdicts = await _to_each(exchange, _requeue(exchange.body.get("flags", ())), refs, ())
    return {"status": [[verdict] for verdict in verdicts]}


def _requeue(flags: Sequence[str]) -> RequestFor:
    return partial(
        Requeue,
        hold="Hold" in flags or "SpecialExit" in flags,
        as_special_exit="SpecialExit" in flags,
        only_incomplete="Incomplete" in flags,
    )


async def _to_named_job(exchange: Exchange, request: RequestFor) -> list[_Verdict]:
    (refused,) = await exchange.control(request, [job := named_job(exchange)])
    if refused and refused.code == ErrorCode.INVALID_NODE:  # A 404 would seem to mean the job.
        raise Problem(refused.detail, code=refused.code)
    if refused:
        raise Refusal(refused.code, refused.detail)
    for message in exchange.messages:
        exchange.warn(message)
    return [_Verdict(job)]


async def _to_each(
    exchange: Exchange, request: RequestFor, jobs: Sequence[JobRef], harmless: Sequence[int]
) -> list[_Verdict]:
    """The request as a whole succeeds, with an error for each job that is refused."""
    refusals: Iterable[Refused | None] = await exchange.control(request, jobs)
    verdicts = [
        _Verdict(job, refused.code, refused.detail) if refused else _Verdict(job)
        for job, refused in zip(jobs, refusals, strict=True)
    ]
    exchange.errors += [
        error_of(v.code, f"job {format_job_ref(v.job)}: {v.detail or v.text}", exchange.source)
        for v in verdicts
        if v.code and v.code not in harmless
    ]
    return verdicts


def _filter(name: str, option: str, description: str) -> Field:
    return Field(name, TEXT, description, lambda text: {option: (text,)} if text else {})


def _user(key: str, name: str) -> Values:
    return {key: tuple(map(str, uids(name)))} if name else {}


def _signal_flags(flags: list[str]) -> Values:
    return {"batch" if flag == "BATCH_JOB" else "full": True for flag in flags}


# fmt: off
_JOBS = Field("jobs", Words(most=MAX_WANTED, splits=False), "Each as in 7, 7+1, 7_[1-3] or 7.0",
              lambda ids: {"jobs": list(map(parse_job_ref, ids))})
_SIGNAL = [
    Field("signal", TEXT, "A name or number. With none, or KILL, the job is cancelled",
          lambda text: {"signal": parse_signal(text)} if text else {}),
    Field("flags", Words("BATCH_JOB", "FULL_JOB", most=16),
          "Signal only the script, or it and all steps. By default only the steps", _signal_flags),
]
_KILL = Shape("kill_jobs_msg", [
    _JOBS,
    *_SIGNAL,
    _filter("account", "account", "Only jobs of this account"),
    _filter("job_name", "name", "Only jobs with this name"),
    _filter("partition", "partition", "Only jobs in this partition"),
    _filter("qos", "qos", "Only jobs with this QOS"),
    _filter("wckey", "wckey", "Only jobs with this key"),
    Field("user_name", TEXT, "Only this user's jobs", partial(_user, "user")),
    Field("user_id", TEXT, "The same, by number", partial(_user, "user_id")),
    Field("job_state", Words(*SHORT_NAMES, most=32), "Only jobs in these states",
          lambda states: {"state": states} if states else {}),
    Field("nodes", Words(), "Only jobs on any of these nodes",
          lambda names: {"nodelist": ",".join(names)} if names else {}),
], refuses=lambda name: True)  # To drop a filter would be to cancel more.
_REQUEUE = Shape("openapi_jobs_requeue_query", [
    _JOBS, Field("flags", Words(*_REQUEUE_FLAGS, most=16), "As for one job"),
])
_AS_NAMED = Field("step_id", TEXT, "The job, as it was named", lambda v: format_job_ref(v.job))
_RESULTS = ListOf(Shape("job_array_response_msg_entry", [
    Field("job_id", INT32, "The job", "job.id"),
    _AS_NAMED,
    Field("error", TEXT, "The fixed text of `error_code`", "text"),
    Field("error_code", INT32, "Slurm's number, or 0", "code"),
    Field("why", TEXT, "The cause, in this case", "detail"),
]))
_KILLED = Field("status", ListOf(Shape("kill_jobs_resp_job", [
    Field("job_id", NUMBER32, "The job", "job.id"),
    _AS_NAMED,
    Field("error.code", INT32, "Slurm's number, or 0", "code"),
    Field("error.string", TEXT, "The fixed text of that number", "text"),
    Field("error.message", TEXT, "The cause, in this case", "detail"),
])), "For each job")
ROUTES = [
    Route("POST", "job/{job_id}", "post_job", "Change, hold or release a job", _update,
          reply_shape("openapi_job_post_response", Field("results", _RESULTS, "For the job")),
          "slurm_update_job2()", JOB_DESCRIPTION),
    Route("DELETE", "job/{job_id}", "delete_job", "Cancel or signal a job", _signal_job,
          reply_shape("openapi_kill_job_resp", _KILLED), "slurm_kill_jobs()",
          query=Shape("", _SIGNAL, refuses=lambda name: True)),
    Route("DELETE", "jobs/", "delete_jobs", "Cancel or signal the jobs that match", _signal_jobs,
          reply_shape("openapi_kill_jobs_resp", _KILLED), "slurm_kill_jobs()", _KILL,
          query=Shape("", [], refuses=lambda name: True)),
    Route("GET", "job/{job_id}/requeue", "get_job_requeue", "Queue a job again", _requeue_job,
          reply_shape("openapi_job_requeue_resp", Field("status", _RESULTS, "For the job")),
          "slurm_requeue2()", since=45,
          query=Shape("", [Field(name, FLAG, text) for name, text in _REQUEUE_FLAGS.items()])),
    Route("POST", "jobs/requeue", "post_jobs_requeue", "Queue jobs again", _requeue_jobs,
          reply_shape("openapi_jobs_requeue_resp", Field("status", ListOf(_RESULTS), "By job")),
          "slurm_requeue2()", _REQUEUE, since=45),
]
# fmt: on
