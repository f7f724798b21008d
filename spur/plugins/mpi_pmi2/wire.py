"""The two spellings of PMI's messages.

PMI 1.1 has lines of `cmd=put key=a value=b`. PMI-2 has six characters of length, and then
`cmd=kvs-put;key=a;value=b;` with any `;` in a value doubled. A task's first line picks one.
Bytes are read as Latin-1, which passes any of them on unchanged.
"""

import re
from collections.abc import Mapping

MAX_MESSAGE_BYTES = 8 << 10

Message = dict[str, str]

_LENGTH_BYTES = 6
_PAIR = re.compile(r"([^=;]++)=((?>(?:[^;]|;;)*));")
_TO_LINE_END = re.compile(r" (value|error_msg|message)=(.*)")
_SPAWN, _SPAWN_END = b"mcmd=", b"endcmd\n"


class Violation(Exception):
    """What a task has done wrong, to follow `task N`."""


def take(buffer: bytearray, version: int) -> Message | None:
    """Removes the first message from `buffer`, if it is whole."""
    end = _end_of_counted(buffer) if version == 2 else _end_of_line(buffer)
    if (end or len(buffer)) > MAX_MESSAGE_BYTES:
        raise Violation(f"sent a PMI message of over {MAX_MESSAGE_BYTES:,} bytes")
    if not end or end > len(buffer):
        return None
    text = buffer[:end].decode("latin-1")
    del buffer[:end]
    if version == 2:
        message, at = {}, _LENGTH_BYTES
        while pair := _PAIR.match(text, at):
            message[pair[1]], at = pair[2].replace(";;", ";"), pair.end()
        return message
    if text.startswith(_SPAWN.decode()):
        return dict(line.partition("=")[::2] for line in text.split("\n")) | {"cmd": "spawn"}
    head, *last = _TO_LINE_END.split(text[:-1], 1)
    pairs = [word.partition("=")[::2] for word in head.split()]
    return dict([*pairs, (last[0], last[1])] if last else pairs)


def encode(message: Mapping[str, object], version: int) -> bytes:
    if version == 2:
        text = "".join(f"{k}={str(v).replace(';', ';;')};" for k, v in message.items())
        return f"{len(text):<{_LENGTH_BYTES}}{text}".encode("latin-1")
    return (" ".join(f"{k}={v}" for k, v in message.items()) + "\n").encode("latin-1")


def _end_of_line(buffer: bytearray) -> int:
    mark = _SPAWN_END if buffer.startswith(_SPAWN) else b"\n"
    return at + len(mark) if (at := buffer.find(mark)) >= 0 else 0


def _end_of_counted(buffer: bytearray) -> int:
    if len(buffer) < _LENGTH_BYTES:
        return 0
    if not (length := buffer[:_LENGTH_BYTES].strip()).isdigit():
        raise Violation("sent a PMI-2 message with no length")
    return _LENGTH_BYTES + int(length)
