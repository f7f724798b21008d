"""One end of a long-lived stream of batches."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

import msgspec

from spur.rpc.generated.spur.v1 import Batch

PROTOCOL_VERSION = 1
HELLO, CALLS, NODE = (f"/spur.v1.Controller/{name}" for name in ("Hello", "Calls", "Node"))
TOKEN_CALLS = "/spur.v1.Controller/TokenCalls"
WATCH_EVENTS = "/spur.v1.Controller/WatchEvents"

_FULL_BATCH_BYTES = 256 << 10
_encode = msgspec.msgpack.Encoder().encode


class GrpcStream(Protocol):
    async def send_message(self, message: Batch) -> None: ...

    async def recv_message(self) -> Batch | None: ...


async def until_first(*jobs: Coroutine[Any, Any, None]) -> None:
    """The others are cancelled."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


class BatchStream:
    """Messages go in order, with whatever else has queued meanwhile. No timer holds one back."""

    def __init__(self, stream: GrpcStream) -> None:
        self._stream = stream
        self.feeds: BatchStream | None = None
        """If set, nothing more is read until that has sent what it has."""
        self._outbox: deque[object] = deque()
        self._has_work = asyncio.Event()
        self._is_drained = asyncio.Event()
        self._is_closing = False

    def send(self, message: object) -> None:
        if not self._is_closing:
            self._outbox.append(message)
            self._has_work.set()

    @property
    def backlog(self) -> int:
        return len(self._outbox)

    async def drained(self) -> None:
        while self._outbox:
            self._is_drained.clear()
            await self._is_drained.wait()

    def close(self) -> None:
        """End `run` once what is queued has been sent."""
        self._is_closing = True
        self._has_work.set()

    async def run(
        self, decoder: msgspec.msgpack.Decoder[Any], deliver: Callable[[Any], None]
    ) -> None:
        """Until either end closes. Raises what the connection raises."""
        try:
            await until_first(self._write(), self._read(decoder, deliver))
        finally:
            self._is_closing = True

    async def _read(
        self, decoder: msgspec.msgpack.Decoder[Any], deliver: Callable[[Any], None]
    ) -> None:
        while (batch := await self._stream.recv_message()) is not None:
            for message in decoder.decode(batch.items):
                deliver(message)
            if self.feeds:
                await self.feeds.drained()

    async def _write(self) -> None:
        while self._outbox or not self._is_closing:
            if not self._outbox:
                self._is_drained.set()
                self._has_work.clear()
                await self._has_work.wait()
                continue
            items, size = [], 0
            while self._outbox and size < _FULL_BATCH_BYTES:
                items.append(item := msgspec.Raw(_encode(self._outbox.popleft())))
                size += len(item)
            await self._stream.send_message(Batch(items=_encode(items)))
            if self._outbox:
                await asyncio.sleep(0)  # A long listing must not hold the loop.
