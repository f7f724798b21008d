"""Nodes and demands as the C selector takes them. Each is translated once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from spur.api import (
    Binding,
    ClusterView,
    Demand,
    Device,
    DeviceDemand,
    NodeConfig,
    reserved_on_sockets,
)
from spur.plugins.select_cons_tres._selector import ffi

MOST = 2**31 - 1

_REMEMBERED = 4096
_SAME_NAME = (
    *("min_nodes", "wanted_nodes", "max_nodes", "memory_per_node_mib", "memory_per_cpu_mib"),
    *("whole_memory", "whole_sockets", "exclusive", "least_loaded", "spread", "contiguous"),
    "cores_in_a_row",
)


class Translated(NamedTuple):
    demand: Any
    required: Any
    tasks_each: int
    """So many tasks that share devices are one task to the selector."""


class Translator:
    def __init__(self, cluster: ClusterView) -> None:
        self.nodes, self._index = cluster.nodes, cluster.index
        self._ranks = {w: rank for rank, w in enumerate(sorted({n.weight for n in self.nodes}))}
        self._words: dict[str | None, int] = {None: 0}
        self._counted_names: set[str] = set()
        self._shapes: dict[object, tuple[Any, ...]] = {}
        """Each with the arrays that it points to."""
        self._demands: dict[Demand, Translated] = {}

    def shape(self, node: NodeConfig, devices: Sequence[Device]) -> Any:
        sizes = node.sockets, node.cores_per_socket, node.cpus_per_core, node.memory_mib
        key = sizes, node.weight, tuple(devices)
        if not (known := self._shapes.get(key)):
            reserved = reserved_on_sockets(node, devices)
            arrays = (
                ffi.new("ct_device[]", [self._device(each) for each in devices]),
                _links(devices),
                ffi.new("int32_t[]", reserved) if any(reserved) else ffi.NULL,
            )
            shape = ffi.new("ct_node *", (*sizes, self._ranks[node.weight], len(devices), *arrays))
            known = self._shapes[key] = shape, arrays
            self._demands.clear()  # They may name words that were not known.
        return known[0]

    def demand(self, demand: Demand) -> Translated:
        if not (known := self._demands.get(demand)):
            if len(self._demands) >= _REMEMBERED:
                self._demands.clear()
            known = self._demands[demand] = self._translate(demand)
        return known

    def _device(self, device: Device) -> dict[str, object]:
        if device.capacity is not None:
            self._counted_names.add(device.name)
        capacity = 1 if device.capacity is None else device.capacity
        return {
            "name": self._words.setdefault(device.name, len(self._words)),
            "type": self._words.setdefault(device.type, len(self._words)),
            "capacity": 0 if device.is_missing else capacity,
            "sockets": device.sockets,
            "part_of": -1 if device.part_of is None else device.part_of,
            "reserved_cores": device.reserved_cores,
            "is_whole": device.capacity is None,
            "is_consumed": device.is_consumed,
            "is_explicit": device.is_explicit,
            "one_at_a_time": device.one_at_a_time,
        }

    def _translate(self, demand: Demand) -> Translated:
        each = max([wanted.tasks_sharing for wanted in demand.devices], default=1)
        bindings = {wanted.binding for wanted in demand.devices}
        numbers = {name: getattr(demand, name) for name in _SAME_NAME} | {
            "tasks": -(-demand.tasks // each),
            "min_tasks_per_node": -(-demand.min_tasks_per_node // each),
            "max_tasks_per_node": demand.max_tasks_per_node // each,
            "cpus_per_task": demand.cpus_per_task * each,
            "tasks_per_socket": -(-demand.max_tasks_per_socket // each),
            "tasks_per_core": -(-demand.max_tasks_per_core // each),
            "threads_per_core": demand.max_threads_per_core
            or demand.max_tasks_per_core * (each > 1),
            "max_memory_mib": demand.max_memory_mib or MOST,
            "enforce_binding": Binding.ENFORCED in bindings,
            "disable_binding": Binding.DISABLED in bindings,
            "want_count": len(demand.devices),
        }
        fields = {name: min(number, MOST) for name, number in numbers.items()}
        wants = [self._want(wanted, each) for wanted in demand.devices]
        required = sorted(self._index[name] for name in demand.required_nodes)
        return Translated(
            ffi.new("ct_demand *", fields | {"wants": wants}), ffi.new("int32_t[]", required), each
        )

    def _want(self, wanted: DeviceDemand, tasks_each: int) -> dict[str, object]:
        counts = {
            "per_node": wanted.per_node,
            "per_task": wanted.per_task * -(-tasks_each // wanted.tasks_sharing),
            "per_socket": wanted.per_socket,
            "per_job": 0 if wanted.per_task else wanted.per_job,
        }
        return {
            **{name: min(count, 2**62) for name, count in counts.items()},
            "name": self._words.get(wanted.name, MOST),
            "type": self._words.get(wanted.type, MOST),
            "cpus_each": min(wanted.cpus_each, MOST),
            "memory_each_mib": min(wanted.memory_each_mib, MOST),
            "is_whole": wanted.name not in self._counted_names,
            "may_split": wanted.may_split,
            "one_task_each": wanted.one_task_each,
            "least_loaded": wanted.least_loaded and wanted.name in self._counted_names,
        }


def _links(devices: Sequence[Device]) -> Any:
    whole = [device for device in devices if device.capacity is None]
    if not any(device.links for device in whole):
        return ffi.NULL
    table = ffi.new("uint8_t[64][64]")
    for index, device in enumerate(whole):
        alike = (at for at, other in enumerate(whole) if other.name == device.name)
        for at, count in zip(alike, device.links, strict=False):
            table[index][at] = max(0, min(count, 255))
    return table
