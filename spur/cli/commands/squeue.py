"""squeue: list jobs or steps."""

import asyncio
from functools import partial

from spur.cli import job_filter
from spur.cli.options import Option, Table, Values, clusters_option, print_cluster, unsupported
from spur.cli.session import Failure, Session
from spur.cli.values import job_words, parse_job_ref
from spur.cli.views import json
from spur.cli.views.columns import Fields, Row
from spur.cli.views.facts import Viewer
from spur.cli.views.job_fields import job_fields, step_fields
from spur.cli.views.job_states import parse_states
from spur.conf import task_ranges
from spur.conf.schema import words
from spur.conf.units import parse_count
from spur.host.calls import JobRef, Listing, ListJobs
from spur.host.errors import Refusal
from spur.host.records import Job


def _refs(text: str) -> list[JobRef]:
    try:
        return [parse_job_ref(word) for word in job_words(text)]
    except ValueError:
        raise Failure(f"Invalid job id: {text[:64]}") from None


OPTIONS = Table(
    "squeue",
    "",
    [
        Option("-A --account=NAMES", "only jobs of these accounts", words, "SQUEUE_ACCOUNT"),
        Option("-a --all", "also jobs in hidden partitions", variable="SQUEUE_ALL"),
        Option("-r --array", "a line for each task of an array", variable="SQUEUE_ARRAY"),
        clusters_option(),
        Option("-o --format=FORMAT", "columns, such as '%.8i %j'", variable="SQUEUE_FORMAT"),
        Option("-O --Format=FIELDS", "columns, such as JobID:8,Name", variable="SQUEUE_FORMAT2"),
        Option("--hide", "no jobs in hidden partitions"),
        Option("-i --iterate=SECONDS", "list again and again", partial(parse_count, least=1)),
        Option("-j --jobs[=IDS]", "only these jobs", _refs, bare=[]),
        Option("--json", "print JSON"),
        Option("-l --long", "more columns"),
        Option("--me", "only your own jobs"),
        Option("-n --name=NAMES", "only jobs with these names", words, "SQUEUE_NAMES"),
        Option("--noconvert", "sizes in MiB"),
        Option("-w --nodelist=HOSTS", "only jobs on these nodes"),
        Option("-h --noheader", "no header line"),
        Option("--notme", "only the jobs of others"),
        Option("--only-job-state", "just ids and states"),
        Option("-p --partition=NAMES", "only jobs in these", words, "SQUEUE_PARTITION"),
        Option("-q --qos=NAMES", "only jobs with these", words, "SQUEUE_QOS"),
        Option("-S --sort=FIELDS", "order, such as P,-i", variable="SQUEUE_SORT"),
        Option("--start", "pending jobs, with their start times where known"),
        Option("-t --states=STATES", "only jobs in these, or all", parse_states, "SQUEUE_STATES"),
        Option("-s --steps[=IDS]", "list steps", _refs, bare=[]),
        Option("-u --user --users=NAMES", "only jobs of these users", words, "SQUEUE_USERS"),
        *unsupported("""
            --expand-patterns --federation -L,--licenses= --local -P,--priority -R,--reservation=
            --running-over= --running-under= --sibling -v,--verbose --yaml[=]
        """),
    ],
)

MAX_TASK_LINES = 200_000

_FORMATS = {
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
    "only-job-state": "%.18i %.2t",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
}


async def main(session: Session) -> int:
    values, operands = OPTIONS.read(session)
    if OPTIONS.print_help(session, values):
        return 0
    if operands and not values.keys() & {"jobs", "steps"}:
        raise Failure(f"Unrecognized option: {operands[0][:64]}")
    refs = [*values.get("jobs", ()), *values.get("steps", ()), *_refs(",".join(operands))]
    if "start" in values:
        values.setdefault("states", {"PENDING"})
    await _list(session, values, refs)
    while "iterate" in values:
        session.print()
        session.save(b"")
        await asyncio.sleep(values["iterate"])
        await _list(session, values, refs)
    return 0


async def _list(session: Session, values: Values, refs: list[JobRef]) -> None:
    query = ListJobs(
        refs=tuple(dict.fromkeys(refs)) or None,
        uids=job_filter.chosen_uids(session, values),
        finished="states" in values,
        steps="steps" in values,
    )
    try:
        listing = await session.call(query, Listing)
    except Refusal as refusal:
        raise session.fail("slurm_load_jobs error: ", refusal) from None

    jobs = job_filter.matching(
        job_filter.named_by(listing.jobs, refs) if refs else listing.jobs, values
    )
    shows_all = refs or not values.keys().isdisjoint(("all", "partition")) or session.user.uid == 0
    if listing.hidden_partitions and ("hide" in values or not shows_all):
        jobs = [job for job in jobs if job.partition not in listing.hidden_partitions]
    if "notme" in values:
        jobs = [job for job in jobs if job.user.uid != session.user.uid]
    if "array" in values:
        jobs = _task_by_task(jobs)
    print_cluster(session, values)
    viewer = Viewer(session, listing.now, convert_units="noconvert" not in values)
    if "json" in values:
        if "steps" in values:
            json.print_steps(session, listing, job_filter.steps_named(listing.steps, jobs, refs))
            return
        json.print_jobs(session, listing, jobs)
    elif "steps" in values:
        by_id = {job.id: job for job in jobs}
        steps = job_filter.steps_named(listing.steps, jobs, refs)
        _print(session, values, step_fields(viewer, by_id), steps, "P,i")
    else:
        _print(
            session,
            values,
            job_fields(viewer, listing.cluster),
            jobs,
            "S" if "start" in values else "P,t,-p",
        )


def _task_by_task(jobs: list[Job]) -> list[Job]:
    if sum(task_ranges.count(job.array_tasks) for job in jobs) > MAX_TASK_LINES:
        raise Failure(f"--array lists up to {MAX_TASK_LINES:,} tasks: name some with --jobs")
    return [
        each
        for job in jobs
        for each in [job.with_tasks(str(n)) for n in task_ranges.tasks(job.array_tasks)] or [job]
    ]


def _print(
    session: Session, values: Values, fields: Fields[Row], rows: list[Row], order: str
) -> None:
    fields.sort(rows, values.get("sort", order))
    chosen = [name for name in values if name in ("format", "Format")]
    if chosen[-1:] == ["Format"]:
        layout = fields.long_layout(session, values["Format"])
    else:
        default = next(text for name, text in _FORMATS.items() if not name or name in values)
        layout = fields.short_layout(session, values.get("format", default))
    layout.print(session, rows, values)
