"""The task that owns the state: decide on a batch of events, commit, and only then act.

When the disk is full, memory is ahead of it. The controller then forgets all that it has not
committed, as a crash would, and answers queries from the journal's state until there is room.
"""

import gc
import logging
import math
import time
from collections.abc import Hashable
from typing import Protocol, cast

import trio

from spur.host.calls import Abandon, Errand, Reply
from spur.host.core.core import Core
from spur.host.core.events import (
    Called,
    Disconnected,
    Drop,
    Effect,
    Event,
    Exit,
    HookEnded,
    Log,
    Reconfigured,
    Reported,
    Send,
    StopCall,
)
from spur.host.core.world import Setup, World
from spur.host.errors import CannotRun
from spur.host.history import History
from spur.host.hook_calls import CallRecord, HookCall, HookResult
from spur.host.node_messages import Checked, Measured, Order
from spur.host.readings import ReadingRequest
from spur.host.records import Changes
from spur.host.runner.dispatcher import Dispatcher
from spur.host.runner.runner import HookRunner
from spur.host.shell.change_watcher import ChangeWatcher
from spur.host.shell.errands import Errands
from spur.host.shell.history.archiver import Archiver
from spur.host.shell.meter import Meter
from spur.host.shell.saved_state import SavedState
from spur.host.store import StoreError, StoreFull

MAX_EVENTS_PER_COMMIT = 256

_QUICK_COMMIT_S = 0.005
_STALL_S = 1
_PROBE_INTERVAL_S = 1
_PROBE = Changes(blobs={bytes(256 << 10): None})  # Deletes nothing, and takes room.
_log = logging.getLogger(__name__)


def calm_garbage_collector() -> None:
    """A full collection holds the loop while it walks the state, in which it finds no cycles."""
    gc.freeze()
    gc.set_threshold(700, 10, 300)


class Peer(Protocol):
    def send(self, message: Reply | Order) -> None: ...

    def close(self) -> None: ...


class Controller:
    def __init__(
        self,
        setup: Setup,
        saved: SavedState,
        rows: Changes,
        runner: HookRunner,
        history: History | None = None,
    ) -> None:
        self._setup = setup._replace(keeps_history=history is not None)
        self._saved, self._runner = saved, runner
        self._caught_up = trio.lowlevel.ParkingLot()
        self._meter = Meter(time.time())
        saved.event_log.load(saved.journal.last)
        self._start_core(rows)
        self._post, self._inbox = trio.open_memory_channel[Event](math.inf)
        self._unanswered: dict[Hashable, dict[int, Called]] = {}
        self._nodes: set[Hashable] = set()
        self._last_commit_s = 0.0
        self._errands = Errands(
            runner, saved, history, self._meter, self._committed_world, self._reconfigure
        )
        self._errand_scopes: dict[Hashable, dict[int, trio.CancelScope]] = {}
        self._archiver = history and Archiver(history, self._committed_world, self.post)

    def post(self, event: Event) -> None:
        """Callable from the host loop too. Peers have few calls open, which bounds the inbox."""
        self._post.send_nowait(event)

    async def run(self) -> None:
        """Returns when an operator asks for a shutdown."""
        events: list[Event] = []
        failure: StoreError | None = None
        async with trio.open_nursery() as self._errand_tasks:
            if self._archiver:
                self._errand_tasks.start_soon(self._archiver.run)
            try:
                while await self._lead(events) and await self._wait_for_room():
                    events = self._open_calls()
            except StoreError as error:
                failure = error
            self._errand_tasks.cancel_scope.cancel()
        if failure:
            raise CannotRun(f"stopping, as a commit may or may not be stored: {failure}")

    async def _lead(self, events: list[Event]) -> bool:
        """True if it had to stop because the disk is full."""
        failure: Exception | None = None
        async with trio.open_nursery() as hook_tasks:
            hook_calls = Dispatcher(self._runner, hook_tasks, self._hook_ended)
            try:
                while await self._step(events, hook_calls):
                    is_busy = self._saved.journal.is_in_snapshot
                    events = await self._take(0 if is_busy else self._core.wake_at)
            except (StoreFull, StoreError) as error:
                failure = error
            hook_tasks.cancel_scope.cancel()
        if isinstance(failure, StoreError):
            raise failure
        if failure:
            _log.error("cannot save state, so changes are refused until there is room: %s", failure)
        return failure is not None

    async def _step(self, events: list[Event], hook_calls: Dispatcher) -> bool:
        journal = self._saved.journal
        journal.advance_snapshot(self._core.world.state.rewrite_in_slices)
        start = time.monotonic()
        changes, effects = self._core.step(events, time.time())
        self._meter.cycles.add(time.monotonic() - start)
        if changes or journal.is_in_snapshot:
            await self._commit(changes or Changes())
        self._catch_up()
        if self._archiver:
            self._archiver.look_at(self._core.world.state)
        for effect in effects:
            self._carry_out(effect, hook_calls)
        if records := [e for e in effects if isinstance(e, CallRecord) and e.result.started_at]:
            self._saved.call_log.append(records)
            self._meter.count_hooks(records)
        return not any(isinstance(effect, Exit) for effect in effects)

    async def _commit(self, changes: Changes) -> None:
        """In a thread only while the store is slow: the hand-over costs as much as a quick sync."""
        start = time.monotonic()
        self._is_ahead_of_disk = True
        self._saved.event_log.write_ahead(self._saved.journal.last + 1)
        if self._last_commit_s < _QUICK_COMMIT_S:
            self._saved.commit(changes)
        else:
            await trio.to_thread.run_sync(self._saved.commit, changes)
        self._saved.event_log.publish()
        self._last_commit_s = time.monotonic() - start
        self._meter.commits.add(self._last_commit_s)
        if self._last_commit_s > _STALL_S:
            await trio.sleep(_STALL_S)  # Hear the heartbeats that have waited, before any time-out.

    def _catch_up(self) -> None:
        self._is_ahead_of_disk = False
        self._caught_up.unpark_all()

    async def _committed_world(self) -> World:
        """It stays true to the disk until the caller next awaits."""
        while self._is_ahead_of_disk:
            await self._caught_up.park()
        return self._core.world

    def _carry_out(self, effect: Effect, hook_calls: Dispatcher) -> None:
        match effect:
            case Send():
                self._send(effect)
            case HookCall():
                hook_calls.start(effect)
            case StopCall(call):
                hook_calls.stop(call)
            case Log(level, text):
                getattr(_log, level)("%s", text)
            case Drop(peer):
                cast(Peer, peer).close()

    def _send(self, send: Send) -> None:
        if isinstance(send.message, Reply):
            self._unanswered.get(send.peer, {}).pop(send.message.id, None)
        cast(Peer, send.peer).send(send.message)

    def _hook_ended(self, call: HookCall, result: HookResult) -> None:
        self.post(HookEnded(call, result))

    def _reconfigure(self, event: Reconfigured) -> None:
        self._setup = self._setup._replace(config=event.config, plan=event.plan)
        self.post(event)

    async def _run_errand(self, called: Called, request: Errand, scope: trio.CancelScope) -> None:
        peer, call = called
        with scope:
            answer = await self._errands.answer(call.user, request)
            cast(Peer, peer).send(Reply(call.id, answer))
        self._errand_scopes.get(peer, {}).pop(call.id, None)

    async def _take(self, until: float) -> list[Event]:
        events: list[Event] = []
        if self._inbox.statistics().current_buffer_used or until <= time.time():
            await trio.lowlevel.checkpoint()
        else:
            with trio.move_on_after(max(0, until - time.time())):
                events.append(await self._inbox.receive())
        waiting = min(self._inbox.statistics().current_buffer_used, MAX_EVENTS_PER_COMMIT)
        events += [self._inbox.receive_nowait() for _ in range(waiting)]
        return [event for event in events if self._track(event)]

    def _track(self, event: Event) -> bool:
        """Whether it is for the core."""
        if isinstance(event, Called) and not isinstance(event.call.request, Abandon):
            self._meter.count_call(event.call)
        match event:
            case Called(peer, call) if isinstance(call.request, Errand):
                scope = trio.CancelScope()
                if isinstance(call.request, ReadingRequest):  # Others must run to their end.
                    self._errand_scopes.setdefault(peer, {})[call.id] = scope
                self._errand_tasks.start_soon(self._run_errand, event, call.request, scope)
                return False
            case Reported(peer, Measured() as figures):
                self._errands.gauge.measured(peer, figures)
                return False
            case Reported(peer, Checked() as report):
                name = self._core.world.node_of_peer.get(peer, "")
                self._errands.reloader.node_checked(name, report)
            case Called(peer, call) if isinstance(call.request, Abandon):
                self._unanswered.get(peer, {}).pop(call.id, None)
                if errand := self._errand_scopes.get(peer, {}).get(call.id):
                    errand.cancel()
            case Called(peer, call):
                self._unanswered.setdefault(peer, {})[call.id] = event
            case Reported(peer):
                self._nodes.add(peer)
            case Disconnected(peer):
                self._unanswered.pop(peer, None)
                self._nodes.discard(peer)
                for errand in self._errand_scopes.pop(peer, {}).values():
                    errand.cancel()
        return True

    async def _wait_for_room(self) -> bool:
        """False if an operator asks for a shutdown first."""
        self._start_core(self._saved.load())
        self._catch_up()  # Nothing can be committed, and queries are to be answered all the same.
        events = self._open_calls()
        probe_at, is_stopping = time.time() + _PROBE_INTERVAL_S, False
        while True:
            for called in (event for event in events if isinstance(event, Called)):
                for effect in self._core.answer_without_change(called, time.time()):
                    if isinstance(effect, Send):
                        self._send(effect)
                    else:
                        is_stopping = True
            if is_stopping:
                return False
            while self._nodes:
                cast(Peer, self._nodes.pop()).close()
            if time.time() >= probe_at:
                if await self._has_room():
                    break
                probe_at = time.time() + _PROBE_INTERVAL_S
            events = await self._take(probe_at)
        _log.info("there is room to save state again")
        self._start_core(self._saved.load())
        return True

    async def _has_room(self) -> bool:
        self._saved.event_log.forget_unpublished()
        self._saved.event_log.write_ahead(self._saved.journal.last + 1)
        try:
            await trio.to_thread.run_sync(self._saved.commit, _PROBE)
        except StoreFull:
            return False
        return True

    def _start_core(self, rows: Changes) -> None:
        self._core = Core(self._setup, rows, time.time())
        self._is_ahead_of_disk = True
        self._saved.event_log.forget_unpublished()
        self._meter.watch(self._core.world)
        ChangeWatcher(self._core.world, rows, self._saved.event_log)

    def _open_calls(self) -> list[Event]:
        return [called for calls in self._unanswered.values() for called in calls.values()]
