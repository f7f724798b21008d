"""The metrics at each path."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from spur.host import calls
from spur.host.records import Job
from spur.host.statistics import Statistics

Ask = Callable[[calls.Request], Iterator[Any]]

_JOB_STATES = """
    pending running suspended configuring completing completed cancelled failed timeout node_fail
    deadline out_of_memory
""".split()  # noqa: SIM905
_OF_JOBS = {
    "": "Jobs that the controller lists",
    **{f"_{state}": f"Those that are {state.upper()}" for state in _JOB_STATES},
    "_hold": "Those that are held",
    "_cpus_alloc": "CPUs that they hold",
    "_memory_alloc": "MiB that they hold",
}
_NODE_STATES = {
    **{name: name.upper() for name in ("idle", "mixed", "down", "drain", "completing", "unknown")},
    "alloc": "ALLOCATED",
    "noresp": "NOT_RESPONDING",
}
_VALUE = re.compile(rb" ([0-9.]+(?:e\+[0-9]+)?)$", re.MULTILINE)


def render(metrics: Iterable[Metric]) -> bytes:
    """Whole numbers have no point or exponent, as Slurm's readers expect."""

    class Page(Collector):
        def collect(self) -> Iterable[Metric]:
            return metrics

    (registry := CollectorRegistry()).register(Page())
    return _VALUE.sub(lambda found: b" %.17g" % float(found[1]), generate_latest(registry))


def _jobs(ask: Ask) -> Iterator[Metric]:
    return _job_counts("slurm_jobs", _all_jobs(ask), [], lambda _: [()])


def _users_and_accounts(ask: Ask) -> Iterator[Metric]:
    jobs = _all_jobs(ask)
    yield from _job_counts("slurm_user_jobs", jobs, ["username"], lambda j: [(j.user.name,)])
    yield from _job_counts("slurm_account_jobs", jobs, ["account"], lambda j: [(j.spec.account,)])


def _nodes(ask: Ask) -> Iterator[Metric]:
    nodes = [node for listing in ask(calls.ListNodes()) for node in listing.nodes]
    states = Counter(state for node in nodes for state in node.states)
    yield GaugeMetricFamily("slurm_nodes", "Nodes", len(nodes))
    for name, state in _NODE_STATES.items():
        yield GaugeMetricFamily(f"slurm_nodes_{name}", f"Those that are {state}", states[state])
    of_each: dict[str, tuple[str, Callable[[calls.NodeStatus], int]]] = {
        "cpus": ("Its CPUs", lambda n: n.node.config.cpus),
        "cpus_alloc": ("Those that jobs hold", lambda n: n.cpus_in_use),
        "memory_bytes": ("Its memory", lambda n: n.node.config.memory_mib << 20),
        "memory_alloc_bytes": ("What jobs hold of it", lambda n: n.memory_in_use_mib << 20),
    }
    for name, (text, value) in of_each.items():
        yield _gauge(
            f"slurm_node_{name}", text, ["node"], {(n.node.name,): value(n) for n in nodes}
        )


def _partitions(ask: Ask) -> Iterator[Metric]:
    (listing,) = ask(calls.ListNodes(""))
    sizes = {(each.config.name,): len(each.config.nodes) for each in listing.partitions}
    yield GaugeMetricFamily("slurm_partitions", "Partitions", len(sizes))
    yield _gauge("slurm_partition_nodes", "Its nodes", ["partition"], sizes)
    yield from _job_counts(
        "slurm_partition_jobs",
        _all_jobs(ask),
        ["partition"],
        lambda job: [(name,) for name in job.partition.split(",")],
        always=sizes,
    )


def _scheduler(ask: Ask) -> Iterator[Metric]:
    figures: Statistics
    (figures,) = ask(calls.ShowStatistics())
    cycles, commits = figures.cycles, figures.commits
    gauges = {
        "slurm_sched_stats_timestamp": ("When these were read", int(figures.now)),
        "slurm_sched_cycle_cnt": ("Scheduling cycles", cycles.count),
        "slurm_sched_cycle_last": ("Microseconds of the last", round(cycles.last_s * 1e6)),
        "slurm_sched_cycle_max": ("Microseconds of the longest", round(cycles.longest_s * 1e6)),
        "slurm_sched_queue_len": ("Jobs that wait only for room", figures.queue_length),
        **{f"slurm_sdiag_jobs_{k}": (f"Jobs {k} so far", n) for k, n in figures.jobs.items()},
        "spur_hooks_outstanding": ("Actions that are under way", figures.hooks_outstanding),
    }
    yield from (GaugeMetricFamily(name, *rest) for name, rest in gauges.items())
    yield SummaryMetricFamily("spur_cycle_seconds", "Scheduling", cycles.count, cycles.total_s)
    yield SummaryMetricFamily("spur_commit_seconds", "Syncing", commits.count, commits.total_s)
    seconds = SummaryMetricFamily("spur_hook_seconds", "Calls that have ended", labels=["hook"])
    failures = CounterMetricFamily("spur_hook_failures", "Those that failed", labels=["hook"])
    retries = CounterMetricFamily("spur_hook_retries", "Those that were repeats", labels=["hook"])
    for hook, each in figures.hooks.items():
        seconds.add_metric([hook], each.calls.count, each.calls.total_s)
        failures.add_metric([hook], each.failures)
        retries.add_metric([hook], each.retries)
    yield from (seconds, failures, retries)


PAGES: dict[str, Callable[[Ask], Iterator[Metric]]] = {
    "metrics/jobs": _jobs,
    "metrics/jobs-users-accts": _users_and_accounts,
    "metrics/nodes": _nodes,
    "metrics/partitions": _partitions,
    "metrics/scheduler": _scheduler,
}

Labels = tuple[str, ...]


def _all_jobs(ask: Ask) -> list[Job]:
    return [job for listing in ask(calls.ListJobs()) for job in listing.jobs]


def _job_counts(
    prefix: str,
    jobs: Iterable[Job],
    names: list[str],
    labels_of: Callable[[Job], Iterable[Labels]],
    always: Iterable[Labels] = (),
) -> Iterator[Metric]:
    counts = defaultdict(Counter[str], {key: Counter[str]() for key in (always if names else [()])})
    for job in jobs:
        for key in labels_of(job):
            own = counts[key]
            own[""] += 1
            own[f"_{job.state.lower()}"] += 1
            own["_hold"] += bool(job.hold)
            for share in job.allocation if job.holds_resources else ():
                own["_cpus_alloc"] += share.cpus
                own["_memory_alloc"] += share.memory_mib
    for suffix, text in _OF_JOBS.items():
        yield _gauge(
            prefix + suffix, text, names, {key: own[suffix] for key, own in counts.items()}
        )


def _gauge(name: str, text: str, names: list[str], values: Mapping[Any, int]) -> Metric:
    gauge = GaugeMetricFamily(name, text, labels=names)
    for labels, value in values.items():
        gauge.add_metric(labels, value)
    return gauge
