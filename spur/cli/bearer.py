"""Calls by those who hold no key: straight to a controller on this host, or through the front."""

import asyncio
import contextlib
import os
import socket
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import msgspec

from spur import frames
from spur.cli import discovery
from spur.conf.model import Config
from spur.frames import FromFront, ToFront
from spur.rpc.client import Client
from spur.rpc.dial import ConnectionLost, dial
from spur.rpc.generated.spur.v1 import Batch
from spur.rpc.stream import TOKEN_CALLS, BatchStream, until_first

MAX_DIRECT_PER_USER = 10
DIRECT = b".calls"
"""After the front's name: the controller's own socket, which saves two hops on its host."""

_unread = msgspec.msgpack.Decoder(list[msgspec.Raw])


def open_client(config: Config) -> Client:
    """Its calls take a Bearer in place of a User."""
    return Client(config, partial(_dial_front, config))


async def relay(config: Config, tls: ssl.SSLContext, connection: socket.socket) -> None:
    """In the front: give a bearer a stream of its own, until either end closes."""
    reader, writer = await asyncio.open_unix_connection(sock=connection)
    near = BatchStream(_Link(reader, writer, frames.MAX_BODY_BYTES))
    try:
        async with dial(config, tls, TOKEN_CALLS) as far:
            writer.write(frames.frame(FromFront.CALLS))
            near.feeds, far.feeds = far, near
            await until_first(near.run(_unread, far.send), far.run(_unread, near.send))
    except ConnectionLost as lost:
        writer.write(frames.frame(FromFront.EXIT, str(lost).encode()))
    finally:
        writer.close()


async def serve_directly(config: Config, serve: Callable[[BatchStream], Awaitable[None]]) -> None:
    """In the controller. If the name is taken, bearers go through the front."""
    connections: Counter[int] = Counter()

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        uid = discovery.peer_credentials(writer.get_extra_info("socket"))[1]
        link = _Link(reader, writer, frames.MAX_BODY_BYTES)
        connections[uid] += 1
        with contextlib.closing(writer), contextlib.suppress(ConnectionLost, OSError):
            if connections[uid] <= MAX_DIRECT_PER_USER and await link.recv_message() is not None:
                writer.write(frames.frame(FromFront.CALLS))
                await serve(BatchStream(link))
        connections[uid] -= 1

    listener = socket.socket(socket.AF_UNIX)
    with listener, contextlib.suppress(OSError):
        listener.bind(discovery.socket_name(os.fsencode(config.path)) + DIRECT)
        await (await asyncio.start_unix_server(accept, sock=listener)).serve_forever()


@contextlib.asynccontextmanager
async def _dial_front(config: Config) -> AsyncIterator[BatchStream]:
    path = os.fsencode(config.path)
    if not (front := discovery.connect(path, DIRECT) or discovery.connect(path)):
        raise ConnectionLost(f"no spurctld, spurd or sackd runs on this host with {config.path}")
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=front.detach()))
    try:
        writer.write(frames.frame(ToFront.CALLS))
        if await (link := _Link(reader, writer, 1 << 32)).recv_message() is not None:
            yield BatchStream(link)
        raise ConnectionLost("the connection was closed")
    except (OSError, msgspec.DecodeError) as error:
        raise ConnectionLost(str(error)) from error
    finally:
        writer.close()


class _Link:
    """Batches in frames."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, most: int
    ) -> None:
        self._reader, self._writer, self._most_bytes = reader, writer, most

    async def send_message(self, message: Batch) -> None:
        self._writer.write(frames.frame(ToFront.CALLS, message.items))
        await self._writer.drain()

    async def recv_message(self) -> Batch | None:
        try:
            header = await self._reader.readexactly(frames.HEADER_BYTES)
            if (length := int.from_bytes(header[1:])) > self._most_bytes:
                raise ConnectionLost(f"a message may be at most {self._most_bytes:,} bytes long")
            body = await self._reader.readexactly(length)
        except asyncio.IncompleteReadError:
            return None
        if header[0] != FromFront.CALLS:
            raise ConnectionLost(body.decode(errors="replace"))
        return Batch(items=body)
