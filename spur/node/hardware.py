"""What this machine has."""

import os
import shutil
import time
from typing import NamedTuple

from spur.host.containment import cpu_places
from spur.host.node_messages import HostInfo, Vitals


class Layout(NamedTuple):
    sockets: int
    cores_per_socket: int
    threads_per_core: int

    @property
    def cpus(self) -> int:
        return self.sockets * self.cores_per_socket * self.threads_per_core


def layout() -> Layout:
    """Of the CPUs that this process may use. If they are not regular, each counts as a core."""
    cpus = os.sched_getaffinity(0)
    cores = set(cpu_places(cpus).values())
    if sockets := len({socket for socket, _ in cores}):
        found = Layout(sockets, len(cores) // sockets, len(cpus) // len(cores))
        if found.cpus == len(cpus):
            return found
    return Layout(1, len(cpus), 1)


def core_numbers() -> dict[int, int]:
    """For each of the kernel's CPUs, its core as gres.conf counts them: socket after socket."""
    places = cpu_places(range(os.cpu_count() or 1))
    numbers = {place: number for number, place in enumerate(sorted(set(places.values())))}
    return {cpu: numbers[place] for cpu, place in places.items()}


def memory_mib() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20


def uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def host_info(tmp_dir: str) -> HostInfo:
    system, now = os.uname(), time.time()
    return HostInfo(
        cpus=os.cpu_count() or 1,
        memory_mib=memory_mib(),
        architecture=system.machine,
        system=f"{system.sysname} {system.release} {system.version}",
        booted_at=now - uptime_s(),
        started_at=now,
        tmp_disk_mib=shutil.disk_usage(tmp_dir).total >> 20 if os.path.isdir(tmp_dir) else 0,
    )


def vitals() -> Vitals:
    return Vitals(
        os.getloadavg()[0], os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    )
