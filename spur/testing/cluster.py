"""The real core, journal and decision plugins, with a fake clock, network, nodes and actions."""

import itertools
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from spur.conf.model import Config, NodeConfig
from spur.host import calls
from spur.host.actions import plan_hooks
from spur.host.core.core import Core
from spur.host.core.events import (
    Called,
    Disconnected,
    Drop,
    Effect,
    Event,
    HookEnded,
    Log,
    Reported,
    Send,
    StopCall,
)
from spur.host.core.state import State
from spur.host.core.world import Setup
from spur.host.errors import Refusal
from spur.host.hook_calls import CallRecord, HookCall, HookResult
from spur.host.hooks import Hooks
from spur.host.journal import Journal
from spur.host.node_messages import StepEnded, Vitals
from spur.host.plugins import load_plugins, picked_plugins
from spur.host.records import BATCH_STEP, Changes, Job
from spur.host.specs import JobSpec, Resources, User
from spur.testing.fakes import Connection, FakeNode, MemoryStore

ROOT = User(0, 0, "root")
OWNER = User(1000, 1000, "owner")

_SIGTERM_STATUS = 15


class Cluster:
    """Methods return once every message has been delivered, unless they say otherwise."""

    def __init__(
        self,
        config: Config,
        plugins: Mapping[str, object] | None = None,
        *,
        blocking: bool = False,
        snapshot_after_bytes: int = 8 << 10,
    ) -> None:
        """`plugins` come before the configured ones. With `blocking`, teardowns hold nodes."""
        self.config, self.now = config, 1_800_000_000.0
        self.store = MemoryStore()
        self.nodes = {node.name: self.new_node(node) for node in config.nodes}
        self.hook_calls: list[HookCall] = []
        """Those under way on the controller."""
        self.recorded_calls: list[CallRecord] = []
        self.log: list[str] = []
        self.client = Connection()
        self._given = plugins or {}
        self._configured = {
            n: type(p) for n, p in load_plugins(config, picked_plugins(config)).items()
        }
        self._blocking, self._snapshot_after_bytes = blocking, snapshot_after_bytes
        self._call_ids = itertools.count()
        self.crash_and_recover()

    @property
    def state(self) -> State:
        return self.core.world.state

    def new_node(self, node: NodeConfig) -> FakeNode:
        return FakeNode(node, self.config)

    # What users and operators do

    def submit(self, user: User = OWNER, /, **fields: Any) -> int:
        """Takes the fields of JobSpec and of Resources."""
        answer: calls.Submitted = self.call(calls.Submit((job_spec(**fields),), b"#!", b""), user)
        return answer.job_id

    def call(self, request: calls.Request, user: User = ROOT, token: bytes = b"") -> Any:
        """The answer, or None if the call has to wait. Raises Refusal."""
        answer = self.exchange(request, user, token)
        if isinstance(answer, calls.Verdicts):
            answer = next(filter(None, answer.refusals), answer)
        if isinstance(answer, calls.Refused):
            raise Refusal(answer.code, answer.detail)
        return answer

    def exchange(self, request: calls.Request, user: User = ROOT, token: bytes = b"") -> Any:
        """The same, with a refusal as an answer."""
        call = calls.Call(next(self._call_ids), user, request, token)
        self.step([Called(self.client, call)])
        self.deliver_all()
        return next(
            (r.answer for r in reversed(self.client.from_controller) if r.id == call.id), None
        )

    def job(self, job_id: int) -> Job:
        """As squeue would be told."""
        jobs: list[Job] = self.call(calls.ListJobs((job_id,))).jobs
        return next(job for job in jobs if job.id == job_id)

    def node(self, name: str) -> calls.NodeStatus:
        status: calls.NodeStatus = self.call(calls.ListNodes(name)).nodes[0]
        return status

    # What happens around the controller

    def end_step(self, job_id: int, step_id: int = BATCH_STEP, **report: Any) -> None:
        """Its processes exit, on every node. Takes the fields of StepEnded."""
        for node in self.nodes.values():
            for key, launch in list(node.running.items()):
                if (launch.job_id, launch.step_id) == (job_id, step_id):
                    node.exit(StepEnded(*key, **report))
        self.deliver_all()

    def end_terminating(self) -> None:
        for node in self.nodes.values():
            for key in list(node.terminating):
                node.exit(StepEnded(*key, _SIGTERM_STATUS))
        self.deliver_all()

    def end_hook(self, result: HookResult, node: str = "") -> HookCall:
        """End the oldest call on the controller, or on a node."""
        if node:
            call = next(iter(self.nodes[node].hook_calls.values()))
            self.nodes[node].end_hook(call, result)
        else:
            self.step([HookEnded(call := self.hook_calls.pop(0), result)])
        self.deliver_all()
        return call

    def advance(self, seconds: float) -> None:
        """Connected nodes keep up their heartbeat meanwhile."""
        until = self.now + seconds
        while self.now < until:
            beat_s = self.config.node_timeout_s / 3 or seconds
            self.now = min(until, max(self.now, self.core.wake_at), self.now + beat_s)
            beating = (node.connection for node in self.nodes.values())
            self.step([Reported(each, Vitals()) for each in beating if each and each.is_open])
            self.deliver_all()

    def crash_and_recover(self) -> None:
        self.crash()
        for node in self.nodes.values():
            self.connect(node)
        self.deliver_all()

    # Single moves, which deliver nothing

    def crash(self) -> None:
        """Lose all but the store, and start again."""
        self.hook_calls, self.client.is_open, self.client = [], False, Connection()
        for node in self.nodes.values():
            node.connection = None
        self.journal = Journal(self.store, snapshot_after_bytes=self._snapshot_after_bytes)
        hooks = Hooks(
            {**self._given, **{n: kind(self.config) for n, kind in self._configured.items()}}
        )
        plan = plan_hooks(self.config, hooks, teardown_blocks=self._blocking)
        setup = Setup(self.config, hooks, plan, first_job_id=self.config.first_job_id)
        self.core = Core(setup, self.journal.replay(), self.now)

    def connect(self, node: FakeNode) -> None:
        node.connection = Connection()
        node.connection.to_controller.append(Reported(node.connection, node.registration()))

    def disconnect(self, node: FakeNode) -> None:
        if connection := node.connection:
            node.connection, connection.is_open = None, False
            self.step([Disconnected(connection)])

    def step(self, events: Iterable[Event]) -> None:
        self.carry_out(self.commit(events))

    def commit(self, events: Iterable[Event]) -> list[Effect]:
        self.journal.advance_snapshot(partial(self.state.rewrite_in_slices, 10))
        changes, effects = self.core.step(events, self.now)
        if changes or self.journal.is_in_snapshot:
            self.journal.commit(changes or Changes())
        return effects

    def carry_out(self, effects: Iterable[Effect]) -> None:
        for effect in effects:
            match effect:
                case Send(Connection() as peer, message):
                    peer.from_controller.append(message)
                case Drop(Connection() as peer):
                    peer.is_open = False
                case HookCall():
                    self.hook_calls.append(effect)
                case StopCall(call) if call in self.hook_calls:
                    self.hook_calls.remove(call)
                case CallRecord(_, result) if result.started_at:
                    self.recorded_calls.append(effect)
                case Log(_, text):
                    self.log.append(text)

    def deliver_all(self) -> None:
        while True:
            events: list[Event] = []
            for node in self.nodes.values():
                if (connection := node.connection) and connection.is_open:
                    while connection.from_controller:
                        node.obey(connection.from_controller.popleft())
                    events += connection.to_controller
                    connection.to_controller.clear()
            if not events and self.core.wake_at > self.now:
                return
            self.step(events)


def job_spec(**fields: Any) -> JobSpec:
    asked = {name: fields.pop(name) for name in Resources.__struct_fields__ if name in fields}
    return JobSpec(**{"name": "job", "work_dir": "/", "resources": Resources(**asked), **fields})
