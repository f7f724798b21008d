"""Runs action hooks in processes of their own, under their deadlines."""

import logging
import socket

import msgspec
import trio

from spur.host.actions import Ending, HookResult
from spur.host.shell import hook_process
from spur.host.shell.hook_process import Exited, Finished, HookSetup, Invocation, LogLine
from spur.process.zygote import ZygoteHandle, memory_file, read_whole

MAX_CALLS_AT_ONCE = 512
MAX_LOG_LINES_PER_CALL = 10_000

_KILL_PATIENCE_S = 5
_log = logging.getLogger(__name__)
_decode_note = msgspec.msgpack.Decoder(LogLine | Exited).decode


class HookRunner:
    def __init__(self, setup: HookSetup) -> None:
        self._zygote = ZygoteHandle(hook_process.__name__, msgspec.msgpack.encode(setup))
        self._slots = trio.Semaphore(MAX_CALLS_AT_ONCE)
        self._turn_to_fork = trio.Lock()

    async def run(self, invocation: Invocation, timeout_s: float) -> HookResult:
        """Return once the call's process group is gone. Cancelling this kills it."""
        async with self._slots:
            try:
                with open(memory_file(msgspec.msgpack.encode(invocation)), "rb") as task:
                    return await self._run(task.fileno(), timeout_s)
            except OSError as error:
                return HookResult(Ending.LOST, message=f"its process failed: {error}")

    def close(self) -> None:
        self._zygote.close(_KILL_PATIENCE_S)

    async def _run(self, task: int, timeout_s: float) -> HookResult:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with trio.socket.from_stdlib_socket(ours) as leash, theirs:
            with trio.move_on_after(timeout_s):
                await self._fork(task, theirs.fileno())
                theirs.close()
                exit_code = await _follow(leash)
                return _result(task) or HookResult(Ending.LOST, message=_fate(exit_code))
            theirs.close()
            leash.shutdown(socket.SHUT_WR)
            with trio.move_on_after(_KILL_PATIENCE_S):
                await _follow(leash)
            return HookResult(Ending.TIMED_OUT)

    async def _fork(self, task: int, leash: int) -> None:
        async with self._turn_to_fork:
            await trio.lowlevel.wait_writable(self._zygote.start())
            self._zygote.fork(task, leash)


async def _follow(leash: trio.socket.SocketType) -> int | None:
    """Log what the call logs. Returns its exit code, unless its zygote has died too."""
    lines = 0
    while data := await leash.recv(2 * hook_process.MAX_LOG_LINE_BYTES):
        note: LogLine | Exited = _decode_note(data)
        if isinstance(note, Exited):
            return note.code
        if (lines := lines + 1) <= MAX_LOG_LINES_PER_CALL:
            _log.log(note.level, "%s", note.text.decode(errors="replace"))
        elif lines == MAX_LOG_LINES_PER_CALL + 1:
            _log.warning("a hook has logged %d lines, and the rest is dropped", lines - 1)
    return None


def _result(task: int) -> HookResult | None:
    try:
        return msgspec.msgpack.decode(read_whole(task), type=Finished).result
    except msgspec.DecodeError:
        return None


def _fate(exit_code: int | None) -> str:
    if exit_code is None:
        return "its process vanished"
    if exit_code < 0:
        return f"its process was killed by signal {-exit_code}"
    return f"its process exited with code {exit_code} and no result"
