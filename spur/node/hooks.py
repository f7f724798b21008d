"""The hook calls that the controller orders on this node, and the settings that it gives them."""

import logging
from collections.abc import Callable
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace

from spur.host.hook_calls import CallKey, CallRecord, Ending, HookCall, HookResult
from spur.host.node_messages import Checked, Configure, HookReport, Report
from spur.host.runner.dispatcher import Dispatcher
from spur.host.runner.runner import HookRunner

_log = logging.getLogger(__name__)


class NodeHooks:
    def __init__(
        self, runner: HookRunner, tasks: trio.Nursery, report: Callable[[Report], None]
    ) -> None:
        self._runner, self._tasks, self._report = runner, tasks, report
        self._dispatcher = Dispatcher(runner, tasks, self._ended)
        self.calls: dict[CallKey, HookCall | HookReport] = {}
        """Those of actions, until the controller says to forget them."""
        self._candidate: HookRunner | None = None
        self._is_checked = False

    def call(self, call: HookCall) -> None:
        if isinstance(known := self.calls.get(call.key), HookReport):
            self._report(known)
            return
        if call.action:
            self.calls[call.key] = call
        self._dispatcher.start(call)

    def forget(self, key: CallKey) -> None:
        if isinstance(call := self.calls.pop(key, None), HookCall):
            self._dispatcher.stop(call)

    def configure(self, order: Configure) -> None:
        old, candidate = self._runner.config, self._candidate
        config = replace(old, hooks=order.hooks, plugin_settings=order.plugin_settings)
        self._candidate = None
        if candidate and not order.trial and candidate.config == config:
            self._runner.take_over(candidate)
            return
        if candidate:
            candidate.close(wait=False)
        if order.trial:
            self._candidate = HookRunner(config)
            self._tasks.start_soon(self._try, self._candidate, order)
        elif config != old or not self._is_checked:
            if config != old:
                self._runner.take_over(HookRunner(config))
            self._is_checked = True
            self._tasks.start_soon(self._try, self._runner, order)

    async def check_health_at_start(self, node: str, mark: Path, incarnation: str) -> None:
        settings = self._runner.config.hooks
        states = settings.health_check_states
        if "REBOOT_ONLY" in states:
            is_due = not mark.exists() or mark.read_text() != incarnation
            mark.write_text(incarnation)
        else:
            is_due = bool(settings.health_check_interval_s) or "START_ONLY" in states
        if is_due and settings.health_check_program:
            arguments = msgspec.msgpack.encode({"node": node, "is_healthy": None})
            call = HookCall(
                "prep/script", "health_check", arguments, settings.health_check_timeout_s
            )
            log_failure(call, await self._runner.run(call))

    async def _try(self, runner: HookRunner, order: Configure) -> None:
        problems = await runner.problems(order.plugins, "check_node")
        for problem in problems:
            _log.error("%s", problem)
        if order.trial:
            self._report(Checked(order.trial, tuple(problems)))

    def _ended(self, call: HookCall, result: HookResult) -> None:
        log_failure(call, result)
        report = HookReport(CallRecord(call, result))
        if call.key in self.calls and result.ending is not Ending.STOPPED:
            self.calls[call.key] = report
        if call.action or result.ending is not Ending.SUCCEEDED:
            self._report(report)


def log_failure(call: HookCall, result: HookResult) -> None:
    if result.message:
        _log.error("%s: %s", call.label, result.message)
