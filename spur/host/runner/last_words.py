"""Lets a hook's process say where it was, as its deadline, a crash or C's exit() ends it.

Python runs its own signal handlers only between bytecodes, which never come inside Lua or C. These
are C callbacks, and run at once. That is safe only because the process does not go on: if one
hangs or crashes, the call merely ends without a place.
"""

import ctypes
import signal
from collections.abc import Callable

_FATAL = (signal.SIGALRM, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT)
_libc = ctypes.CDLL(None)
_speakers: list[Callable[[], None]] = []


def _speak(_: object = None) -> None:
    if _speakers:
        _speakers.pop()()


def _on_signal(number: int) -> None:
    if signal.sigpending():  # Speaking has crashed. The first signal must stay the cause of death.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _FATAL)
    _libc.signal(number, None)
    signal.raise_signal(number)  # It stays blocked until this handler returns.
    _speak()


_AT_EXIT = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_speak)
_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_int)(_on_signal)


def listen() -> None:
    """Call it once, before forking."""
    for number in _FATAL:
        _libc.signal(number, _HANDLER)


def say_with(speaker: Callable[[], None]) -> None:
    _speakers.append(speaker)
    _libc["__cxa_atexit"](_AT_EXIT, None, None)


def flush_c_files() -> None:
    """The process will be killed, and a script may count on an exit to flush its files."""
    _libc.fflush(None)
