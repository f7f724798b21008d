"""The selector while a cluster of 10,000 eight-GPU nodes fills with a mix of jobs."""

import random
import time
from collections.abc import Iterator

from spur.api import ClusterView, Config, Demand, Device, DeviceDemand, NodeConfig, Usage
from spur.plugins.select_cons_tres import ConsTres

NODE_COUNT = 10_000


def some_demand(rng: random.Random) -> Demand:
    """Mostly small jobs, as on a shared cluster: one in ten spans 2 to 8 whole nodes."""
    nodes = rng.choice([2, 4, 8]) if rng.random() < 0.1 else 1
    gpus = 8 if nodes > 1 else rng.choice([0, 1, 1, 1, 2, 2, 4, 8])
    return Demand(
        min_nodes=nodes,
        wanted_nodes=nodes,
        max_nodes=nodes,
        cpus_per_task=rng.choice([4, 8, 12]) * max(gpus, 1),
        memory_per_cpu_mib=rng.choice([2048, 4096]),
        devices=(DeviceDemand("gpu", per_node=gpus),) if gpus else (),
    )


def run() -> Iterator[tuple[str, str]]:
    shape = {"sockets": 2, "cores_per_socket": 32, "threads_per_core": 2, "cpus": 128}
    nodes = [NodeConfig(f"n{i}", memory_mib=1 << 20, **shape) for i in range(NODE_COUNT)]  # type: ignore[arg-type]
    gpus = tuple(Device("gpu", sockets=1 << index // 4) for index in range(8))
    usage = [Usage()] * NODE_COUNT
    view, everywhere = ClusterView(nodes, [gpus] * NODE_COUNT, usage), (1 << NODE_COUNT) - 1
    selector, rng = ConsTres(Config("")), random.Random(0)
    selector.nodes_changed(view, range(NODE_COUNT))

    seconds, attempts, failures_in_a_row, changed = 0.0, 0, 0, list[int]()
    while failures_in_a_row < 20:
        demand = some_demand(rng)
        start = time.perf_counter()
        selector.nodes_changed(view, changed)
        shares = selector.select_nodes(demand, everywhere, view)
        seconds, attempts = seconds + time.perf_counter() - start, attempts + 1
        failures_in_a_row = 0 if shares else failures_in_a_row + 1
        changed = [view.index[share.node] for share in shares]
        for index, share in zip(changed, shares, strict=True):
            used = usage[index]
            usage[index] = Usage(
                used.cores | share.core_set,
                used.memory_mib + share.memory_mib,
                used.devices | share.devices,
            )

    full = sum(each.devices.bit_count() for each in usage) / (8 * NODE_COUNT)
    name = f"selector: {attempts:,} jobs, until {full:.0%} of the GPUs are taken"
    yield name, f"{1e6 * seconds / attempts:.1f} µs a job"
