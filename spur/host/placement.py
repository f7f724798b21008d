"""What a selector is asked, what it sees and what it answers.

Sets of nodes, cores, sockets and devices are ints, in which bit i stands for member i.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from spur.conf.model import NodeConfig, Value
from spur.conf.units import MAX_COUNT

MAX_DEVICES = 64


def members(bits: int) -> Iterator[int]:
    """The numbers in a set, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Device(Value, frozen=True):
    """Something on a node that one job at a time can hold."""

    name: str
    type: str | None = None
    sockets: int = 0
    """The sockets that it is near; none if that is unknown."""
    file: str = ""
    """A path that must exist on the node."""
    flags: tuple[str, ...] = ()


class DeviceDemand(Value, frozen=True):
    name: str = ""
    type: str | None = None
    per_node: int = 0
    per_job: int = 0

    def suitable(self, devices: Sequence[Device]) -> int:
        """Which of a node's devices would do."""
        return sum(
            1 << index
            for index, device in enumerate(devices)
            if device.name == self.name and self.type in (None, device.type)
        )


class Demand(Value, frozen=True):
    """A job's resources with every default filled in."""

    min_nodes: int = 1
    wanted_nodes: int = 1
    """Taken if they are free. More are taken only where the tasks or devices need them."""
    max_nodes: int = MAX_COUNT
    tasks: int = 0
    """Over all nodes; zero for just the minimum on each."""
    min_tasks_per_node: int = 1
    max_tasks_per_node: int = 1
    cpus_per_task: int = 1
    memory_per_node_mib: int = 0
    memory_per_cpu_mib: int = 0
    whole_memory: bool = False
    one_thread_per_core: bool = False
    exclusive: bool = False
    devices: DeviceDemand = DeviceDemand()
    required_nodes: tuple[str, ...] = ()

    @property
    def min_cpus_per_node(self) -> int:
        return self.min_tasks_per_node * self.cpus_per_task

    @property
    def least_tasks(self) -> int:
        return max(self.tasks, self.min_nodes * self.min_tasks_per_node)


class Share(Value, frozen=True):
    """What a job holds on one node."""

    node: str
    tasks: int
    cpus: int
    cores: bytes
    """A little-endian set, as a node may have more cores than a stored int has bits."""
    memory_mib: int = 0
    devices: int = 0
    gres: str = ""
    """The devices as users see them. The host fills this in."""

    @property
    def core_set(self) -> int:
        return int.from_bytes(self.cores, "little")


class Usage(NamedTuple):
    cores: int = 0
    memory_mib: int = 0
    devices: int = 0


class ClusterView:
    """The nodes, by index, and what is in use on each. Only `usage` changes, and only by the host.

    The host keeps two: the real cluster, and an idle one that tells whether a job could ever fit.
    """

    def __init__(
        self,
        nodes: Sequence[NodeConfig],
        devices: Sequence[Sequence[Device]],
        usage: Sequence[Usage],
    ) -> None:
        self.nodes, self.devices, self.usage = nodes, devices, usage
        self.index: Mapping[str, int] = {node.name: i for i, node in enumerate(nodes)}
