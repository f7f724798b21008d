"""The C selector's copy of one view of the cluster."""

from collections.abc import Iterable
from typing import Any

from spur.api import ClusterView, Demand, DeviceDemand, Share
from spur.plugins.select_cons_tres._selector import ffi, lib

_MOST = 2**31 - 1
_NAMED_SOCKETS = 2**64 - 1
_REMEMBERED = 256


class Mirror:
    def __init__(self, cluster: ClusterView) -> None:
        # Not the view itself, which is the weak key that this is kept under.
        self._devices, self._usage, self._index = cluster.devices, cluster.usage, cluster.index
        self._names = [node.name for node in cluster.nodes]
        ranks = {weight: i for i, weight in enumerate(sorted({n.weight for n in cluster.nodes}))}
        shapes = [
            (n.sockets, n.cores_per_socket, n.cpus_per_core, n.memory_mib, ranks[n.weight], len(d))
            for n, d in zip(cluster.nodes, cluster.devices, strict=True)
        ]
        sockets = [each.sockets & _NAMED_SOCKETS for devices in cluster.devices for each in devices]
        pointer = lib.ct_new(
            len(shapes), ffi.new("ct_node[]", shapes), ffi.new("uint64_t[]", sockets)
        )
        if pointer == ffi.NULL:
            raise MemoryError
        self._cluster = ffi.gc(pointer, lib.ct_free)
        self._shares = lib.ct_shares(pointer)
        self._mask, self._mask_bytes = 0, bytes(8 * (len(shapes) // 64 + 1))
        self._demands: dict[Demand, tuple[Any, ...]] = {}
        self._suitable: dict[DeviceDemand, Any] = {}
        self.update(range(len(shapes)))

    def update(self, nodes: Iterable[int]) -> None:
        for index in nodes:
            cores, memory_mib, devices = self._usage[index]
            size = (cores.bit_length() + 7) // 8
            used = cores.to_bytes(size, "little")
            lib.ct_update(self._cluster, index, used, size, min(memory_mib, _MOST), devices)

    def place(self, demand: Demand, candidates: int) -> list[Share]:
        if candidates != self._mask:
            self._mask_bytes = candidates.to_bytes(len(self._mask_bytes), "little")
            self._mask = candidates
        in_c, required, suitable = self._demands.get(demand) or self._translate(demand)
        count = lib.ct_place(
            self._cluster, in_c, self._mask_bytes, required, len(required), suitable
        )
        return [
            Share(
                self._names[share.node],
                share.tasks,
                share.cpus,
                ffi.unpack(share.cores, share.core_bytes),
                share.memory_mib,
                share.devices,
            )
            for share in self._shares[0:count]
        ]

    def _translate(self, demand: Demand) -> tuple[Any, ...]:
        if len(self._demands) >= _REMEMBERED:
            self._demands.clear()
        fields = {
            "min_nodes": demand.min_nodes,
            "wanted_nodes": demand.wanted_nodes,
            "max_nodes": demand.max_nodes,
            "tasks": demand.tasks,
            "min_tasks_per_node": demand.min_tasks_per_node,
            "max_tasks_per_node": demand.max_tasks_per_node,
            "cpus_per_task": demand.cpus_per_task,
            "memory_per_node_mib": demand.memory_per_node_mib,
            "memory_per_cpu_mib": demand.memory_per_cpu_mib,
            "devices_per_node": demand.devices.per_node,
            "devices_per_job": demand.devices.per_job,
            "whole_memory": demand.whole_memory,
            "one_thread_per_core": demand.one_thread_per_core,
            "exclusive": demand.exclusive,
        }
        self._demands[demand] = translated = (
            ffi.new("ct_demand *", {name: min(value, _MOST) for name, value in fields.items()}),
            ffi.new("int32_t[]", [self._index[name] for name in demand.required_nodes]),
            self._suitable_devices(DeviceDemand(demand.devices.name, demand.devices.type)),
        )
        return translated

    def _suitable_devices(self, kind: DeviceDemand) -> Any:
        if kind not in self._suitable:
            if len(self._suitable) >= _REMEMBERED:
                self._suitable.clear()
            # Like nodes share one tuple of devices, so each is looked through once.
            distinct = {id(devices): devices for devices in self._devices}
            sets = {key: kind.suitable(devices) for key, devices in distinct.items()}
            self._suitable[kind] = ffi.new("uint64_t[]", [sets[id(each)] for each in self._devices])
        return self._suitable[kind]
