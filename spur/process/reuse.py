"""A zygote whose children stay for another task, as a new process spends long on page faults.

A child serves only requests with the label of its first. The promise of the leash holds as ever:
it closes when the child has said that it is done, or has died and been cleared up after.
"""

import abc
import contextlib
import gc
import math
import os
import select
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from spur.process.zygote import Zygote, close_all_but

LINGER_S = 10

_DONE, _LEAVING = b"d", b"l"


@dataclass
class _Child:
    label: bytes
    line: socket.socket
    leash: int | None = None
    """That of its task, if it has one."""
    idle_since: float = 0


class ReusingZygote(Zygote):
    """Subclasses give `run_task`, in place of `run_child`."""

    def __init__(self) -> None:
        super().__init__()
        self._by_pid: dict[int, _Child] = {}
        self._by_line: dict[int, int] = {}
        self._idle: dict[int, _Child] = {}
        """By pid, the longest idle first."""
        self._last_work: Callable[[], None] | None = None

    @abc.abstractmethod
    def run_task(self, task: int, leash: int) -> Callable[[], None] | None:
        """It must leave no process. Its descriptors are then closed, unless it returns more work.

        That is done after the leash has closed, and the child then exits.
        """

    def run_child(self, task: int, leash: int) -> None:
        for descriptor in (task, leash):
            os.set_inheritable(descriptor, False)
        self._last_work = self.run_task(task, leash)

    def take_request(self, label: bytes, task: int, leash: int) -> None:
        pid = next((p for p in reversed(self._idle) if self._idle[p].label == label), None)
        child = self._idle.pop(pid) if pid else self._new_child(label)
        child.leash = os.dup(leash)
        try:
            socket.send_fds(child.line, [b"t"], [task, leash])
        except OSError:
            self._release(child)
            self._dismiss(self._by_line[child.line.fileno()])
            raise

    def attend(self, ready: set[int], is_open: bool) -> float:
        now = time.monotonic()
        for line in ready & self._by_line.keys():
            child = self._by_pid[pid := self._by_line[line]]
            self._release(child)
            if child.line.recv(1) == _DONE:
                child.idle_since, self._idle[pid] = now, child
            else:
                self._dismiss(pid)
        for pid, child in list(self._idle.items()):
            if is_open and (left_s := child.idle_since + LINGER_S - now) > 0:
                return left_s
            self._dismiss(pid)
        return math.inf

    def child_gone(self, pid: int) -> None:
        if child := self._by_pid.get(pid):
            self._release(child)
            self._dismiss(pid)

    def _new_child(self, label: bytes) -> _Child:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            pid = self.fork(partial(self._serve_tasks, theirs), theirs.fileno())
        self._by_pid[pid], self._by_line[ours.fileno()] = _Child(label, ours), pid
        self.poll.register(ours, select.POLLIN)
        return self._by_pid[pid]

    def _serve_tasks(self, line: socket.socket) -> None:
        gc.freeze()
        descriptors: Sequence[int]
        while descriptors := socket.recv_fds(line, 1, 2)[1]:
            self.run_child(*descriptors)
            if self._last_work:
                for descriptor in descriptors:
                    os.close(descriptor)
                with contextlib.suppress(BrokenPipeError):
                    line.send(_LEAVING)
                self._last_work()
                return
            gc.collect()  # First, or an object could later close a number that has been reused.
            close_all_but([line.fileno()])
            with contextlib.suppress(BrokenPipeError):
                line.send(_DONE)

    def _release(self, child: _Child) -> None:
        if child.leash is not None:
            os.close(child.leash)
            child.leash = None

    def _dismiss(self, pid: int) -> None:
        """It exits when it finds its line closed."""
        child = self._by_pid.pop(pid)
        self._idle.pop(pid, None)
        del self._by_line[child.line.fileno()]
        self.poll.unregister(child.line)
        child.line.close()
