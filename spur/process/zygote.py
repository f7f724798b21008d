"""A small warm process that forks on request, since forking a daemon is slow and unsafe.

A request is two descriptors: a memory file with the child's task, and a leash. The zygote keeps
the leash open until it has reaped the child and cleared up after it. So when the other end sees it
close, nothing of the child is left.
"""

import abc
import contextlib
import gc
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence

from spur.process import family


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

    def fork(self, task: int, leash: int) -> None:
        """Raises BlockingIOError while the zygote is behind."""
        socket.send_fds(self.start(), [b"f"], [task, leash])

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
        self._poll = select.poll()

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

    def serve(self) -> None:
        control, exits = socket.socket(fileno=os.dup(0)), family.watch_children()
        os.dup2(1, 0)
        self._poll.register(control, select.POLLIN)
        self._poll.register(exits, select.POLLIN)
        gc.freeze()
        is_open = True
        while is_open or self.leashes:
            # Requests come last, so that no descriptor is reused while its event is unread.
            ready = {descriptor for descriptor, _ in self._poll.poll()}
            for leash in ready & self._children.keys():
                self._poll.unregister(leash)
                pid = self._children.pop(leash)
                family.send_signal([pid, -pid], signal.SIGKILL)
            if exits in ready:
                os.read(exits, 4096)
                self._reap()
            if control.fileno() in ready:
                message, descriptors, _, _ = socket.recv_fds(control, 1, 2)
                if not (is_open := bool(message)):
                    self._poll.unregister(control)
                self._fork(descriptors)

    def _fork(self, descriptors: Sequence[int]) -> None:
        """If this fails, the daemon sees the leash close."""
        with contextlib.ExitStack() as to_close, contextlib.suppress(OSError, ValueError):
            for descriptor in descriptors:
                to_close.callback(os.close, descriptor)
            task, leash = descriptors
            kept = os.dup(leash)
            try:
                pid = os.fork()
            except OSError:
                os.close(kept)
                raise
            if not pid:
                self._become_child(task, leash)
            self.leashes[pid] = kept
            if self.kills_when_let_go:
                self._children[kept] = pid
                self._poll.register(kept, select.POLLRDHUP)

    def _become_child(self, task: int, leash: int) -> None:
        exit_code = 1
        try:
            os.setsid() if self.gives_sessions else os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            close_all_but([task, leash])
            os.set_inheritable(task, False)
            os.set_inheritable(leash, False)
            self.run_child(task, leash)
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
                        self._poll.unregister(leash)
                    os.close(leash)
                os.waitpid(pid, 0)
