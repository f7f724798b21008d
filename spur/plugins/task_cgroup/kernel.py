"""The kernel's cgroup files: where this process's groups are, and how to be rid of a group."""

import contextlib
import errno
import os
import re
import signal
import time
from pathlib import Path, PurePath

UNIFIED = ""
"""What /proc/self/cgroup has for the controllers of the v2 tree."""

_REMOVAL_PATIENCE_S = 5


def own_groups(mount_point: str) -> dict[str, str]:
    """This process's folder for each controller that is mounted at or below `mount_point`."""
    places: dict[str, PurePath] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, place = line.split(":", 2)
        places |= dict.fromkeys(controllers.split(","), PurePath(place))
    folders = {}
    for line in Path("/proc/self/mountinfo").read_text(errors="surrogateescape").splitlines():
        mount, _, source = (part.split(" ") for part in line.partition(" - "))
        root, point = map(_unescaped, mount[3:5])
        offered = {"cgroup": source[2].split(","), "cgroup2": [UNIFIED]}.get(source[0], ())
        for name in places.keys() & offered:
            if places[name].is_relative_to(root) and PurePath(point).is_relative_to(mount_point):
                folders[name] = str(point / places[name].relative_to(root))
    return folders


def read(folder: str, name: str) -> str:
    with open(f"{folder}/{name}") as file:
        return file.read().strip()


def write(folder: str, name: str, value: object) -> None:
    descriptor = os.open(path := f"{folder}/{name}", os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}, writing {value}", path) from error
    finally:
        os.close(descriptor)


def processes(folder: str) -> list[int]:
    """Also those of groups below it. One from another pid namespace is listed as 0."""
    found: list[int] = []
    for each, _, _ in os.walk(folder):
        with contextlib.suppress(FileNotFoundError):
            found += map(int, read(each, "cgroup.procs").split())
    return [pid for pid in found if pid]


def destroy(folder: str) -> None:
    """Kills what is in it, and removes it with the groups below. Raises OSError."""
    deadline = time.monotonic() + _REMOVAL_PATIENCE_S
    while True:
        try:
            return os.rmdir(folder)
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
        _kill_all(folder)
        time.sleep(0.002)
        for each, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(each)


def _kill_all(folder: str) -> None:
    if os.path.exists(f"{folder}/cgroup.kill"):
        write(folder, "cgroup.kill", 1)
        return
    # Frozen processes cannot fork faster than they are listed. They die on thawing.
    if has_freezer := os.path.exists(f"{folder}/freezer.state"):
        write(folder, "freezer.state", "FROZEN")
    try:
        for pid in processes(folder):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    finally:
        if has_freezer:
            write(folder, "freezer.state", "THAWED")


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
