"""Puts the switch plugins' step hooks around a step's supervisor.

To the controller a step runs from its first hook until its last. The postfini calls that it is owed
are in the spool before that first hook, so a spurd that restarts still makes them.
"""

import logging
import signal
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
import trio
from msgspec.structs import replace

from spur.conf import environment
from spur.host.errors import ErrorCode
from spur.host.hook_calls import CallRecord, Ending, HookCall, HookResult
from spur.host.node_messages import (
    HookReport,
    Launch,
    Measure,
    Report,
    StepEnded,
    StepKey,
    Terminate,
)
from spur.host.runner.runner import HookRunner, Session
from spur.host.sluid import format_sluid
from spur.host.views import StepView
from spur.node.hooks import log_failure
from spur.node.spool import LiveOrder, Spool
from spur.node.tasks import NodeFacts

_POSTFINI_FAILED = "switch_g_job_postfini failed"
_HARMLESS = (Ending.SUCCEEDED, Ending.RAISED)
_log = logging.getLogger(__name__)


class Supervising(Protocol):
    running: dict[StepKey, int]
    ended: dict[StepKey, StepEnded]

    def launch(self, launch: Launch) -> None: ...

    def forward(self, order: LiveOrder) -> None: ...

    def forget(self, key: StepKey) -> None: ...

    def end(self, ended: StepEnded) -> None: ...


class _HookFailed(Exception):
    pass


@dataclass
class _Hooked:
    has_ended: trio.Event = field(default_factory=trio.Event)
    early_orders: list[LiveOrder] = field(default_factory=list)
    sessions: dict[str, Session] = field(default_factory=dict)


class Steps:
    def __init__(
        self,
        facts: NodeFacts,
        runner: HookRunner,
        tasks: trio.Nursery,
        report: Callable[[Report], None],
        supervisors: Callable[[NodeFacts, Callable[[StepEnded], None]], Supervising],
    ) -> None:
        self._name, self._spool = facts.name, Spool(facts.spool_dir)
        self._runner, self._tasks, self._report = runner, tasks, report
        self._owed_at_start = self._spool.read_owed_calls()
        self._hooked = {key: _Hooked() for key in self._owed_at_start}
        self._supervisors = supervisors(facts, self._supervisor_ended)

    @property
    def running(self) -> tuple[StepKey, ...]:
        return tuple({**self._supervisors.running, **self._hooked})

    @property
    def ended(self) -> tuple[StepEnded, ...]:
        return tuple(end for key, end in self._supervisors.ended.items() if key not in self._hooked)

    async def recover(self) -> None:
        """A step that was cut off before its supervisor is undone, and will be launched anew."""
        for key, calls in self._owed_at_start.items():
            if key not in self._supervisors.running:
                self._hooked[key].has_ended.set()
            if key in self._supervisors.running or key in self._supervisors.ended:
                self._tasks.start_soon(self._finish, key, calls)
            else:
                await self._finish(key, calls)

    def launch(self, launch: Launch) -> None:
        key, supervisors = (launch.sluid, launch.step_id), self._supervisors
        if not launch.stepinfo:
            supervisors.launch(launch)
        elif not any(
            key in known for known in (self._hooked, supervisors.running, supervisors.ended)
        ):
            self._hooked[key] = _Hooked()
            self._tasks.start_soon(self._serve, key, launch)

    def forward(self, order: LiveOrder) -> None:
        key = order.sluid, order.step_id
        is_early = key in self._hooked and key not in self._supervisors.running
        if is_early and not isinstance(order, Measure):
            self._hooked[key].early_orders.append(order)
        self._supervisors.forward(order)

    def forget(self, key: StepKey) -> None:
        self._supervisors.forget(key)

    async def _serve(self, key: StepKey, launch: Launch) -> None:
        hooked, owed = self._hooked[key], list[HookCall]()
        try:
            launch = replace(launch, environment=await self._prepare(hooked, launch, owed))
        except _HookFailed as failure:
            launch = replace(launch, problem=f"{ErrorCode.INTERCONNECT.text}: {failure}"[:400])
        for plugin in hooked.sessions.keys() - {call.plugin for call in owed}:
            hooked.sessions[plugin].close()
        if any(isinstance(order, Terminate) for order in hooked.early_orders):
            self._supervisors.end(StepEnded(*key, signal.SIGTERM.value))
        else:
            self._supervisors.launch(launch)
            for order in hooked.early_orders:
                self._supervisors.forward(order)
        await self._finish(key, owed)

    async def _prepare(self, hooked: _Hooked, launch: Launch, owed: list[HookCall]) -> bytes:
        """Returns the tasks' environment, and adds to `owed`. Raises _HookFailed."""
        variables = launch.environment
        for plugin in launch.stepinfo:
            preinit, init, postfini, wants_batch = self._calls(launch, plugin)
            if launch.script:
                if not await self._call(hooked, wants_batch):
                    continue
            else:
                if await self._session(hooked, plugin).defines(postfini.hook):
                    owed.append(postfini)
                    try:
                        self._spool.save_owed_calls((launch.sluid, launch.step_id), owed)
                    except OSError as error:
                        raise _HookFailed(f"cannot write to the spool: {error.strerror}") from error
                await self._call(hooked, preinit)
            variables = _with_variables(variables, await self._call(hooked, init), init)
        return variables

    async def _finish(self, key: StepKey, owed: Iterable[HookCall]) -> None:
        hooked, has_failed = self._hooked[key], False
        await hooked.has_ended.wait()
        for call in reversed(list(owed)):
            try:
                await self._call(hooked, call)
            except _HookFailed:
                has_failed = True
        for session in self._hooked.pop(key).sessions.values():
            session.close()
        if not has_failed or key not in self._supervisors.ended:
            self._spool.remove(key, ["owed"])
        if ended := self._supervisors.ended.get(key):
            reason = _POSTFINI_FAILED if has_failed else ended.drain_reason
            self._supervisors.end(replace(ended, drain_reason=reason))

    def _calls(self, launch: Launch, plugin: str) -> list[HookCall]:
        sluid, step_id = format_sluid(launch.sluid), None if launch.script else launch.step_id
        step = StepView(launch.job_id, sluid, step_id, launch.partition, self._name, launch.user)
        arguments = {"step": step, "stepinfo": msgspec.Raw(launch.stepinfo[plugin])}
        timeout_s = launch.hooks.switch_timeout_s
        about = launch.job_id, launch.user.uid, launch.sluid
        call = HookCall(
            plugin, "", msgspec.msgpack.encode(arguments), timeout_s, *about, node=self._name
        )
        hooks = ("step_preinit", "step_init", "step_postfini", "setup_special_steps")
        return [replace(call, hook=f"switch_{hook}") for hook in hooks]

    def _session(self, hooked: _Hooked, plugin: str) -> Session:
        return hooked.sessions.setdefault(plugin, Session(self._runner, plugin))

    async def _call(self, hooked: _Hooked, call: HookCall) -> object:
        result: HookResult = await self._session(hooked, call.plugin).call(call)
        log_failure(call, result)
        if result.started_at:
            self._report(HookReport(CallRecord(call, result)))
        if result.ending not in _HARMLESS:
            raise _HookFailed(result.message or result.ending)
        return msgspec.msgpack.decode(result.value) if result.value else None

    def _supervisor_ended(self, ended: StepEnded) -> None:
        if hooked := self._hooked.get((ended.sluid, ended.step_id)):
            hooked.has_ended.set()
        else:
            self._report(ended)


def _with_variables(variables: bytes, wanted: object, call: HookCall) -> bytes:
    if wanted is None:
        return variables
    if not isinstance(wanted, Mapping):
        _log.error("%s: its result is not a mapping, and is skipped", call.label)
        return variables
    changes: dict[bytes, bytes | None] = {}
    for name, value in wanted.items():
        try:
            if not isinstance(name, str | bytes) or isinstance(value, list | dict):
                raise ValueError("expected a name, and a string, number or boolean")
            change = {_encoded(name): None if value is None or value is False else _encoded(value)}
            environment.changed(b"", change)
            changes |= change
        except ValueError as error:
            _log.error("%s: the variable %.64r is skipped: %s", call.label, name, error)
    return environment.changed(variables, changes)


def _encoded(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(1 if value is True else value).encode()
