"""What a placement must be, said as plainly as possible. It shares no code with the selector."""

import itertools
from collections import Counter
from functools import cache

from spur.api import Binding


def bits(number):
    return {index for index in range(number.bit_length()) if number >> index & 1}


def subsets(items):
    return (set(c) for n in range(1, len(items) + 1) for c in itertools.combinations(items, n))


class NodeModel:
    def __init__(self, node, devices, usage, demand):
        self.node, self.devices, self.usage, self.demand = node, devices, usage, demand
        self.free_cores = set(range(node.cores)) - bits(usage.cores)
        self.threads = min(node.cpus_per_core, demand.max_threads_per_core or 99)
        self.used = Counter(dict(usage.amounts)) + Counter(bits(usage.devices))
        self.holds = cache(self._holds)

    def free(self, index):
        device, busy = self.devices[index], [self.devices[i] for i in self.used if i != index]
        if device.part_of is None:
            is_barred = any(other.part_of == index for other in busy)
        else:
            is_barred = device.part_of in self.used or any(
                other.part_of == device.part_of
                or (other.name == device.name and other.one_at_a_time)
                for other in busy
            )
        if is_barred or device.is_missing:
            return 0
        return (device.capacity or 1) - self.used[index] * device.is_consumed

    def suitable(self, wanted):
        return [
            index
            for index, device in enumerate(self.devices)
            if device.name == wanted.name and wanted.type in (None, device.type)
        ]

    def ways_to_give(self, wanted, count):
        indexes = self.suitable(wanted)
        for amounts in itertools.product(*(range(min(count, self.free(i)) + 1) for i in indexes)):
            way = {index: amount for index, amount in zip(indexes, amounts, strict=True) if amount}
            if sum(amounts) == count and self.may_give(wanted, way):
                yield way

    def may_give(self, wanted, way):
        first = self.devices[min(way)]
        if wanted.per_socket and any(self.devices[i].sockets for i in self.suitable(wanted)):
            on_sockets = Counter(self.devices[index].sockets for index in way)
            return set(on_sockets.values()) == {wanted.per_socket}
        if first.part_of is None:
            return True
        if len(way) > 1 and (first.one_at_a_time or not wanted.may_split):
            return False
        unit = wanted.per_task or 1
        return all(n % unit == 0 and (n == unit or not wanted.one_task_each) for n in way.values())

    def cores_for(self, tasks):
        demand = self.demand
        if demand.max_tasks_per_core == 1:
            return tasks * -(-demand.cpus_per_task // self.threads)
        return -(-tasks * demand.cpus_per_task // self.threads)

    def least_cores(self, tasks, counts):
        rates = zip(self.demand.devices, counts, strict=True)
        for_devices = -(-sum(wanted.cpus_each * n for wanted, n in rates) // self.threads)
        on_socket = self.demand.max_tasks_per_socket or tasks
        full, rest = divmod(tasks, on_socket)
        return max(full * self.cores_for(on_socket) + self.cores_for(rest), for_devices)

    def memory(self, cores, counts):
        demand, rates = self.demand, zip(self.demand.devices, counts, strict=True)
        if demand.whole_memory:
            return self.node.memory_mib
        for_devices = sum(wanted.memory_each_mib * n for wanted, n in rates)
        for_cpus = len(cores) * self.threads * demand.memory_per_cpu_mib
        return max(demand.memory_per_node_mib, for_cpus, for_devices)

    def allows(self, tasks, counts, cores, chosen, *, strictly=True):
        demand, size = self.demand, self.node.cores_per_socket
        on_sockets = Counter(core // size for core in cores)
        memory = self.memory(cores, counts)
        if not (
            cores <= self.free_cores
            and self.least_cores(tasks, counts) <= len(cores) <= self.usage.allowed_cores
            and memory + self.usage.memory_mib <= self.node.memory_mib
            and memory <= (demand.max_memory_mib or memory)
            and tasks <= (demand.max_tasks_per_socket or tasks) * len(on_sockets)
        ):
            return False
        if demand.exclusive:
            return len(cores) == self.node.cores
        if demand.whole_sockets and set(on_sockets.values()) != {size}:
            return False
        if (most := demand.max_tasks_per_socket) and max(on_sockets.values()) > self.cores_for(
            most
        ):
            return False
        near = [bits(self.devices[index].sockets) for index in chosen]
        if any(wanted.binding is Binding.ENFORCED for wanted in demand.devices) and any(near):
            if not all(sockets & on_sockets.keys() for sockets in near if sockets):
                return False
            if strictly and not on_sockets.keys() <= set().union(*near):
                return False
        return self.is_entitled_to(cores, chosen)

    def is_entitled_to(self, cores, chosen):
        size, kept, own = self.node.cores_per_socket, Counter(), Counter()
        for index, device in enumerate(self.devices):
            socket = (
                min(bits(device.sockets)) if device.capacity is None and device.sockets else None
            )
            kept[socket] += device.reserved_cores
            own[socket] += device.reserved_cores * chosen.get(index, 0)
        taken = Counter(core // size for core in cores if core % size < kept[core // size])
        if self.demand.whole_sockets:
            return all(own[socket] or own[None] for socket in taken)
        return (taken - own).total() <= own[None]

    def _holds(self, tasks, counts):
        ways = map(self.ways_to_give, self.demand.devices, counts)
        return any(
            self.allows(tasks, counts, cores, {i: n for way in each for i, n in way.items()})
            for each in itertools.product(*ways)
            for cores in subsets(self.free_cores)
        )

    def parts(self):
        """Every number of tasks and devices that the node could hold."""
        demand = self.demand
        for tasks in range(demand.min_tasks_per_node, demand.max_tasks_per_node + 1):
            choices = [
                range(1, d.per_job + 1)
                if d.per_job and not d.per_node
                else [d.per_node or d.per_task * tasks]
                for d in demand.devices
            ]
            if self.cores_for(tasks) <= len(self.free_cores):
                yield from (
                    (tasks, *n) for n in itertools.product(*choices) if self.holds(tasks, n)
                )


class Model:
    def __init__(self, view, demand, candidates):
        self.view, self.demand, self.candidates = view, demand, bits(candidates)
        self.required = {view.index[name] for name in demand.required_nodes}
        self.totals = (demand.tasks, *(wanted.per_job for wanted in demand.devices))

    def node(self, index):
        view = self.view
        return NodeModel(view.nodes[index], view.devices[index], view.usage[index], self.demand)

    def node_sets(self):
        """Every set of nodes that could hold the job, by trying them all."""
        parts = {index: list(self.node(index).parts()) for index in self.candidates}
        for chosen in subsets([index for index in parts if parts[index]]):
            if self.may_use(chosen):
                sums = {(0,) * len(self.totals)}
                for index in chosen:
                    sums = {
                        tuple(
                            min(a + b, t + 1) if t else 0
                            for a, b, t in zip(s, p, self.totals, strict=True)
                        )
                        for s in sums
                        for p in parts[index]
                    }
                if self.totals in sums:
                    yield chosen

    def may_use(self, nodes):
        demand = self.demand
        is_a_run = max(nodes) - min(nodes) < len(nodes)
        has_count = demand.min_nodes <= len(nodes) <= demand.max_nodes
        return has_count and self.required <= nodes and (is_a_run or not demand.contiguous)

    def check(self, shares):
        indexes = [self.view.index[share.node] for share in shares]
        assert indexes == sorted(set(indexes))
        assert set(indexes) <= self.candidates
        assert self.may_use(set(indexes))
        parts = [
            self.check_share(index, share, len(shares))
            for index, share in zip(indexes, shares, strict=True)
        ]
        for total, sizes in zip(self.totals, zip(*parts, strict=True), strict=True):
            assert total in (0, sum(sizes)) or (self.demand.exclusive and total < sum(sizes))

    def check_share(self, index, share, node_count):
        demand, node, cores, chosen = (
            self.demand,
            self.node(index),
            bits(share.core_set),
            share.chosen,
        )
        assert demand.min_tasks_per_node <= share.tasks <= demand.max_tasks_per_node
        assert all(0 < count <= node.free(device) for device, count in chosen.items())
        assert not any(node.devices[device].part_of in chosen for device in chosen)
        ways = [{i: chosen[i] for i in node.suitable(d) if i in chosen} for d in demand.devices]
        counts = [sum(way.values()) for way in ways]
        assert all(
            n >= d.on_a_node(share.tasks) for d, n in zip(demand.devices, counts, strict=True)
        )
        assert share.cpus == len(cores) * node.threads
        if demand.exclusive:
            assert len(cores) == node.node.cores
            assert share.memory_mib + node.usage.memory_mib <= node.node.memory_mib
            return share.tasks, *counts

        assert sum(counts) == sum(chosen.values())
        assert all(map(node.may_give, demand.devices, ways))
        assert all(
            d.per_job or n == d.on_a_node(share.tasks)
            for d, n in zip(demand.devices, counts, strict=True)
        )
        is_mirrored = node_count > 1 and any(wanted.per_job for wanted in demand.devices)
        assert node.allows(share.tasks, counts, cores, chosen, strictly=not is_mirrored)
        assert share.memory_mib == node.memory(cores, counts)
        if not demand.whole_sockets and all(
            d.binding is not Binding.ENFORCED for d in demand.devices
        ):
            assert len(cores) == node.least_cores(share.tasks, counts)
        return share.tasks, *counts
