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
from spur.host.core.events import Called, Disconnected, Event, Reported
from spur.host.errors import CannotRun
from spur.host.node_messages import Report
from spur.rpc.events import serve_events
from spur.rpc.generated.spur.v1 import Batch, EventBatch, Greeting, Watch
from spur.rpc.stream import CALLS, HELLO, NODE, PROTOCOL_VERSION, WATCH_EVENTS, BatchStream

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
    ) -> None:
        self._greeting = Greeting(
            cluster_name=config.cluster_name, protocol_version=PROTOCOL_VERSION
        )
        self._post = post
        self._streams: dict[BatchStream, asyncio.Future[None]] = {}
        self._server = grpclib.server.Server([self])
        self._started = asyncio.create_task(
            self._server.start(sock=listener, ssl=tls, backlog=4096)
        )

    async def flush(self) -> None:
        """Let what is queued go out, and end every stream."""
        await self._started
        for stream in self._streams:
            stream.close()
        if self._streams:
            await asyncio.wait(self._streams.values(), timeout=_FLUSH_PATIENCE_S)
        self._server.close()

    def __mapping__(self) -> dict[str, Handler]:
        calls = partial(self._serve, msgspec.msgpack.Decoder(list[Call]), Called)
        reports = partial(self._serve, msgspec.msgpack.Decoder(list[Report]), Reported)
        watching = partial(serve_events, self._post)
        return {
            HELLO: Handler(self._hello, Cardinality.UNARY_UNARY, Greeting, Greeting),
            CALLS: Handler(calls, Cardinality.STREAM_STREAM, Batch, Batch),
            NODE: Handler(reports, Cardinality.STREAM_STREAM, Batch, Batch),
            WATCH_EVENTS: Handler(watching, Cardinality.UNARY_STREAM, Watch, EventBatch),
        }

    async def _hello(self, stream: grpclib.server.Stream[Greeting, Greeting]) -> None:
        await stream.recv_message()
        await stream.send_message(self._greeting)

    async def _serve(
        self,
        decoder: msgspec.msgpack.Decoder[Any],
        event: Callable[[Hashable, Any], Event],
        stream: grpclib.server.Stream[Batch, Batch],
    ) -> None:
        peer = BatchStream(stream)
        self._streams[peer] = asyncio.get_running_loop().create_future()
        try:
            await peer.run(decoder, lambda message: self._post(event(peer, message)))
        except msgspec.DecodeError as error:
            _log.error("dropping a peer whose message cannot be read: %s", error)
        finally:
            self._streams.pop(peer).set_result(None)
            self._post(Disconnected(peer))
