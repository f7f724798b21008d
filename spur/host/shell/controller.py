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
from spur.host.core.world import Setup
from spur.host.errors import CannotRun
from spur.host.hook_calls import CallRecord, HookCall, HookResult
from spur.host.node_messages import Checked, Order
from spur.host.records import Changes
from spur.host.runner.dispatcher import Dispatcher
from spur.host.runner.runner import HookRunner
from spur.host.shell.errands import Errands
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
    def __init__(self, setup: Setup, saved: SavedState, rows: Changes, runner: HookRunner) -> None:
        self._setup, self._saved, self._runner = setup, saved, runner
        self._core = Core(setup, rows, time.time())
        self._post, self._inbox = trio.open_memory_channel[Event](math.inf)
        self._unanswered: dict[Hashable, dict[int, Called]] = {}
        self._nodes: set[Hashable] = set()
        self._last_commit_s = 0.0
        self._errands = Errands(runner, saved.call_log, self._reconfigure)

    def post(self, event: Event) -> None:
        """Callable from the host loop too. Peers have few calls open, which bounds the inbox."""
        self._post.send_nowait(event)

    async def run(self) -> None:
        """Returns when an operator asks for a shutdown."""
        events: list[Event] = []
        failure: StoreError | None = None
        async with trio.open_nursery() as self._errand_tasks:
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
        changes, effects = self._core.step(events, time.time())
        if changes or journal.is_in_snapshot:
            await self._commit(changes or Changes())
        for effect in effects:
            self._carry_out(effect, hook_calls)
        if records := [e for e in effects if isinstance(e, CallRecord) and e.result.started_at]:
            self._saved.call_log.append(records)
        return not any(isinstance(effect, Exit) for effect in effects)

    async def _commit(self, changes: Changes) -> None:
        """In a thread only while the store is slow: the hand-over costs as much as a quick sync."""
        start = time.monotonic()
        if self._last_commit_s < _QUICK_COMMIT_S:
            self._saved.commit(changes)
        else:
            await trio.to_thread.run_sync(self._saved.commit, changes)
        self._last_commit_s = time.monotonic() - start
        if self._last_commit_s > _STALL_S:
            await trio.sleep(_STALL_S)  # Hear the heartbeats that have waited, before any time-out.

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

    async def _run_errand(self, called: Called, request: Errand) -> None:
        answer = await self._errands.answer(self._core.world, called.call.user, request)
        cast(Peer, called.peer).send(Reply(called.call.id, answer))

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
        match event:
            case Called(peer, call) if isinstance(call.request, Errand):
                self._errand_tasks.start_soon(self._run_errand, event, call.request)
                return False
            case Reported(peer, Checked() as report):
                name = self._core.world.node_of_peer.get(peer, "")
                self._errands.reloader.node_checked(name, report)
            case Called(peer, call) if isinstance(call.request, Abandon):
                self._unanswered.get(peer, {}).pop(call.id, None)
            case Called(peer, call):
                self._unanswered.setdefault(peer, {})[call.id] = event
            case Reported(peer):
                self._nodes.add(peer)
            case Disconnected(peer):
                self._unanswered.pop(peer, None)
                self._nodes.discard(peer)
        return True

    async def _wait_for_room(self) -> bool:
        """False if an operator asks for a shutdown first."""
        self._restart_core()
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
        self._restart_core()
        return True

    async def _has_room(self) -> bool:
        try:
            await trio.to_thread.run_sync(self._saved.commit, _PROBE)
        except StoreFull:
            return False
        return True

    def _restart_core(self) -> None:
        self._core = Core(self._setup, self._saved.load(), time.time())

    def _open_calls(self) -> list[Event]:
        return [called for calls in self._unanswered.values() for called in calls.values()]
