"""What passes between a daemon and a hook's process.

Calls go down the process's leash and notes come up it, each in a frame. So nothing that a script
prints, or leaves running, can spoil or delay a result.
"""

import os

import msgspec

from spur import frames
from spur.conf.model import Config, Value
from spur.host.hook_calls import HookResult

LOAD = "load"
"""In place of a hook's name: read the script as it is now, and answer with Loaded."""

Stamp = tuple[int, ...]


class ZygoteSetup(Value, frozen=True):
    config: Config
    log_level: int


class Loaded(Value, frozen=True):
    """A plugin as it last loaded, with its script if it has one."""

    plugin: str
    log_prefix: str = "{plugin}: "
    hooks: dict[str, int] = {}
    """Each with its line in the script."""
    path: str = ""
    stamp: Stamp = ()
    source: bytes | None = None


class Finished(Value, frozen=True, tag=True):
    result: HookResult


class HandedBack(Value, frozen=True, tag=True):
    """The rest of a batch is not called. By now, some of it may no longer be wanted."""


class LogLine(Value, frozen=True, tag=True):
    level: int
    text: str


class LastWords(Value, frozen=True, tag=True):
    place: str


class Exited(Value, frozen=True, tag=True):
    """From the zygote, once the process's group is killed."""

    code: int
    """Negative for a signal."""


Note = Finished | HandedBack | LogLine | LastWords | Exited

_encode = msgspec.msgpack.Encoder().encode


def framed(message: object) -> bytes:
    return frames.frame(0, _encode(message))


def stamp_of(path: str) -> Stamp:
    """Changes with every edit."""
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
