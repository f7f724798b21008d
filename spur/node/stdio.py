"""Where a step's tasks read and write: files for a batch script, srun for any other step."""

import os
from collections.abc import Callable
from typing import Protocol

from spur.host.specs import Script
from spur.node.tasks import Launcher, Wiring, write_if_regular

Interests = dict[int, tuple[int, Callable[[], object]]]
"""For each descriptor, the poll events to wait for and what to do then."""


class Stdio(Protocol):
    def open_for(self, rank: int) -> Wiring:
        """Raises CannotStart."""

    def complain(self, line: bytes) -> None:
        """Add a line of the supervisor's own to the step's errors."""

    def task_ended(self, rank: int, status: int) -> None: ...

    def terminating(self) -> None:
        """The step is being ended from outside."""

    def interests(self) -> Interests: ...

    def is_flushed(self) -> bool:
        """Asked once no process is left."""


class BatchFiles:
    def __init__(self, launcher: Launcher, script: Script, path: str) -> None:
        self._argv = [os.fsencode(path), *script.arguments]
        stdout = launcher.open_output(script.stdout, 0, append=bool(script.append))
        self._stderr = stdout
        if script.stderr:
            self._stderr = launcher.open_output(script.stderr, 0, append=bool(script.append))
        self._stdio = launcher.open_input(script.stdin, 0), stdout, self._stderr

    def open_for(self, rank: int) -> Wiring:
        return Wiring(self._argv, [os.dup(descriptor) for descriptor in self._stdio])

    def complain(self, line: bytes) -> None:
        write_if_regular(self._stderr, line)

    def task_ended(self, rank: int, status: int) -> None:
        pass

    def terminating(self) -> None:
        pass

    def interests(self) -> Interests:
        return {}

    def is_flushed(self) -> bool:
        return True
