"""A supervisor's orders, from spurd and from srun, each carried out in its turn.

A job that runs `scontrol requeue` or `scancel` on itself must see that command succeed, though the
order may get here before the command has its answer. So orders wait for those that are running.
"""

import math
import os
import time
from collections.abc import Callable
from functools import partial

import msgspec

from spur import frames
from spur.host.node_messages import Measure, Pause, SignalStep, Terminate
from spur.node.spool import LiveOrder
from spur.node.step_processes import StepProcesses

COMMAND_PATIENCE_S = 5

_LOOK_INTERVAL_S = 0.005
_decode = msgspec.msgpack.Decoder(LiveOrder).decode


class Orders:
    def __init__(
        self,
        fifo: int,
        processes: StepProcesses,
        obey: Callable[[SignalStep | Terminate | Pause], None],
        measure: Callable[[Measure], None],
    ) -> None:
        self.fifo, self._processes, self._obey, self._measure = fifo, processes, obey, measure
        self._reader = frames.FrameReader()
        self._held: list[Callable[[], None]] = []
        self._commands: list[int] = []
        self._held_until = 0.0

    def read(self) -> bool:
        """Whether any of them was a signal or the step's end."""
        orders = []
        for _, body in self._reader.feed(os.read(self.fifo, 4096)):
            try:
                orders.append(order := _decode(body))
            except msgspec.ValidationError:  # A newer spurd's order must not end the step.
                continue
            if isinstance(order, Measure):
                self._measure(order)
            else:
                self.add(partial(self._obey, order))
        return any(isinstance(order, SignalStep | Terminate) for order in orders)

    def add(self, action: Callable[[], None]) -> None:
        if not self._held:
            self._held_until = time.monotonic() + COMMAND_PATIENCE_S
        self._held.append(action)
        if not self._processes.is_paused:
            self._commands = self._processes.ending_commands()

    def carry_out(self) -> float:
        """Returns when to be called again, at the latest."""
        if self._held and self._commands and (now := time.monotonic()) < self._held_until:
            self._commands = self._processes.ending_commands(self._commands)
            if self._commands:
                return now + _LOOK_INTERVAL_S
        self._commands = []
        while self._held:
            self._held.pop(0)()
        return math.inf
