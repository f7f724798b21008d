"""Runs a command in its user's own process, when this host has no front.

That is enough for help, host lists and faulty options. A command that turns out to need the
controller waits for a front, since one is usually just being restarted.
"""

import math
import os
import time
from functools import cached_property
from pathlib import Path

from spur.cli import commands
from spur.cli.session import Failure, NoAnswer, Session
from spur.cli.thin import Command, write_file
from spur.cli.users import user_of
from spur.conf.load import read_config
from spur.conf.model import Config, Severity
from spur.host.calls import Answer, Request
from spur.host.errors import Unreachable

_REDIAL_S = 0.05


class _FrontFound(BaseException):
    pass


def run_without_front(command: Command) -> int | None:
    """The exit code, or None if a front has appeared and taken the command over."""
    session = _LocalSession(command)
    try:
        commands.run(session).send(None)  # Nothing in this session ever suspends.
    except StopIteration as done:
        command.show(*session.take_printed())
        return int(done.value)
    except _FrontFound:
        return None
    raise AssertionError("a command has suspended with no event loop")


class _LocalSession(Session):
    def __init__(self, command: Command) -> None:
        super().__init__(command.greeting(), user_of(os.geteuid(), os.getegid()))
        self._command = command

    @cached_property
    def config(self) -> Config:
        path = Path(os.fsdecode(self._command.config))
        if not os.path.exists(path):
            raise Failure(f"there is no {path}: set SLURM_CONF, or start a cluster with `spur up`")
        reading = read_config(path)
        for finding in reading.findings():
            if finding.severity is Severity.ERROR:
                raise Failure(f"{finding.file}:{finding.line}: {finding.message}; {finding.fix}")
        return reading.config

    async def read_file(self, path: str | None, most: int) -> bytes:
        return self._command.read_file(os.fsencode(path or ""), most)

    async def write_file(self, path: str | None, data: bytes) -> None:
        write_file(os.fsencode(path or ""), data)

    async def listen(self, flags: list[str]) -> tuple[int, bytes]:
        # A running job's srun must outlast a restart of the node's daemon.
        is_in_job = "SLURM_JOB_ID" in self.environment
        raise NoAnswer(
            self._wait_for_front(math.inf if is_in_job else self.config.message_timeout_s)
        )

    def save(self, checkpoint: bytes) -> None:
        self._command.take_checkpoint(*self.take_printed(), checkpoint)

    async def _exchange(self, request: Request, token: bytes, wait_s: float | None) -> Answer:
        timeout_s = self.config.message_timeout_s if wait_s is None else wait_s
        raise self._wait_for_front(timeout_s if self.waits_for_front else 0)

    def _wait_for_front(self, patience_s: float) -> Unreachable:
        deadline = time.monotonic() + patience_s
        while time.monotonic() < deadline and self._command.may_try_again:
            time.sleep(_REDIAL_S)
            if self._command.connect():
                raise _FrontFound
        cause = f"no spurctld, spurd or sackd runs on this host with {self.config.path}"
        return Unreachable(cause, was_sent=self._command.fronts_tried > 0)
