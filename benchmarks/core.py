"""The core and journal alone, in memory, on 10,000 nodes."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice

from spur.conf.model import Config, NodeConfig, PartitionConfig
from spur.host.calls import Call, Submit
from spur.host.core.events import Called, Event, Reported
from spur.host.node_messages import StepEnded
from spur.testing.cluster import OWNER, Cluster, job_spec

JOBS = 20_000
BATCH = 50


def _timed(cluster: Cluster, events: Iterable[Event]) -> str:
    waiting, start = iter(list(events)), time.perf_counter()
    while batch := list(islice(waiting, BATCH)):
        cluster.step(batch)
    return f"{1e6 * (time.perf_counter() - start) / JOBS:.0f} µs a job"


def run() -> Iterator[tuple[str, str]]:
    nodes = tuple(
        NodeConfig(
            f"n{i}", sockets=2, cores_per_socket=32, cpus=64, memory_mib=1 << 20, gres="gpu:8"
        )
        for i in range(10_000)
    )
    partition = PartitionConfig("main", tuple(node.name for node in nodes), default=True)
    cluster = Cluster(
        Config("", gres_types=("gpu",), nodes=nodes, partitions=(partition,)),
        snapshot_after_bytes=8 << 20,
    )
    spec = job_spec(cpus_per_task=8, memory_per_node_mib=4096, tres_per_node="gres/gpu:1")
    submits = (Call(n, OWNER, Submit((spec,), b"#!", b""), b"%d" % n) for n in range(JOBS))
    yield (
        "core: submit, place and launch",
        _timed(cluster, (Called(cluster.client, c) for c in submits)),
    )

    cluster.deliver_all()
    start = time.perf_counter()
    cluster.crash()
    yield f"core: recover {JOBS:,} running jobs", f"{time.perf_counter() - start:.2f} s"

    for node in cluster.nodes.values():
        cluster.connect(node)
    cluster.deliver_all()
    running = [(node.connection, key) for node in cluster.nodes.values() for key in node.running]
    assert len(running) == JOBS
    yield (
        "core: finish",
        _timed(cluster, (Reported(peer, StepEnded(*key)) for peer, key in running)),
    )
