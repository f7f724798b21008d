"""What this machine has."""

import os
import time
from pathlib import Path
from typing import NamedTuple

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
    folders = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology") for cpu in cpus]
    cores = {
        ((folder / "physical_package_id").read_text(), (folder / "core_id").read_text())
        for folder in folders
        if folder.exists()
    }
    if sockets := len({socket for socket, _ in cores}):
        found = Layout(sockets, len(cores) // sockets, len(cpus) // len(cores))
        if found.cpus == len(cpus):
            return found
    return Layout(1, len(cpus), 1)


def memory_mib() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20


def uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def host_info() -> HostInfo:
    system, now = os.uname(), time.time()
    return HostInfo(
        cpus=os.cpu_count() or 1,
        memory_mib=memory_mib(),
        architecture=system.machine,
        system=f"{system.sysname} {system.release} {system.version}",
        booted_at=now - uptime_s(),
        started_at=now,
    )


def vitals() -> Vitals:
    return Vitals(
        os.getloadavg()[0], os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    )
