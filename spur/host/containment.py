"""What a step may use of its node, and how a plugin holds it to that."""

from typing import Protocol

from spur.conf.model import Value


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


class ContainedStep(Value, frozen=True):
    pass


class Container(Protocol):
    pass
