"""Locks that say which daemon owns a folder."""

import fcntl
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
