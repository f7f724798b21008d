"""The front: a warm process that runs the commands of this host's users and calls the controller.

The kernel says who each user is. The front opens none of their files and runs none of their code.
A daemon starts it with the listening socket, and it ends when that daemon does.
"""

import asyncio
import gc
import logging
import math
import os
import re
import signal
import socket
import sys
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import cast

import msgspec
import uvloop

from spur import frames
from spur.cli import commands, discovery
from spur.cli.bearer import relay
from spur.cli.session import Session
from spur.cli.users import user_of
from spur.conf.model import Config
from spur.frames import FromFront, ToFront
from spur.host.calls import Answer, Request
from spur.host.specs import User
from spur.rpc.client import Client
from spur.rpc.dial import dial
from spur.rpc.identity import read_key, tls_context
from spur.rpc.stream import CALLS

MAX_CONNECTIONS_PER_USER = 4096
MAX_UNREAD_BYTES_PER_USER = 256 << 20

_DRAIN_S = 0.5
_RECORD_PATIENCE_S = 1
_ZONE_NAME = re.compile(r"[\w<][\w<>+,:/-]{0,100}", re.ASCII)
_log = logging.getLogger(__name__)


class Front:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.tls = tls_context(read_key(config), server=False)
        self.client = Client(config, partial(dial, config, self.tls, CALLS))
        self.connections: Counter[int] = Counter()
        self.bytes_held: Counter[int] = Counter()
        self.short_calls = 0
        self.unrecorded: dict[asyncio.Task[None], int] = {}
        """The users of sruns that have left before the controller had their steps' ends."""
        self._own_zone = self._zone = os.environ.get("TZ")

    async def serve(self, listener: socket.socket) -> None:
        loop, daemon_gone = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(0, daemon_gone.set)
        server = await loop.create_unix_server(
            lambda: _Connection(self), sock=listener, backlog=4096
        )
        await daemon_gone.wait()
        loop.remove_reader(0)
        server.close()
        # `scontrol shutdown` is still owed its answer. Any other command finds the next front.
        deadline = loop.time() + _DRAIN_S
        while True:
            await asyncio.sleep(0.01)
            if not self.short_calls or loop.time() > deadline:
                os._exit(0)

    def await_record(self, srun: asyncio.Task[None], uid: int) -> None:
        def forget(*_: object) -> None:
            self.unrecorded.pop(srun, None)

        self.unrecorded[srun] = uid
        srun.add_done_callback(forget)
        asyncio.get_running_loop().call_later(_RECORD_PATIENCE_S, forget)

    async def catch_up(self, uid: int) -> None:
        """A user's next command must not find the job of their last srun still running."""
        if sruns := [srun for srun, owner in self.unrecorded.items() if owner == uid]:
            await asyncio.wait(sruns, timeout=_RECORD_PATIENCE_S)

    def use_zone(self, zone: str | None) -> None:
        """Commands print times with no await in between, so the process's zone can be theirs."""
        zone = zone.removeprefix(":") if zone else None
        zone = zone if zone and _ZONE_NAME.fullmatch(zone) else self._own_zone
        if zone != self._zone:
            self._zone = zone
            os.environ.pop("TZ", None)
            os.environ.update({"TZ": zone} if zone else {})
            time.tzset()


class _Connection(asyncio.Protocol):
    def __init__(self, front: Front) -> None:
        self.front = front
        self.answer: asyncio.Future[bytes] | None = None
        self._reader = frames.FrameReader()
        self._command: asyncio.Task[None] | None = None
        self._bytes = 0
        self._has_left = False
        self._holders = 1

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        _, self._uid, self._gid = discovery.peer_credentials(transport.get_extra_info("socket"))
        self.front.connections[self._uid] += 1
        if self.front.connections[self._uid] > MAX_CONNECTIONS_PER_USER:
            self._refuse(f"a user may run {MAX_CONNECTIONS_PER_USER} commands at once on a host")

    def connection_lost(self, error: Exception | None) -> None:
        self._release()
        self.eof_received()

    def eof_received(self) -> bool:
        """The command may still have a last word."""
        if self._has_left:
            return False
        if self._command and not self._command.cancelling():
            self._command.cancel()
        return self._command is not None

    def data_received(self, data: bytes) -> None:
        try:
            self._hold(len(data))
            for kind, body in self._reader.feed(data):
                self._take(kind, body)
        except ValueError as error:
            self._refuse(str(error))

    def send(self, kind: int, *fields: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(frames.frame(kind, frames.pack(*fields)))

    def _take(self, kind: int, body: bytes) -> None:
        if kind == ToFront.RUN and not self._command:
            session = _FrontSession(body, user_of(self._uid, self._gid), self)
            self._holders += 1
            self._command = asyncio.create_task(self._run(session))
            self._command.add_done_callback(self._finish)
        elif kind == ToFront.LEAVE and self._command and not self._has_left:
            self._has_left = True
            self.front.await_record(self._command, self._uid)
        elif kind == ToFront.CALLS and not self._command:
            self._relay()
        elif not self.answer or self.answer.done():
            raise ValueError("unexpected message")
        elif kind == ToFront.FAILURE:
            number = int(body) % 4096
            self.answer.set_exception(OSError(number, os.strerror(number)))
        else:
            self.answer.set_result(body)

    def _relay(self) -> None:
        """It counts as holding the largest message, for as long as it lasts."""
        self._hold(frames.MAX_BODY_BYTES)
        self._transport.pause_reading()
        connection = socket.socket(fileno=os.dup(self._transport.get_extra_info("socket").fileno()))
        self._command = asyncio.create_task(relay(self.front.config, self.front.tls, connection))
        self._command.add_done_callback(lambda _: self._transport.close())

    def _hold(self, size: int) -> None:
        self._bytes += size
        self.front.bytes_held[self._uid] += size
        if self.front.bytes_held[self._uid] > MAX_UNREAD_BYTES_PER_USER:
            raise ValueError("too much is being submitted at once")

    async def _run(self, session: "_FrontSession") -> None:
        try:
            await self.front.catch_up(self._uid)
            session.use_own_zone()
            code = await commands.run(session)
        except Exception as error:
            _log.exception("%s failed", session.name)
            session.error(f"internal error, please report it: {error!r}")
            code = 1
        self.send(FromFront.EXIT, *session.take_printed(), b"%d" % code)

    def _finish(self, _: object) -> None:
        self._transport.close()
        self._release()

    def _release(self) -> None:
        """A command counts against its user until both it and its connection have ended."""
        self._holders -= 1
        if not self._holders:
            self.front.connections[self._uid] -= 1
            self.front.bytes_held[self._uid] -= self._bytes

    def _refuse(self, why: str) -> None:
        self.send(FromFront.EXIT, b"", f"error: {why}\n".encode(), b"1")
        self._transport.close()


class _FrontSession(Session):
    def __init__(self, greeting: bytes, user: User, connection: _Connection) -> None:
        super().__init__(greeting, user)
        self._connection, self._front = connection, connection.front

    @property
    def config(self) -> Config:
        return self._front.config

    def use_own_zone(self) -> None:
        self._front.use_zone(self.environment.get("TZ"))

    async def read_file(self, path: str | None, most: int) -> bytes:
        name = (path or "").encode(errors="surrogateescape")
        return await self._ask(FromFront.READ, name, b"%d" % most)

    async def write_file(self, path: str | None, data: bytes) -> None:
        await self._ask(FromFront.WRITE, (path or "").encode(errors="surrogateescape"), data)

    async def listen(self, flags: list[str]) -> tuple[int, bytes]:
        address = b"127.0.0.1" if self.config.loopback_address else b"0.0.0.0"
        ports = b"%d %d" % self.config.srun_ports
        answer = await self._ask(FromFront.LISTEN, address, ports, " ".join(flags).encode())
        port, secret = frames.unpack(answer)
        return int(port), secret

    def stand_by(self) -> None:
        self._connection.send(FromFront.STAND_BY)

    async def run_command(self, description: Sequence[bytes]) -> int:
        return int(await self._ask(FromFront.START, *description))

    def save(self, checkpoint: bytes) -> None:
        self._connection.send(FromFront.CHECKPOINT, *self.take_printed(), checkpoint)

    async def _ask(self, kind: int, *fields: bytes) -> bytes:
        self._connection.answer = answer = asyncio.get_running_loop().create_future()
        self._connection.send(kind, *fields)
        try:
            return cast(bytes, await answer)
        finally:
            self.use_own_zone()

    async def _exchange(self, request: Request, token: bytes, wait_s: float | None) -> Answer:
        call = self._front.client.call(self.user, request, token, patient=wait_s is not None)
        self._front.short_calls += wait_s is None
        try:
            return await (call if wait_s in (None, math.inf) else asyncio.wait_for(call, wait_s))
        finally:
            self._front.short_calls -= wait_s is None
            self.use_own_zone()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    front = Front(msgspec.json.decode(sys.stdin.buffer.readline(), type=Config))
    commands.load_all()
    gc.freeze()
    gc.set_threshold(100_000)  # A listing makes many objects, and no cycles.
    uvloop.run(front.serve(socket.socket(fileno=int(sys.argv[1]))))


if __name__ == "__main__":
    main()
