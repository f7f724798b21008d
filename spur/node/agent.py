"""spurd: dials the controller, says what the node runs, and carries out orders."""

import asyncio
import logging
import os
import random
import ssl

import msgspec

from spur.conf.model import Config
from spur.host.errors import CannotRun
from spur.host.node_messages import Forget, Launch, Order, Register, StepEnded, Stop
from spur.node import hardware
from spur.node.spool import Spool
from spur.node.supervisors import Supervisors
from spur.node.tasks import NodeFacts
from spur.rpc.dial import ConnectionLost, dial
from spur.rpc.stream import NODE, BatchStream

_FIRST_REDIAL_S = 0.02
_REGISTRATIONS_PER_S = 200
_log = logging.getLogger(__name__)
_orders = msgspec.msgpack.Decoder(list[Order])


class Agent:
    def __init__(self, config: Config, facts: NodeFacts, tls: ssl.SSLContext) -> None:
        self._config, self._name, self._tls = config, facts.name, tls
        self._incarnation = Spool(facts.spool_dir).incarnation()
        self._host = hardware.host_info()
        self._stream: BatchStream | None = None
        self._stop: Stop | None = None
        self._supervisors = Supervisors(facts, self._report_end)

    async def run(self) -> None:
        """Returns when the controller says so."""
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
        records = self._config.gres_records.get(self._name, ())
        stream.send(
            Register(
                self._name,
                self._incarnation,
                self._host,
                hardware.vitals(),
                device_files=tuple(f for each in records for f in each.files if os.path.exists(f)),
                running=tuple(self._supervisors.running),
                ended=tuple(self._supervisors.ended.values()),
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

    def _obey(self, order: Order) -> None:
        match order:
            case Launch():
                _log.debug("launching step %d.%d", order.job_id, order.step_id)
                self._supervisors.launch(order)
            case Forget():
                self._supervisors.forget((order.sluid, order.step_id))
            case Stop():
                self._stop = order
                if self._stream:
                    self._stream.close()
            case _:
                self._supervisors.forward(order)

    def _report_end(self, ended: StepEnded) -> None:
        if self._stream:
            self._stream.send(ended)
