"""What `os.execute` and `io.popen` need from the system."""

import os
import subprocess
from collections.abc import Callable


class Shells:
    def __init__(self) -> None:
        self._open: dict[int, subprocess.Popen[bytes]] = {}

    def run(self, command: bytes) -> int:
        return subprocess.call(command, shell=True)

    def start(self, command: bytes, mode: bytes, open_in_lua: Callable[[bytes], None]) -> int:
        readable, writable = os.pipe()
        try:
            open_in_lua(b"/proc/self/fd/%d" % (readable if mode == b"r" else writable))
            stdin, stdout = (None, writable) if mode == b"r" else (readable, None)
            shell = subprocess.Popen(command, shell=True, stdin=stdin, stdout=stdout)
        finally:
            os.close(readable)
            os.close(writable)
        self._open[shell.pid] = shell
        return shell.pid

    def wait(self, pid: int) -> int:
        return self._open.pop(pid).wait()

    def forget(self, pid: int) -> None:
        """`subprocess` reaps it later."""
        self._open.pop(pid, None)
