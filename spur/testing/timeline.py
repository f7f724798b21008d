"""A lab that writes down each call, and what the core then does."""

from collections.abc import Iterable, Iterator
from typing import Literal

from spur.conf import hostlist
from spur.conf.model import Config, Value
from spur.host.core.events import Effect, Event, Reported
from spur.host.devices import members
from spur.host.hook_calls import CallKey, CallRecord
from spur.host.node_messages import StepEnded
from spur.host.records import BATCH_STEP, Action, ActionKey, Job, Phase
from spur.testing.lab import Lab


class Entry(Value, frozen=True):
    at_s: float
    """On the lab's clock, from its start."""
    kind: Literal["event", "call", "cluster"]
    text: str = ""
    record: CallRecord | None = None


class WatchedLab(Lab):
    def __init__(self, config: Config, *, now: float = 0) -> None:
        self.entries: list[Entry] = []
        self._began_at = 0.0
        self._shown: set[tuple[CallKey, float]] = set()
        self._jobs: dict[int, Job] = {}
        self._actions: dict[ActionKey, Action] = {}
        self._held, self._drained = 0, dict[str, str]()
        super().__init__(config, now=now)
        self.entries.clear()  # Nodes that the configuration itself drains are no news.

    def narrate(self, text: str) -> None:
        self._add("event", text)

    def on_withheld(self, record: CallRecord) -> None:
        self._add_call(record, "the controller has not heard of this yet")

    def step(self, events: Iterable[Event]) -> None:
        super().step(events := list(events))
        for event in events:
            if (
                isinstance(event, Reported)
                and isinstance(end := event.report, StepEnded)
                and end.problem
            ):
                step = "the batch script" if end.step_id == BATCH_STEP else f"step {end.step_id}"
                self._add("cluster", f"{step} fails: {end.problem}")
        for change in (*self._job_changes(), *self._action_changes(), *self._node_changes()):
            self._add("cluster", change)

    def carry_out(self, effects: Iterable[Effect]) -> None:
        super().carry_out(effects := list(effects))
        for effect in effects:
            if isinstance(effect, CallRecord) and effect.result.started_at:
                self._add_call(effect)

    def _add_call(self, record: CallRecord, text: str = "") -> None:
        if (
            key := (record.call.key, record.result.started_at)
        ) not in self._shown or record.call.node:
            self._shown.add(key)
            self._add("call", text, record)

    def _add(
        self, kind: Literal["event", "call", "cluster"], text: str, record: CallRecord | None = None
    ) -> None:
        self._began_at = self._began_at or self.now
        if not text or not self.entries or self.entries[-1].text != text or record:
            self.entries.append(Entry(self.now - self._began_at, kind, text, record))

    def _job_changes(self) -> Iterator[str]:
        before, self._jobs = self._jobs, dict(self.state.jobs.rows)
        for job in self._jobs.values():
            old = before.get(job.id)
            if not old or (old.phase, old.sluid, old.hold) != (job.phase, job.sluid, job.hold):
                yield f"job {job.id} {self._standing(job, old)}"

    def _standing(self, job: Job, old: Job | None) -> str:
        why = "" if job.reason in ("None", "Priority") else f": {job.reason}"
        if job.phase is Phase.PENDING:
            verb = "is requeued" if old and old.sluid != job.sluid else "is queued"
            if job.hold:
                return f"{verb} and held{why}"
            wait_s = job.eligible_at - self.now
            return verb + f", and may start in {wait_s:,.0f} s" * (wait_s > 0)
        if job.phase is Phase.COMPLETING:
            return "is COMPLETING" + ", and will be requeued" * job.will_requeue
        if job.phase is Phase.CONFIGURING:
            return f"gets {job.node_list}, and is CONFIGURING"
        return f"is RUNNING on {job.node_list}" if job.is_active else f"is {job.state}{why}"

    def _action_changes(self) -> Iterator[str]:
        before, self._actions = self._actions, dict(self.state.actions.rows)
        for key, action in self._actions.items():
            if action.retry_at and key in before and before[key].retry_at != action.retry_at:
                yield f"the call will be made again in {action.retry_at - self.now:g} s"

    def _node_changes(self) -> Iterator[str]:
        before, self._held = self._held, self.core.world.bookings.held
        if newly := self._held & ~before:
            yield f"{self._names(newly)} held: no job can start there"
        drained = {
            node.name: node.reason for node in self.state.nodes.rows.values() if node.is_drained
        }
        if names := [name for name in drained if name not in self._drained]:
            yield f"{hostlist.compress(names)} drained: {drained[names[0]]}"
        self._drained = drained
        if released := before & ~self._held:
            yield f"{self._names(released)} no longer held"

    def _names(self, nodes: int) -> str:
        return hostlist.compress(self.config.nodes[index].name for index in members(nodes))
