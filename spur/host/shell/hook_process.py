"""The zygote of action hooks, and what runs in each process that it forks.

A call's log lines go up its leash as they are written, and its result replaces its task in the
memory file. So nothing that a script prints, or leaves running, can spoil or delay the result.
"""

import contextlib
import logging
import os
import signal
import sysconfig
import traceback
from collections.abc import Coroutine

import msgspec

from spur.conf.model import Config, Value
from spur.host.actions import ActionFailed, Ending, HookResult, TryAgain, UnusableResult
from spur.host.errors import PluginFault
from spur.host.hooks import Hooks
from spur.host.plugins import load_plugins
from spur.host.records import Job
from spur.process import family
from spur.process.zygote import Zygote, read_whole, rewrite

MAX_VALUE_BYTES = 8 << 20
MAX_LOG_LINE_BYTES = 16 << 10

# An error is placed in the site's own file, if it has passed through one.
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")


class HookSetup(Value, frozen=True):
    config: Config
    plugins: tuple[str, ...]
    log_level: int


class Invocation(Value, frozen=True, tag=True):
    plugin: str
    hook: str
    job: Job | None = None
    value: bytes | None = None


class Finished(Value, frozen=True, tag=True):
    result: HookResult


class LogLine(Value, frozen=True, tag=True):
    level: int
    text: bytes


class Exited(Value, frozen=True, tag=True):
    code: int
    """Negative for a signal."""


class _LeashHandler(logging.Handler):
    def __init__(self, leash: int) -> None:
        super().__init__()
        self._leash = leash

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record).encode(errors="replace")[:MAX_LOG_LINE_BYTES]
        os.write(self._leash, msgspec.msgpack.encode(LogLine(record.levelno, text)))


class HookZygote(Zygote):
    kills_when_let_go = True

    def __init__(self) -> None:
        super().__init__()
        setup = msgspec.msgpack.decode(self.read_setup(), type=HookSetup)
        logging.root.setLevel(setup.log_level)
        self._hooks = Hooks(load_plugins(setup.config, setup.plugins))
        self._decode = msgspec.msgpack.Decoder(Invocation).decode

    def run_child(self, task: int, leash: int) -> None:
        family.die_with_parent()
        logging.root.handlers = [_LeashHandler(leash)]
        result = self._invoke(self._decode(read_whole(task)))
        rewrite(task, msgspec.msgpack.encode(Finished(result)))

    def clear_up(self, pid: int, exit_code: int) -> None:
        family.send_signal([-pid], signal.SIGKILL)
        with contextlib.suppress(OSError):
            os.set_blocking(self.leashes[pid], False)
            os.write(self.leashes[pid], msgspec.msgpack.encode(Exited(exit_code)))

    def _invoke(self, call: Invocation) -> HookResult:
        jobinfo = None if call.value is None else msgspec.msgpack.decode(call.value)
        try:
            answer = self._hooks.call_alone(call.plugin, call.hook, job=call.job, jobinfo=jobinfo)
            if isinstance(answer, Coroutine):
                import trio

                answer = trio.run(_awaited, answer)
        except TryAgain:
            return HookResult(Ending.AGAIN)
        except (ActionFailed, PluginFault) as error:
            return HookResult(Ending.FAILED, message=str(error))
        except UnusableResult as error:
            return HookResult(Ending.LOST, message=str(error))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [each for each in frames[1:] if not each.filename.startswith(_LIBRARIES)]
            place = (own or frames)[-1]
            return HookResult(Ending.FAILED, message=f"{place.filename}:{place.lineno}: {error!r}")
        return _encoded(answer)


async def _awaited(coroutine: Coroutine[object, object, object]) -> object:
    return await coroutine


def _encoded(answer: object) -> HookResult:
    try:
        value = None if answer is None else msgspec.msgpack.encode(answer)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        return HookResult(Ending.LOST, message=f"its result cannot be stored: {error}")
    if value and len(value) > MAX_VALUE_BYTES:
        return HookResult(Ending.LOST, message=f"its result is over {MAX_VALUE_BYTES:,} bytes")
    return HookResult(Ending.SUCCEEDED, value)


if __name__ == "__main__":
    HookZygote().serve()
