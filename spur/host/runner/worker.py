"""What runs in a hook's process: it loads a plugin's script, and takes calls until killed."""

import contextlib
import copy
import logging
import os
import resource
import signal
import socket
import sys
import sysconfig
import threading
import time
import traceback
import typing
from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

import spur
from spur import frames
from spur.conf.model import Config
from spur.host import hookspecs
from spur.host.errors import Refusal
from spur.host.hook_calls import (
    GATES,
    ActionFailed,
    Ending,
    HookCall,
    HookResult,
    ScriptError,
    TryAgain,
    UnusableResult,
)
from spur.host.hooks import Hooks
from spur.host.plugins import Plugin, read_script
from spur.host.runner import last_words
from spur.host.runner.notes import (
    LOAD,
    Finished,
    HandedBack,
    LastWords,
    Loaded,
    LogLine,
    Note,
    framed,
    stamp_of,
)
from spur.host.runner.output import MAX_LINE_LENGTH, LineWriter, StandardError
from spur.host.views import JobRequest

MAX_VALUE_BYTES = 8 << 20
MAX_VALUE_DEPTH = 16
MAX_LOG_LINES = 1000

_BATCH_S = 0.05
_WITHOUT_RESULT = ("switch_job_complete", "switch_step_preinit", "switch_step_postfini")
_OURS = (os.path.dirname(spur.__file__) + "/", "<")
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), *_OURS)
_decode_calls = msgspec.msgpack.Decoder(list[HookCall]).decode


class Unloadable(Plugin):
    def __init__(self, config: Config, problem: str) -> None:
        super().__init__(config)
        self.problem = problem


class Worker(logging.Handler):
    """Made in the zygote, so that a process has all this ready when it is forked."""

    def __init__(self, name: str, plugin: Plugin) -> None:
        super().__init__()
        self._name, self._plugin = name, plugin
        hooks = Hooks({name: plugin})
        self._functions = {
            hook: (hooks.function(name, hook), _argument_decoder(spec))
            for hook, spec in hookspecs.SPECS.items()
            if hooks.implementers(hook)
        }
        self._unloaded: Loaded | None = None
        self._lines_left = 0
        self._remarks: list[str] = []
        self._sending = threading.RLock()

    def serve(self, loaded: Loaded, leash: int) -> None:
        self._leash, self._unloaded = socket.socket(fileno=leash), loaded
        logging.root.handlers = [self]
        sys.stdout = sys.stderr = self._printed = LineWriter(partial(logging.root.info, "%s"))
        self._errors = StandardError(partial(self._send_line, logging.INFO), self._sending)
        last_words.say_with(lambda: self._say_where(traceback.extract_stack()))
        if limit_mib := self._plugin.memory_limit_mib:
            hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
            with contextlib.suppress(ValueError):  # The daemon's own limit is lower.
                resource.setrlimit(resource.RLIMIT_DATA, (limit_mib << 20, hard))
        reader = frames.FrameReader(1 << 30)
        while data := self._leash.recv(1 << 16):
            for _, body in reader.feed(data):
                self._serve_batch(_decode_calls(body))

    def _serve_batch(self, calls: list[HookCall]) -> None:
        until = time.monotonic() + _BATCH_S
        for call in calls:
            if time.monotonic() > until and call is not calls[0]:
                self._send(HandedBack())
                return
            self._send(Finished(self._timed(call)))

    def emit(self, record: logging.LogRecord) -> None:
        if (place := getattr(record, "place", None)) is not None and len(self._remarks) < 20:
            self._remarks.append(_text(f"{place}: {record.getMessage()}"))
        self._lines_left -= 1
        if self._lines_left >= 0:
            self._errors.catch_up()
            self._send_line(record.levelno, self.format(record))
        elif self._lines_left == -1:
            self._send_line(logging.WARNING, f"all after {MAX_LOG_LINES:,} lines is dropped")

    def _send_line(self, level: int, text: str) -> None:
        self._send(LogLine(level, _text(text)))

    def _send(self, note: Note) -> None:
        with self._sending:
            self._leash.sendall(framed(note))

    def _timed(self, call: HookCall) -> HookResult:
        self._lines_left, start = MAX_LOG_LINES, time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, call.timeout_s)
        self._request: JobRequest | None = None
        self._errors.begin_call()
        result = self._outcome(call)
        self._printed.end_line()
        last_words.flush_c_files()
        self._errors.end_call()
        signal.setitimer(signal.ITIMER_REAL, 0)
        has_spoken = self._request and result.ending in (Ending.SUCCEEDED, Ending.REFUSED)
        told = tuple(map(_text, self._request.messages)) if self._request and has_spoken else ()
        message, duration_s = _text(result.message), time.perf_counter() - start
        remarks, self._remarks = tuple(self._remarks), []
        return replace(result, message=message, told=told, duration_s=duration_s, remarks=remarks)

    def _outcome(self, call: HookCall) -> HookResult:
        try:
            return HookResult(Ending.SUCCEEDED, self._encoded(call.hook, self._answer(call)))
        except Refusal as refusal:
            code = refusal.code if 0 < abs(refusal.code) < 1 << 31 else -1
            return HookResult(Ending.REFUSED, message=str(refusal.detail), code=int(code))
        except TryAgain:
            return HookResult(Ending.AGAIN)
        except ActionFailed as error:
            return HookResult(Ending.FAILED, message=str(error))
        except UnusableResult as error:
            return HookResult(Ending.LOST, message=str(error))
        except SystemExit as wish:
            self._say_where(traceback.extract_tb(wish.__traceback__))
            os._exit(wish.code if isinstance(wish.code, int) else int(wish.code is not None))
        except BaseException as error:
            is_placed = isinstance(error, ScriptError)
            place = _place(traceback.extract_tb(error.__traceback__))
            message = str(error) if is_placed else f"{place}: {error!r}"
            if isinstance(error, MemoryError):  # What it holds may be what the next call lacks.
                return HookResult(Ending.LOST, message=message)
            ending = Ending.FAILED if self._unloaded else Ending.RAISED
            return HookResult(ending, message=message, code=getattr(error, "code", 0) * is_placed)

    def _answer(self, call: HookCall) -> object:
        if isinstance(self._plugin, Unloadable):
            raise ActionFailed(self._plugin.problem)
        if call.hook == LOAD:
            return self._load_anew()
        if (loaded := self._unloaded) and loaded.source is not None:
            self._plugin.load_script(loaded.source, loaded.path)
        self._unloaded = None
        function, decode = self._functions[call.hook]
        arguments = asdict(decode(call.arguments))
        self._request = request = arguments["request"] if call.hook in GATES else None
        before = copy.copy(request)
        answer = function(arguments)
        if isinstance(answer, Coroutine):
            import trio

            answer = trio.run(_awaited, answer)
        if not request:
            return answer
        try:
            if answer is not None:
                raise ValueError("it must return nothing; to refuse, it raises Refusal")
            return request.changes_since(before) or None
        except ValueError as error:
            raise ScriptError(f"{self._where}: {error}") from error

    def _load_anew(self) -> Loaded:
        plugin, hooks = self._plugin, dict.fromkeys(self._functions, 0)
        if not plugin.script_name:
            return Loaded(self._name, plugin.log_prefix, hooks)
        path = plugin.script_path
        stamp, source = stamp_of(path), read_script(path)  # In this order, no edit is missed.
        defined = plugin.load_script(source, path)
        hooks = {hook: defined[hook] for hook in hooks if hook in defined}
        return Loaded(self._name, plugin.log_prefix, hooks, path, stamp, source)

    def _encoded(self, hook: str, answer: object) -> bytes | None:
        if answer is None:
            return None
        code = answer[0] if type(answer) is tuple and answer else answer  # As Lua would return it.
        is_failure = code is False or (isinstance(code, int) and code < 0)
        if hook in _WITHOUT_RESULT and not is_failure:
            self._plugin.remark(f"returned {answer!r:.60}, which counts as success")
            return None
        if hook in _WITHOUT_RESULT or (hook == "switch_job_start" and isinstance(code, int)):
            self._plugin.remark(f"returned {answer!r:.60}, but Python hooks return no codes")
            raise (ActionFailed if is_failure else UnusableResult)(
                f"{self._where}: it returned a code"
            )
        try:
            value = msgspec.msgpack.encode(answer)
            if hook == LOAD or hook in GATES:
                return value
            if len(value) > MAX_VALUE_BYTES:
                raise ValueError(f"it is over {MAX_VALUE_BYTES:,} bytes")
            msgspec.msgpack.decode(value)
            if kind := _changed_by_storage(answer, MAX_VALUE_DEPTH):
                self._plugin.remark(f"its result holds a {kind}, which does not survive storage")
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise UnusableResult(f"{self._where}: its result cannot be stored: {error}") from error
        return value

    @property
    def _where(self) -> str:
        return self._plugin.whereabouts() or self._name

    def _say_where(self, stack: Sequence[traceback.FrameSummary]) -> None:
        own = _site_frames(stack)
        self._send(LastWords(_text(_place(own) if own else self._plugin.whereabouts() or "")))
        self._errors.end_call()


def _argument_decoder(spec: Any) -> typing.Callable[[bytes], Any]:
    types = {name: kind for name, kind in typing.get_type_hints(spec).items() if name != "return"}
    return msgspec.msgpack.Decoder(msgspec.defstruct("Arguments", list(types.items()))).decode


def _changed_by_storage(value: object, levels: int) -> str | None:
    """A type in it that MessagePack turns into another. Tuples may become lists."""
    if type(value) in (str, bytes, int, float, bool, type(None)):
        return None
    if not isinstance(value, dict | list | tuple) or hasattr(value, "_fields"):
        return type(value).__name__
    if not levels:
        raise ValueError(f"it is nested over {MAX_VALUE_DEPTH} deep")
    items = value.values() if isinstance(value, dict) else value
    return next(filter(None, [_changed_by_storage(item, levels - 1) for item in items]), None)


async def _awaited(coroutine: Coroutine[object, object, object]) -> object:
    return await coroutine


def _site_frames(stack: Sequence[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Those in a site's own files or, failing that, the first of an installed plugin."""
    foreign = [each for each in stack if not each.filename.startswith(_OURS)]
    own = [each for each in foreign if not each.filename.startswith(_LIBRARIES)]
    return own or [each for each in foreign if each.name in hookspecs.SPECS][:1]


def _place(stack: Sequence[traceback.FrameSummary]) -> str:
    frame = (_site_frames(stack) or stack)[-1]
    return f"{frame.filename}:{frame.lineno}"


def _text(text: object) -> str:
    return str(text)[:MAX_LINE_LENGTH].encode(errors="replace").decode()
