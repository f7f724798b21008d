import random

import pytest

from spur.api import ClusterView, Config, Demand, Device, DeviceDemand, NodeConfig, Usage
from spur.plugins.select_cons_tres import ConsTres
from tests.selector.model import Model


def some_node(rng, name):
    sockets, cores, threads = rng.choice([1, 2, 4]), rng.choice([1, 2, 3, 9]), rng.choice([1, 2])
    node = NodeConfig(
        name,
        sockets=sockets,
        cores_per_socket=cores,
        threads_per_core=threads,
        cpus=sockets * cores * threads,
        memory_mib=rng.choice([8, 32, 64]),
        weight=rng.choice([1, 1, 5]),
    )
    devices = [
        Device("gpu", rng.choice("ab"), rng.getrandbits(sockets))
        for _ in range(rng.choice([0, 2, 4, 8, 8, 64]))
    ]
    return node, devices


def some_usage(rng, node, devices):
    if rng.random() < 0.4:
        return Usage()
    cores, taken = (rng.getrandbits(n) & rng.getrandbits(n) for n in (node.cores, len(devices)))
    return Usage(cores, rng.randrange(node.memory_mib), taken)


def some_demand(rng, names):
    min_nodes, tasks = rng.choice([1, 1, 2, 3]), rng.choice([0, 0, rng.randint(3, 20)])
    max_nodes, per_node = min_nodes + rng.choice([0, 0, 2, 1000]), rng.choice([1, 1, 2, 3])
    kind = rng.choice([None, "a"])
    memory = rng.choice(
        [{"whole_memory": True}, {"memory_per_node_mib": 6}, {"memory_per_cpu_mib": 2}, {}]
    )
    return Demand(
        min_nodes=min_nodes,
        wanted_nodes=rng.choice([min_nodes, max_nodes]),
        max_nodes=max_nodes,
        tasks=tasks,
        min_tasks_per_node=1 if tasks else per_node,
        max_tasks_per_node=rng.choice([4, 20]) if tasks else per_node,
        cpus_per_task=rng.choice([1, 1, 2, 3]),
        one_thread_per_core=rng.random() < 0.2,
        exclusive=rng.random() < 0.1,
        devices=rng.choice(
            [
                DeviceDemand(),
                DeviceDemand("gpu", kind, per_node=rng.randint(1, 3)),
                DeviceDemand("gpu", kind, per_job=rng.randint(1, 9)),
            ]
        ),
        required_nodes=tuple(rng.sample(names, rng.choice([0, 0, 0, 1]))),
        **memory,
    )


def cases(seed, node_count, count):
    """Demands on one cluster, whose usage changes in between."""
    rng, selector = random.Random(seed), ConsTres(Config(""))
    nodes, devices = zip(*(some_node(rng, f"n{i}") for i in range(node_count)), strict=True)
    usage = [some_usage(rng, *each) for each in zip(nodes, devices, strict=True)]
    view = ClusterView(nodes, devices, usage)
    for _ in range(count):
        changed = rng.randrange(node_count)
        usage[changed] = some_usage(rng, nodes[changed], devices[changed])
        selector.nodes_changed(view, [changed])
        demand = some_demand(rng, list(view.index))
        candidates = rng.getrandbits(node_count) | rng.getrandbits(node_count)
        yield Model(view, demand, candidates), selector.select_nodes(demand, candidates, view)


def test_a_job_is_placed_exactly_when_some_set_of_nodes_holds_it():
    placed = 0
    for seed in range(150):
        for model, shares in cases(seed, node_count=6, count=30):
            demand, node_sets = model.demand, list(model.node_sets())
            if shares:
                model.check(shares)
                assert {model.view.index[share.node] for share in shares} in node_sets
                assert len(shares) >= min(demand.wanted_nodes, max(map(len, node_sets)))
                placed += 1
            elif not (demand.tasks and demand.devices.per_job):  # That is a knapsack problem.
                assert not node_sets, (seed, demand)
    assert placed > 1000


@pytest.mark.parametrize("node_count", [1, 63, 64, 65, 200])
def test_a_one_node_job_gets_the_lightest_node_with_room(node_count):
    for model, shares in cases(node_count, node_count, count=150):
        if shares:
            model.check(shares)
        if model.demand.max_nodes == 1:
            weights = [model.view.nodes[index].weight for (index,) in model.node_sets()]
            chosen = [model.view.nodes[model.view.index[share.node]].weight for share in shares]
            assert chosen == sorted(weights)[:1]
