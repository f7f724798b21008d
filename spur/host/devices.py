"""What nodes have beside cores and memory, and what jobs ask of it."""

import enum
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from spur.conf.model import GresRecord, NodeConfig, Value

MAX_WHOLE_DEVICES = 64
MAX_DEVICES = 256
MAX_DEVICE_DEMANDS = 8

Amounts = tuple[tuple[int, int], ...]
"""How much of each counted device, by its index on the node."""
Chosen = Mapping[int, int]
"""The same for devices of both kinds. A whole one counts 1."""


def members(bits: int) -> Iterator[int]:
    """The numbers in a set, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Device(Value, frozen=True, cache_hash=True):
    """Whole, which one job at a time holds, or counted. A node's whole ones come first."""

    name: str
    type: str | None = None
    sockets: int = 0
    """The sockets that it is near; none if that is unknown."""
    files: tuple[str, ...] = ()
    capacity: int | None = None
    """How much there is of a counted one."""
    part_of: int | None = None
    """The whole device that it is slices of. That is used whole or in slices, never both."""
    one_at_a_time: bool = False
    """While some of it is in use, the node's other slices of this name are not."""
    is_consumed: bool = True
    is_explicit: bool = False
    """An exclusive job gets it only by asking for it."""
    links: tuple[int, ...] = ()
    """How many it has to each of the node's devices of this name."""
    reserved_cores: int = 0
    """How many cores near it are kept for jobs that hold it."""
    number: int | None = None
    uuid: str = ""
    """These two are what its driver knows it by."""
    flags: tuple[str, ...] = ()
    is_missing: bool = False
    problem: str = ""
    """Why its node must be out of service."""


class Binding(enum.IntEnum):
    """Whether a job's cores come from the sockets near its devices."""

    PREFERRED = 0
    ENFORCED = 1
    DISABLED = 2


class DeviceDemand(Value, frozen=True):
    """Devices of one kind. A node gives the most that any of the counts comes to."""

    name: str
    type: str | None = None
    per_node: int = 0
    per_job: int = 0
    """At least one comes from each node."""
    per_task: int = 0
    tasks_sharing: int = 1
    """So many tasks share each `per_task`."""
    per_socket: int = 0
    """How `per_node` is to lie on the sockets."""
    cpus_each: int = 0
    memory_each_mib: int = 0
    binding: Binding = Binding.PREFERRED
    may_split: bool = False
    """A node's slices may come from several devices."""
    one_task_each: bool = False
    least_loaded: bool = False

    @property
    def kind(self) -> str:
        return f"{self.name}:{self.type}" if self.type else self.name

    def suits(self, device: Device) -> bool:
        is_of_kind = device.name == self.name and self.type in (None, device.type)
        return is_of_kind and not device.is_missing

    def on_a_node(self, tasks: int) -> int:
        """The least that a node with so many tasks must give."""
        by_tasks = self.per_task * -(-tasks // self.tasks_sharing)
        return max(self.per_node, by_tasks, min(1, self.per_job))

    def in_all(self, nodes: int, tasks: int) -> int:
        return max(self.per_job, self.per_node * nodes, self.on_a_node(tasks))


class FoundDevice(Value, frozen=True):
    """One device, as AutoDetect sees it."""

    files: tuple[str, ...]
    type: str | None = None
    name: str = "gpu"
    cpus: tuple[int, ...] = ()
    """Those that are near it, as the kernel numbers them."""
    links: tuple[int, ...] = ()
    uuid: str = ""
    flags: tuple[str, ...] = ()
    """As in gres.conf, such as `nvidia_gpu_env`."""


class Survey(Value, frozen=True):
    """What is known of a node's devices: until it registers, the controller's gres.conf."""

    records: tuple[GresRecord, ...] = ()
    """Its lines of gres.conf."""
    absent_files: tuple[str, ...] = ()
    detected: tuple[GresRecord, ...] | None = None
    """One for each device, if AutoDetect has run."""
    problem: str = ""


def merged(answers: Sequence[Sequence[Device]], sockets: int) -> tuple[Device, ...]:
    """One node's devices from several plugins, in calling order. Raises ValueError."""
    owners: dict[str, int] = {}
    found = [
        (plugin, index, device)
        for plugin, answer in enumerate(answers)
        for index, device in enumerate(answer)
        if owners.setdefault(device.name, plugin) == plugin
    ]
    # The built-in plugin is the last, and its GPUs keep their numbers.
    found.sort(key=lambda each: (each[2].capacity is not None, -each[0]))
    whole = {
        (p, index): at for at, (p, index, device) in enumerate(found) if device.capacity is None
    }
    if len(whole) > MAX_WHOLE_DEVICES or len(found) > MAX_DEVICES:
        raise ValueError(
            f"a node may have {MAX_DEVICES} devices, {MAX_WHOLE_DEVICES} of them whole"
        )
    devices = []
    for plugin, _, device in found:
        if device.sockets >> min(sockets, 64) or not 0 <= (device.capacity or 0) < 1 << 62:
            raise ValueError(f"a {device.name} has sockets or a capacity out of range")
        if device.part_of is not None:
            if (plugin, device.part_of) not in whole or device.capacity is None:
                raise ValueError(f"a {device.name} is not slices of a whole device")
            device = replace(device, part_of=whole[plugin, device.part_of])
        devices.append(device)
    return tuple(devices)


def chosen_of(whole: int, amounts: Amounts) -> dict[int, int]:
    return dict.fromkeys(members(whole), 1) | dict(amounts)


def split_chosen(devices: Sequence[Device], chosen: Chosen) -> tuple[int, Amounts]:
    whole = sum(1 << index for index in chosen if devices[index].capacity is None)
    return whole, tuple(item for item in sorted(chosen.items()) if not whole >> item[0] & 1)


def reserved_on_sockets(node: NodeConfig, devices: Sequence[Device]) -> list[int]:
    """How many of each socket's first cores are kept for jobs that hold devices."""
    counts = [0] * node.sockets
    for device in devices:
        if device.capacity is None and device.sockets:
            counts[next(members(device.sockets))] += device.reserved_cores
    return [min(count, node.cores_per_socket) for count in counts]
