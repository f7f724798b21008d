"""Job history, as sacct has it."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from spur.cli.accounting import values as parse
from spur.cli.accounting.lines import Reader
from spur.cli.commands import sacct
from spur.cli.views.json.history import HISTORY_REPLY, run_rows
from spur.cli.views.json.model import FLAG, TEXT, Field, Shape
from spur.conf.units import parse_count
from spur.host.errors import ErrorCode, Refusal
from spur.host.readings import ReadHistory, Runs
from spur.rest.exchange import Exchange
from spur.rest.listings import named_job
from spur.rest.route import Content, Pages, Route


async def _jobs(exchange: Exchange) -> Content:
    values = exchange.query | ({} if "user" in exchange.query else {"allusers": True})
    request = sacct.history_request(exchange, values)
    return {"jobs": _pages(exchange, request, await exchange.call(request, Runs))}


async def _job(exchange: Exchange) -> Content:
    request = sacct.history_request(exchange, {"jobs": (named_job(exchange),)})
    if not (page := await exchange.call(request, Runs)).runs and not page.more_after:
        raise Refusal(ErrorCode.INVALID_JOB)
    return {"jobs": _pages(exchange, request, page)}


async def _pages(exchange: Exchange, request: ReadHistory, page: Runs) -> Pages:
    request = sacct.as_of(request, page.now)
    while True:
        yield run_rows(Reader(exchange, {}, page.now), page)
        if not page.more_after:
            return
        page = await exchange.call(replace(request, after=page.more_after), Runs)


def _moment(text: str) -> float | None:
    """sacct's short dates have up to six digits."""
    is_unix_time = text.isdecimal() and (len(text) > 6 or int(text) == 0)
    return parse_count(text, most=1 << 36) if is_unix_time else parse.past_moment(text)


def _filter(name: str, option: str, what: str, read: Callable[[str], Any] = parse.names) -> Field:
    return Field(name, TEXT, what, lambda text: {option: read(text)} if text else {})


def _switch(name: str, option: str, description: str) -> Field:
    return Field(name, FLAG, description, lambda is_on: {option: True} if is_on else {})


# fmt: off
_FILTERS = Shape("", [
    _filter("account", "accounts", "Only jobs of these accounts"),
    _filter("cluster", "clusters", "This cluster's name, or all", str),
    _filter("constraints", "constraints", "Only jobs that asked for all these features"),
    _filter("groups", "group", "Only jobs of these groups", parse.gids),
    _filter("job_name", "name", "Only jobs with these names"),
    _filter("node", "nodelist", "Only jobs that ran on any of these nodes", str),
    _filter("partition", "partition", "Only jobs in these partitions"),
    _filter("qos", "qos", "Only jobs with one of these"),
    _filter("state", "state", "Only jobs that were in these states in the window", parse.states),
    _filter("step", "jobs", "Only these jobs, tasks or steps", parse.job_refs),
    _filter("users", "user", "Only jobs of these users", parse.uids),
    _filter("wckey", "wckeys", "Only jobs with one of these keys"),
    _filter("start_time", "starttime", "In Unix seconds, or as sacct takes it", _moment),
    _filter("end_time", "endtime", "In Unix seconds, or as sacct takes it", _moment),
    _switch("show_duplicates", "duplicates", "Every run of a job, not only its last"),
    _switch("skip_steps", "allocations", "No steps, and none of their figures"),
], refuses=lambda name: not name.startswith(("show_", "disable_")))  # The others are filters.
ROUTES = [
    Route("GET", "jobs/", "get_jobs", "List runs, live or ended; by default today's",
          _jobs, HISTORY_REPLY, "slurmdb_jobs_get()", query=_FILTERS, api="slurmdb"),
    Route("GET", "job/{job_id}", "get_job", "Show a job's last run, however long ago",
          _job, HISTORY_REPLY, "slurmdb_jobs_get()", api="slurmdb"),
]
# fmt: on
