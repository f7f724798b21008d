import random

import pytest

from spur.api import Binding, ClusterView, Config, Demand, Device, DeviceDemand, NodeConfig, Usage
from spur.plugins.select_cons_tres import ConsTres
from spur.plugins.select_cons_tres._selector import ffi, lib
from tests.selector.model import Model


def some_node(rng, name, *, is_large=False):
    sockets, cores = rng.choice(
        [(4, 9), (70, 1), (8, 4)] if is_large else [(1, 4), (2, 2), (2, 3), (3, 2)]
    )
    threads, count = rng.choice([1, 2]), rng.choice([8, 16, 64] if is_large else [0, 2, 3, 4, 4])
    node = NodeConfig(
        name,
        sockets=sockets,
        cores_per_socket=cores,
        threads_per_core=threads,
        cpus=sockets * cores * threads,
        memory_mib=rng.choice([16, 32, 64]),
        weight=rng.choice([1, 1, 5]),
    )
    has_affinity, has_links, kept = rng.random() < 0.8, rng.random() < 0.2, int(rng.random() < 0.15)
    gpus = [
        Device(
            "gpu",
            rng.choice("aab"),
            has_affinity << rng.randrange(min(sockets, 64)),
            links=tuple(rng.randrange(3) for _ in range(count * has_links)),
            reserved_cores=kept * has_affinity,
            is_missing=rng.random() < 0.03,
        )
        for _ in range(count)
    ]
    slices = [
        Device(
            name,
            gpu.type,
            gpu.sockets,
            capacity=3,
            part_of=index,
            one_at_a_time=name == "mps",
            reserved_cores=gpu.reserved_cores,
        )
        for name in rng.choice([(), ("shard",), ("shard", "mps")])
        for index, gpu in enumerate(gpus)
    ]
    return node, (*gpus, *slices, Device("bw", capacity=4, is_consumed=rng.random() < 0.8))


def some_usage(rng, node, devices):
    if rng.random() < 0.5:
        return Usage()
    gpus = sum(device.capacity is None for device in devices)
    cores, whole = (rng.getrandbits(n) & rng.getrandbits(n) for n in (node.cores, gpus))
    counted = [
        i
        for i, d in enumerate(devices)
        if d.capacity and (d.part_of is None or not whole >> d.part_of & 1)
    ]
    amounts = ((rng.choice(counted), rng.randint(1, 3)),) * rng.randrange(2)
    return Usage(
        cores, rng.randrange(node.memory_mib // 2), whole, amounts, rng.choice([2, 99, 99, 99])
    )


def some_devices(rng, has_rates):
    count = rng.choice(
        [
            {"per_node": rng.randint(1, 3)},
            {"per_job": rng.randint(1, 7)},
            {"per_task": rng.randint(1, 2)},
        ]
    )
    binding = rng.choice([*Binding, Binding.ENFORCED])
    rates = (
        {"cpus_each": rng.choice([0, 2]), "memory_each_mib": rng.choice([0, 9])}
        if has_rates
        else {}
    )
    gpus = DeviceDemand("gpu", rng.choice([None, None, "a"]), binding=binding, **count, **rates)
    may_split, per_task = rng.random() < 0.5, rng.choice([0, 1, 2])
    slices = DeviceDemand(
        rng.choice(["shard", "mps"]),
        per_node=0 if per_task else rng.randint(1, 4),
        per_task=per_task,
        binding=binding,
        may_split=may_split,
        one_task_each=may_split and bool(per_task) and rng.random() < 0.5,
        least_loaded=rng.random() < 0.3,
    )
    counter = DeviceDemand("bw", per_node=rng.randint(1, 3), binding=binding)
    by_socket = DeviceDemand("gpu", per_node=2, per_socket=rng.choice([1, 2]), binding=binding)
    return rng.choice([(), (gpus,), (gpus,), (gpus, counter), (slices,), (by_socket,), (counter,)])


def some_demand(rng, names):
    min_nodes, tasks = rng.choice([1, 1, 2, 3]), rng.choice([0, rng.randint(2, 9)])
    max_nodes, per_node = min_nodes + rng.choice([0, 0, 2, 1000]), rng.choice([1, 1, 2])
    memory = rng.choice(
        [{"whole_memory": True}, {"memory_per_node_mib": 12}, {"memory_per_cpu_mib": 4}, {}, {}]
    )
    twists = ["exclusive", "whole_sockets", "max_tasks_per_socket", "max_tasks_per_core"]
    twists += ["max_threads_per_core", "least_loaded", "spread", "contiguous", "cores_in_a_row"]
    twist = rng.choice([{}] * 6 + [{name: 1} for name in twists] + [{"max_memory_mib": 14}])
    return Demand(
        min_nodes=min_nodes,
        wanted_nodes=rng.choice([min_nodes, max_nodes]),
        max_nodes=max_nodes,
        tasks=tasks,
        min_tasks_per_node=1 if tasks else per_node,
        max_tasks_per_node=rng.choice([3, 9]) if tasks else per_node,
        cpus_per_task=rng.choice([1, 1, 2, 3]),
        devices=some_devices(rng, has_rates=not memory and "max_tasks_per_socket" not in twist),
        required_nodes=tuple(rng.sample(names, rng.choice([0, 0, 0, 1]))),
        **memory,
        **twist,
    )


def cases(seed, node_count, count, **kind):
    """Demands on one cluster, whose usage changes in between."""
    rng, selector = random.Random(seed), ConsTres(Config(""))
    nodes, devices = zip(*(some_node(rng, f"n{i}", **kind) for i in range(node_count)), strict=True)
    usage = [some_usage(rng, *each) for each in zip(nodes, devices, strict=True)]
    view = ClusterView(nodes, devices, usage)
    selector.nodes_changed(view, range(node_count))
    for _ in range(count):
        changed = rng.randrange(node_count)
        usage[changed] = some_usage(rng, nodes[changed], devices[changed])
        selector.nodes_changed(view, [changed])
        demand = some_demand(rng, list(view.index))
        candidates = (
            rng.getrandbits(node_count) | rng.getrandbits(node_count) | rng.getrandbits(node_count)
        )
        yield Model(view, demand, candidates), selector.select_nodes(demand, candidates, view)


def test_a_job_is_placed_exactly_when_some_set_of_nodes_holds_it():
    placed = 0
    for seed in range(100):
        for model, shares in cases(seed, node_count=4, count=25):
            if shares:
                model.check(shares)
                placed += 1
            else:
                assert not next(model.node_sets(), None), (seed, model.demand)
    assert placed > 700


@pytest.mark.parametrize("node_count", [1, 63, 64, 65, 200])
def test_large_nodes_get_sound_placements(node_count):
    found = [
        model.check(shares)
        for model, shares in cases(node_count, node_count, 200, is_large=True)
        if shares
    ]
    assert len(found) > 10


def test_a_range_takes_as_many_nodes_as_it_can_and_a_small_job_the_lightest():
    for seed in range(30):
        for model, shares in cases(seed, node_count=4, count=25):
            demand, nodes = model.demand, model.view.nodes
            if shares and not any(wanted.per_job for wanted in demand.devices):
                sets = list(model.node_sets())
                assert len(shares) >= min(demand.wanted_nodes, max(map(len, sets)))
                if demand.max_nodes == 1 and not demand.contiguous:
                    weight = nodes[model.view.index[shares[0].node]].weight
                    assert weight == min(nodes[index].weight for (index,) in sets)


def test_indexes_out_of_range_are_refused_at_the_boundary():
    cluster, everywhere = ffi.gc(lib.ct_new(2), lib.ct_free), b"\xff" * 8

    def shape(sockets=1, **device):
        devices = ffi.new("ct_device[]", [{"part_of": -1, "capacity": 1} | device])
        return ffi.new("ct_node *", (sockets, 2, 1, 10, 0, 1, devices)), devices

    bad = [shape(0), shape(1 << 30), shape(part_of=1), shape(part_of=-2), shape(capacity=-1)]
    assert not any(lib.ct_describe(cluster, 0, node) for node, _ in bad)
    good, _devices = shape()
    assert [lib.ct_describe(cluster, index, good) for index in (-1, 0, 2)] == [False, True, False]
    for index in (-1, 0, 1, 2):
        lib.ct_update(cluster, index, bytes(99), 99, 0, 0, [(-1, 1), (999, 1)], 2, 2)

    def place(mask=everywhere, required=(), **fields):
        least = dict.fromkeys(
            ("min_nodes", "max_nodes", "min_tasks_per_node", "max_tasks_per_node"), 1
        )
        demand = ffi.new("ct_demand *", least | {"cpus_per_task": 1} | fields)
        return lib.ct_place(cluster, demand, mask, len(mask), list(required), len(required))

    assert place() == 1
    assert not any(place(required=each) for each in ([2], [-1], [0, 0], [1]))
    assert not any((place(b"\xff"), place(want_count=9), place(cpus_per_task=0), place(tasks=-1)))
