"""What a step's tasks use, with all that they start.

CPU time and I/O are exact: the kernel adds a process's to its parent's when that reaps it. Memory
is the higher of two figures: samples of each task's whole family, and the kernel's own peak for the
largest process in it.
"""

import os
import resource
import time
from collections import Counter
from collections.abc import Sequence

from spur.host.node_messages import Consumption
from spur.process import family

_FIRST_SAMPLE_S = 0.25
_LONGEST_GAP_S = 30
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_INHERITED_SLACK_KIB = 1024
# Places in /proc/PID/stat, counted from the state.
_PARENT, _SESSION, _FLAGS, _TICKS, _RESIDENT = 1, 3, 6, slice(11, 15), 21
_HAS_NOT_EXECUTED = 0x40


class Meter:
    def __init__(self, node: str, ranks: Sequence[int]) -> None:
        self._node, self._first_rank = node, ranks[0]
        self._ranks: dict[int, int] = {}
        """By the pid of each task, dead or alive, which also names its session."""
        self._peaks = dict.fromkeys(ranks, 0)
        self._user_s = self._system_s = 0.0
        self._io_before = _reaped_io()
        self._gap_s = _FIRST_SAMPLE_S
        self.sample_at = time.monotonic() + self._gap_s

    def task_started(self, pid: int, rank: int) -> None:
        self._ranks[pid] = rank

    def reaped(self, pid: int, usage: resource.struct_rusage) -> None:
        self._user_s += usage.ru_utime
        self._system_s += usage.ru_stime
        # A child's peak starts at the size of this process, so only a higher one says anything.
        inherited_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + _INHERITED_SLACK_KIB
        if usage.ru_maxrss > inherited_kib:
            self._saw(self._ranks.get(pid, self._first_rank), usage.ru_maxrss << 10)

    def sample(self) -> Consumption:
        """With the processes that are still running."""
        ranks, resident = dict(self._ranks), Counter[int]()
        user_ticks = system_ticks = read = written = 0
        for pid, stat in family.statuses().items():
            kin = (pid, int(stat[_PARENT]), int(stat[_SESSION]))
            rank = ranks[pid] = next((ranks[p] for p in kin if p in ranks), self._first_rank)
            user, system, childrens_user, childrens_system = map(int, stat[_TICKS])
            user_ticks += user + childrens_user
            system_ticks += system + childrens_system
            io = _io_of(pid)
            read, written = read + io[0], written + io[1]
            is_our_copy = int(stat[_PARENT]) == os.getpid() and pid in self._ranks
            if not (is_our_copy and int(stat[_FLAGS]) & _HAS_NOT_EXECUTED):
                resident[rank] += int(stat[_RESIDENT]) * _PAGE_BYTES
                self._saw(rank, _figure(family.read(pid, "status"), b"\nVmHWM:") << 10)
        for rank, size in resident.items():
            self._saw(rank, size)
        if (now := time.monotonic()) >= self.sample_at:
            self._gap_s = min(2 * self._gap_s, _LONGEST_GAP_S)
            self.sample_at = now + self._gap_s
        running = Consumption(
            user_cpu_s=user_ticks / _TICKS_PER_S,
            system_cpu_s=system_ticks / _TICKS_PER_S,
            read_bytes=read,
            written_bytes=written,
        )
        return self.total() + running

    def total(self) -> Consumption:
        """Whole once all processes are reaped."""
        rank, (read, written) = max(self._peaks, key=self._peaks.__getitem__), _reaped_io()
        return Consumption(
            len(self._peaks),
            self._user_s,
            self._system_s,
            self._peaks[rank],
            rank,
            self._node,
            sum(self._peaks.values()),
            max(0, read - self._io_before[0]),
            max(0, written - self._io_before[1]),
        )

    def _saw(self, rank: int, resident_bytes: int) -> None:
        self._peaks[rank] = max(self._peaks[rank], resident_bytes)


def _reaped_io() -> tuple[int, int]:
    """The process's counts include its reaped children's, and its one thread's do not."""
    whole, own = _io_of("self"), _io_of("thread-self")
    return whole[0] - own[0], whole[1] - own[1]


def _io_of(pid: int | str) -> tuple[int, int]:
    text = family.read(pid, "io")
    return _figure(text, b"rchar:"), _figure(text, b"wchar:")


def _figure(text: bytes, label: bytes) -> int:
    """Zero for a process that has gone, or may not be looked at."""
    rest = text.partition(label)[2]
    return int(rest.split(None, 1)[0]) if rest else 0
