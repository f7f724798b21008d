"""uvicorn's HTTP, with the two limits that it lacks: a request's time, and the size of its head."""

import asyncio
from http import HTTPStatus
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 << 10
REQUEST_PATIENCE_S = 10


class _Joining:
    """A transport that sends a reply's head with its body: each write wakes the client."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._write, self._head = transport.write, b""
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        else:
            head, self._head = self._head, b""
            self._write(head + data)


class Connection(HttpToolsProtocol):
    _timer: asyncio.TimerHandle | None = None
    _head_room: int | None = MAX_HEAD_BYTES
    """None within a body."""
    _is_whole = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Joining(transport))
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unwatch()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if (room := self._head_room) is not None:
            self._head_room = max(0, room - len(data))
            super().data_received(data[:room])
            if self._head_room == 0:
                why = f"the request line and headers are over {MAX_HEAD_BYTES:,} bytes long"
                self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, why)
            data = data[room:]
        if data and not self.transport.is_closing():
            super().data_received(data)
        # Most requests come in one piece, and so never cost a timer.
        if not self._is_whole or self.cycle.response_complete:
            self._watch()

    def on_message_begin(self) -> None:
        self._is_whole = False
        self._unwatch()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_room = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_whole, self._head_room = True, MAX_HEAD_BYTES
        self._unwatch()
        super().on_message_complete()

    def _watch(self) -> None:
        if not self._timer:
            why = f"the request has not arrived within {REQUEST_PATIENCE_S} s"
            self._timer = self.loop.call_later(
                REQUEST_PATIENCE_S, self._refuse, HTTPStatus.REQUEST_TIMEOUT, why
            )

    def _unwatch(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _refuse(self, status: HTTPStatus, why: str) -> None:
        if self.transport.is_closing():
            return
        if not self.cycle or self._head_room is not None or not self.cycle.response_started:
            head = (
                f"HTTP/1.1 {status.value} {status.phrase}\r\nconnection: close\r\n"
                f"content-type: text/plain\r\ncontent-length: {len(why)}\r\n\r\n"
            )
            self.transport.write((head + why).encode())
        self.transport.close()
