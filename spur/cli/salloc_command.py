"""salloc in its user's process: it runs the command, and keeps a front informed.

A front releases the job when this process stops talking, so a killed salloc holds nothing.
The command stays in salloc's process group, and the shell's job control treats the two as one.
"""

import contextlib
import math
import os
import pwd
import select
import shutil
import signal
import socket
import subprocess
import termios
import time
from typing import Any

from spur.cli.thin import Command, catch_signals, write_all
from spur.conf.environment import unpack
from spur.conf.text import printable
from spur.frames import FromFront, ToFront

_REDIAL_S = 0.1
_FRONT_PATIENCE_S = 10
_BELL_AFTER_S = 10
_CAUGHT = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD),
)
_ENDINGS_BY_USER = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGQUIT)
"""salloc(1) counts a command that dies of these as a success."""


class Holder:
    def __init__(self, command: Command) -> None:
        self._command = command
        self._began_at = time.monotonic()
        self._child: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        self._signal_at_end = 0
        self._terminal_modes: list[Any] | None = None
        """Kept if salloc has started in its terminal's foreground."""
        self._is_asked = self._has_given_up = False
        self._front_code: int | None = None
        self._leave_at = math.inf

    def run(self) -> int:
        signals = catch_signals(_CAUGHT)
        self._obey_all(self._command.take_unread())
        while self._front_code is None or self._awaits_child():
            front = self._command.front
            if not front and self._front_code is None and not self._redial():
                _say(b"error: no Spur daemon runs on this host, so release the job with scancel")
                break
            watched = [signals, front.fileno()] if front else [signals]
            timeout_s = None if front or self._front_code is not None else _REDIAL_S
            for descriptor in select.select(watched, [], [], timeout_s)[0]:
                if descriptor != signals:
                    self._obey_all(self._command.receive())
                    continue
                for number in os.read(signals, 64):
                    self._on_signal(number)
        return self._exit_code()

    def _awaits_child(self) -> bool:
        return self._child is not None and self._status is None and not self._has_given_up

    def _exit_code(self) -> int:
        if self._status is None:
            return 1 if self._front_code is None else self._front_code
        if os.WIFSIGNALED(self._status):
            return int(os.WTERMSIG(self._status) not in _ENDINGS_BY_USER)
        return os.WEXITSTATUS(self._status)

    def _redial(self) -> bool:
        """Whether there is still hope."""
        self._is_asked = False
        if self._command.connect() or (self._status is None and not self._has_given_up):
            self._leave_at = math.inf
        else:
            self._leave_at = min(self._leave_at, time.monotonic() + _FRONT_PATIENCE_S)
        return time.monotonic() < self._leave_at

    def _obey_all(self, messages: list[tuple[int, list[bytes]]]) -> None:
        for kind, fields in messages:
            with contextlib.suppress(OSError):  # The terminal may have hung up.
                self._obey(kind, fields)

    def _obey(self, kind: int, fields: list[bytes]) -> None:
        if kind == FromFront.CHECKPOINT:
            self._command.take_checkpoint(*fields)
        elif kind == FromFront.STAND_BY and self._has_given_up:
            self._give_up()
        elif kind == FromFront.READ:
            self._command.answer_read(*fields)
        elif kind == FromFront.START and not self._has_given_up:
            self._is_asked = True
            if not self._child and self._status is None:
                self._status = self._start(*fields) if fields else 1 << 8
            self._report()
        elif kind == FromFront.EXIT:
            self._front_code = int(fields[2])
            if self._child and self._awaits_child() and self._signal_at_end:
                os.kill(self._child.pid, self._signal_at_end)
            self._command.show(fields[0], fields[1])

    def _start(
        self, variables: bytes, folder: bytes, kill_with: bytes, bell: bytes, *given: bytes
    ) -> int | None:
        """A wait status if it cannot start."""
        environment = unpack(variables)
        argv = given or (environment.get(b"SHELL") or _login_shell(),)
        if _holds_terminal(os.getpgrp()):
            self._terminal_modes = termios.tcgetattr(0)
        if kill_with:
            usual = signal.SIGHUP if self._terminal_modes else signal.SIGTERM
            self._signal_at_end = int(kill_with) or usual
        has_waited = time.monotonic() - self._began_at > _BELL_AFTER_S
        if os.isatty(1) and (bell == b"always" or (has_waited and not bell)):
            write_all(1, b"\a")
        path = os.pathsep.join((*os.get_exec_path(), os.fsdecode(folder or b".")))
        try:
            self._child = subprocess.Popen(
                argv,
                executable=None
                if b"/" in argv[0]
                else shutil.which(os.fsdecode(argv[0]), path=path),
                env=environment,
                cwd=folder or None,
                close_fds=False,
            )
        except OSError as error:
            what = "enter" if folder and error.filename == folder else "exec command"
            name = printable(os.fsdecode(error.filename or argv[0]))
            _say(os.fsencode(f'error: Unable to {what} "{name}": {error.strerror}'))
            return 1 << 8
        return None

    def _report(self) -> None:
        if self._is_asked and self._status is not None:
            self._is_asked = False
            self._command.send(ToFront.ANSWER, b"%d" % self._status)

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGCHLD:
            self._reap()
        elif not self._child or not self._awaits_child():
            if self._has_given_up or self._status is not None:
                self._leave_at = 0
            if self._status is None:
                self._give_up()
        elif number in (signal.SIGTERM, signal.SIGHUP):
            os.kill(self._child.pid, number)
            if number == signal.SIGHUP:
                self._give_up()

    def _give_up(self) -> None:
        self._has_given_up = True
        if self._command.front:
            with contextlib.suppress(OSError):
                self._command.front.shutdown(socket.SHUT_WR)

    def _reap(self) -> None:
        if not self._child or self._status is not None:
            return
        pid, status = os.waitpid(self._child.pid, os.WNOHANG | os.WUNTRACED)
        if pid and not os.WIFSTOPPED(status):
            self._status = self._child.returncode = status
            if self._terminal_modes and _holds_terminal(pid):  # A shell that was killed.
                _give_terminal_to(os.getpgrp())
            if self._terminal_modes and _holds_terminal(os.getpgrp()):
                termios.tcsetattr(0, termios.TCSADRAIN, self._terminal_modes)
            self._report()
        elif pid and _holds_terminal(pid):
            # A shell has a process group of its own, and has suspended itself. salloc follows it.
            _give_terminal_to(os.getpgrp())
            os.kill(os.getpid(), signal.SIGTSTP)
            if _holds_terminal(os.getpgrp()):
                _give_terminal_to(pid)
            os.killpg(pid, signal.SIGCONT)


def _holds_terminal(group: int) -> bool:
    try:
        return os.tcgetpgrp(0) == group
    except OSError:
        return False


def _give_terminal_to(group: int) -> None:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    with contextlib.suppress(OSError):
        os.tcsetpgrp(0, group)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _login_shell() -> bytes:
    with contextlib.suppress(KeyError):
        return os.fsencode(pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh")
    return b"/bin/sh"


def _say(message: bytes) -> None:
    with contextlib.suppress(OSError):
        write_all(2, b"salloc: " + message + b"\n")
