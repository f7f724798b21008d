"""Keeping track of a process's descendants, however they try to leave."""

import contextlib
import ctypes
import os
import signal
from collections import defaultdict
from collections.abc import Collection, Iterable

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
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


def descendants(spare: Collection[int] = ()) -> list[int]:
    """Parents come before their children. The families of `spare` are left out."""
    children = defaultdict(list)
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", 0) as stat:
            children[int(stat.read(1024).rpartition(b")")[2].split()[1])].append(int(name))
    found = [pid for pid in children.pop(os.getpid(), ()) if pid not in spare]
    for pid in found:
        found += children.pop(pid, ())
    return found


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _set(option: int, value: int) -> None:
    if _prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
