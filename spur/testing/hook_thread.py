"""The real hook runner, on a thread of its own, so that whoever drives it needs no event loop."""

import queue
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

from spur.conf.model import Config
from spur.host.runner.runner import HookRunner

Answer = TypeVar("Answer")


class HookThread:
    tasks: trio.Nursery

    def __init__(self, config: Config) -> None:
        self.runner = HookRunner(config)
        self.replies: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        """What the thread wants done on the driver's."""
        self._has_started = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self._has_started.wait()

    def soon(self, function: Callable[..., object], *arguments: Any) -> None:
        self._token.run_sync_soon(function, *arguments)

    def wait_for(self, function: Callable[..., Awaitable[Answer]], *arguments: Any) -> Answer:
        return trio.from_thread.run(function, *arguments, trio_token=self._token)

    def close(self) -> None:
        """Kills the calls that are under way."""
        if self._thread.is_alive():
            self.soon(self.tasks.cancel_scope.cancel)
            self._thread.join()

    def _run(self) -> None:
        try:
            trio.run(self._serve)
        except BaseException as error:
            self.replies.put(lambda error=error: _raise(error))  # type: ignore[misc]

    async def _serve(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        try:
            async with trio.open_nursery() as self.tasks:
                self._has_started.set()
                await trio.sleep_forever()
        finally:
            self.runner.close()


def _raise(error: BaseException) -> None:
    raise error
