"""Stand-ins for what the core's shell talks to: a store, a connection, a node and hooks."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from spur.api import hookimpl
from spur.conf.model import Config, NodeConfig
from spur.host.core.events import Event, Reported
from spur.host.devices import Survey
from spur.host.hook_calls import CallKey, CallRecord, HookCall, HookResult
from spur.host.node_messages import (
    CallHook,
    Forget,
    ForgetHook,
    HookReport,
    HostInfo,
    Launch,
    Order,
    Register,
    SignalStep,
    StepEnded,
    StepKey,
    Terminate,
)


class MemoryStore:
    location = "memory"

    def __init__(self) -> None:
        self.entries: dict[int, bytes] = {}

    def read(self) -> Iterator[tuple[int, bytes]]:
        return iter(self.entries.items())

    def append(self, number: int, entry: bytes, keep_from: int) -> None:
        self.entries[number] = entry
        while (first := next(iter(self.entries))) < keep_from:
            del self.entries[first]

    def close(self) -> None:
        pass


class Connection:
    """Like TCP: each direction keeps its order, and what is under way is lost when it breaks."""

    def __init__(self) -> None:
        self.to_controller: deque[Event] = deque()
        self.from_controller: deque[Any] = deque()
        self.is_open = True


class FakeNode:
    """Keeps the node's side of the protocol. Its processes run until they are told to end."""

    def __init__(self, node: NodeConfig, config: Config) -> None:
        self.name = node.name
        self.host = HostInfo(
            node.cores * node.threads_per_core, node.memory_mib, tmp_disk_mib=node.tmp_disk_mib
        )
        self.survey = Survey(config.gres_records.get(node.name, ()))
        self.connection: Connection | None = None
        self.running: dict[StepKey, Launch] = {}
        self.terminating: dict[StepKey, str] = {}
        self.ended: dict[StepKey, StepEnded] = {}
        self.signals: list[SignalStep] = []
        self.starts: Counter[StepKey] = Counter()
        self.hook_calls: dict[CallKey, HookCall] = {}
        """Those under way."""
        self.hook_reports: dict[CallKey, HookReport] = {}
        self._boots = 1

    def registration(self) -> Register:
        return Register(
            self.name,
            f"boot {self._boots}",
            self.host,
            survey=self.survey,
            running=tuple(self.running),
            ended=tuple(self.ended.values()),
            hook_calls=(*self.hook_calls, *self.hook_reports),
        )

    def obey(self, order: Order) -> None:
        match order:
            case Launch(sluid, step_id) if (sluid, step_id) not in (*self.running, *self.ended):
                self.running[sluid, step_id] = order
                self.starts[sluid, step_id] += 1
            case Terminate(sluid, step_id, cause) if (sluid, step_id) in self.running:
                self.terminating[sluid, step_id] = cause
            case SignalStep():
                self.signals.append(order)
            case Forget(sluid, step_id):
                self.ended.pop((sluid, step_id), None)
            case CallHook(call) if call.key in self.hook_reports:
                self.report(self.hook_reports[call.key])
            case CallHook(call):
                self.hook_calls[call.key] = call
            case ForgetHook(key):
                self.hook_calls.pop(key, None)
                self.hook_reports.pop(key, None)

    def end_hook(self, call: HookCall, result: HookResult) -> None:
        del self.hook_calls[call.key]
        report = HookReport(CallRecord(call, result))
        if call.action:
            self.hook_reports[call.key] = report
        self.report(report)

    def restart_daemon(self) -> None:
        """Its steps run on, and its hooks are killed."""
        self.hook_calls, self.hook_reports = {}, {}

    def report(self, report: HookReport | StepEnded) -> None:
        if self.connection:
            self.connection.to_controller.append(Reported(self.connection, report))

    def exit(self, report: StepEnded) -> None:
        """A step's processes exit."""
        self.end(report)
        self.report(report)

    def end(self, report: StepEnded) -> None:
        key = report.sluid, report.step_id
        del self.running[key]
        self.terminating.pop(key, None)
        self.ended[key] = report

    def reboot(self) -> None:
        self._boots += 1
        self.restart_daemon()
        for key in list(self.running):  # The spool is still there.
            self.end(StepEnded(*key, 9, "its supervisor was killed", is_lost=True))


class FakePlugin:
    """Only makes the core call these hooks. Whoever drives the cluster gives the results."""

    def __init__(self, *hooks: str) -> None:
        for hook in hooks:
            setattr(self, hook, hookimpl(lambda: None))


class FakeSwitch(FakePlugin):
    def __init__(self) -> None:
        super().__init__("switch_job_start", "switch_job_complete")
