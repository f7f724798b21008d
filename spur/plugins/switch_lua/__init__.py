"""`switch/lua`: translates between switch.lua and the switch hooks. The host keeps the rules."""

import errno
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spur.api import ActionFailed, Job, Plugin, TryAgain, UnusableResult, hookimpl
from spur.lua.job_info import job_info
from spur.lua.script import Script, ScriptError
from spur.lua.tables import from_lua, is_table

_SETUP = "slurm_switch_job_start"
_TEARDOWN = "slurm_switch_job_complete"
_BLOCKS = "slurm_switch_block_job_complete"
_STEP_FUNCTIONS = [f"slurm_switch_step_{name}" for name in ("preinit", "init", "postfini")]


class SwitchLua(Plugin):
    @hookimpl
    def check_config(self) -> Sequence[str]:
        try:
            self._compile("")
        except ScriptError as error:
            return [f"switch/lua: {error}"]
        return []

    @hookimpl
    def switch_job_start(self, job: Job) -> Any:
        script = self._load(f"{_SETUP} JobId={job.id}")
        if not script.defines(_SETUP):
            return None
        code, jobinfo, *_ = script.call(_SETUP, job_info(job, self.config.cluster_name))
        if _number(code) != 0:
            raise ActionFailed(f"{_SETUP} returned {_shown(code)}")
        if jobinfo is None:
            return None
        if not is_table(script.runtime, jobinfo):
            raise UnusableResult(f"jobinfo is {_shown(jobinfo)}, not a table")
        try:
            return from_lua(script.runtime, jobinfo, "jobinfo")
        except ValueError as error:
            raise UnusableResult(str(error)) from error

    @hookimpl
    def switch_job_complete(self, job: Job, jobinfo: Any) -> None:
        script = self._load(f"{_TEARDOWN} JobId={job.id}")
        if not script.defines(_TEARDOWN):
            return
        code, *_ = script.call(_TEARDOWN, job_info(job, self.config.cluster_name), jobinfo)
        number = _number(code)
        if number == errno.EAGAIN:
            raise TryAgain
        if number is not None and number < 0:
            raise ActionFailed(f"{_TEARDOWN} returned {number}")
        if number != 0:
            self.log.error("switch/lua: %s JobId=%d: returned %s", _TEARDOWN, job.id, _shown(code))

    @hookimpl
    def switch_block_job_complete(self) -> bool:
        script = self._load(_BLOCKS)
        if defined := [name for name in _STEP_FUNCTIONS if script.defines(name)]:
            names = ", ".join(defined)
            raise ActionFailed(f"Spur does not call step functions, and jobs may need {names}")
        try:
            answer = script.call(_BLOCKS)[0] if script.defines(_BLOCKS) else None
        except ScriptError as error:
            self.log.error("switch/lua: %s: %s", _BLOCKS, error)
            return False
        return answer is not None and answer is not False

    def _compile(self, label: str) -> Script:
        def log(level: int, message: str) -> None:
            self.log.log(level, "switch/lua: %s: %s", label, message)

        constants = {"EAGAIN": errno.EAGAIN, "CLUSTER_NAME": self.config.cluster_name}
        return Script(Path(self.config.beside("switch.lua")), constants, log)

    def _load(self, label: str) -> Script:
        """Each call reads the file again, so that edits apply at once."""
        script = self._compile(label)
        script.run()
        return script


def _number(value: object) -> int | None:
    """As Lua's C API reads a return code: numeric strings count, and fractions are cut."""
    if isinstance(value, bool) or not isinstance(value, bytes | int | float):
        return None
    try:
        return int(float(value))
    except (ValueError, OverflowError):
        return None


def _shown(value: object) -> str:
    if isinstance(value, bytes):
        return repr(value[:60].decode(errors="replace"))
    return "nil" if value is None else str(value).lower()
