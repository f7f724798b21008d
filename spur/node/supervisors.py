"""spurd's hold on the supervisors, whether it started them or found them running."""

import asyncio
import logging
import os
import select
import signal
from collections.abc import Callable

import msgspec

from spur import frames
from spur.conf.model import Config
from spur.host.node_messages import (
    Launch,
    Measure,
    Measured,
    StepEnded,
    StepKey,
)
from spur.host.sluid import format_sluid
from spur.node import containers, spurstepd, step_plugins
from spur.node.spool import LiveOrder, Spool, send_order
from spur.node.tasks import NodeFacts
from spur.process import family
from spur.process.zygote import ZygoteHandle, memory_file

_ZYGOTE_PATIENCE_MS = 10_000
_PIPE_BYTES = 1 << 20
_log = logging.getLogger(__name__)


class Supervisors:
    def __init__(
        self,
        config: Config,
        on_measure: Callable[[Measured], None],
        facts: NodeFacts,
        on_end: Callable[[StepEnded], None],
    ) -> None:
        self._facts, self._spool, self._on_end = facts, Spool(facts.spool_dir), on_end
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
        containers.clear(facts, self.running)
        self._on_measure, self._answers = on_measure, self._spool.open_answers()
        self._answer_reader = frames.FrameReader()
        self._asked: dict[int, StepKey] = {}
        """Each Measure that awaits its answer, by number."""
        asyncio.get_running_loop().add_reader(self._answers, self._read_answers)

    def launch(self, launch: Launch) -> None:
        key = launch.sluid, launch.step_id
        if key in self.running or key in self.ended:
            return
        try:
            self._fork(key, launch)
        except OSError as error:
            if key not in self.running:  # Otherwise its FIFO has lost its reader, and will say so.
                self.end(StepEnded(*key, 1 << 8, f"cannot start a step: {error}", True))

    def forward(self, order: LiveOrder) -> None:
        key = order.sluid, order.step_id
        try:
            send_order(self.running[key], order)
        except (KeyError, BrokenPipeError, BlockingIOError):
            if isinstance(order, Measure):
                self._on_measure(Measured(order.number))
        else:
            if isinstance(order, Measure):
                self._asked[order.number] = key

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
            self._zygote.fork(
                task.fileno(), leash.fileno(), b"%d:%d" % (launch.user.uid, launch.user.gid)
            )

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
            for number in [number for number, asked in self._asked.items() if asked == key]:
                self._answer(Measured(number))
            problem = f"cannot start a step supervisor, or write to {self._spool.folder}"
            ended = self._read_end(key) or StepEnded(*key, 1 << 8, problem, True)
            if ended.is_lost:
                containers.clear(self._facts, self.running)
            self.end(ended)

    def _read_answers(self) -> None:
        for _, body in self._answer_reader.feed(os.read(self._answers, _PIPE_BYTES)):
            self._answer(msgspec.msgpack.decode(body, type=Measured))

    def _answer(self, measured: Measured) -> None:
        if self._asked.pop(measured.number, None):
            self._on_measure(measured)

    def _read_end(self, key: StepKey) -> StepEnded | None:
        if (ended := self._spool.read_end(key)) and ended.is_lost:
            # If its zygote had died too, nothing else is left to know its tasks by.
            marks = (
                f"SLURM_JOB_SLUID={format_sluid(key[0])} SLURM_STEP_ID={key[1]}"
                f" SLURMD_NODENAME={self._facts.name}"
            )
            marked = family.marked_with(set(marks.encode().split()))
            family.send_signal([*(-pid for pid in marked if pid > 1), *marked], signal.SIGKILL)
        return ended

    def end(self, ended: StepEnded) -> None:
        if ended.problem and (ended.sluid, ended.step_id) not in self.ended:
            _log.error("step %x.%d: %s", ended.sluid, ended.step_id, ended.problem)
        self.ended[ended.sluid, ended.step_id] = ended
        self._on_end(ended)
