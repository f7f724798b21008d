"""`--json`: the commands print what the latest version of the REST API would answer."""

from collections.abc import Mapping, Sequence

import msgspec

from spur.cli.session import Session
from spur.cli.users import group_name
from spur.cli.views.json.controller import PING_REPLY, STATISTICS_REPLY, PingRow
from spur.cli.views.json.envelope import Origin, envelope, reply_shape
from spur.cli.views.json.history import HISTORY_REPLY, Row
from spur.cli.views.json.jobs import JOBS_REPLY, STEPS_REPLY, StepRow, job_rows
from spur.cli.views.json.model import LATEST, TEXTS, Field, Shape, encode
from spur.cli.views.json.nodes import (
    NODES_REPLY,
    PARTITIONS_REPLY,
    SINFO_REPLY,
    LineRow,
    node_rows,
    partition_rows,
)
from spur.cli.views.node_fields import Line
from spur.conf.model import NodeConfig
from spur.host.calls import Listing
from spur.host.records import Job, Partition, Step
from spur.host.statistics import Statistics


def print_jobs(
    session: Session,
    listing: Listing,
    jobs: Sequence[Job],
    nodes: Mapping[str, NodeConfig] | None = None,
) -> None:
    rows = job_rows(session, listing, jobs, nodes)
    _print(session, JOBS_REPLY, jobs=rows, last_update=listing.now)


def print_steps(session: Session, listing: Listing, steps: Sequence[Step]) -> None:
    jobs = {job.id: job for job in listing.jobs}
    rows = (StepRow(step, jobs[step.job_id], listing.cluster) for step in steps)
    _print(session, STEPS_REPLY, steps=rows, last_update=listing.now)


def print_nodes(session: Session, listing: Listing) -> None:
    _print(session, NODES_REPLY, nodes=node_rows(session, listing), last_update=listing.now)


def print_partitions(session: Session, listing: Listing, partitions: Sequence[Partition]) -> None:
    rows = partition_rows(listing, partitions)
    _print(session, PARTITIONS_REPLY, partitions=rows, last_update=listing.now)


def print_sinfo(session: Session, listing: Listing, lines: Sequence[Line]) -> None:
    """The listing must have all nodes, whichever the lines show."""
    rows = {row.partition.config.name: row for row in partition_rows(listing, listing.partitions)}
    shown = (LineRow(line, rows[line.partition.config.name]) for line in lines)
    _print(session, SINFO_REPLY, sinfo=shown)


def print_history(
    session: Session, rows: Sequence[Row], *, is_first: bool, follows_rows: bool, is_last: bool
) -> None:
    """One page's part of the document, so that no more than a page is ever held."""
    start, bracket, end = _text(session, HISTORY_REPLY, jobs=()).partition("[")
    own = _text(session, HISTORY_REPLY, jobs=rows).removeprefix(start + bracket).removesuffix(end)
    comma = "," * bool(rows and follows_rows)
    session.print((start + bracket) * is_first + comma + own + end * is_last)


def print_ping(session: Session, *, is_up: bool, latency_s: float) -> None:
    _print(session, PING_REPLY, pings=[PingRow(session.config.controller_host, is_up, latency_s)])


def print_statistics(session: Session, statistics: Statistics) -> None:
    _print(session, STATISTICS_REPLY, statistics=statistics)


def print_none(session: Session, noun: str) -> None:
    """For reservations and licences, which Spur has none of."""
    _print(session, reply_shape("", Field(noun, TEXTS, "")), **{noun: ()})


def _print(session: Session, shape: Shape, **content: object) -> None:
    session.print(_text(session, shape, **content))


def _text(session: Session, shape: Shape, **content: object) -> str:
    words = tuple(w.encode(errors="replace").decode() for w in (session.name, *session.arguments))
    user, cluster = session.user, session.config.cluster_name
    origin = Origin(LATEST, cluster, user.name, group_name(user.gid), command=words)
    text = encode(shape.writer(LATEST)(content | envelope(origin, [], [])))
    is_compact = session.environment.get("SLURM_JSON") == "compact"
    return (text if is_compact else msgspec.json.format(text)).decode()
