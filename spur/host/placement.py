"""What a selector is asked, what it sees and what it answers.

Sets of nodes, cores, sockets and devices are ints, in which bit i stands for member i.
"""

from collections.abc import Mapping, Sequence

from spur.conf.model import NodeConfig, Value
from spur.conf.units import MAX_COUNT
from spur.host.devices import Amounts, Device, DeviceDemand, chosen_of


class Demand(Value, frozen=True, cache_hash=True):
    """A job's resources with every default filled in. A limit of zero is none."""

    min_nodes: int = 1
    wanted_nodes: int = 1
    """Taken if they are free. More are taken only where the tasks or devices need them."""
    max_nodes: int = MAX_COUNT
    tasks: int = 0
    """Over all nodes; zero for just the minimum on each."""
    min_tasks_per_node: int = 1
    max_tasks_per_node: int = 1
    max_tasks_per_socket: int = 0
    max_tasks_per_core: int = 0
    cpus_per_task: int = 1
    max_threads_per_core: int = 0
    cores_in_a_row: int = 0
    """Taken from one socket before the next has its turn; zero for a task's worth."""
    memory_per_node_mib: int = 0
    memory_per_cpu_mib: int = 0
    max_memory_mib: int = 0
    whole_memory: bool = False
    whole_sockets: bool = False
    exclusive: bool = False
    least_loaded: bool = False
    spread: bool = False
    contiguous: bool = False
    devices: tuple[DeviceDemand, ...] = ()
    required_nodes: tuple[str, ...] = ()

    @property
    def min_cpus_per_node(self) -> int:
        return self.min_tasks_per_node * self.cpus_per_task

    @property
    def least_tasks(self) -> int:
        return max(self.tasks, self.min_nodes * self.min_tasks_per_node)

    @property
    def least_cpus(self) -> int:
        by_devices = sum(self.least_of(each) * each.cpus_each for each in self.devices)
        return max(self.least_tasks * self.cpus_per_task, by_devices)

    @property
    def least_memory_mib(self) -> int:
        by_devices = sum(self.least_of(each) * each.memory_each_mib for each in self.devices)
        by_cpus = self.memory_per_cpu_mib * self.least_cpus
        return max(self.memory_per_node_mib * self.min_nodes, by_cpus, by_devices)

    def least_of(self, devices: DeviceDemand) -> int:
        return devices.in_all(self.min_nodes, self.least_tasks)


class Share(Value, frozen=True):
    """What a job holds on one node."""

    node: str
    tasks: int
    cpus: int
    cores: bytes
    """A little-endian set, as a node may have more cores than a stored int has bits."""
    memory_mib: int = 0
    devices: int = 0
    """The whole ones."""
    amounts: Amounts = ()
    gres: str = ""
    """The devices as users see them. The host fills this in."""
    is_void: bool = False
    """The node has changed under the job, whose processes keep all others off until they end."""

    @property
    def core_set(self) -> int:
        return int.from_bytes(self.cores, "little")

    @property
    def chosen(self) -> dict[int, int]:
        return chosen_of(self.devices, self.amounts)


class Usage(Value, frozen=True):
    """What the job that is being placed cannot have of a node."""

    cores: int = 0
    memory_mib: int = 0
    devices: int = 0
    amounts: Amounts = ()
    allowed_cores: int = MAX_COUNT
    """It may take no more than these, however many are free."""


class ClusterView:
    """The nodes, by index, and what is in use on each. Only the host changes them.

    There are several: the real cluster, an idle one that tells whether a job could ever fit, the
    scheduler's forecasts, and of each one more for every partition that shares or limits its CPUs.
    """

    def __init__(
        self,
        nodes: Sequence[NodeConfig],
        devices: Sequence[Sequence[Device]],
        usage: Sequence[Usage],
        index: Mapping[str, int] | None = None,
    ) -> None:
        self.nodes, self.devices, self.usage = nodes, devices, usage
        self.index = index or {node.name: i for i, node in enumerate(nodes)}
