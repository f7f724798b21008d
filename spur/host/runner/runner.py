"""Forks hook processes, each on the last version of its plugin's script that loaded."""

import contextlib
import logging
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import msgspec
import trio

from spur.conf.model import Config
from spur.host.hook_calls import VERBOSE, Ending, HookCall, HookResult
from spur.host.runner.notes import LOAD, Loaded, Stamp, ZygoteSetup, stamp_of
from spur.host.runner.process import HookProcess
from spur.process.zygote import ZygoteHandle, memory_file

_ZYGOTE = "spur.host.runner.zygote"
_ZYGOTE_PATIENCE_S = 5
_log = logging.getLogger(__name__)


class CannotLoad(Exception):
    pass


class HookRunner:
    """Nothing is started until the first call."""

    def __init__(self, config: Config) -> None:
        self.config = config
        setup = ZygoteSetup(config, min(VERBOSE, logging.root.getEffectiveLevel()))
        self._zygote = ZygoteHandle(_ZYGOTE, msgspec.msgpack.encode(setup))
        self._loaded: dict[str, Loaded] = {}
        self._rejected: dict[str, Stamp] = {}
        self._spares: dict[str, HookProcess] = {}
        self._turn_to_load: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._turn_to_fork = trio.Lock()

    def take_over(self, other: "HookRunner") -> None:
        """Make new calls as `other` would. Those under way finish as they are."""
        self.close(wait=False)
        self.config, self._zygote, self._spares = other.config, other._zygote, other._spares
        self._loaded, self._rejected = other._loaded, other._rejected

    def close(self, *, wait: bool = True) -> None:
        while self._spares:
            self._spares.popitem()[1].close()
        self._zygote.close(_ZYGOTE_PATIENCE_S * wait)

    async def run(self, call: HookCall, stop: trio.CancelScope | None = None) -> HookResult:
        """Make one call in a new process."""
        with contextlib.closing(Session(self, call.plugin)) as session:
            with stop or trio.CancelScope():
                return await session.call(call)
            return await session.stop()

    async def problems(self, plugins: Iterable[str], check: str = "") -> list[str]:
        """Load these plugins now, and ask each with the hook `check`."""
        found = []
        for plugin in plugins:
            try:
                await self.current(plugin)
            except CannotLoad as error:
                found.append(f"{plugin}: {error}")
                continue
            result = await self.run(HookCall(plugin, check, timeout_s=self._limit_s(plugin)))
            found += msgspec.msgpack.decode(result.value) if result.value else []
            found += [f"{plugin}: {result.message}"] if result.message else []
        return found

    async def current(self, plugin: str) -> Loaded:
        """Takes up an edit, unless it is broken. Raises CannotLoad if no version has loaded."""
        if self._is_outdated(plugin):
            async with self._turn_to_load[plugin]:
                if self._is_outdated(plugin):
                    await self._reload(plugin)
        return self._loaded.get(plugin) or await self.current(plugin)

    async def fork(self, loaded: Loaded) -> HookProcess:
        """Raises OSError."""
        if spare := self._spares.pop(loaded.plugin, None):
            if spare.loaded is loaded and spare.is_waiting():
                return spare
            spare.close()
        if process := self._try_fork(loaded):
            return process
        async with self._turn_to_fork:
            while not (process := self._try_fork(loaded)):
                await self._wait_for_zygote()
            return process

    def keep_spare(self, plugin: str) -> None:
        """Fork for the plugin's next call now, as that is most of a quick call's time."""
        if plugin not in self._spares and (loaded := self._loaded.get(plugin)):
            with contextlib.suppress(OSError):
                if spare := self._try_fork(loaded):
                    self._spares[plugin] = spare

    def _try_fork(self, loaded: Loaded) -> HookProcess | None:
        ours, theirs = socket.socketpair()
        with ours, theirs, open(memory_file(msgspec.msgpack.encode(loaded)), "rb") as task:
            try:
                self._zygote.fork(task.fileno(), theirs.fileno())
            except BlockingIOError:
                return None
            return HookProcess(ours.dup(), loaded)

    async def _wait_for_zygote(self) -> None:
        with self._zygote.start().dup() as control:  # The original may be closed meanwhile.
            await trio.lowlevel.wait_writable(control)

    def _is_outdated(self, plugin: str) -> bool:
        if not (loaded := self._loaded.get(plugin)):
            return True
        known = loaded.stamp, self._rejected.get(plugin)
        return bool(loaded.path) and stamp_of(loaded.path) not in known

    async def _reload(self, plugin: str) -> None:
        if not (previous := self._loaded.get(plugin)):
            self._loaded[plugin] = await self._load(plugin)
            return
        stamp = stamp_of(previous.path)
        try:
            loaded = await self._load(plugin)
            # A file that is cut short often loads, and would let jobs pass with no hook at all.
            if dropped := [hook for hook in previous.hooks if hook not in loaded.hooks]:
                how = "`scontrol reconfigure` takes it as it is"
                raise CannotLoad(f"{loaded.path} no longer defines {', '.join(dropped)} ({how})")
        except CannotLoad as error:
            self._rejected[plugin] = stamp
            _log.error("%s: %s, using previous script", plugin, error)
        else:
            self._loaded[plugin] = loaded
            self._rejected.pop(plugin, None)
            _log.info("%s: %s is reloaded", plugin, loaded.path)

    async def _load(self, plugin: str) -> Loaded:
        call = HookCall(plugin, LOAD, timeout_s=self._limit_s(plugin))
        try:
            with contextlib.closing(await self.fork(Loaded(plugin))) as process:
                await process.send([call])
                result = await process.result(call, patience_s=_ZYGOTE_PATIENCE_S)
        except OSError as error:
            raise CannotLoad(f"cannot start a process: {error}") from error
        assert result
        if not result.value:
            raise CannotLoad(result.message or f"its top level {result.ending}")
        return msgspec.msgpack.decode(result.value, type=Loaded)

    def _limit_s(self, plugin: str) -> float:
        settings = self.config.hooks
        is_gate = plugin in settings.job_submit_plugins
        return settings.job_submit_timeout_s if is_gate else settings.switch_timeout_s


class Session:
    """Calls to one plugin that share a process, and so a script's globals, until it dies."""

    def __init__(self, runner: HookRunner, plugin: str, *, follows_edits: bool = False) -> None:
        self._runner, self._plugin, self._follows_edits = runner, plugin, follows_edits
        self._process: HookProcess | None = None

    def close(self) -> None:
        if self._process:
            self._process.close()

    async def stop(self) -> HookResult:
        is_alive = self._process and self._process.is_alive
        return (
            await self._process.stop() if self._process and is_alive else HookResult(Ending.STOPPED)
        )

    async def defines(self, hook: str) -> bool:
        try:
            return hook in (await self._runner.current(self._plugin)).hooks
        except CannotLoad:
            return False

    async def call(self, call: HookCall) -> HookResult:
        results: list[HookResult] = []
        await self.call_each([call], lambda _, result: results.append(result))
        return results[0]

    async def call_each(
        self, calls: Sequence[HookCall], deliver: Callable[[HookCall, HookResult], None]
    ) -> None:
        """All are for one hook. None is made after one that is slow, or ends the process."""
        try:
            process = await self._process_for(calls[0].hook)
        except (CannotLoad, OSError) as error:
            why = f"cannot start a process: {error}" if isinstance(error, OSError) else str(error)
            deliver(calls[0], HookResult(Ending.FAILED, message=why, started_at=time.time()))
            return
        if process:
            await process.send(calls)
        for call in calls:
            if result := await process.result(call) if process else HookResult(Ending.SUCCEEDED):
                deliver(call, result)
            if not result or (process and not process.is_alive):
                return

    async def _process_for(self, hook: str) -> HookProcess | None:
        """None if the plugin's script does not define the hook."""
        process = self._process if self._process and self._process.is_waiting() else None
        if process and not self._follows_edits:
            loaded = process.loaded
        else:
            loaded = await self._runner.current(self._plugin)
        if hook not in loaded.hooks:
            return None
        if not process or process.loaded is not loaded:
            self.close()
            process = self._process = await self._runner.fork(loaded)
        return process
