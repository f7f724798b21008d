"""The daemon's end of one hook process."""

import contextlib
import logging
import os
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Sequence

import msgspec
import trio
from msgspec.structs import replace

from spur import frames
from spur.host.hook_calls import Ending, HookCall, HookResult
from spur.host.runner.notes import (
    Exited,
    Finished,
    HandedBack,
    LastWords,
    Loaded,
    LogLine,
    Note,
    framed,
)

KEPT_LINES = 200

_QUICK_CALL_S, _LONGEST_LINGER_S = 50e-6, 0.005
_KILL_PATIENCE_S = 5
_log = logging.getLogger(__name__)
_decode_note = msgspec.msgpack.Decoder(Note).decode


class HookProcess:
    """Closing it kills the process and its group, and so does the daemon's death."""

    def __init__(self, leash: socket.socket, loaded: Loaded) -> None:
        self.loaded, self.is_alive = loaded, True
        self._leash = trio.socket.from_stdlib_socket(leash)
        self._reader = frames.FrameReader(1 << 25)
        self._notes: deque[bytes] = deque()
        self._lines: deque[str] = deque(maxlen=KEPT_LINES)
        self._since, self._calls_left = time.time(), 0

    def close(self) -> None:
        self.is_alive = False
        self._leash.close()

    def is_waiting(self) -> bool:
        """False if it has died since its last call."""
        poll = select.poll()
        if self.is_alive:
            poll.register(self._leash.fileno(), select.POLLRDHUP)
        return self.is_alive and not poll.poll(0)

    async def send(self, calls: Sequence[HookCall]) -> None:
        """In one frame, which the process reads whole before it writes anything."""
        self._calls_left = len(calls)
        self._since, unsent = time.time(), memoryview(framed(calls))
        with trio.move_on_after(_KILL_PATIENCE_S), contextlib.suppress(OSError):
            while unsent:  # If this fails, reading will tell.
                unsent = unsent[await self._leash.send(unsent) :]

    async def result(self, call: HookCall, patience_s: float = 0.5) -> HookResult | None:
        """Of the next call, unless it is handed back. This only backs up the process's deadline."""
        deadline = trio.current_time() + (call.timeout_s + patience_s if call.timeout_s else 1e9)
        line = self.loaded.hooks.get(call.hook)
        place = f"{self.loaded.path}:{line}" if line else self.loaded.path
        while True:
            match self._take_note() if self._notes else await self._next_note(deadline):
                case LogLine(level, text):
                    self._log(call, level, text)
                case LastWords(where):
                    place = where or place
                case Finished(result):
                    if result.ending is Ending.LOST:
                        await self.kill()
                    return self._completed(result)
                case HandedBack():
                    return None
                case Exited(code):
                    self.close()
                    return self._completed(_death(call, place, code))
                case None:
                    is_late = trio.current_time() >= deadline
                    await self.kill()
                    return self._completed(
                        _death(call, place, -signal.SIGALRM if is_late else None)
                    )

    async def stop(self) -> HookResult:
        """For a call that is no longer wanted."""
        await self.kill()
        return self._completed(HookResult(Ending.STOPPED))

    async def kill(self) -> None:
        """Returns once its group has been killed."""
        with trio.move_on_after(_KILL_PATIENCE_S), contextlib.suppress(OSError):
            self._leash.shutdown(socket.SHUT_WR)
            while await self._leash.recv(1 << 16):
                pass
        self.close()

    async def _next_note(self, deadline: float) -> Note | None:
        if self._calls_left > 1:  # Waking for each result would cost more than its call.
            await trio.sleep(min(self._calls_left * _QUICK_CALL_S, _LONGEST_LINGER_S))
        while not self._notes:
            with trio.move_on_at(deadline):
                await trio.lowlevel.wait_readable(self._leash)
            try:  # Also after the deadline, as it may be this daemon that was held up.
                if not (data := os.read(self._leash.fileno(), 1 << 16)):
                    break
                self._notes += [body for _, body in self._reader.feed(data)]
            except (OSError, ValueError):
                break
        return self._take_note() if self._notes else None

    def _take_note(self) -> Note | None:
        try:
            note: Note = _decode_note(self._notes.popleft())
        except ValueError:  # It died in the middle of one.
            return None
        return note

    def _log(self, call: HookCall, level: int, text: str) -> None:
        self._lines.append(f"error: {text}" if level >= logging.ERROR else text)
        if _log.isEnabledFor(level):
            job = f" JobId={call.job_id}" if call.job_id else ""
            prefix = self.loaded.log_prefix.format(plugin=call.plugin, hook=call.hook, job=job)
            _log.log(level, "%s%s", prefix, text)

    def _completed(self, result: HookResult) -> HookResult:
        started_at, self._since, lines = self._since, time.time(), tuple(self._lines)
        self._lines.clear()
        self._calls_left -= 1
        duration_s = result.duration_s or self._since - started_at
        return replace(result, started_at=started_at, duration_s=duration_s, lines=lines)


def _death(call: HookCall, place: str, code: int | None) -> HookResult:
    if code is None:
        ending, fate = Ending.LOST, "its process vanished"
    elif code == -signal.SIGALRM:
        ending, fate = Ending.TIMED_OUT, f"it did not finish within {call.timeout_s:g} s"
    elif code < 0:
        ending, fate = Ending.LOST, f"it was killed by signal {-code} ({signal.strsignal(-code)})"
    else:
        ending, fate = Ending.EXITED, f"it exited with code {code}"
    return HookResult(ending, message=f"{place}: {fate}" if place else fate, code=code or 0)
