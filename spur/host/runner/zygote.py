"""The warm process from which each hook's process is forked."""

import contextlib
import logging
import os
import signal

import msgspec

from spur.host.plugins import hook_plugins, load_plugins
from spur.host.runner import last_words
from spur.host.runner.notes import Exited, Loaded, ZygoteSetup, framed
from spur.host.runner.worker import Unloadable, Worker
from spur.process import family
from spur.process.zygote import Zygote, read_whole


class HookZygote(Zygote):
    kills_when_let_go = True
    gives_sessions = False

    def __init__(self) -> None:
        super().__init__()
        setup = msgspec.msgpack.decode(self.read_setup(), type=ZygoteSetup)
        logging.root.setLevel(setup.log_level)
        logging._srcfile = None  # As its manual advises, for records that need no caller.
        logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
        self._decode = msgspec.msgpack.Decoder(Loaded).decode
        self._workers: dict[str, Worker] = {}
        for name in hook_plugins(setup.config):
            try:
                plugin = load_plugins(setup.config, [name])[name]
                plugin.warm_up()
                self._workers[name] = Worker(name, plugin)
            except Exception as error:  # A node need not have what only the controller calls.
                self._workers[name] = Worker(name, Unloadable(setup.config, str(error)))
        self._unknown = Worker("", Unloadable(setup.config, "the plugin is not configured here"))
        last_words.listen()

    def run_child(self, task: int, leash: int) -> None:
        family.die_with_parent()
        loaded = self._decode(read_whole(task))
        self._workers.get(loaded.plugin, self._unknown).serve(loaded, leash)

    def clear_up(self, pid: int, exit_code: int) -> None:
        family.send_signal([-pid], signal.SIGKILL)
        with contextlib.suppress(OSError):
            os.set_blocking(self.leashes[pid], False)
            os.write(self.leashes[pid], framed(Exited(exit_code)))


if __name__ == "__main__":
    HookZygote().serve()
