"""The core's one entrance.

A request is checked in full before it changes anything, so a refusal needs no undoing. Whatever
else is raised here is a fault in Spur, and the shell stops without committing.
"""

from collections.abc import Iterable

from spur.host.core import actions, calling, health, nodes, past
from spur.host.core.desk import Desk
from spur.host.core.events import (
    Archived,
    Called,
    Decision,
    Disconnected,
    Event,
    Exit,
    HookEnded,
    Reconfigured,
    Reported,
    Send,
)
from spur.host.core.recovery import recover
from spur.host.core.schedule import Scheduler
from spur.host.core.settle import settle
from spur.host.core.timers import NEVER
from spur.host.core.world import Setup
from spur.host.hook_calls import GATES, CallRecord, Ending, HookCall, HookResult
from spur.host.node_messages import HookReport
from spur.host.records import Changes

_ROWS_PER_STEP = 200

NODES_EXPECTED_S = 10
"""How long after a start jobs wait for the nodes that were up, before later jobs may pass them."""


class Core:
    def __init__(self, setup: Setup, rows: Changes, now: float) -> None:
        self.world = recover(setup, rows, now)
        self._scheduler = Scheduler(self.world)
        self._desk = Desk(self.world, self._scheduler)
        self.wake_at = now
        """When `step` must be called even if nothing has happened."""

    def step(self, events: Iterable[Event], now: float) -> Decision:
        world = self.world
        world.now, world.rows_to_make = now, _ROWS_PER_STEP
        touched = self._settle()
        for event in events:
            self._take(event)
            touched |= self._settle()
        self._run_timers()
        touched |= self._settle()
        self._scheduler.run()
        while touched := touched | self._settle():
            self._desk.wake(touched)
            touched = {}
        has_inquiries = self._desk.pursue_inquiries()

        self.wake_at = min(
            now if has_inquiries or self._scheduler.has_news else self._scheduler.wake_at,
            world.started_at + NODES_EXPECTED_S if world.expected else NEVER,
            world.job_timers.earliest(),
            world.node_timers.earliest(),
            world.action_timers.earliest(),
            world.health_timers.earliest(),
            self._desk.purge_receipts(),
            self._desk.stop_if_asked(),
        )
        effects, world.effects = world.effects, []
        return Decision(world.state.take_changes(), effects)

    def answer_without_change(self, called: Called, now: float) -> list[Send | Exit]:
        """For when nothing can be committed: queries are answered, and mutations refused."""
        self.world.now = now
        self.world.effects = []
        self._desk.take(called, read_only=True)
        return [effect for effect in self.world.effects if isinstance(effect, Send | Exit)]

    def _take(self, event: Event) -> None:
        match event:
            case Called():
                self._desk.take(event)
            case Reported(peer, report):
                nodes.reported(self.world, peer, report)
                if isinstance(report, HookReport) and peer in self.world.node_of_peer:
                    self._hook_ended(report.record.call, report.record.result)
            case Disconnected(peer):
                nodes.disconnected(self.world, peer)
                self._desk.disconnected(peer)
            case HookEnded(call, result):
                self._hook_ended(call, result)
            case Archived():
                past.forget(self.world, event)
            case Reconfigured():
                self.world.config, self.world.plan = event
                nodes.reconfigure(self.world)

    def _hook_ended(self, call: HookCall, result: HookResult) -> None:
        if call.hook in GATES:
            self._desk.gate_ended(call, result)
            return
        action = calling.claim(self.world, call)
        if action:
            actions.call_ended(self.world, action, call.label, result)
        if action or not call.action or result.ending is Ending.STOPPED:
            self.world.effects.append(CallRecord(call, result))

    def _run_timers(self) -> None:
        world = self.world
        for name in world.node_timers.take_due(world.now):
            nodes.timed_out(world, name)
        world.unsettle(world.job_timers.take_due(world.now))
        world.unsettled_actions.update(dict.fromkeys(world.action_timers.take_due(world.now)))
        for name in world.health_timers.take_due(world.now):
            health.check(world, name)
        if world.expected and world.now >= world.started_at + NODES_EXPECTED_S:
            world.expected = 0
            world.cluster_version += 1

    def _settle(self) -> dict[int, None]:
        """Returns the ids of the jobs that were looked at."""
        world, touched = self.world, dict[int, None]()
        while world.unsettled or world.unsettled_actions:
            keys, world.unsettled_actions = world.unsettled_actions, {}
            for key in keys:
                world.action_timers.set(key, actions.advance(world, key))
            batch, world.unsettled = world.unsettled, {}
            touched.update(batch)
            for job_id in batch:
                settle(world, job_id)
        return touched
