"""A node whose tasks are make-believe, and whose hooks are run by spurd's own code."""

import tempfile
from collections.abc import Callable
from functools import partial

from spur.conf.model import Config, NodeConfig
from spur.host.hook_calls import HookCall, HookResult
from spur.host.node_messages import (
    CallHook,
    Forget,
    ForgetHook,
    HookReport,
    Launch,
    Order,
    Report,
    StepEnded,
    StepKey,
)
from spur.host.runner.dispatcher import Dispatcher
from spur.node.spool import LiveOrder
from spur.node.steps import Steps
from spur.node.tasks import NodeFacts
from spur.testing.fakes import FakeNode
from spur.testing.hook_thread import HookThread


class HookedNode(FakeNode):
    def __init__(self, node: NodeConfig, config: Config, thread: HookThread) -> None:
        super().__init__(node, config)
        self._thread, self._path = thread, config.path
        self._dispatcher = Dispatcher(thread.runner, thread.tasks, self._reply(self._hook_ended))
        self._spool: tempfile.TemporaryDirectory[str] | None = None
        self._hooked: set[StepKey] = set()
        self._in_hooks: set[StepKey] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self.hook_calls or self._in_hooks)

    def close(self) -> None:
        if self._spool:
            self._spool.cleanup()

    def obey(self, order: Order) -> None:
        match order:
            case Launch(sluid, step_id) if order.stepinfo and (sluid, step_id) not in self.starts:
                self._hooked.add((sluid, step_id))
                self._in_hooks.add((sluid, step_id))
                self._thread.soon(self._real_steps().launch, order)
            case Forget(sluid, step_id) if self._spool:
                self._thread.soon(self._steps.forget, (sluid, step_id))
            case CallHook(call) if call.key not in self.hook_reports:
                self._thread.soon(self._dispatcher.start, call)
            case ForgetHook(key) if key in self.hook_calls:
                self._thread.soon(self._dispatcher.stop, self.hook_calls[key])
        super().obey(order)

    def exit(self, report: StepEnded) -> None:
        if (key := (report.sluid, report.step_id)) not in self._hooked:
            super().exit(report)
        elif key not in self._in_hooks:
            self._in_hooks.add(key)
            self._thread.soon(self._supervisors.end, report)

    def _real_steps(self) -> Steps:
        if not self._spool:
            self._spool = tempfile.TemporaryDirectory(prefix="spur-spool-")
            facts, thread = NodeFacts(self.name, self._spool.name, self._path, 0), self._thread
            report = self._reply(self._step_reported)
            self._steps = Steps(facts, thread.runner, thread.tasks, report, self._new_supervisors)
        return self._steps

    def _new_supervisors(self, _: NodeFacts, on_end: Callable[[StepEnded], None]) -> "_Supervisors":
        self._supervisors = _Supervisors(self._reply(self._launched), on_end)
        return self._supervisors

    def _reply(self, method: Callable[..., None]) -> Callable[..., None]:
        return lambda *arguments: self._thread.replies.put(partial(method, *arguments))

    def _launched(self, launch: Launch) -> None:
        self.running[key := (launch.sluid, launch.step_id)] = launch
        self._in_hooks.remove(key)
        if launch.problem:
            self.exit(StepEnded(*key, 1 << 8, launch.problem))

    def _step_reported(self, report: Report) -> None:
        if isinstance(report, StepEnded):
            self._hooked.remove(key := (report.sluid, report.step_id))
            self._in_hooks.remove(key)
            super().exit(report)
        elif isinstance(report, HookReport):
            self.report(report)

    def _hook_ended(self, call: HookCall, result: HookResult) -> None:
        if call.key in self.hook_calls:
            self.end_hook(call, result)


class _Supervisors:
    """Lives on the hooks' thread, as spurd's Steps do."""

    def __init__(
        self, on_launch: Callable[[Launch], None], on_end: Callable[[StepEnded], None]
    ) -> None:
        self._on_launch, self._on_end = on_launch, on_end
        self.running: dict[StepKey, int] = {}
        self.ended: dict[StepKey, StepEnded] = {}

    def launch(self, launch: Launch) -> None:
        self.running[launch.sluid, launch.step_id] = 0
        self._on_launch(launch)

    def forward(self, order: LiveOrder) -> None:
        pass  # The fake node notes these itself.

    def forget(self, key: StepKey) -> None:
        self.ended.pop(key, None)

    def end(self, ended: StepEnded) -> None:
        self.running.pop(key := (ended.sluid, ended.step_id), None)
        self.ended[key] = ended
        self._on_end(ended)
