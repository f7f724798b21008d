"""Reading jobs, nodes and partitions."""

from http import HTTPStatus

from spur.cli import job_filter
from spur.cli.accounting.values import job_refs
from spur.cli.values import parse_job_ref
from spur.cli.views.json.jobs import JOB_STATES_REPLY, JOBS_REPLY, job_rows
from spur.cli.views.json.model import TEXT, Field, Shape
from spur.cli.views.json.nodes import NODES_REPLY, PARTITIONS_REPLY, node_rows, partition_rows
from spur.conf.model import NodeConfig
from spur.host.calls import JobRef, Listing, ListJobs, ListNodes
from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Job
from spur.rest.exchange import Exchange
from spur.rest.problems import Problem
from spur.rest.route import LISTING_QUERY, Content, Route, check_modified, one_page

_FEW_NODES = 1000


def named_job(exchange: Exchange) -> JobRef:
    try:
        return parse_job_ref(exchange.subject)
    except ValueError as error:
        raise Refusal(ErrorCode.INVALID_JOB, str(error)) from None


async def _jobs(exchange: Exchange) -> Content:
    listing = await exchange.call(ListJobs(), Listing)
    jobs = listing.jobs
    if listing.hidden_partitions and not _shows_hidden(exchange):
        jobs = [job for job in jobs if job.partition not in listing.hidden_partitions]
    return await _job_listing(exchange, listing, jobs)


async def _job(exchange: Exchange) -> Content:
    refs = (named_job(exchange),)
    listing = await exchange.call(ListJobs(refs=refs), Listing)
    if not (jobs := job_filter.named_by(listing.jobs, refs)):
        raise Refusal(ErrorCode.INVALID_JOB)
    return await _job_listing(exchange, listing, jobs)


async def _job_states(exchange: Exchange) -> Content:
    refs = exchange.query.get("refs")
    listing = await exchange.call(ListJobs(refs=refs), Listing)
    jobs = job_filter.named_by(listing.jobs, refs) if refs else listing.jobs
    return {"jobs": one_page(job_rows(exchange, listing, jobs, None)), "last_update": listing.now}


async def _job_listing(exchange: Exchange, listing: Listing, jobs: list[Job]) -> Content:
    check_modified(exchange, listing.now)
    nodes: dict[str, NodeConfig] = {}
    if names := {share.node for job in jobs for share in job.allocation}:
        query = ListNodes(",".join(names) if len(names) <= _FEW_NODES else None)
        try:
            statuses = (await exchange.call(query, Listing)).nodes
            nodes = {status.node.name: status.node.config for status in statuses}
        except Refusal as refusal:
            if refusal.code != ErrorCode.ACCESS_DENIED:  # PrivateData may hide the nodes alone.
                raise
    return {"jobs": one_page(job_rows(exchange, listing, jobs, nodes)), "last_update": listing.now}


async def _nodes(exchange: Exchange) -> Content:
    listing = await exchange.call(ListNodes(exchange.subject or None), Listing)
    if exchange.subject and not listing.nodes:
        raise Refusal(ErrorCode.INVALID_NODE, f"there is no node {exchange.subject[:64]}")
    check_modified(exchange, listing.now)
    return {"nodes": one_page(node_rows(exchange, listing)), "last_update": listing.now}


async def _partitions(exchange: Exchange) -> Content:
    listing, name = await exchange.call(ListNodes(), Listing), exchange.subject
    chosen = [
        each
        for each in listing.partitions
        if (each.config.name == name if name else _shows_hidden(exchange) or not each.config.hidden)
    ]
    if name and not chosen:
        why = f"there is no partition {name[:64]}"
        raise Problem(why, HTTPStatus.NOT_FOUND, ErrorCode.INVALID_PARTITION)
    check_modified(exchange, listing.now)
    return {"partitions": one_page(partition_rows(listing, chosen)), "last_update": listing.now}


def _shows_hidden(exchange: Exchange) -> bool:
    return exchange.user.uid == 0 or "ALL" in exchange.query.get("flags", ())


_WHICH_JOBS = Field("job_id", TEXT, "Only these, as in 7,8_1", lambda ids: {"refs": job_refs(ids)})
# fmt: off
ROUTES = [
    Route("GET", "jobs/", "get_jobs", "List the jobs that the controller has",
          _jobs, JOBS_REPLY, "slurm_load_jobs()", query=LISTING_QUERY),
    Route("GET", "jobs/state/", "get_jobs_state", "List only the ids and states of jobs",
          _job_states, JOB_STATES_REPLY, "slurm_load_job_state()",
          query=Shape("", [_WHICH_JOBS], refuses=lambda name: name not in ("update_time", "flags")),
          published_reply=JOBS_REPLY),
    Route("GET", "job/{job_id}", "get_job", "Show a job, with all its components or tasks",
          _job, JOBS_REPLY, "_handle_job_get", query=LISTING_QUERY),
    Route("GET", "nodes/", "get_nodes", "List the nodes",
          _nodes, NODES_REPLY, "_dump_nodes", query=LISTING_QUERY),
    Route("GET", "node/{node_name}", "get_node", "Show a node",
          _nodes, NODES_REPLY, "_dump_nodes", query=LISTING_QUERY),
    Route("GET", "partitions/", "get_partitions", "List the partitions",
          _partitions, PARTITIONS_REPLY, "slurm_load_partitions()", query=LISTING_QUERY),
    Route("GET", "partition/{partition_name}", "get_partition", "Show a partition",
          _partitions, PARTITIONS_REPLY, "slurm_load_partitions()", query=LISTING_QUERY),
]
# fmt: on
