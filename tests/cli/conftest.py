import os
import shlex
import time
from typing import NamedTuple

import msgspec
import pytest

from spur import frames
from spur.cli import commands
from spur.cli.session import Session
from spur.host.calls import Call
from spur.host.core.events import Called
from spur.testing.cluster import OWNER


class Result(NamedTuple):
    out: str
    err: str
    code: int


class InMemorySession(Session):
    def __init__(self, cluster, line, user, files, environment):
        name, *words = map(os.fsencode, shlex.split(line))
        variables = "\0".join(f"{key}={value}" for key, value in environment.items()).encode()
        super().__init__(
            frames.pack(name, b"/home/owner", b"18 7 8", b"", b"", variables, *words), user
        )
        self._cluster, self._files = cluster, files

    @property
    def config(self):
        return self._cluster.config

    async def read_file(self, path, most):
        if path not in self._files:
            raise FileNotFoundError(2, os.strerror(2))
        return self._files[path][:most]

    async def listen(self, flags):
        return 1, b"secret"

    def save(self, checkpoint):
        self.checkpoint = checkpoint

    async def _exchange(self, request, token, wait_s):
        msgspec.msgpack.encode(request)
        peer, call = self._cluster.client, Call(0, self.user, request)
        peer.from_controller.clear()
        self._cluster.step([Called(peer, call)])
        self._cluster.deliver_all()
        return peer.from_controller.pop().answer


@pytest.fixture
def run(cluster, monkeypatch):
    """Runs a command against the in-memory cluster. `script` is the content of job.sh."""
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()

    def run(line, *, user=OWNER, script=b"", **environment):
        session = InMemorySession(cluster, line, user, {"job.sh": script}, environment)
        with pytest.raises(StopIteration) as done:
            commands.run(session).send(None)
        return Result(*(text.decode() for text in session.take_printed()), done.value.value)

    yield run
    monkeypatch.undo()
    time.tzset()
