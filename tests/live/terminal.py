"""A command on a terminal of its own, as a user would run it."""

import os
import select
import subprocess
import termios

from tests.live.site import PATIENCE_S


class Terminal:
    def __init__(self, site, line, size=(24, 80)):
        self.master, self.slave = os.openpty()
        self.resize(*size)
        self.first_modes = self.modes()
        self._unread = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "bash", "-c", line],
            cwd=site.folder,
            env=site.environment | {"HISTFILE": os.devnull},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.master, (rows, columns))

    def modes(self):
        return termios.tcgetattr(self.slave)

    def interrupt_a_command(self):
        """At a shell's prompt."""
        self.type("python -c 'import time; print(6 * 7000); time.sleep(600)'\n", until="42000")
        self.type("\x03", until="KeyboardInterrupt")

    def type(self, keys, until=""):
        """Returns what is shown before `until`, which must come."""
        os.write(self.master, keys.encode())
        while until.encode() not in self._unread:
            assert select.select([self.master], [], [], PATIENCE_S)[0], (until, self._unread)
            self._unread += os.read(self.master, 4096)
        if not until:
            return ""
        shown, _, self._unread = self._unread.partition(until.encode())
        return shown.decode()
