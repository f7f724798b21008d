"""Keeps one front running on this host, whichever of the cluster's daemons are here.

A daemon that finds no front starts one. The others hold a connection to it, and when that closes
they try to take its place.
"""

import asyncio
import contextlib
import logging
import os
import secrets
import socket
import subprocess
import sys
import time

import msgspec
from msgspec.structs import replace

from spur.cli import discovery
from spur.conf.model import Config
from spur.host.errors import CannotRun

_RESTART_DELAY_S = 0.05
_CRASH_DELAY_S = 1
_log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, config: Config) -> None:
        self._path = os.fsencode(config.path)
        settings = replace(config, nodes=(), partitions=(), gres_records={})
        self._settings = msgspec.json.encode(settings) + b"\n"
        self._front: subprocess.Popen[bytes] | None = None
        self._watched = self._find_or_start()

    async def run(self) -> None:
        while True:
            await self._log_until_closed()
            if self._front:
                _log.error("the front has ended with status %d", self._front.wait())
                await asyncio.sleep(_CRASH_DELAY_S if self._front.returncode > 0 else 0)
                self._front = None
            await asyncio.sleep(_RESTART_DELAY_S)
            while not self._replace_front():
                await asyncio.sleep(_CRASH_DELAY_S)

    async def _log_until_closed(self) -> None:
        """A front of this daemon's own writes its errors here."""
        with self._watched, contextlib.suppress(ConnectionError):
            self._watched.setblocking(False)
            while text := await asyncio.get_running_loop().sock_recv(self._watched, 1 << 16):
                _log.error("front: %s", text.decode(errors="replace").rstrip())

    def _replace_front(self) -> bool:
        try:
            self._watched = self._find_or_start()
        except (OSError, CannotRun) as error:
            _log.error("cannot start a front: %s", error)
            return False
        return True

    def _find_or_start(self) -> socket.socket:
        """A socket that closes when the front ends."""
        name = discovery.socket_name(self._path)
        # The second look finds a daemon that was quicker. If not, a stranger has the name.
        for address in (name, name, b"%b+%b" % (name, secrets.token_hex(8).encode())):
            if found := discovery.connect(self._path):
                return socket.socket(fileno=found.detach())
            with socket.socket(socket.AF_UNIX) as listener:
                try:
                    listener.bind(address)
                except OSError:
                    time.sleep(_RESTART_DELAY_S)
                    continue
                listener.listen(4096)
                return self._start(listener)
        raise CannotRun("cannot open a socket for this host's commands")

    def _start(self, listener: socket.socket) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            self._front = subprocess.Popen(
                [sys.executable, "-P", "-m", "spur.cli.front", str(listener.fileno())],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=theirs.fileno(),
                pass_fds=[listener.fileno()],
            )
        ours.sendall(self._settings)
        return ours
