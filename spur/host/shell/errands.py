"""Requests that need files or processes, and so are answered beside the core."""

import logging
from collections.abc import Callable
from typing import Any, cast

import trio

from spur.host import calls
from spur.host.core.events import Reconfigured
from spur.host.core.world import World
from spur.host.errors import ErrorCode
from spur.host.records import Service
from spur.host.runner.runner import HookRunner
from spur.host.shell.call_log import CallLog
from spur.host.shell.reload import Reloader, UnusableHooks
from spur.host.specs import User

_log = logging.getLogger(__name__)


class Errands:
    def __init__(
        self, runner: HookRunner, call_log: CallLog, apply: Callable[[Reconfigured], None]
    ) -> None:
        self.reloader, self._call_log, self._apply = Reloader(runner), call_log, apply
        self._one_reader = trio.CapacityLimiter(1)

    async def answer(self, world: World, user: User, request: calls.Errand) -> calls.Answer:
        if isinstance(request, calls.RecallHooks):
            wanted = (
                request.job_id,
                None if world.is_operator(user) else user.uid,
                request.most,
                request.hooks,
            )
            recall, limiter = self._call_log.recall, self._one_reader
            return calls.RecordedCalls(
                await trio.to_thread.run_sync(recall, *wanted, limiter=limiter)
            )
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
