import logging
import textwrap

import pytest
import trio

from spur.host import calls
from spur.host.core.events import Called, HookEnded, StopCall
from spur.host.hook_calls import HookCall
from spur.host.plugins import hook_plugins, load_plugins
from spur.host.runner.dispatcher import Dispatcher
from spur.host.runner.runner import HookRunner
from spur.host.shell.reload import load_hooks
from spur.testing.cluster import OWNER, Cluster, job_spec


class Lab(Cluster):
    """The cluster in memory, whose controller's hooks run in real processes."""

    def __init__(self, config, runner, tasks, blocking):
        self._start_dispatcher = lambda: Dispatcher(runner, tasks, self._hook_ended)
        self._dispatcher, self._call_has_ended = self._start_dispatcher(), trio.Event()
        super().__init__(config, blocking=blocking)

    def carry_out(self, effects):
        super().carry_out(effects)
        for effect in effects:
            if isinstance(effect, HookCall):
                self._dispatcher.start(effect)
            elif isinstance(effect, StopCall):
                self._dispatcher.stop(effect.call)

    def crash(self):
        for call in self.hook_calls:
            self._dispatcher.stop(call)
        super().crash()

    async def settle(self):
        """Until no call is under way."""
        with trio.fail_after(30):
            while self.hook_calls:
                await self._call_has_ended.wait()

    async def ask(self, request, user=OWNER):
        """The answer as it is, also if it is a refusal."""
        self.step([Called(self.client, calls.Call(-1, user, request))])
        await self.settle()
        return self.client.from_controller.pop().answer

    async def sbatch(self, user=OWNER, **fields):
        return await self.ask(calls.Submit((job_spec(**fields),), b"#!/bin/sh", b"A=1"), user)

    def _hook_ended(self, call, result):
        if call in self.hook_calls:
            self.hook_calls.remove(call)
            self.step([HookEnded(call, result)])
            self.deliver_all()
        self._call_has_ended.set()
        self._call_has_ended = trio.Event()


@pytest.fixture
async def open_lab(make_config, tmp_path, caplog):
    """Takes lines for slurm.conf, and scripts as `switch_lua="..."`."""
    caplog.set_level(logging.INFO)
    runners = []

    async def open_lab(settings, **scripts):
        for name, text in scripts.items():
            (tmp_path / ".".join(name.rsplit("_", 1))).write_text(textwrap.dedent(text))
        config = make_config(settings)
        runners.append(runner := HookRunner(config))
        plan = await load_hooks(load_plugins(config, hook_plugins(config)), runner)
        return Lab(config, runner, tasks, plan.rules["switch"].end.holds_nodes)

    async with trio.open_nursery() as tasks:
        yield open_lab
        tasks.cancel_scope.cancel()
    for runner in runners:
        runner.close()
