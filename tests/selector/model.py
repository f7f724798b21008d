"""What a placement must be, said as plainly as possible. It shares no code with the selector."""

import itertools


def bits(number):
    return {index for index in range(number.bit_length()) if number >> index & 1}


class Model:
    def __init__(self, view, demand, candidates):
        self.view, self.demand, self.candidates = view, demand, bits(candidates)
        self.required = {view.index[name] for name in demand.required_nodes}
        self.least_devices = max(demand.devices.per_node, min(1, demand.devices.per_job))

    def free_cores(self, index):
        return set(range(self.view.nodes[index].cores)) - bits(self.view.usage[index].cores)

    def suitable_devices(self, index):
        wanted = self.demand.devices
        return {
            number
            for number, device in enumerate(self.view.devices[index])
            if device.name == wanted.name and wanted.type in (None, device.type)
        } - bits(self.view.usage[index].devices)

    def needs(self, index, tasks):
        """Cores, CPUs and memory for that many tasks."""
        node, demand = self.view.nodes[index], self.demand
        threads = 1 if demand.one_thread_per_core else node.cpus_per_core
        cores = node.cores if demand.exclusive else -(-tasks * demand.cpus_per_task // threads)
        memory = max(demand.memory_per_node_mib, cores * threads * demand.memory_per_cpu_mib)
        return cores, cores * threads, node.memory_mib if demand.whole_memory else memory

    def holds(self, index, tasks):
        cores, cpus, memory = self.needs(index, tasks)
        return (
            index in self.candidates
            and tasks * self.demand.cpus_per_task <= cpus
            and cores <= len(self.free_cores(index))
            and memory + self.view.usage[index].memory_mib <= self.view.nodes[index].memory_mib
            and len(self.suitable_devices(index)) >= self.least_devices
        )

    def most_tasks(self, index):
        counts = range(self.demand.min_tasks_per_node, self.demand.max_tasks_per_node + 1)
        return max((tasks for tasks in counts if self.holds(index, tasks)), default=0)

    def node_sets(self):
        """Every set of nodes that could hold the job, by trying them all."""
        demand = self.demand
        room = {index: tasks for index in self.candidates if (tasks := self.most_tasks(index))}
        for size in range(demand.min_nodes, min(demand.max_nodes, len(room)) + 1):
            if 0 < demand.tasks < size * demand.min_tasks_per_node:
                continue
            if 0 < demand.devices.per_job < size * self.least_devices:
                continue
            for chosen in itertools.combinations(room, size):
                devices = sum(len(self.suitable_devices(index)) for index in chosen)
                has_room = sum(map(room.get, chosen)) >= demand.tasks
                if has_room and devices >= demand.devices.per_job and self.required <= set(chosen):
                    yield set(chosen)

    def check(self, shares):
        demand, indexes = self.demand, [self.view.index[share.node] for share in shares]
        assert indexes == sorted(set(indexes))
        assert demand.min_nodes <= len(shares) <= demand.max_nodes
        assert self.required <= set(indexes)
        total_tasks = demand.tasks or len(shares) * demand.min_tasks_per_node
        assert sum(share.tasks for share in shares) == total_tasks
        devices = [self.check_share(*each) for each in zip(indexes, shares, strict=True)]
        if not demand.exclusive:
            assert sum(devices) == (demand.devices.per_job or len(shares) * self.least_devices)

    def check_share(self, index, share):
        cores, devices = bits(share.core_set), bits(share.devices)
        assert self.demand.min_tasks_per_node <= share.tasks <= self.demand.max_tasks_per_node
        assert self.holds(index, share.tasks)
        assert (len(cores), share.cpus, share.memory_mib) == self.needs(index, share.tasks)
        assert cores <= self.free_cores(index)
        assert not devices & bits(self.view.usage[index].devices)
        assert len(devices & self.suitable_devices(index)) >= self.least_devices
        assert self.demand.exclusive or devices <= self.suitable_devices(index)

        per_socket = self.view.nodes[index].cores_per_socket
        sockets = {s for number in devices for s in bits(self.view.devices[index][number].sockets)}
        near = {core for core in self.free_cores(index) if core // per_socket in sockets}
        assert cores <= near or near <= cores
        return len(devices)
