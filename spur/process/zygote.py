"""A small warm process that forks on request, since forking a daemon is slow and unsafe.

A request is two descriptors: a memory file with the child's task, and a leash. The zygote keeps
the leash open until it has reaped the child and cleared up after it. So when the other end sees it
close, nothing of the child is left.
"""

import abc
import contextlib
import gc
import math
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial

from spur.process import family

_LABEL_BYTES = 64


def memory_file(content: bytes) -> int:
    descriptor = os.memfd_create("spur")
    rewrite(descriptor, content)
    return descriptor


def rewrite(descriptor: int, content: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.seek(0)
        file.write(content)
        file.truncate()


def read_whole(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def close_all_but(kept: Sequence[int]) -> None:
    """The standard three stay too."""
    first = 3
    for descriptor in (*sorted(kept), os.sysconf("SC_OPEN_MAX")):
        os.closerange(first, descriptor)
        first = descriptor + 1


class ZygoteHandle:
    """The daemon's end. It starts `python -m module`, and does so again if that has died."""

    def __init__(self, module: str, setup: bytes = b"") -> None:
        self._module, self._setup = module, setup
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None

    def start(self) -> socket.socket:
        """The socket that takes requests. It never blocks."""
        if self._control and self._process and self._process.poll() is None:
            return self._control
        self.close()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        with theirs, open(memory_file(self._setup), "rb") as setup:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", self._module, str(setup.fileno())],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[setup.fileno()],
                start_new_session=True,
            )
        return self._control

    def fork(self, task: int, leash: int, label: bytes = b"f") -> None:
        """Raises BlockingIOError while the zygote is behind."""
        socket.send_fds(self.start(), [label], [task, leash])

    def close(self, patience_s: float = 0) -> None:
        """The zygote exits once its children have."""
        if self._control and self._process:
            self._control.close()
            self._control = None
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(patience_s)


class Zygote(abc.ABC):
    """The forking end. Subclasses say what a child does, and what follows its exit."""

    kills_when_let_go = False
    """Whether a child's process group is killed when the daemon closes its end of the leash."""
    gives_sessions = True
    """If not, children get only a process group, and with Linux's autogroups one share of CPU."""

    def __init__(self) -> None:
        self.leashes: dict[int, int] = {}
        """By the child's pid."""
        self._children: dict[int, int] = {}
        self.poll = select.poll()

    @staticmethod
    def read_setup() -> bytes:
        with open(int(sys.argv[1]), "rb") as setup:
            return read_whole(setup.fileno())

    @abc.abstractmethod
    def run_child(self, task: int, leash: int) -> None:
        """Runs in the child, which leads a process group and holds only these two descriptors."""

    @abc.abstractmethod
    def clear_up(self, pid: int, exit_code: int) -> None:
        """The child has exited and is not reaped yet, so its pid still names its group."""

    def take_request(self, label: bytes, task: int, leash: int) -> None:
        """Raises OSError. The caller closes both descriptors."""
        self.fork(partial(self.run_child, task, leash), leash, task)

    def attend(self, ready: set[int], is_open: bool) -> float:
        """For a subclass's own descriptors in `poll`. Returns the seconds until it is next due."""
        return math.inf

    def child_gone(self, pid: int) -> None:  # noqa: B027
        """Called after `clear_up`."""

    def serve(self) -> None:
        control, exits = socket.socket(fileno=os.dup(0)), family.watch_children()
        os.dup2(1, 0)
        self.poll.register(control, select.POLLIN)
        self.poll.register(exits, select.POLLIN)
        gc.freeze()
        is_open, timeout_s = True, math.inf
        while is_open or self.leashes:
            # Requests come last, so that no descriptor is reused while its event is unread.
            ready = set(dict(self.poll.poll(None if timeout_s == math.inf else 1000 * timeout_s)))
            for leash in ready & self._children.keys():
                self.poll.unregister(leash)
                pid = self._children.pop(leash)
                family.send_signal([pid, -pid], signal.SIGKILL)
            if exits in ready:
                os.read(exits, 4096)
                self._reap()
            timeout_s = self.attend(ready, is_open)
            if control.fileno() in ready and not (is_open := self._read_request(control)):
                self.poll.unregister(control)
                timeout_s = 0

    def fork(self, work: Callable[[], None], leash: int, *more: int) -> int:
        """The pid of a child that holds only these descriptors. Raises OSError."""
        kept = os.dup(leash)
        try:
            pid = os.fork()
        except OSError:
            os.close(kept)
            raise
        if not pid:
            self._become_child(work, (leash, *more))
        self.leashes[pid] = kept
        if self.kills_when_let_go:
            self._children[kept] = pid
            self.poll.register(kept, select.POLLRDHUP)
        return pid

    def _read_request(self, control: socket.socket) -> bool:
        """Whether the daemon is still there. If a request fails, it sees the leash close."""
        label, descriptors, _, _ = socket.recv_fds(control, _LABEL_BYTES, 2)
        if len(descriptors) == 2:
            with contextlib.suppress(OSError):
                self.take_request(label, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        return bool(label)

    def _become_child(self, work: Callable[[], None], descriptors: Sequence[int]) -> None:
        exit_code = 1
        try:
            os.setsid() if self.gives_sessions else os.setpgid(0, 0)
            family.stop_watching_children()
            close_all_but(descriptors)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            work()
            exit_code = 0
        finally:
            os._exit(exit_code)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if (pid := child.si_pid) in self.leashes:
                    was_killed = child.si_code != os.CLD_EXITED
                    self.clear_up(pid, -child.si_status if was_killed else child.si_status)
                    leash = self.leashes.pop(pid)
                    if self._children.pop(leash, None):
                        self.poll.unregister(leash)
                    os.close(leash)
                    self.child_gone(pid)
                os.waitpid(pid, 0)
