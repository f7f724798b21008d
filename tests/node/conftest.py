import asyncio
import itertools
import os
import pwd
from contextlib import closing

import pytest

from spur.conf.model import Config
from spur.host.node_messages import Launch, Measure, Terminate
from spur.host.specs import Script, User
from spur.node.supervisors import Supervisors
from spur.node.tasks import NodeFacts
from tests.live.site import wait_until


class Node:
    """A real zygote and real supervisors, with the test in the place of spurd's connection."""

    def __init__(self, folder):
        self.folder, self.answers, self._numbers = folder, {}, itertools.count(1)
        (folder / "spool").mkdir()
        self._loop, self._zygotes = None, []
        self.restart()

    def restart(self):
        async def start():
            facts = NodeFacts("n1", str(self.folder / "spool"), config.path, 1000)
            return Supervisors(config, self._answered, facts, lambda _: None)

        config = Config(str(self.folder / "slurm.conf"))
        self._stop()
        self._loop = asyncio.new_event_loop()
        self.supervisors = self._loop.run_until_complete(start())

    def launch(self, script, environment="", kill_wait_s=1, user=None, **shape):
        number, account = next(self._numbers), user or pwd.getpwuid(os.getuid())
        self.supervisors.launch(
            Launch(
                *(
                    number,
                    -5,
                    number,
                    "test",
                    User(account.pw_uid, account.pw_gid, account.pw_name),
                ),
                *(0, (0,), 1, f"#!/bin/bash\n{script}".encode()),
                f"PATH=/usr/bin:/bin {environment}".replace(" ", "\0").encode(),
                *({}, str(self.folder), Script(stdout="%j.out", **shape), kill_wait_s),
            )
        )
        return number, -5

    def order(self, kind, key, *details):
        self.supervisors.forward(kind(*key, *details))

    def measure(self, key):
        self.order(Measure, key, number := next(self._numbers))
        return self.wait_until(lambda: self.answers.get(number)).used

    def wait_until(self, condition):
        return wait_until(lambda: self._loop.run_until_complete(asyncio.sleep(0)) or condition())

    def wait_for_end(self, key):
        return self.wait_until(lambda: self.supervisors.ended.get(key))

    def output(self, key):
        path = self.folder / f"{key[0]}.out"
        return path.read_text().split() if path.exists() else []

    def run(self, script, *more, **options):
        self.wait_for_end(key := self.launch(script, *more, **options))
        return self.output(key)

    def close(self):
        for key in list(self.supervisors.running):
            self.order(Terminate, key, "")
            self.wait_for_end(key)
        self._stop()
        for zygote in self._zygotes:
            zygote.wait()

    def _stop(self):
        """What the kernel would do for a spurd that is killed."""
        if self._loop:
            self._zygotes.append((old := self.supervisors)._zygote._process)
            old._zygote.close()
            old._deaths.close()
            for descriptor in (old._answers, *old.running.values()):
                os.close(descriptor)
            self._loop.close()

    def _answered(self, measured):
        self.answers[measured.number] = measured


@pytest.fixture
def node(tmp_path):
    with closing(Node(tmp_path)) as node:
        yield node
