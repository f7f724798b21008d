"""Starts a program without copying this process, which costs more than a short program's run.

A process that is not a copy cannot look its pid up and put it into its environment. So the pid is
foretold, and the child proves it before it executes: it opens a path that exists only then.
"""

import os
import shutil
import signal
from collections.abc import Mapping, Sequence

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)

_TRIES = 3


def try_spawn(
    argv: Sequence[bytes], environment: Mapping[bytes, bytes], pid_name: bytes, stdio: Sequence[int]
) -> int | None:
    """The pid of a new session's leader, which has it in `pid_name`. None if nothing has run."""
    if not (program := shutil.which(argv[0], path=os.fsdecode(environment.get(b"PATH", b"")))):
        return None
    wiring = [(os.POSIX_SPAWN_DUP2, descriptor, target) for target, descriptor in enumerate(stdio)]
    for _ in range(_TRIES):
        try:
            with open("/proc/loadavg", "rb", 0) as file:
                pid = int(file.read(100).rpartition(b" ")[2]) + 1
            proof = os.POSIX_SPAWN_OPEN, 0, f"/proc/self/task/{pid}", os.O_PATH, 0
            return os.posix_spawn(
                program,
                list(argv),
                {**environment, pid_name: b"%d" % pid},
                file_actions=[proof, *wiring],
                setsid=True,
                setsigdef=IGNORED_BY_PYTHON,
            )
        except FileNotFoundError:
            continue
        except (OSError, ValueError):
            break
    return None
