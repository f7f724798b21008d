"""Calls to the controller over one shared stream. Open calls are sent again after a reconnect."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import cast

import msgspec

from spur.conf.model import Config
from spur.frames import MAX_BODY_BYTES
from spur.host.calls import Abandon, Answer, Bearer, Call, Listing, Ping, Refused, Reply, Request
from spur.host.errors import ErrorCode, Unreachable
from spur.host.specs import User
from spur.rpc.dial import ConnectionLost
from spur.rpc.stream import BatchStream

MAX_CALL_BYTES = MAX_BODY_BYTES - (1 << 20)

_REDIAL_S = 0.05
_LONGEST_REDIAL_S = 0.5
_replies = msgspec.msgpack.Decoder(list[Reply])


@dataclass
class _OpenCall:
    call: Call
    encoded: msgspec.Raw
    answer: asyncio.Future[Answer]
    was_sent: bool = False
    slices: list[Listing] = field(default_factory=list)


class Client:
    def __init__(
        self, config: Config, connect: Callable[[], AbstractAsyncContextManager[BatchStream]]
    ) -> None:
        self._config, self._connect = config, connect
        self._ids = itertools.count()
        self._open: dict[int, _OpenCall] = {}
        self._stream: BatchStream | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._last_problem = ""

    async def call(
        self, who: User | Bearer, request: Request, token: bytes = b"", *, patient: bool = False
    ) -> Answer:
        """Raises Unreachable after MessageTimeout, unless `patient`."""
        loop, user = asyncio.get_running_loop(), cast(User, who)  # It is only encoded.
        call = Call(next(self._ids), user, request, token)
        # Encoded here, so that one that cannot be fails alone and not with the shared stream.
        opened = _OpenCall(call, msgspec.Raw(msgspec.msgpack.encode(call)), loop.create_future())
        if len(opened.encoded) > MAX_CALL_BYTES:  # The other end would drop the shared stream.
            return Refused(ErrorCode.TOO_LONG, f"a request may take {MAX_CALL_BYTES >> 20} MiB")
        self._open[opened.call.id] = opened
        if self._stream:
            self._send(self._stream, opened)
        elif not self._connecting or self._connecting.done():
            self._connecting = loop.create_task(self._stay_connected())
        timer = (
            None
            if patient
            else loop.call_later(self._config.message_timeout_s, self._give_up, opened)
        )
        try:
            return await opened.answer
        finally:
            if timer:
                timer.cancel()
            if self._open.pop(opened.call.id, None) and self._stream:
                self._stream.send(Call(opened.call.id, user, Abandon()))

    def _give_up(self, opened: _OpenCall) -> None:
        if not opened.answer.done():
            cause = "it does not answer" if self._stream else self._last_problem
            opened.answer.set_exception(Unreachable(cause, was_sent=opened.was_sent))
            if self._stream:  # Its host may be gone, with no one left to close the connection.
                self._stream.close()

    async def _stay_connected(self) -> None:
        delay_s = 0.0
        while self._open:
            try:
                async with self._connect() as stream:
                    self._stream, delay_s = stream, 0
                    for opened in self._open.values():
                        self._send(stream, opened)
                    await stream.run(_replies, self._deliver)
            except ConnectionLost as lost:
                had_stream, self._stream, self._last_problem = self._stream, None, str(lost)
            for opened in self._open.values():
                if isinstance(opened.call.request, Ping) and not had_stream:
                    self._give_up(opened)
            delay_s = min(delay_s + _REDIAL_S, _LONGEST_REDIAL_S)
            await asyncio.sleep(delay_s)

    def _send(self, stream: BatchStream, opened: _OpenCall) -> None:
        opened.was_sent, opened.slices = True, []
        stream.send(opened.encoded)

    def _deliver(self, reply: Reply) -> None:
        if not (opened := self._open.get(reply.id)) or opened.answer.done():
            return
        answer = reply.answer
        if isinstance(answer, Listing):
            opened.slices.append(answer)
            if reply.more:
                return
            answer, *rest = opened.slices
            for more in rest:
                answer.jobs.extend(more.jobs)
                answer.steps.extend(more.steps)
                answer.nodes.extend(more.nodes)
        del self._open[reply.id]
        opened.answer.set_result(answer)
