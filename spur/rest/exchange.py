"""One request, in the form of a command's session, so that the commands' code can serve it."""

import os
from collections.abc import Sequence
from typing import Any, NoReturn

from spur.cli.session import Failure, Session
from spur.cli.views.json.envelope import Error
from spur.conf.model import Config
from spur.host.calls import Answer, Bearer, Reconfigure, Request
from spur.host.specs import User
from spur.rpc.client import Client

MAX_WARNINGS = 100

_NOBODY = User(65534, 65534, "")


class Exchange(Session):
    name, folder, raw_environment, checkpoint = "spurrestd", "/", b"", b""
    session_id, pid, _umask = 0, 0, 0o022
    user = _NOBODY
    """Until the controller has said whose the token is."""
    group_name = ""
    subject = ""
    """The job, node or partition that the path names."""
    has_key = False
    """Whether the request has an Idempotency-Key."""
    source = ""
    """Slurm's name for the step that is under way, which its errors are said to come from."""

    def __init__(self, config: Config, client: Client, bearer: Bearer) -> None:
        self._config, self._client, self.bearer = config, client, bearer
        self.token, self.arguments, self.soft_limits, self.environment = os.urandom(16), [], [], {}
        self.query: dict[str, Any] = {}
        self.body: dict[str, Any] = {}
        self.errors: list[Error] = []
        self.warnings: list[str] = []
        self.messages: Sequence[str] = ()
        """From the site's hooks, with the last answer."""

    @property
    def config(self) -> Config:
        return self._config

    def warn(self, message: str) -> None:
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(message[:1024].encode(errors="replace").decode())

    def complain(self, line: str) -> None:
        """These lines only repeat `messages`."""

    async def _exchange(self, request: Request, token: bytes, wait_s: float | None) -> Answer:
        is_slow = isinstance(request, Reconfigure)
        answer = await self._client.call(self.bearer, request, token, patient=is_slow)
        self.messages = getattr(answer, "messages", ())
        return answer

    async def read_file(self, path: str | None, most: int) -> NoReturn:
        raise Failure(f"{path} cannot be read for a request: name the nodes themselves")

    async def write_file(self, path: str | None, data: bytes) -> NoReturn:
        raise Failure("a request cannot write files")

    async def listen(self, flags: list[str]) -> NoReturn:
        raise Failure("a request cannot run a step")

    def save(self, checkpoint: bytes) -> NoReturn:
        raise Failure("a request cannot be resumed")
