"""Connects a step's MPI plugin to its tasks, and through srun to the step's other nodes."""

import select
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

from spur import frames
from spur.conf.text import printable
from spur.frames import ToSrun
from spur.host.errors import PluginFault
from spur.host.mpi import MpiServer
from spur.host.node_messages import Launch
from spur.node.stdio import Interests
from spur.node.step_plugins import step_hooks
from spur.node.tasks import CannotStart

_MESSAGE_LENGTH = 500


class StepMpi:
    """What the plugin sees as its MpiStep."""

    def __init__(self, kind: str, launch: Launch, send: Callable[[int, bytes], None]) -> None:
        self.kind, self.name = kind, f"{launch.job_id}.{launch.step_id}"
        self.task_count, self.ranks = launch.task_count, launch.ranks
        self._send = send
        self._gathered_bytes = 0
        self._is_serving = False

    def gather(self, part: bytes) -> None:
        self._send(ToSrun.GATHER, part)

    def abort(self, why: str) -> None:
        self._is_serving = False
        self._send(ToSrun.ABORT, printable(why[:_MESSAGE_LENGTH]).encode(errors="replace"))

    def open_for(self, rank: int) -> tuple[Sequence[int], Mapping[str, str]]:
        """Raises CannotStart."""
        try:
            return self._server.open_for(rank)
        except (OSError, PluginFault) as error:
            raise CannotStart(f"cannot serve --mpi={self.kind}: {error}") from error

    def interests(self) -> Interests:
        readers = self._server.readers().items() if self._is_serving else ()
        return {d: (select.POLLIN, partial(self._guarded, read)) for d, read in readers}

    def gathered(self, parts: bytes) -> None:
        self._gathered_bytes += len(parts)
        if self._gathered_bytes > frames.MAX_GATHERED_BYTES:
            self.abort(f"the tasks have shared over {frames.MAX_GATHERED_BYTES >> 20} MiB of keys")
        self._guarded(lambda: self._server.gathered(frames.unpack(parts)))

    def task_ended(self, rank: int, status: int) -> None:
        self._guarded(lambda: self._server.task_ended(rank, status))

    @cached_property
    def _server(self) -> MpiServer:
        if not (server := step_hooks().serve_mpi(self)):
            raise CannotStart(f"this node has no plugin for --mpi={self.kind}")
        self._is_serving = True
        return server

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            if self._is_serving:
                work()
        except Exception as error:
            self.abort(f"mpi/{self.kind} failed: {error!r}")
