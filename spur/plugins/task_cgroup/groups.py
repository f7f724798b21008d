"""One step's cgroups, inside its job's. Only tasks join, so no limit hits a supervisor."""

import os
from collections.abc import Collection, Iterator

from spur.api import Claim, ContainedStep, Container, compress_numbers
from spur.plugins.task_cgroup import device_filter, kernel
from spur.plugins.task_cgroup.layout import (
    TRACKING,
    Layout,
    job_lock,
    remove_if_empty,
    step_group,
    v2_controllers,
)


class StepGroups(Container):
    def __init__(self, layout: Layout, step: ContainedStep) -> None:
        """Raises OSError, and then leaves nothing behind."""
        self._layout, self._step = layout, step
        group = step_group(step)
        self._folders = {name: f"{base}/{group}" for name, base in layout.bases.items()}
        self._distinct = list(dict.fromkeys(self._folders.values()))
        try:
            with job_lock(step.node):
                for folder in self._distinct:
                    self._make(folder)
            if claim := step.claim:
                self._constrain(claim)
        except OSError:
            self.release()
            raise

    def enter(self, rank: int) -> None:
        # In v1, moving only the one thread spares a lock that stalls every fork on the machine.
        for folder in self._distinct:
            kernel.write(folder, "cgroup.procs" if self._layout.is_v2 else "tasks", 0)

    def processes(self) -> Collection[int]:
        return kernel.processes(self._folders[TRACKING]) if TRACKING in self._folders else ()

    def memory_kills(self) -> int:
        if "memory" not in self._folders:
            return 0
        name = "memory.events" if self._layout.is_v2 else "memory.oom_control"
        counts = dict(map(str.split, kernel.read(self._folders["memory"], name).splitlines()))
        return int(counts.get("oom_kill", 0))

    def release(self) -> None:
        for folder in self._distinct:
            kernel.destroy(folder)
            remove_if_empty(self._step.node, os.path.dirname(folder))

    def _make(self, folder: str) -> None:
        """Not by makedirs, which would bring back a base that has been removed."""
        if not os.path.isdir(job := os.path.dirname(folder)):
            os.mkdir(job, 0o755)
        if self._layout.is_v2:
            for controller in v2_controllers(self._folders):
                kernel.write(job, "cgroup.subtree_control", f"+{controller}")
        elif folder == self._folders.get("memory"):
            kernel.write(job, "memory.use_hierarchy", 1)
        os.mkdir(folder, 0o755)

    def _constrain(self, claim: Claim) -> None:
        if folder := self._folders.get("cpuset"):
            job_cpus = self._step.kernel_cpus(claim.job_cpus)
            step_cpus = self._step.kernel_cpus(claim.step_cpus) & job_cpus
            self._limit_cpus(os.path.dirname(folder), job_cpus)
            self._limit_cpus(folder, step_cpus or job_cpus)
        if folder := self._folders.get("memory"):
            sizes = {os.path.dirname(folder): claim.job_memory_mib, folder: claim.step_memory_mib}
            for each, allocated_mib in sizes.items():
                for name, value in self._memory_files(allocated_mib):
                    kernel.write(each, name, value)
        if folder := self._folders.get("devices"):
            held = device_filter.device_numbers(claim.step_files)
            denied = sorted(device_filter.device_numbers(claim.device_files) - held)
            if not self._layout.is_v2:
                for kind, major, minor in denied:
                    kernel.write(folder, "devices.deny", f"{kind} {major}:{minor} rwm")
            elif denied:
                device_filter.deny(folder, denied)

    def _limit_cpus(self, folder: str, cpus: set[int]) -> None:
        kernel.write(folder, "cpuset.cpus", compress_numbers(sorted(cpus)))
        if not self._layout.is_v2:  # There a new group has no memory nodes, and admits nobody.
            kernel.write(folder, "cpuset.mems", kernel.read(os.path.dirname(folder), "cpuset.mems"))

    def _memory_files(self, allocated_mib: int) -> Iterator[tuple[str, int]]:
        settings = self._layout.settings
        soft, hard, with_swap = settings.memory_limits(allocated_mib, self._step.node.memory_mib)
        if self._layout.is_v2:
            yield "memory.max", hard
            if soft < hard:  # Under pressure, what is used beyond this is reclaimed first.
                yield "memory.low", soft
            if with_swap is not None:
                yield "memory.swap.max", with_swap - hard
            return
        yield "memory.limit_in_bytes", hard
        yield "memory.soft_limit_in_bytes", soft
        if with_swap is not None:
            yield "memory.memsw.limit_in_bytes", with_swap
            if settings.swappiness is not None:
                yield "memory.swappiness", settings.swappiness
