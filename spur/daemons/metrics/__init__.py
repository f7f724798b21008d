"""Prometheus metrics over HTTP. They are worked out in threads, from listings that never change."""

import asyncio
import contextlib
import queue
import socket
import threading
from collections.abc import Callable, Collection, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, cast

from prometheus_client import CONTENT_TYPE_LATEST

from spur.conf.model import Config
from spur.daemons.metrics.pages import PAGES, render
from spur.host import calls
from spur.host.core.events import Called, Disconnected, Event
from spur.host.errors import Refusal
from spur.host.specs import User
from spur.rpc.tokens import Tokens

MAX_CLIENTS = 32

_PATIENCE_S = 10


class MetricsServer:
    def __init__(
        self,
        config: Config,
        post: Callable[[Event], None],
        tokens: Tokens | None,
        operators: Collection[int],
    ) -> None:
        self._config, self._tokens, self._operators = config, tokens, operators
        self._post, self._loop = post, asyncio.get_running_loop()
        self._room, self._one_page = threading.Semaphore(MAX_CLIENTS), threading.Lock()

    def serve(self, connection: socket.socket) -> None:
        if self._room.acquire(blocking=False):
            threading.Thread(target=self._serve, args=[connection], daemon=True).start()
        else:
            connection.close()

    def answer(self, path: str, bearer: calls.Bearer) -> tuple[HTTPStatus, bytes]:
        if path != "metrics" and path not in PAGES:
            return HTTPStatus.NOT_FOUND, b"see /metrics\n"
        if problem := self._objection(bearer):
            return HTTPStatus.FORBIDDEN, f"{problem}\n".encode()
        if path == "metrics":
            return HTTPStatus.OK, "".join(f"/{page}\n" for page in PAGES).encode()
        try:
            with self._one_page:
                return HTTPStatus.OK, render(PAGES[path](self._ask))
        except queue.Empty:
            return HTTPStatus.SERVICE_UNAVAILABLE, b"the controller does not answer\n"

    def _serve(self, connection: socket.socket) -> None:
        # So that one who sends a byte now and then cannot stay.
        timer = threading.Timer(6 * _PATIENCE_S, connection.shutdown, [socket.SHUT_RDWR])
        timer.daemon = True
        timer.start()
        try:
            with connection, contextlib.suppress(OSError):
                _Handler(connection, ("", 0), cast(Any, self))
        finally:
            timer.cancel()
            self._room.release()

    def _objection(self, bearer: calls.Bearer) -> str | None:
        config = self._config
        is_private = set(config.private_data) - {"none"} and not config.metrics_ignore_privacy
        if not config.metrics_users and not is_private:
            return None
        if not self._tokens or not bearer.token:
            return "MetricsAuthUsers or PrivateData is set, so this needs a token"
        try:
            user = self._tokens.user_of(bearer)
        except Refusal as refusal:
            return refusal.detail
        is_allowed = user.uid in self._operators or user.name in config.metrics_users
        return None if is_allowed else f"{user.name} is not in MetricsAuthUsers"

    def _ask(self, request: calls.Request) -> Iterator[Any]:
        """Each slice of the answer."""
        peer = _Asker()
        call = calls.Call(0, User(0, 0, "(metrics)"), request)
        self._loop.call_soon_threadsafe(self._post, Called(peer, call))
        try:
            while (reply := peer.replies.get(timeout=_PATIENCE_S)).more:
                yield reply.answer
            yield reply.answer
        finally:
            self._loop.call_soon_threadsafe(self._post, Disconnected(peer))


class _Asker:
    def __init__(self) -> None:
        self.replies: queue.SimpleQueue[calls.Reply] = queue.SimpleQueue()
        self.send = self.replies.put


class _Handler(BaseHTTPRequestHandler):
    timeout = _PATIENCE_S

    def do_GET(self) -> None:
        header = self.headers.get
        token = header("X-SLURM-USER-TOKEN") or header("Authorization", "").partition(" ")[2]
        bearer = calls.Bearer(token, header("X-SLURM-USER-NAME", ""))
        server = cast(MetricsServer, self.server)
        status, body = server.answer(self.path.partition("?")[0].strip("/"), bearer)
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE_LATEST)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
