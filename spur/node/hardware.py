"""What this machine has."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import groupby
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
    cores = set(_places(cpus).values())
    if sockets := len({socket for socket, _ in cores}):
        found = Layout(sockets, len(cores) // sockets, len(cpus) // len(cores))
        if found.cpus == len(cpus):
            return found
    return Layout(1, len(cpus), 1)


def core_numbers() -> dict[int, int]:
    """For each of the kernel's CPUs, its core as gres.conf counts them: socket after socket."""
    places = _places(range(os.cpu_count() or 1))
    numbers = {place: number for number, place in enumerate(sorted(set(places.values())))}
    return {cpu: numbers[place] for cpu, place in places.items()}


@cache
def usable_cores() -> dict[int, list[tuple[int, ...]]]:
    """For each socket, the CPUs of each of its cores, as far as this process may use them."""
    cpus = sorted(os.sched_getaffinity(0))
    places, threads = _places(cpus), defaultdict(list)
    for cpu in cpus:
        threads[places.get(cpu, (0, cpu))].append(cpu)
    by_socket = groupby(sorted(threads), lambda place: place[0])
    return {socket: [tuple(threads[core]) for core in cores] for socket, cores in by_socket}


@cache
def cpu_map(shape: Layout) -> tuple[tuple[int, ...], ...]:
    """The kernel's CPUs behind each of those that slurm.conf gives the node."""
    sockets, size = list(usable_cores().values()), shape.threads_per_core
    if shape.sockets <= len(sockets) and shape.cores_per_socket <= min(map(len, sockets)):
        sockets = [cores[: shape.cores_per_socket] for cores in sockets]
    cores = [core for socket in sockets for core in socket][: shape.cpus // size]
    if len(cores) * size == shape.cpus and size <= min(map(len, cores)):
        return tuple(core[thread::size] for core in cores for thread in range(size))
    # The shapes differ, so CPUs are taken in turn, and again if there are too few.
    threads = [cpu for socket in usable_cores().values() for core in socket for cpu in core]
    return tuple((threads[cpu % len(threads)],) for cpu in range(shape.cpus))


def _places(cpus: Iterable[int]) -> dict[int, tuple[int, int]]:
    """The socket and core of each of these CPUs that the kernel describes."""
    folders = {cpu: Path(f"/sys/devices/system/cpu/cpu{cpu}/topology") for cpu in cpus}
    return {
        cpu: (
            int((folder / "physical_package_id").read_text()),
            int((folder / "core_id").read_text()),
        )
        for cpu, folder in folders.items()
        if folder.exists()
    }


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
