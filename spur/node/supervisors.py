"""spurd's hold on the supervisors, whether it started them or found them running."""

import asyncio
import contextlib
import logging
import os
import select
import signal
from collections.abc import Callable

import msgspec

from spur.conf.model import Config
from spur.host.node_messages import Launch, SignalStep, StepEnded, StepKey, Terminate
from spur.host.sluid import format_sluid
from spur.node import spurstepd, step_plugins
from spur.node.spool import Spool, send_order
from spur.node.tasks import NodeFacts
from spur.process import family
from spur.process.zygote import ZygoteHandle, memory_file

_ZYGOTE_PATIENCE_MS = 10_000
_log = logging.getLogger(__name__)


class Supervisors:
    def __init__(
        self, config: Config, facts: NodeFacts, on_end: Callable[[StepEnded], None]
    ) -> None:
        self._name, self._spool, self._on_end = facts.name, Spool(facts.spool_dir), on_end
        step_plugins.load(config)
        setup = msgspec.msgpack.encode((facts, step_plugins.for_zygote(config, facts.name)))
        self._zygote = ZygoteHandle(spurstepd.__name__, setup)
        self._zygote.start()
        self.running: dict[StepKey, int] = {}
        """The writing end of each one's FIFO."""
        self.ended: dict[StepKey, StepEnded] = {}
        self._keys: dict[int, StepKey] = {}
        # A FIFO's writer hears of the reader's death as an error, which event loops do not pass on.
        self._deaths = select.epoll()
        asyncio.get_running_loop().add_reader(self._deaths, self._collect)
        for key in self._spool.keys("ctl"):
            self._adopt(key)

    def launch(self, launch: Launch) -> None:
        key = launch.sluid, launch.step_id
        if key in self.running or key in self.ended:
            return
        try:
            self._fork(key, launch)
        except OSError as error:
            if key not in self.running:  # Otherwise its FIFO has lost its reader, and will say so.
                self.end(StepEnded(*key, 1 << 8, f"cannot start a step: {error}", True))

    def forward(self, order: SignalStep | Terminate) -> None:
        if (fifo := self.running.get((order.sluid, order.step_id))) is not None:
            with contextlib.suppress(BrokenPipeError, BlockingIOError):
                send_order(fifo, order)

    def forget(self, key: StepKey) -> None:
        if self.ended.pop(key, None):
            self._spool.remove(key)

    def _fork(self, key: StepKey, launch: Launch) -> None:
        os.mkfifo(path := self._spool.path(key, "ctl"), 0o600)
        # Opened for writing too, so that the supervisor sees no end of file when spurd dies.
        with (
            open(path, "r+b", 0) as leash,
            open(memory_file(msgspec.msgpack.encode(launch))) as task,
        ):
            self._watch(key)
            room = select.poll()
            room.register(self._zygote.start(), select.POLLOUT)
            room.poll(_ZYGOTE_PATIENCE_MS)
            self._zygote.fork(task.fileno(), leash.fileno())

    def _watch(self, key: StepKey) -> None:
        self.running[key] = fifo = self._spool.open_orders(key)
        self._keys[fifo] = key
        self._deaths.register(fifo, select.EPOLLERR)

    def _adopt(self, key: StepKey) -> None:
        try:
            self._watch(key)
        except OSError:
            if ended := self._read_end(key):
                self.ended[key] = ended
            else:
                self._spool.remove(key)  # The controller will send it again.

    def _collect(self) -> None:
        for fifo, _ in self._deaths.poll(0):
            self._deaths.unregister(fifo)
            os.close(fifo)
            del self.running[key := self._keys.pop(fifo)]
            problem = f"cannot start a step supervisor, or write to {self._spool.folder}"
            self.end(self._read_end(key) or StepEnded(*key, 1 << 8, problem, True))

    def _read_end(self, key: StepKey) -> StepEnded | None:
        if (ended := self._spool.read_end(key)) and ended.is_lost:
            # If its zygote had died too, nothing else is left to know its tasks by.
            marks = (
                f"SLURM_JOB_SLUID={format_sluid(key[0])} SLURM_STEP_ID={key[1]}"
                f" SLURMD_NODENAME={self._name}"
            )
            family.send_signal(family.marked_with(set(marks.encode().split())), signal.SIGKILL)
        return ended

    def end(self, ended: StepEnded) -> None:
        if ended.problem and (ended.sluid, ended.step_id) not in self.ended:
            _log.error("step %x.%d: %s", ended.sluid, ended.step_id, ended.problem)
        self.ended[ended.sluid, ended.step_id] = ended
        self._on_end(ended)
