"""Runs a site's or a user's program, and hears what it says."""

import codecs
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

MAX_LINE_BYTES = 256 << 10

_POLL_S = 0.02
_PIPE_BYTES = 1 << 20


class ProgramFailed(Exception):
    """The message has the program's name, what became of it, and its last words."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def run_program(
    argv: Sequence[str],
    environment: Mapping[str, str] | Mapping[bytes, bytes],
    hear: Callable[[bytes], None],
    *,
    errors: int = subprocess.STDOUT,
    timeout_s: float = 0,
) -> None:
    """Raises ProgramFailed. What it leaves running is not waited for.

    With a time-out it gets a process group of its own, which is killed when that runs out.
    """
    try:
        process = subprocess.Popen(
            argv,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            process_group=0 if timeout_s else None,
        )
    except OSError as error:
        why = interpreter_problem(argv[0]) or error.strerror
        raise ProgramFailed(f"{argv[0]} cannot be run: {why}", 127) from error
    last_line, deadline = b"", time.monotonic() + (timeout_s or float("inf"))
    with process:
        for line in _lines(process, deadline):
            last_line = line.strip() or last_line
            hear(line)
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            fate = f"did not finish within {timeout_s:g} s"
        elif process.returncode < 0:
            fate = f"was killed by signal {-process.returncode}"
        elif process.returncode:
            fate = f"exited with code {process.returncode}"
        else:
            return
    words = last_line[-300:].decode(errors="replace")
    code = process.returncode if process.returncode > 0 else 128 - process.returncode
    raise ProgramFailed(f"{argv[0]} {fate}" + f": {words}" * bool(words), code)


def interpreter_problem(path: str) -> str | None:
    """What the kernel would report only as a missing file, or a wrong format."""
    try:
        with open(path, "rb") as file:
            line = file.readline(256)
    except OSError:
        return None
    if line.startswith(codecs.BOM_UTF8) or (line.startswith(b"#!") and b"\r" in line):
        return "it was saved with DOS line breaks or a BOM: convert it with dos2unix"
    if not line.startswith((b"#!", b"\x7fELF")):
        return "it does not start with a line like #!/bin/sh"
    return None


def _lines(process: subprocess.Popen[bytes], deadline: float) -> Iterator[bytes]:
    """Until it has exited, or the deadline has come."""
    assert process.stdout
    output, unfinished = select.poll(), b""
    output.register(process.stdout, select.POLLIN)
    while process.returncode is None and time.monotonic() < deadline:
        has_exited = process.poll() is not None
        if not output.poll(0 if has_exited else 1000 * _POLL_S):
            continue
        if data := os.read(process.stdout.fileno(), _PIPE_BYTES):
            *lines, unfinished = (unfinished + data).split(b"\n")
            unfinished = unfinished[:MAX_LINE_BYTES]
            yield from lines
        else:
            try:
                process.wait(None if deadline == float("inf") else deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                break
    if unfinished:
        yield unfinished
