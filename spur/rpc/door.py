"""SlurmctldPort when it serves metrics too: a connection's first byte tells TLS from HTTP."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable

_TLS_HANDSHAKE = b"\x16"
_PATIENCE_S = 10


class Door:
    def __init__(
        self,
        listener: socket.socket,
        new_protocol: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext,
        serve_http: Callable[[socket.socket], None],
    ) -> None:
        self._new_protocol, self._tls, self._serve_http = new_protocol, tls, serve_http
        self._loop = asyncio.get_running_loop()
        self._tasks = {self._loop.create_task(self._accept(listener))}

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                connection, _ = await self._loop.sock_accept(listener)
            except OSError:  # Out of descriptors, most likely.
                await asyncio.sleep(0.1)
                continue
            self._tasks.add(task := self._loop.create_task(self._sort(connection)))
            task.add_done_callback(self._tasks.discard)

    async def _sort(self, connection: socket.socket) -> None:
        with contextlib.ExitStack() as unless_taken, contextlib.suppress(OSError):
            unless_taken.enter_context(connection)
            is_readable = asyncio.Event()
            self._loop.add_reader(connection, is_readable.set)
            try:
                await asyncio.wait_for(is_readable.wait(), _PATIENCE_S)
            finally:
                self._loop.remove_reader(connection)
            is_tls = connection.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
            unless_taken.pop_all()
            if is_tls:
                await self._loop.connect_accepted_socket(
                    self._new_protocol, connection, ssl=self._tls
                )
            else:
                self._serve_http(connection)
