"""scontrol show."""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

from spur.cli import job_filter
from spur.cli.commands.scontrol.keywords import complete
from spur.cli.options import Values
from spur.cli.session import Failure, Session
from spur.cli.values import format_job_ref, parse_job_ref
from spur.cli.views import json, records
from spur.cli.views.facts import Viewer
from spur.cli.views.json.nodes import node_rows
from spur.conf import hostlist
from spur.conf.text import printable
from spur.host.calls import JobRef, Listing, ListJobs, ListNodes, Settings, ShowConfig
from spur.host.errors import ErrorCode, Refusal
from spur.version import SLURM_RELEASE


async def _config(session: Session, values: Values, name: str | None) -> None:
    settings = (await session.call(ShowConfig(), Settings)).values
    settings = settings | {"SLURM_CONF": session.config.path, "SLURM_VERSION": SLURM_RELEASE}
    session.print(f"Configuration data as of {Viewer(session, 0).moment(time.time())}")
    for key in sorted(settings, key=str.lower):
        session.print(printable(f"{key:23} = {settings[key]}"))
    session.print(f"\nSlurmctld(primary) at {session.config.controller_host} is UP")


async def _jobs(session: Session, values: Values, name: str | None) -> None:
    ref = _ref(name)
    try:
        listing = await session.call(ListJobs(refs=(ref,) if ref else None), Listing)
    except Refusal as refusal:
        if ref and ref.tasks and refusal.code == ErrorCode.INVALID_JOB and "json" not in values:
            raise Failure(f"Job {format_job_ref(ref)} not found", verbatim=True) from None
        if "json" not in values or refusal.code != ErrorCode.INVALID_JOB:
            raise
        listing = await session.call(ListJobs(()), Listing)
    jobs = job_filter.named_by(listing.jobs, [ref]) if ref else listing.jobs
    nodes = None
    if "details" in values or "json" in values:
        names = ",".join({share.node for job in jobs for share in job.allocation})
        if session.user.uid == 0 or {"nodes", "partitions"}.isdisjoint(session.config.private_data):
            statuses = (await session.call(ListNodes(names), Listing)).nodes
            nodes = {status.node.name: status.node.config for status in statuses}
    if "json" in values:
        json.print_jobs(session, listing, jobs, nodes)
        return
    if ref and not jobs:
        raise Refusal(ErrorCode.INVALID_JOB)
    viewer = Viewer(session, listing.now)
    _print(session, values, "jobs", [records.job_lines(job, viewer, nodes) for job in jobs])


async def _steps(session: Session, values: Values, name: str | None) -> None:
    ref = _ref(name)
    listing = await session.call(ListJobs(refs=(ref,) if ref else None, steps=True), Listing)
    jobs, viewer = {job.id: job for job in listing.jobs}, Viewer(session, listing.now)
    steps = job_filter.steps_named(listing.steps, listing.jobs, [ref] if ref else [])
    if "json" in values:
        json.print_steps(session, listing, steps)
        return
    if ref and not steps:
        raise _NotFound(f"Job step {name} not found")
    _print(session, values, "steps", [records.step_lines(s, jobs[s.job_id], viewer) for s in steps])


async def _nodes(session: Session, values: Values, name: str | None) -> None:
    listing = await session.call(ListNodes(name), Listing)
    if "json" in values:
        json.print_nodes(session, listing)
        return
    shown = [
        records.node_lines(row.status, row.partitions, row.viewer, details="details" in values)
        for row in node_rows(session, listing)
    ]
    found = {status.node.name for status in listing.nodes}
    if shown or not name:
        _print(session, values, "nodes", shown)
    if missing := [each for each in hostlist.expand(name or "") if each not in found]:
        raise _NotFound(f"Node {hostlist.compress(missing)} not found")


async def _partitions(session: Session, values: Values, name: str | None) -> None:
    listing = await session.call(ListNodes(), Listing)
    chosen = [
        each
        for each in listing.partitions
        if (each.config.name == name if name else "all" in values or not each.config.hidden)
    ]
    if "json" in values:
        json.print_partitions(session, listing, chosen)
        return
    if name and not chosen:
        raise _NotFound(f"Partition {name} not found")
    nodes, viewer = (
        {n.node.name: n.node.config for n in listing.nodes},
        Viewer(session, listing.now),
    )
    shown = [records.partition_lines(p, [nodes[n] for n in p.config.nodes], viewer) for p in chosen]
    _print(session, values, "partitions", shown)


async def _none(noun: str, session: Session, values: Values, name: str | None) -> None:
    """Spur has no licences or reservations, and tools ask."""
    if "json" in values:
        json.print_none(session, f"{noun}s")
    elif name:
        raise _NotFound(f"{noun.title()} {name} not found")
    else:
        _print(session, values, f"{noun}s", [])


async def _hostnames(session: Session, values: Values, name: str | None) -> None:
    session.print(
        "\n".join(map(printable, _hosts(name or session.environment.get("SLURM_JOB_NODELIST"))))
    )


async def _hostlist(session: Session, values: Values, name: str | None) -> None:
    session.print(printable(hostlist.compress(_hosts(name))))


async def _hostlistsorted(session: Session, values: Values, name: str | None) -> None:
    session.print(printable(hostlist.compress(sorted(_hosts(name), key=hostlist.natural_order))))


ENTITIES: dict[str, Callable[[Session, Values, str | None], Awaitable[None]]] = {
    "config": _config,
    "hostlist": _hostlist,
    "hostlistsorted": _hostlistsorted,
    "hostnames": _hostnames,
    "jobs": _jobs,
    "licenses": partial(_none, "license"),
    "nodes": _nodes,
    "partitions": _partitions,
    "reservations": partial(_none, "reservation"),
    "steps": _steps,
}
_OTHER_NAMES = {
    "configuration": "config",
    "jobid": "jobs",
    "nodename": "nodes",
    "partitionname": "partitions",
}


class _NotFound(Exception):
    """Slurm says this on standard output."""


async def run(session: Session, values: Values, operands: list[str]) -> int:
    word, _, attached = (operands[0] if operands else "").partition("=")
    names = [*filter(None, [attached]), *operands[1:]]
    if not (entity := _OTHER_NAMES.get(word.lower()) or complete(word, ENTITIES)):
        raise Failure(f"invalid entity {word[:64]!r} for show, which takes: {' '.join(ENTITIES)}")
    if len(names) > 1:
        raise Failure(f"too many arguments for show {entity}")
    if "json" in values and entity.startswith(("config", "host")):
        raise Failure(f"--json is not supported with show {entity}")
    try:
        await ENTITIES[entity](session, values, names[0] if names else None)
    except _NotFound as missing:
        session.print(printable(str(missing)))
        return 1
    except Refusal as refusal:
        raise session.fail(f"slurm_load_{entity} error: ", refusal) from None
    return 0


def _ref(name: str | None) -> JobRef | None:
    try:
        return parse_job_ref(name) if name else None
    except ValueError:
        raise Refusal(ErrorCode.INVALID_JOB) from None


def _hosts(text: str | None) -> list[str]:
    try:
        hosts = hostlist.expand(text or "")
    except ValueError as error:
        raise Failure(f"Invalid hostlist: {error}") from None
    if not hosts:
        raise Failure("host list is empty")
    return hosts


def _print(session: Session, values: Values, noun: str, shown: Sequence[Iterable[str]]) -> None:
    for lines in shown:
        safe = map(printable, lines)
        session.print(" ".join(safe) if "oneliner" in values else "\n   ".join(safe) + "\n")
    if not shown and "quiet" not in values:
        session.print(f"No {noun} in the system")
