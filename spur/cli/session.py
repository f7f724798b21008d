"""One run of a command: who runs it, what it prints, and how it reaches user and controller."""

import abc
import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

from spur import frames
from spur.conf.model import Config
from spur.conf.text import printable
from spur.host.calls import Answer, JobControl, JobRef, Refused, Request, Verdicts
from spur.host.errors import ErrorCode, Refusal, Unreachable
from spur.host.limits import MAX_JOBS_PER_REQUEST
from spur.host.specs import User

Expected = TypeVar("Expected", bound=Answer)


class Failure(Exception):
    """Ends the command. The message follows `COMMAND: error: `, unless it is `verbatim`."""

    def __init__(self, message: str, code: int = 1, *, verbatim: bool = False) -> None:
        super().__init__(message)
        self.code, self.verbatim = code, verbatim


class Session(abc.ABC):
    waits_for_front = True
    """A front is gone for a moment when another daemon takes it over."""

    def __init__(self, greeting: bytes, user: User) -> None:
        name, folder, numbers, self.token, self.checkpoint, self.raw_environment, *arguments = (
            frames.unpack(greeting)
        )
        self.name, self.user = name.decode(), user
        self.arguments = [word.decode(errors="surrogateescape") for word in arguments]
        self.folder = folder.decode(errors="surrogateescape")
        self._umask, self.session_id, self.pid, *self.soft_limits = map(int, numbers.split())
        self._output: list[str] = []
        self._errors: list[str] = []

    @cached_property
    def environment(self) -> dict[str, str]:
        items = self.raw_environment.decode(errors="surrogateescape").split("\0")
        return {name: value for name, _, value in (item.partition("=") for item in items) if name}

    @property
    def umask(self) -> int:
        """SLURM_UMASK stands in, unless an srun has set it: that must not undo `umask 077`."""
        text = self.environment.get("SLURM_UMASK")
        if not text or "SLURM_SRUN_COMM_PORT" in self.environment:
            return self._umask
        if not re.fullmatch("0*[0-7]{1,3}", text):
            raise Failure(f"SLURM_UMASK={text[:64]} is not an octal umask such as 022")
        return int(text, 8)

    def absolute(self, path: str) -> str:
        if not self.folder and not os.path.isabs(path):
            raise Failure("the current directory no longer exists")
        return os.path.normpath(os.path.join(self.folder, path))

    def print(self, text: str = "") -> None:
        self._output.append(text + "\n")

    def complain(self, line: str) -> None:
        self._errors.append(printable(line) + "\n")

    def error(self, message: str) -> None:
        self.complain(f"{self.name}: error: {message}")

    def warn(self, message: str) -> None:
        self.complain(f"{self.name}: warning: {message}")

    def take_printed(self) -> tuple[bytes, bytes]:
        output, errors, self._output, self._errors = self._output, self._errors, [], []
        return "".join(output).encode(errors="replace"), "".join(errors).encode(errors="replace")

    async def call(
        self,
        request: Request,
        expected: type[Expected],
        *,
        wait_s: float | None = None,
        part: int = 0,
    ) -> Expected:
        """Raises Refusal, also when the controller is out of reach.

        With `wait_s` it waits that long, for the controller too, and then raises TimeoutError.
        """
        # The same if the command is run again, and different for each of its mutations.
        token = b"%b%b%d" % (self.token[:16], type(request).__name__.encode(), part)
        try:
            answer = await self._exchange(request, token, wait_s)
        except Unreachable as error:
            raise NoAnswer(error) from error
        except UnicodeEncodeError as error:
            text = error.object[max(0, error.start - 40) : error.end + 40]
            raise Failure(f"{text!a} is not valid UTF-8") from error
        prefix = f"{self.name}: error:" if isinstance(answer, Refused) else f"{self.name}:"
        for line in getattr(answer, "messages", ()):
            self.complain(f"{prefix} {line}")
        for line in getattr(answer, "warnings", ()):
            self.warn(line)
        if isinstance(answer, Refused):
            raise Refusal(answer.code, answer.detail)
        assert isinstance(answer, expected)
        return answer

    async def control(
        self, request: Callable[[tuple[JobRef, ...]], JobControl], jobs: Sequence[JobRef]
    ) -> list[Refused | None]:
        """For each job, why nothing was done to it."""
        refusals: list[Refused | None] = []
        for start in range(0, len(jobs), MAX_JOBS_PER_REQUEST):
            some = tuple(jobs[start : start + MAX_JOBS_PER_REQUEST])
            refusals += (await self.call(request(some), Verdicts, part=start)).refusals
        return refusals

    def fail(self, prefix: str, refusal: Refusal, suffix: str = "") -> Failure:
        """A refusal in Slurm's words, after a line of its own that names the cause."""
        if refusal.detail:
            self.error(refusal.detail)
        return Failure(f"{prefix}{refusal}{suffix}", verbatim=True)

    @property
    @abc.abstractmethod
    def config(self) -> Config:
        """The cluster-wide settings. Nodes and partitions are the controller's to tell."""

    @abc.abstractmethod
    async def read_file(self, path: str | None, most: int) -> bytes:
        """Read as the user, in their process; standard input if there is no path."""

    @abc.abstractmethod
    async def write_file(self, path: str | None, data: bytes) -> None:
        """Write as the user, a new file with mode 0600; standard output if there is no path."""

    @abc.abstractmethod
    async def listen(self, flags: list[str]) -> tuple[int, bytes]:
        """Turn the user's process into srun's relay. Returns its port and secret."""

    def stand_by(self) -> None:  # noqa: B027
        """Turn the user's process into salloc's holder. Only a front has one to tell."""

    async def run_command(self, description: Sequence[bytes]) -> int:
        """Have the holder run salloc's command, unless it has done so. Returns the wait status."""
        raise Failure("only a command that has reached a front can hold a job")

    @abc.abstractmethod
    def save(self, checkpoint: bytes) -> None:
        """Show what has been printed. If the command is run again, it starts with `checkpoint`."""

    @abc.abstractmethod
    async def _exchange(self, request: Request, token: bytes, wait_s: float | None) -> Answer: ...


class NoAnswer(Refusal):
    def __init__(self, cause: Unreachable) -> None:
        super().__init__(ErrorCode.NO_CONTROLLER, str(cause))
        self.may_have_happened = cause.was_sent
