"""The user's terminal under `srun --pty`. srun loads this only then."""

import contextlib
import fcntl
import termios
import tty

_MODES_BYTES = 64
_SIZE_BYTES = 8


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.modes = fcntl.ioctl(descriptor, termios.TCGETS, bytes(_MODES_BYTES))
        """As the user has them, for the task's terminal to begin with."""

    def size(self) -> bytes:
        with contextlib.suppress(OSError):  # It may have hung up.
            return fcntl.ioctl(self.descriptor, termios.TIOCGWINSZ, bytes(_SIZE_BYTES))
        return bytes(_SIZE_BYTES)

    def make_raw(self) -> None:
        """Every key goes to the task, Ctrl-C too."""
        with contextlib.suppress(termios.error):
            tty.setraw(self.descriptor, termios.TCSANOW)

    def restore(self) -> None:
        with contextlib.suppress(OSError):
            fcntl.ioctl(self.descriptor, termios.TCSETS, self.modes)
