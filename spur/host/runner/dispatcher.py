"""Takes calls as they are ordered, and delivers a result for each."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable

import trio

from spur.host.hook_calls import GATES, CallKey, Ending, HookCall, HookResult
from spur.host.runner.runner import HookRunner, Session

MAX_CALLS_AT_ONCE = 512
MAX_MAILS_AT_ONCE = 16

_SPARE_DELAY_S = 0.02  # By then the job that waited for the call has had the CPUs.
_BATCH_CALLS, _BATCH_BYTES = 128, 1 << 20
_SERIAL_HOOKS = ("node_prolog", "node_epilog")


class Dispatcher:
    def __init__(
        self,
        runner: HookRunner,
        tasks: trio.Nursery,
        deliver: Callable[[HookCall, HookResult], None],
    ) -> None:
        self._runner, self._tasks, self._deliver = runner, tasks, deliver
        self._slots, self._serial = trio.Semaphore(MAX_CALLS_AT_ONCE), trio.Lock()
        self._mail_slots = trio.Semaphore(MAX_MAILS_AT_ONCE)
        """Apart, since any user can ask for much mail, and no job waits for it."""
        self._running: dict[CallKey, tuple[trio.CancelScope, trio.Event]] = {}
        self._dying: defaultdict[int, set[trio.Event]] = defaultdict(set)
        """Calls that have been stopped and may not be dead yet, by their run."""
        self._gates: dict[str, _Gate] = {}

    def start(self, call: HookCall) -> None:
        if call.hook in GATES:
            if call.plugin not in self._gates:
                self._gates[call.plugin] = gate = _Gate(self._deliver)
                self._tasks.start_soon(gate.serve, self._runner, call.plugin)
            self._gates[call.plugin].add(call)
        elif call.key not in self._running:
            self._running[call.key] = handles = trio.CancelScope(), trio.Event()
            self._tasks.start_soon(self._run, call, *handles)

    def stop(self, call: HookCall) -> None:
        """A gate's call is only taken out of the queue."""
        if call.hook in GATES:
            self._gates[call.plugin].waiting.pop(call.run, None)
        elif handles := self._running.pop(call.key, None):
            handles[0].cancel()
            self._dying[call.run].add(handles[1])

    async def _run(self, call: HookCall, stop: trio.CancelScope, is_over: trio.Event) -> None:
        result = HookResult(Ending.STOPPED)
        is_serial = (
            call.hook in _SERIAL_HOOKS and "Serial" in self._runner.config.hooks.prolog_flags
        )
        with contextlib.closing(Session(self._runner, call.plugin)) as session:
            async with contextlib.AsyncExitStack() as held:
                with stop:
                    for earlier in list(self._dying.get(call.run, ())):
                        await earlier.wait()
                    slots = self._mail_slots if call.hook == "send_mail" else self._slots
                    for limit in (self._serial, slots) if is_serial else (slots,):
                        await held.enter_async_context(limit)
                    result = await session.call(call)
                if stop.cancelled_caught:
                    result = await session.stop()
            is_over.set()
            if stop.cancel_called:
                self._dying[call.run].remove(is_over)
                if not self._dying[call.run]:
                    del self._dying[call.run]
            else:
                del self._running[call.key]
            self._deliver(call, result)
        if result.started_at:
            await trio.sleep(_SPARE_DELAY_S)
            self._runner.keep_spare(call.plugin)


class _Gate:
    """One plugin's serial worker. Requests go to it in batches, and results come one by one."""

    def __init__(self, deliver: Callable[[HookCall, HookResult], None]) -> None:
        self.waiting: dict[int, HookCall] = {}
        self._deliver, self._has_work = deliver, trio.Event()

    def add(self, call: HookCall) -> None:
        self.waiting[call.run] = call
        self._has_work.set()

    async def serve(self, runner: HookRunner, plugin: str) -> None:
        with contextlib.closing(Session(runner, plugin, follows_edits=True)) as session:
            while True:
                await self._has_work.wait()
                while self.waiting:
                    await session.call_each(self._next_batch(), self._ended)
                self._has_work = trio.Event()

    def _next_batch(self) -> list[HookCall]:
        first, *others = itertools.islice(self.waiting.values(), _BATCH_CALLS)
        batch, size = [first], len(first.arguments)
        for call in others:
            if (size := size + len(call.arguments)) > _BATCH_BYTES or call.hook != first.hook:
                break
            batch.append(call)
        return batch

    def _ended(self, call: HookCall, result: HookResult) -> None:
        self.waiting.pop(call.run, None)
        self._deliver(call, result)
