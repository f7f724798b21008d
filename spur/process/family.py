"""Keeping track of a process's descendants, however they try to leave."""

import contextlib
import ctypes
import os
import signal
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Set

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_CHUNK_BYTES = 4096
_prctl = ctypes.CDLL(None, use_errno=True).prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def adopt_orphans() -> None:
    """Descendants whose parent dies become children of this process, not of init."""
    _set(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _set(_PR_SET_PDEATHSIG, signal.SIGKILL)


def watch_children() -> int:
    """A descriptor that turns readable when a child exits."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return readable


def stop_watching_children() -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def has_children() -> bool:
    """Far cheaper than a listing."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants(spare: Collection[int] = ()) -> dict[int, int]:
    """Their process groups by pid, parents first. The families of `spare` are left out."""
    return {pid: int(fields[2]) for pid, fields in statuses(spare).items()}


def statuses(spare: Collection[int] = ()) -> dict[int, list[bytes]]:
    """The same, with the fields that follow the name in each one's /proc/PID/stat."""
    children, stats = defaultdict(list), {}
    for pid, stat in _read_of_each("stat"):
        if stat:
            stats[pid] = stat.rpartition(b")")[2]
            children[int(stats[pid].split(None, 2)[1])].append(pid)
    found = [pid for pid in children.pop(os.getpid(), ()) if pid not in spare]
    for pid in found:
        found += children.pop(pid, ())
    return {pid: stats[pid].split() for pid in found}


def kill(family: Mapping[int, int]) -> None:
    """By group too, which catches a process that forks and exits faster than it can be listed."""
    groups = set(family.values()) - {os.getpgrp()}
    send_signal([*(-group for group in groups if group > 1), *family], signal.SIGKILL)


def marked_with(variables: Set[bytes]) -> list[int]:
    """The processes that started with all these `name=value` in their environment."""
    return [pid for pid, text in _read_of_each("environ") if variables <= set(text.split(b"\0"))]


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def read(pid: int | str, name: str) -> bytes:
    """A file of its folder in /proc. Empty if it has gone, or may not be looked at."""
    text = b""
    with contextlib.suppress(OSError):
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:  # A file object would make twice the system calls.
            while len(chunk := os.read(descriptor, _CHUNK_BYTES)) == _CHUNK_BYTES:
                text += chunk
            text += chunk
        finally:
            os.close(descriptor)
    return text


def _read_of_each(name: str) -> Iterator[tuple[int, bytes]]:
    return ((int(pid), read(pid, name)) for pid in os.listdir("/proc") if pid.isdecimal())


def _set(option: int, value: int) -> None:
    if _prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
