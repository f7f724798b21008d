"""What a step may use of its node, and how a plugin holds it to that."""

from collections.abc import Collection, Mapping

from spur.conf.model import Value
from spur.host.devices import members


class Claim(Value, frozen=True):
    """CPUs are numbered by socket, then core, then thread, as slurm.conf has them."""

    job_cpus: bytes
    step_cpus: bytes
    """Little-endian sets."""
    sockets: int
    cores_per_socket: int
    cpus_per_core: int
    cpus_per_task: int = 1
    job_memory_mib: int = 0
    step_memory_mib: int = 0
    """Zero is no limit."""
    device_files: tuple[str, ...] = ()
    """All those of the node's devices."""
    step_files: tuple[str, ...] = ()
    """Those of them that the step holds."""
    cpu_bind: str = ""
    over_sockets: str = ""
    """The second part of `--distribution`."""


class CannotContain(Exception):
    """The node cannot hold its steps as the site asks, or this step as its user asks."""


class ContainedNode(Value, frozen=True):
    name: str
    spool_dir: str
    """Where a plugin may keep a file that its daemon and the supervisors share."""
    memory_mib: int
    """Its RealMemory."""


class ContainedStep(Value, frozen=True):
    node: ContainedNode
    job_id: int
    sluid: int
    step_id: int
    is_batch: bool
    ranks: tuple[int, ...]
    """Of its tasks on this node."""
    claim: Claim | None
    """None if processes are only to be tracked."""
    cpu_map: tuple[tuple[int, ...], ...] = ()
    """The kernel's CPUs behind each of the claim's. Several may have the same, if there are few."""

    def kernel_cpus(self, cpus: bytes) -> set[int]:
        numbers = members(int.from_bytes(cpus, "little"))
        return {cpu for number in numbers for cpu in self.cpu_map[number]}


class Container:
    """One plugin's hold on one step. Each method does nothing until it is overridden."""

    def variables(self, rank: int) -> Mapping[str, str | None]:
        """More for a task's environment. None removes one."""
        return {}

    def enter(self, rank: int) -> None:
        """Called in the process of a task or its epilogs, before that becomes the user's."""

    def processes(self) -> Collection[int]:
        """Those that the plugin knows to be the step's, whoever started them."""
        return ()

    def memory_kills(self) -> int:
        """How many processes the kernel has killed for want of memory."""
        return 0

    def release(self) -> None:
        """The supervisor's descendants are gone. Raise OSError if something stays behind."""
