"""Turns what a hook prints, and what it and its children write to standard error, into lines."""

import _thread
import contextlib
import io
import os
import select
import signal
import threading
from collections.abc import Callable

MAX_LINE_LENGTH = 4096
MAX_ERROR_LINES = 100
ERROR_PREFIX = "stderr: "

_PIPE_BYTES = 1 << 16


class LineWriter(io.TextIOBase):
    _unfinished = ""

    def __init__(self, take_line: Callable[[str], None]) -> None:
        self._take_line = take_line

    def write(self, text: str) -> int:
        *lines, rest = (self._unfinished + text).split("\n")
        self._unfinished = rest[:MAX_LINE_LENGTH]
        for line in lines:
            self._take_line(line)
        return len(text)

    def end_line(self) -> None:
        if self._unfinished:
            self.write("\n")

    def fileno(self) -> int:
        """For programs that are started with it."""
        return 2


class StandardError:
    """Makes descriptor 2 a pipe. A thread empties it, so that no writer is held up."""

    def __init__(self, take_line: Callable[[str], None], lock: threading.RLock) -> None:
        """`lock` is the one that `take_line` needs."""
        self._take_line, self._lock = take_line, lock
        self._lines, self._lines_left = LineWriter(self._count), -1
        self._pipe, writable = os.pipe()
        os.set_blocking(self._pipe, False)
        os.dup2(writable, 2)
        os.close(writable)
        self._has_text = self._new_poll()
        # Signals are meant for the hook. The thread inherits this mask, and so never takes one.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))
        _thread.start_new_thread(self._watch, ())  # A Thread would wait until it has started.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def begin_call(self) -> None:
        self._lines_left = MAX_ERROR_LINES

    def catch_up(self) -> None:
        with self._lock:
            if self._has_text.poll(0):
                self._read()

    def end_call(self) -> None:
        """What comes until the next call is dropped, as that may be about another user's job."""
        with self._lock:
            self.catch_up()
            self._lines.end_line()
            self._lines_left = -1

    def _watch(self) -> None:
        has_text = self._new_poll()
        while has_text.poll()[0][1] & select.POLLIN:
            with self._lock:
                self._read()

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._pipe, _PIPE_BYTES)
            if self._lines_left >= 0:
                self._lines.write(data.decode(errors="replace"))

    def _count(self, line: str) -> None:
        self._lines_left -= 1
        if self._lines_left >= 0:
            self._take_line(ERROR_PREFIX + line)
        elif self._lines_left == -1:
            self._take_line(f"standard error after {MAX_ERROR_LINES} lines is dropped")

    def _new_poll(self) -> "select.poll":
        (poll := select.poll()).register(self._pipe, select.POLLIN)
        return poll
