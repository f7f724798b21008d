"""Requests that need files or processes, and so are answered beside the core."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

import trio

from spur.host import calls
from spur.host.core.events import Reconfigured
from spur.host.core.world import World
from spur.host.errors import ErrorCode, Refusal
from spur.host.history import History
from spur.host.readings import MeasureSteps, ReadEvents, ReadHistory
from spur.host.records import Service
from spur.host.runner.runner import HookRunner
from spur.host.shell.change_watcher import wanted_by
from spur.host.shell.history.gauge import Gauge
from spur.host.shell.history.pages import Pages
from spur.host.shell.meter import Meter
from spur.host.shell.reload import Reloader, UnusableHooks
from spur.host.shell.saved_state import SavedState
from spur.host.specs import User

_log = logging.getLogger(__name__)


class Errands:
    def __init__(
        self,
        runner: HookRunner,
        saved: SavedState,
        history: History | None,
        meter: Meter,
        committed: Callable[[], Awaitable[World]],
        apply: Callable[[Reconfigured], None],
    ) -> None:
        self.reloader, self.gauge, self._apply = Reloader(runner), Gauge(), apply
        self._call_log, self._event_log = saved.call_log, saved.event_log
        self._pages, self._committed = Pages(history, committed), committed
        self._meter = meter
        self._one_reader = trio.CapacityLimiter(1)

    async def answer(self, user: User, request: calls.Errand) -> calls.Answer:
        world = await self._committed()
        try:
            match request:
                case ReadHistory():
                    return await self._pages.read(user, request)
                case MeasureSteps():
                    return await self.gauge.measure(world, user, request)
                case ReadEvents():
                    return await self._event_log.read(request, wanted_by(world, user, request))
                case calls.ShowStatistics():
                    return self._meter.read(world, user, time.time(), reset=request.reset)
                case calls.RecallHooks():
                    return await self._recall(world, user, request)
                case calls.Reconfigure():
                    return await self._reconfigure(world, user)
        except Refusal as refusal:
            return calls.Refused(refusal.code, refusal.detail)
        except Exception as error:  # An errand changes no row, so the controller can go on.
            _log.exception("%s has failed", type(request).__name__)
            return calls.Refused(ErrorCode.INTERNAL, repr(error)[:200])

    async def _recall(self, world: World, user: User, request: calls.RecallHooks) -> calls.Answer:
        uid = None if world.is_operator(user) else user.uid
        recall = partial(self._call_log.recall, request.job_id, uid, request.most, request.hooks)
        return calls.RecordedCalls(await trio.to_thread.run_sync(recall, limiter=self._one_reader))

    async def _reconfigure(self, world: World, user: User) -> calls.Answer:
        if not world.is_operator(user):
            return calls.Refused(ErrorCode.INVALID_USER)
        nodes = {
            name: cast(Any, link.peer).send
            for name, link in world.links.items()
            if world.state.nodes[name].service is Service.UP
        }
        try:
            warnings = await self.reloader.reconfigure(nodes, self._apply)
        except UnusableHooks as error:
            for problem in error.problems:
                _log.error("reconfigure is refused: %s", problem)
            return calls.Refused(ErrorCode.UNSPECIFIED, messages=tuple(error.problems))
        _log.info("%s has reloaded the hooks", user.name)
        for warning in warnings:
            _log.warning("%s", warning)
        return calls.Done(tuple(warnings))
