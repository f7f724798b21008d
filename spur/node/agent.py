"""spurd: dials the controller, says what the node runs, and carries out orders."""

import asyncio
import logging
import random
import ssl
from functools import partial
from pathlib import Path

import msgspec
import trio

from spur.conf.model import Config
from spur.host.errors import CannotRun
from spur.host.node_messages import (
    CallHook,
    Configure,
    Forget,
    ForgetHook,
    Launch,
    Order,
    Register,
    Report,
    Resurvey,
    Stop,
    Surveyed,
)
from spur.host.runner.runner import HookRunner
from spur.node import hardware
from spur.node.hooks import NodeHooks
from spur.node.spool import Spool
from spur.node.steps import Steps
from spur.node.supervisors import Supervisors
from spur.node.survey import Surveyor
from spur.node.tasks import NodeFacts
from spur.rpc.dial import ConnectionLost, dial
from spur.rpc.stream import NODE, BatchStream

_FIRST_REDIAL_S = 0.02
_REGISTRATIONS_PER_S = 200
_log = logging.getLogger(__name__)
_orders = msgspec.msgpack.Decoder(list[Order])


class Agent:
    def __init__(
        self, config: Config, facts: NodeFacts, tls: ssl.SSLContext, hook_tasks: trio.Nursery
    ) -> None:
        self._config, self._name, self._tls = config, facts.name, tls
        self._incarnation = Spool(facts.spool_dir).incarnation()
        self._host = hardware.host_info(config.tmp_dir)
        self._surveyor = Surveyor(config, facts.name)
        self._resurvey: asyncio.Task[None] | None = None
        self._stream: BatchStream | None = None
        self._stop: Stop | None = None
        runner = HookRunner(config)
        self._hooks = NodeHooks(runner, hook_tasks, self._report)
        supervisors = partial(Supervisors, config, self._report)
        self._steps = Steps(facts, runner, hook_tasks, self._report, supervisors)
        self._is_ready = asyncio.Event()
        hook_tasks.start_soon(self._get_ready, Path(facts.spool_dir, "health_checked"))

    async def _get_ready(self, health_mark: Path) -> None:
        await self._steps.recover()
        await self._hooks.check_health_at_start(self._name, health_mark, self._incarnation)
        self._is_ready.set()

    async def run(self) -> None:
        """Returns when the controller says so."""
        await self._surveyor.detect()
        await self._is_ready.wait()
        # A large cluster spreads its calls out, so as not to swamp a controller that has restarted.
        longest_delay_s = max(1, len(self._config.nodes) / _REGISTRATIONS_PER_S)
        delay_s, problem = _FIRST_REDIAL_S, ""
        while True:
            try:
                async with dial(self._config, self._tls, NODE) as stream:
                    delay_s, problem = max(_FIRST_REDIAL_S, longest_delay_s - 1), ""
                    await self._serve(stream)
            except ConnectionLost as lost:
                if self._stop:
                    break
                if problem != (problem := str(lost)):
                    _log.warning("no connection to the controller: %s", problem)
            await asyncio.sleep(delay_s * random.uniform(0.5, 1))
            delay_s = min(1.3 * delay_s, longest_delay_s)
        if self._stop.error:
            raise CannotRun(self._stop.error)

    async def _serve(self, stream: BatchStream) -> None:
        stream.send(
            Register(
                self._name,
                self._incarnation,
                self._host,
                hardware.vitals(),
                self._surveyor.current,
                running=self._steps.running,
                ended=self._steps.ended,
                hook_calls=tuple(self._hooks.calls),
            )
        )
        _log.info("registering as %s", self._name)
        self._stream, heartbeat = stream, asyncio.create_task(self._beat(stream))
        try:
            await stream.run(_orders, self._obey)
        finally:
            self._stream = None
            heartbeat.cancel()

    async def _beat(self, stream: BatchStream) -> None:
        while True:
            await asyncio.sleep((self._config.node_timeout_s or 300) / 3)
            stream.send(hardware.vitals())

    async def _survey_again(self) -> None:
        await self._surveyor.read_again()
        self._report(Surveyed(self._surveyor.current))

    def _obey(self, order: Order) -> None:
        match order:
            case Launch():
                _log.debug("launching step %d.%d", order.job_id, order.step_id)
                self._steps.launch(order)
            case Forget():
                self._steps.forget((order.sluid, order.step_id))
            case CallHook(call):
                self._hooks.call(call)
            case ForgetHook(key):
                self._hooks.forget(key)
            case Configure():
                self._hooks.configure(order)
            case Resurvey():
                if self._resurvey:
                    self._resurvey.cancel()
                self._resurvey = asyncio.create_task(self._survey_again())
            case Stop():
                self._stop = order
                if self._stream:
                    self._stream.close()
            case _:
                self._steps.forward(order)

    def _report(self, report: Report) -> None:
        if self._stream:
            self._stream.send(report)
