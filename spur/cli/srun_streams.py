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
        self._input_path = b""
        self._files: dict[bytes, int] = {}
        self.terminal: Terminal | None = None
        self._wanted_terminal = int(settings.get(b"pty", -1))
        if b"pty" in settings and not posix.isatty(self._wanted_terminal):
            self.say(b"error: Not using a pseudo-terminal, disregarding --pty option")
            self._wanted_terminal = -1

    def open(self, stdin: bytes, stdout: bytes, stderr: bytes) -> dict[int, int]:
        """Returns where one node's output and errors go. Components may name different files.

        Raises OSError.
        """
        if self._wanted_terminal >= 0 and not self.terminal:
            from spur.cli.srun_terminal import Terminal

            self.terminal = Terminal(self._wanted_terminal)
            self.terminal.make_raw()
            self.source = self._wanted_terminal
        if stdin and not self._input_path:
            self.source, self._input_path = _open(stdin, posix.O_RDONLY), stdin
        elif stdin != self._input_path:
            raise OSError(0, "the components of a step must share one input file")
        return {
            ToSrun.OUTPUT: self._file(stdout) if stdout else max(1, self._wanted_terminal),
            ToSrun.ERRORS: self._file(stderr) if stderr else 2,
        }

    def _file(self, path: bytes) -> int:
        if path not in self._files:
            posix.umask(int(self._settings.get(b"umask", 0o22)))
            flags = posix.O_WRONLY | posix.O_CREAT | posix.O_APPEND
            flags |= 0 if b"append" in self._settings else posix.O_TRUNC
            self._files[path] = _open(path, flags)
        return self._files[path]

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

    def write(self, sink: int, data: bytes) -> None:
        write_all(sink, self._for_screen(data) if sink == 2 else data)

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
