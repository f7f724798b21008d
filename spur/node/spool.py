"""The node's memory of its steps, which lets spurd restart under them.

For each step, until the controller has its end on record:

    KEY.ctl     a FIFO that carries orders. It has a reader for as long as the supervisor lives
    KEY.exit    made before the first task starts, and filled in after the last process has gone
    KEY.script  the batch script
    KEY.owed    the hook calls to make when it has ended

Supervisors answer Measure through one more FIFO, `answers`. None of it needs to survive a reboot,
which the controller sees as a new incarnation.
"""

import contextlib
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path

import msgspec

from spur import frames
from spur.host.hook_calls import HookCall
from spur.host.node_messages import (
    Measure,
    Measured,
    Pause,
    SignalStep,
    StepEnded,
    StepKey,
    Terminate,
)

_NAME = re.compile(r"([0-9a-f]+)\.(-?[0-9]+)\.([a-z]+)")
_EXIT_BYTES = 2048
_SIGKILL_STATUS = 9

LiveOrder = SignalStep | Terminate | Pause | Measure
"""One for a step that is running."""


def send_order(fifo: int, order: LiveOrder) -> None:
    os.write(fifo, frames.frame(0, msgspec.msgpack.encode(order)))


class Spool:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def path(self, key: StepKey, kind: str) -> str:
        return f"{self.folder}/{key[0]:x}.{key[1]}.{kind}"

    def keys(self, kind: str) -> list[StepKey]:
        matches = filter(None, map(_NAME.fullmatch, sorted(os.listdir(self.folder))))
        return [(int(match[1], 16), int(match[2])) for match in matches if match[3] == kind]

    def save_owed_calls(self, key: StepKey, calls: list[HookCall]) -> None:
        with open(draft := f"{self.folder}/draft", "wb", opener=_open_private) as file:
            file.write(msgspec.msgpack.encode(calls))
        os.replace(draft, self.path(key, "owed"))

    def read_owed_calls(self) -> dict[StepKey, list[HookCall]]:
        owed = {}
        for key in self.keys("owed"):
            try:
                packed = Path(self.path(key, "owed")).read_bytes()
                owed[key] = msgspec.msgpack.decode(packed, type=list[HookCall])
            except msgspec.DecodeError:  # A power cut has spoilt it, and undone the setup too.
                self.remove(key, ["owed"])
        return owed

    def incarnation(self) -> str:
        path = Path(self.folder, "id")
        if not path.exists() or not path.read_text():
            path.write_text(secrets.token_hex(8))
        return f"{path.read_text()}:{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}"

    def open_orders(self, key: StepKey) -> int:
        """Raises OSError if the step has no supervisor."""
        return os.open(self.path(key, "ctl"), os.O_WRONLY | os.O_NONBLOCK)

    def open_answers(self) -> int:
        """spurd's end. It is a writer too, so it sees no end of file."""
        with contextlib.suppress(FileExistsError):
            os.mkfifo(f"{self.folder}/answers", 0o600)
        return os.open(f"{self.folder}/answers", os.O_RDWR | os.O_NONBLOCK)

    def answer(self, measured: Measured) -> None:
        """It is dropped if spurd is away."""
        with contextlib.suppress(OSError):
            fifo = os.open(f"{self.folder}/answers", os.O_WRONLY | os.O_NONBLOCK)
            with open(fifo, "wb", 0) as file:
                file.write(frames.frame(0, msgspec.msgpack.encode(measured)))

    def mark_started(self, key: StepKey) -> int:
        """The exit file, with its room taken now so that a full disk cannot lose the status."""
        descriptor = os.open(self.path(key, "exit"), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.write(descriptor, b" " * _EXIT_BYTES)
        except OSError:
            os.unlink(self.path(key, "exit"))
            raise
        return descriptor

    @staticmethod
    def record_end(exit_file: int, ended: StepEnded) -> None:
        os.pwrite(exit_file, msgspec.json.encode(ended), 0)

    def read_end(self, key: StepKey) -> StepEnded | None:
        """For a step whose supervisor is gone. None if it never started."""
        try:
            with open(self.path(key, "exit"), "rb") as file:
                return msgspec.json.decode(file.read(), type=StepEnded)
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError):
            return StepEnded(*key, _SIGKILL_STATUS, "its supervisor was killed", is_lost=True)

    def remove(
        self, key: StepKey, kinds: Iterable[str] = ("owed", "script", "exit", "ctl")
    ) -> None:
        """The FIFO goes last: it is how a step is found."""
        for kind in kinds:
            with contextlib.suppress(OSError):
                os.unlink(self.path(key, kind))


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
