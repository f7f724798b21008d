"""srun's own ends of a step's stdio: its standard streams, files, or the user's terminal."""

import posix

from spur.cli.thin import write_all
from spur.frames import ToSrun

TYPE_CHECKING = False  # Importing `typing` would take longer than a step.
if TYPE_CHECKING:
    from spur.cli.srun_terminal import Terminal

_CHUNK_BYTES = 64 << 10


class Streams:
    def __init__(self, settings: dict[bytes, bytes]) -> None:
        self._settings = settings
        self.source = 0 if b"input" in settings else None
        self.sinks = {ToSrun.OUTPUT: 1, ToSrun.ERRORS: 2}
        self.terminal: Terminal | None = None
        self._wanted_terminal = int(settings.get(b"pty", -1))
        if b"pty" in settings and not posix.isatty(self._wanted_terminal):
            self.say(b"error: Not using a pseudo-terminal, disregarding --pty option")
            self._wanted_terminal = -1

    def open(self, stdin: bytes, stdout: bytes, stderr: bytes) -> None:
        """The files that all tasks share. Raises OSError."""
        if self._wanted_terminal >= 0:
            from spur.cli.srun_terminal import Terminal

            self.terminal = Terminal(self._wanted_terminal)
            self.terminal.make_raw()
            self.source = self._wanted_terminal
            self.sinks[ToSrun.OUTPUT] = self._wanted_terminal or 1
        if stdin:
            self.source = _open(stdin, posix.O_RDONLY)
        posix.umask(int(self._settings.get(b"umask", 0o22)))
        flags = posix.O_WRONLY | posix.O_CREAT | posix.O_APPEND
        flags |= 0 if b"append" in self._settings else posix.O_TRUNC
        if stdout:
            self.sinks[ToSrun.OUTPUT] = _open(stdout, flags)
        if stderr:
            is_shared = stderr == stdout
            self.sinks[ToSrun.ERRORS] = (
                self.sinks[ToSrun.OUTPUT] if is_shared else _open(stderr, flags)
            )

    def close(self) -> None:
        if self.terminal:
            self.terminal.restore()
            self.terminal = None

    def is_in_background(self) -> bool:
        """Whether the input is a terminal that another job has for now."""
        try:
            return self.source is not None and posix.tcgetpgrp(self.source) != posix.getpgrp()
        except OSError:
            return False

    def read(self) -> bytes | None:
        """Empty at the end, and None if there is nothing yet."""
        assert self.source is not None
        try:
            data = posix.read(self.source, _CHUNK_BYTES)
        except BlockingIOError:
            return None
        except IsADirectoryError:
            raise OSError(0, "the input is a directory") from None
        except OSError:
            if self.is_in_background():
                return None
            data = b""
        if not data:
            self.source = None
        return data

    def write(self, kind: int, data: bytes) -> None:
        write_all(self.sinks[kind], self._for_screen(data) if kind == ToSrun.ERRORS else data)

    def say(self, message: bytes) -> None:
        self.show_errors(b"srun: " + message + b"\n")

    def show_errors(self, text: bytes) -> None:
        try:
            write_all(2, self._for_screen(text))
        except OSError:
            return  # The terminal has hung up, and the step must still be ended.

    def _for_screen(self, text: bytes) -> bytes:
        return text.replace(b"\n", b"\r\n") if self.terminal and posix.isatty(2) else text


def _open(path: bytes, flags: int) -> int:
    try:
        if flags & posix.O_CREAT and not posix.access(path.rpartition(b"/")[0] + b"/", posix.F_OK):
            import os

            os.makedirs(os.path.dirname(path), exist_ok=True)
        return posix.open(path, flags, 0o666)
    except OSError as error:
        raise OSError(
            0, f"cannot open {path.decode(errors='replace')}: {error.strerror}"
        ) from error
