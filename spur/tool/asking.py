"""How `spur` asks the controller: through the host's front, as Slurm's commands do."""

import sys
from typing import TypeVar

import msgspec

from spur.cli.thin import Command, write_all
from spur.host import calls

Answer = TypeVar("Answer")


class _Captured(Command):
    output = b""

    def show(self, output: bytes, errors: bytes) -> None:
        write_all(2, errors)
        self.output += output


def ask(request: calls.Request, answer: type[Answer]) -> Answer:
    command = _Captured("spur", [msgspec.json.encode(request).decode()])
    if command.run():
        sys.exit(2)
    return msgspec.json.decode(command.output, type=answer)
