"""All the processes of the step that this supervisor runs: finding, signalling and pausing them."""

import os
import signal
from collections.abc import Collection, Sequence

from spur.host.containment import Container
from spur.process import family

_ENDING_COMMANDS = {b"scancel", b"scontrol"}
_MOST_PAUSE_ROUNDS = 100


class StepProcesses:
    def __init__(self, containers: Sequence[Container]) -> None:
        self._containers = containers
        self.is_paused = False

    def find(self, spare: Collection[int] = ()) -> list[int]:
        """Parents first. The families of `spare` are left out."""
        found = list(family.descendants(spare)) if family.has_children() else []
        tracked = {pid for container in self._containers for pid in container.processes()}
        if tracked and spare:
            tracked -= family.descendants().keys()
        return [*found, *tracked.difference(found)]

    def send(self, number: int, spare: Collection[int] = ()) -> None:
        family.send_signal(self.find(spare), number)

    def terminate(self, spare: Collection[int]) -> None:
        self.is_paused, processes = False, self.find(spare)
        family.send_signal(processes, signal.SIGCONT)
        family.send_signal(processes, signal.SIGTERM)

    def pause(self) -> None:
        """Until a listing has nobody new, as a process may fork just before it is stopped."""
        self.is_paused, stopped = True, set[int]()
        for _ in range(_MOST_PAUSE_ROUNDS):
            if not (running := [pid for pid in self.find() if pid not in stopped]):
                return
            family.send_signal(running, signal.SIGSTOP)
            stopped.update(running)

    def resume(self) -> None:
        """Children first, or a shell could see one stopped and take it for finished."""
        self.is_paused = False
        family.send_signal(reversed(self.find()), signal.SIGCONT)

    def ending_commands(self, among: Collection[int] | None = None) -> list[int]:
        """Those that are running scancel or scontrol, perhaps through an interpreter."""
        return [
            pid
            for pid in (self.find() if among is None else among)
            if _ENDING_COMMANDS.intersection(
                map(os.path.basename, family.read(pid, "cmdline").split(b"\0")[:3])
            )
        ]
