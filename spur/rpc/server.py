"""The controller's listener. It turns streams into the core's events."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import grpclib.server
import msgspec
from grpclib.const import Cardinality, Handler

from spur.conf.model import Config
from spur.host.calls import Call
from spur.host.core.events import Disconnected, Event, Reported
from spur.host.errors import CannotRun
from spur.host.node_messages import Report
from spur.rpc.callers import BearerCall, Caller
from spur.rpc.door import Door
from spur.rpc.events import serve_events
from spur.rpc.generated.spur.v1 import Batch, EventBatch, Greeting, Watch
from spur.rpc.stream import (
    CALLS,
    HELLO,
    NODE,
    PROTOCOL_VERSION,
    TOKEN_CALLS,
    WATCH_EVENTS,
    BatchStream,
)
from spur.rpc.tokens import Tokens

_FLUSH_PATIENCE_S = 1
_log = logging.getLogger(__name__)


def listen(config: Config) -> socket.socket:
    """On every address, unless SlurmctldHost says that the cluster is this machine alone."""
    port = config.controller_port
    try:
        if address := config.loopback_address:
            return socket.create_server((address, port), backlog=4096)
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        return socket.create_server(("", port), family=family, dualstack_ipv6=both, backlog=4096)
    except OSError as error:
        raise CannotRun(f"cannot listen on SlurmctldPort {port}: {error.strerror}") from error


class Server:
    def __init__(
        self,
        config: Config,
        post: Callable[[Event], None],
        listener: socket.socket,
        tls: ssl.SSLContext,
        tokens: Tokens | None,
        serve_http: Callable[[socket.socket], None] | None,
    ) -> None:
        self._greeting = Greeting(
            cluster_name=config.cluster_name, protocol_version=PROTOCOL_VERSION
        )
        self._post, self._tokens = post, tokens
        self._streams: dict[BatchStream, asyncio.Future[None]] = {}
        self._server = grpclib.server.Server([self])
        self._door: Door | None = None
        if serve_http:
            self._door = Door(listener, self._server._protocol_factory, tls, serve_http)
        else:
            started = self._server.start(sock=listener, ssl=tls, backlog=4096)
            self._started = asyncio.create_task(started)

    async def flush(self) -> None:
        """Let what is queued go out, and end every stream."""
        if not self._door:
            await self._started
        for stream in self._streams:
            stream.close()
        if self._streams:
            await asyncio.wait(self._streams.values(), timeout=_FLUSH_PATIENCE_S)
        (self._door or self._server).close()

    def __mapping__(self) -> dict[str, Handler]:
        watching = partial(serve_events, self._post)
        return {
            HELLO: Handler(self._hello, Cardinality.UNARY_UNARY, Greeting, Greeting),
            CALLS: _of_batches(partial(self._serve_calls, Call)),
            TOKEN_CALLS: _of_batches(partial(self._serve_calls, BearerCall)),
            NODE: _of_batches(self._serve_node),
            WATCH_EVENTS: Handler(watching, Cardinality.UNARY_STREAM, Watch, EventBatch),
        }

    async def _hello(self, stream: grpclib.server.Stream[Greeting, Greeting]) -> None:
        await stream.recv_message()
        await stream.send_message(self._greeting)

    async def _serve_calls(self, kind: Any, stream: grpclib.server.Stream[Batch, Batch]) -> None:
        await self.serve_caller(kind, BatchStream(stream))

    async def serve_caller(self, kind: Any, batches: BatchStream) -> None:
        caller = Caller(batches, self._post, self._tokens)
        await self._serve(
            batches, caller, kind, caller.take if kind is Call else caller.take_with_token
        )

    async def _serve_node(self, stream: grpclib.server.Stream[Batch, Batch]) -> None:
        peer = BatchStream(stream)
        await self._serve(peer, peer, Report, lambda report: self._post(Reported(peer, report)))

    async def _serve(
        self, batches: BatchStream, peer: Hashable, kind: Any, deliver: Callable[[Any], None]
    ) -> None:
        self._streams[batches] = asyncio.get_running_loop().create_future()
        try:
            await batches.run(msgspec.msgpack.Decoder(list[kind]), deliver)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            _log.error("dropping a peer whose message cannot be read: %.200r", error)
        finally:
            self._streams.pop(batches).set_result(None)
            self._post(Disconnected(peer))


def _of_batches(serve: Any) -> Handler:
    return Handler(serve, Cardinality.STREAM_STREAM, Batch, Batch)
