"""Locks that say which daemon owns a folder, and whether a pid file is stale."""

import contextlib
import errno
import fcntl
import os
import time

_PATIENCE_S = 2


def take_lock(descriptor: int) -> bool:
    """Waits a little, as the lock of a daemon that has just been killed takes a moment to go."""
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
        else:
            return True
    return False


def hold_pid_file(path: str) -> None:
    """Write this process's pid, and keep the file locked until it ends. Raises OSError."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    if not take_lock(descriptor):
        os.close(descriptor)
        raise OSError(errno.EBUSY, "another daemon holds it")
    os.ftruncate(descriptor, 0)
    os.write(descriptor, b"%d\n" % os.getpid())


def live_pid(path: os.PathLike[str]) -> int | None:
    """The pid in a file that is held, which so cannot have passed to another process."""
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read())
    return None
