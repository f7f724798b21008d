"""Slurm's commands, run in this process against a cluster in memory."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from spur import frames
from spur.cli import commands
from spur.cli.session import Session
from spur.cli.thin import write_file
from spur.conf.model import Config
from spur.host.calls import Answer, Request
from spur.host.specs import User

_OPTION_VARIABLES = ("SLURM", "SBATCH_", "SRUN_")


class Result(NamedTuple):
    out: str
    err: str
    code: int


class Shell(NamedTuple):
    """What a command finds around it."""

    config: Config
    exchange: Callable[[Request, User], Answer | None]
    user: User
    folder: str
    environment: Mapping[str, str]
    files: Mapping[str, bytes] | None = None
    """If not given, the real ones."""

    def run(self, line: str | Sequence[str]) -> Result:
        session = _Session(self, shlex.split(line) if isinstance(line, str) else line)
        try:
            commands.run(session).send(None)
        except StopIteration as done:
            output, errors = session.take_printed()
            return Result(output.decode(), errors.decode(), done.value)
        raise WouldWait(session.name)


class Rejected(Exception):
    """A command has failed, with this on its standard error."""


class WouldWait(Exception):
    def __init__(self, command: str) -> None:
        super().__init__(
            f"{command} would wait here, for a paused hook or for a job, and in a cluster in memory"
            " nothing happens until it returns. For srun, use sbatch() and start_step()."
        )


class _Captured(BaseException):
    pass


def request_of(words: Sequence[str], config: Config, user: User) -> Request:
    """What a command would first ask of the controller. Raises Rejected."""

    def capture(request: Request, _: User) -> Answer:
        raise _Captured(request)

    variables = {k: v for k, v in os.environ.items() if not k.startswith(_OPTION_VARIABLES)}
    try:
        result = Shell(config, capture, user, os.getcwd(), variables).run(words)
    except _Captured as captured:
        request: Request = captured.args[0]
        return request
    raise Rejected((result.err or result.out).rstrip())


class _Session(Session):
    def __init__(self, shell: Shell, words: Sequence[str]) -> None:
        name, *arguments = map(os.fsencode, words)
        variables = os.fsencode("\0".join(f"{k}={v}" for k, v in shell.environment.items()))
        folder = os.fsencode(shell.folder)
        super().__init__(
            frames.pack(name, folder, b"18 7 8", b"", b"", variables, *arguments), shell.user
        )
        self._shell = shell

    @property
    def config(self) -> Config:
        return self._shell.config

    async def read_file(self, path: str | None, most: int) -> bytes:
        if path and self._shell.files is None:
            with Path(self.absolute(path)).open("rb") as file:
                return file.read(most)
        if not path or not self._shell.files or path not in self._shell.files:
            raise FileNotFoundError(2, os.strerror(2))
        return self._shell.files[path][:most]

    async def write_file(self, path: str | None, data: bytes) -> None:
        if path:
            write_file(os.fsencode(self.absolute(path)), data)
        else:
            self._output.append(data.decode(errors="replace"))

    async def listen(self, flags: list[str]) -> tuple[int, bytes]:
        return 1, b"secret"

    def save(self, checkpoint: bytes) -> None:
        self.checkpoint = checkpoint

    async def _exchange(self, request: Request, token: bytes, wait_s: float | None) -> Answer:
        msgspec.msgpack.encode(request)  # What could not be sent must fail here too.
        if (answer := self._shell.exchange(request, self.user)) is None:
            raise WouldWait(self.name)
        return answer
