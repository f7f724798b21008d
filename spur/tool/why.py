"""spur why: what a job is waiting for."""

import time
from collections.abc import Iterator, Sequence

import click
import msgspec

from spur.conf.text import printable
from spur.host import dependency_text
from spur.host.calls import Explain, Explanation, JobRef, Prospect
from spur.host.records import Hold, Job, Phase
from spur.tool.asking import ask
from spur.tool.output import print_json

_MEANINGS = {
    "Resources": "it is next, and waits for running jobs to make room",
    "Priority": "jobs ahead of it come first",
    "JobArrayTaskLimit": "as many of its array's tasks run as its throttle allows",
    "ReqNodeNotAvail": "nodes that it needs are out of service",
    "BadConstraints": "no nodes of the cluster, as it now is, could run it",
    "PartitionDown": "its partition is down",
    "PartitionInactive": "its partition is inactive",
    "PartitionConfig": "its partition no longer exists",
    "PartitionTimeLimit": "it asks for more time than its partition's MaxTime",
    "PartitionNodeLimit": "its number of nodes is outside its partition's limits",
}


def explain(job: JobRef, *, as_json: bool) -> None:
    if job.step_id is not None:
        raise click.BadParameter("expected a job, not a step", param_hint="JOB")
    answer = ask(Explain(job), Explanation)
    if as_json:
        facts = {"job_id": answer.job.id, "state": answer.job.state, "reason": answer.job.reason}
        partitions = [msgspec.to_builtins(each) for each in answer.prospects]
        summary, failure = _summary(answer.job, answer.now), answer.job.last_failure or None
        print_json(facts | {"summary": summary, "last_failure": failure, "partitions": partitions})
        return
    click.secho(printable(_summary(answer.job, answer.now)), bold=True)
    if answer.job.last_failure:
        click.echo(printable(f"Its last run failed: {answer.job.last_failure}"))
    if answer.job.group and answer.prospects:
        click.echo(f"It is one of jobs {answer.job.group_range}, which must start together.")
    for prospect in answer.prospects:
        click.echo("\n" + "\n".join(map(printable, _lines(prospect, answer.now))))


def _summary(job: Job, now: float) -> str:
    if job.phase is Phase.CONFIGURING:
        return f"Job {job.id} has {job.node_list}, and waits for hooks: see `spur hook list`."
    if job.phase is Phase.COMPLETING:
        where = job.node_list or "the controller"
        return f"Job {job.id} has ended, and waits for its processes or hooks on {where}."
    if job.phase is Phase.FINISHED:
        why = f" ({job.reason})" * (job.reason != "None")
        return f"Job {job.id} is not waiting: it ended {job.state}{why} at {_clock(job.ended_at)}."
    if job.phase is not Phase.PENDING:
        where = f"on {job.node_list} since {_clock(job.started_at)}"
        return f"Job {job.id} is not waiting: it is {job.state} {where}."
    if job.hold:
        who = "an administrator" if job.hold is Hold.ADMIN else "its owner"
        return f"Job {job.id} is held ({job.reason}): {who} can run `scontrol release {job.id}`."
    if job.reason.startswith("Dependency"):
        verb = "can never start, as it waits" if job.is_never_satisfied else "waits"
        return f"Job {job.id} {verb} for {dependency_text.show(job.awaits, job.awaits_any)}."
    if job.eligible_at > now:
        return f"Job {job.id} may not start before {_moment(job.eligible_at, now)}."
    if job.reason.startswith("Nodes required"):
        return (
            f"Job {job.id} is pending: it has room, which is kept for a job of another partition."
        )
    meaning = _MEANINGS.get(job.reason)
    return f"Job {job.id} is pending ({job.reason})" + (f": {meaning}." if meaning else ".")


def _lines(prospect: Prospect, now: float) -> Iterator[str]:
    yield f"Of the {_some(prospect.nodes, 'node')} in partition {prospect.partition}:"
    for each in prospect.hurdles:
        yield f"  {each.nodes:7,}  {each.what}" + f" ({each.plugin})" * bool(each.plugin)
    needed = f"it needs at least {prospect.nodes_needed:,}"
    yield f"  {prospect.nodes_with_room:7,}  could take part of it now; {needed}"
    if prospect.jobs_ahead:
        yield f"Ahead of it in the queue: {_jobs(prospect.first_ahead, prospect.jobs_ahead)}."
    if prospect.jobs_in_the_way:
        running = _jobs(sorted(prospect.last_in_the_way), prospect.jobs_in_the_way)
        yield f"Running in its way: {running}."
    if prospect.start_at:
        yield f"It should start by {_moment(prospect.start_at, now)}, on {prospect.node_list}."
    elif prospect.node_list:
        yield "Its start cannot be told, as it waits for a job that has no time limit."
    if prospect.would_start_with:
        yield f"It would start now with {' or '.join(prospect.would_start_with)}."


def _jobs(named: Sequence[int], count: int) -> str:
    more = f" and {count - len(named):,} more" * (count > len(named))
    return f"job{'s' * (count > 1)} {', '.join(map(str, named))}{more}"


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _moment(when: float, now: float) -> str:
    hours, minutes = divmod(max(0, round((when - now) / 60)), 60)
    counts = {"d": hours // 24, "h": hours % 24, "min": minutes}
    wait = " ".join(f"{count} {unit}" for unit, count in counts.items() if count)
    return f"{_clock(when)} (in {wait or 'under a minute'})"


def _clock(when: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(when))
