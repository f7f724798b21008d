"""Which of the kernel's CPUs each of a step's tasks on a node is bound to."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import cycle, groupby, islice
from pathlib import Path

from spur.api import CannotContain, Claim, ContainedStep, expand_numbers, members

LISTED = ("map_cpu", "mask_cpu", "map_ldom", "mask_ldom")

_Cpus = frozenset[int]
_MOST_CPUS = 1 << 16


def mask_text(cpus: Iterable[int]) -> str:
    return f"0x{sum(1 << cpu for cpu in cpus):X}"


@cache
def numa_nodes() -> Mapping[int, _Cpus]:
    return {
        int(folder.name.removeprefix("node")): frozenset(expand_numbers(cpus) if cpus else ())
        for folder in Path("/sys/devices/system/node").glob("node[0-9]*")
        for cpus in [(folder / "cpulist").read_text().strip()]
    }


class Masks:
    """Works on slurm.conf's CPUs, which it turns into the kernel's at the end."""

    def __init__(self, step: ContainedStep, claim: Claim) -> None:
        self._step, self._claim, self._tasks = step, claim, len(step.ranks)
        self._cpus = list(members(int.from_bytes(claim.step_cpus, "little")))
        self._socket_size = claim.cores_per_socket * claim.cpus_per_core
        self._sizes = {"threads": 1, "cores": claim.cpus_per_core, "sockets": self._socket_size}
        self.allowed = self._in_kernel(self._cpus)

    def automatic(self) -> str | None:
        """The unit of which the step has just as many as its tasks ask for."""
        wanted = self._tasks * self._claim.cpus_per_task
        return next((k for k, size in self._sizes.items() if self._count(size) == wanted), None)

    def of_kind(self, kind: str | None, items: str) -> list[_Cpus]:
        """Raises CannotContain."""
        if kind is None:
            return [self.allowed] * self._tasks
        if kind in LISTED:
            return self._for_each_task(self._listed(kind, item) for item in items.split(","))
        if kind == "rank":
            return self._for_each_task(self._in_kernel([cpu]) for cpu in self._cpus)
        if kind == "rank_ldom":
            domains = (cpus & self.allowed for _, cpus in sorted(self._domains().items()))
            return self._for_each_task(filter(None, domains))
        if kind == "ldoms":
            return [self._in_domains_of(self._in_kernel(share)) for share in self._deal(1)]
        if kind not in self._sizes:
            raise CannotContain(f"--cpu-bind={kind[:40]} is not a known binding")
        size, core = self._sizes[kind], self._claim.cpus_per_core
        has_cores_enough = self._count(core) >= self._tasks * self._claim.cpus_per_task
        shares = self._deal(core if kind != "threads" and has_cores_enough else 1)
        return [self._in_kernel(self._sharing(size, share)) for share in shares]

    def _listed(self, kind: str, item: str) -> _Cpus:
        try:
            if kind.startswith("mask"):
                numbers = list(members(int(item, 16) & (1 << _MOST_CPUS) - 1))
            else:
                numbers = [int(item, 16 if item.lower().startswith("0x") else 10)]
        except ValueError:
            raise CannotContain(f"--cpu-bind={kind}: {item[:40]!r} is not a number") from None
        if kind.endswith("ldom"):
            domains = self._domains()
            cpus = self.allowed & {cpu for number in numbers for cpu in domains.get(number, ())}
        else:
            cpus = frozenset(numbers)
        if not cpus or not cpus <= self.allowed:
            raise CannotContain(
                "CPU binding outside of job step allocation, allocated CPUs are: "
                + mask_text(self.allowed)
            )
        return cpus

    def _deal(self, size: int) -> list[list[int]]:
        """Units of `size` CPUs, each as its first. With too few, they are dealt out again."""
        units = [next(cpus) for _, cpus in groupby(self._cpus, lambda cpu: cpu // size)]
        order = self._claim.over_sockets.lower()
        sockets: deque[deque[int]] = deque()
        shares: list[list[int]] = [[] for _ in range(self._tasks)]
        for share in shares:
            for left in reversed(range(self._claim.cpus_per_task)):
                if not sockets:
                    by_socket = groupby(units, lambda cpu: cpu // self._socket_size)
                    sockets.extend(deque(cpus) for _, cpus in by_socket)
                share.append(sockets[0].popleft())
                if not sockets[0]:
                    sockets.popleft()
                elif order == "fcyclic" or (order != "block" and not left):
                    sockets.rotate(-1)
        return shares

    def _sharing(self, size: int, share: Sequence[int]) -> list[int]:
        units = {cpu // size for cpu in share}
        return [cpu for cpu in self._cpus if cpu // size in units]

    def _domains(self) -> Mapping[int, _Cpus]:
        """Sockets stand in for them where the kernel knows nothing of NUMA."""
        by_socket = groupby(self._cpus, lambda cpu: cpu // self._socket_size)
        return numa_nodes() or {socket: self._in_kernel(cpus) for socket, cpus in by_socket}

    def _in_domains_of(self, cpus: _Cpus) -> _Cpus:
        touched = (domain for domain in self._domains().values() if domain & cpus)
        return cpus.union(*touched) & self.allowed

    def _count(self, size: int) -> int:
        return len({cpu // size for cpu in self._cpus})

    def _for_each_task(self, masks: Iterable[_Cpus]) -> list[_Cpus]:
        return list(islice(cycle(masks), self._tasks))

    def _in_kernel(self, cpus: Iterable[int]) -> _Cpus:
        return frozenset(each for cpu in cpus for each in self._step.cpu_map[cpu])
