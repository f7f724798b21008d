"""`switch/lua`: translates between switch.lua and the switch hooks. The host keeps the rules."""

import errno
from collections.abc import Mapping
from typing import Any

from spur.api import (
    ActionFailed,
    FieldGuide,
    FunctionGuide,
    JobView,
    ScriptGuide,
    StepView,
    TryAgain,
    UnusableResult,
    hookimpl,
)
from spur.lua import guide
from spur.lua.job_info import job_info
from spur.lua.plugin import LuaPlugin
from spur.lua.script import LuaError, return_code, shown
from spur.lua.tables import from_lua, is_table

_HOOKS = (
    *("switch_job_start", "switch_job_complete"),
    *("switch_block_job_complete", "switch_setup_special_steps"),
    *("switch_step_preinit", "switch_step_init", "switch_step_postfini"),
)
_DRAFT_NAMES = ("preinit", "init", "postfini")


class SwitchLua(LuaPlugin):
    script_name = "switch.lua"
    log_prefix = "{plugin}: slurm_{hook}{job}: "

    def load_script(self, source: bytes, path: str) -> Mapping[str, int]:
        self.script.load(source, path)
        for name in self.script.functions(_DRAFT_NAMES, "slurm_switch_job_"):
            text = "slurm_switch_job_%s is never called: its name is slurm_switch_step_%s"
            self.log.error(text, name, name)
        return self.script.functions(_HOOKS)

    def script_guide(self) -> ScriptGuide:
        job, of_steps = ("job", "Job"), (("step", "Step"), ("stepinfo", "table"))
        functions = (
            FunctionGuide("switch_job_start", (job,), "integer, table?"),
            FunctionGuide("switch_job_complete", (job, ("jobinfo", "table?")), "integer"),
            FunctionGuide("switch_block_job_complete", (), "boolean"),
            FunctionGuide("switch_setup_special_steps", (), "boolean"),
            FunctionGuide("switch_step_preinit", of_steps, "integer"),
            FunctionGuide("switch_step_init", of_steps, "integer, table?"),
            FunctionGuide("switch_step_postfini", of_steps, "integer"),
        )
        step_fields = {"job_id": "integer", "sluid": "string", "partition": "string?"}
        records = {
            "Job": guide.job_fields(),
            "Step": {name: FieldGuide(kind) for name, kind in step_fields.items()},
            "slurm": guide.slurm_fields(self.new_script()),
        }
        drafts = {f"slurm_switch_job_{name}": f"slurm_switch_step_{name}" for name in _DRAFT_NAMES}
        return ScriptGuide({f"slurm_{each.hook}": each for each in functions}, records, drafts)

    @hookimpl
    def switch_job_start(self, job: JobView) -> Any:
        code, jobinfo = self._call("job_start", job_info(job, self.config.cluster_name))
        if return_code(code) is None:
            self.remark(f"returned {shown(code)}, and not a code")
        if return_code(code) != 0:
            raise ActionFailed(f"{self.whereabouts()}: it returned {shown(code)}")
        try:
            if jobinfo is not None and not is_table(self.script.runtime, jobinfo):
                raise ValueError(f"jobinfo is {shown(jobinfo)}, not a table")
            return (
                None
                if jobinfo is None
                else from_lua(self.script.runtime, jobinfo, "jobinfo", self._loses_metatable)
            )
        except ValueError as error:
            raise UnusableResult(f"{self.whereabouts()}: {error}") from error

    @hookimpl
    def switch_job_complete(self, job: JobView, jobinfo: Any) -> None:
        code, _ = self._call("job_complete", job_info(job, self.config.cluster_name), jobinfo)
        if return_code(code) == errno.EAGAIN:
            raise TryAgain
        self._judge(code)

    @hookimpl
    def switch_block_job_complete(self) -> bool:
        return self._is_true("block_job_complete")

    @hookimpl
    def switch_setup_special_steps(self) -> bool:
        return self._is_true("setup_special_steps")

    @hookimpl
    def switch_step_preinit(self, step: StepView, stepinfo: Any) -> None:
        self._judge(self._call("step_preinit", _step(step), stepinfo)[0])

    @hookimpl
    def switch_step_init(self, step: StepView, stepinfo: Any) -> Mapping[bytes, object] | None:
        code, env = self._call("step_init", _step(step), stepinfo)
        self._judge(code)
        if env is None:
            return None
        if not is_table(self.script.runtime, env):
            self.remark(f"returned {shown(env)} as its variables, and not a table")
            return None
        variables = {}
        for name, value in env.items():
            if isinstance(name, bytes) and isinstance(value, bytes | int | float):
                variables[name] = value
            else:
                self.remark(
                    f"returned {shown(value)} as the variable {shown(name)}, which is skipped"
                )
        return variables

    @hookimpl
    def switch_step_postfini(self, step: StepView, stepinfo: Any) -> None:
        self._judge(self._call("step_postfini", _step(step), stepinfo)[0])

    def _call(self, name: str, *arguments: object) -> tuple[Any, Any]:
        function = f"slurm_switch_{name}".encode()
        return self.script.call(function, *map(self.script.to_lua, arguments))

    def _loses_metatable(self, path: str) -> None:
        self.remark(f"{path} has a metatable, which does not survive storage")

    def _is_true(self, name: str) -> bool:
        try:
            answer, _ = self._call(name)
        except LuaError as error:
            self.remark(f"raised an error, which counts as false: {error}")
            return False
        return answer is not None and answer is not False

    def _judge(self, code: object) -> None:
        """Only a negative number is a failure."""
        if (return_code(code) or 0) < 0:
            raise ActionFailed(f"{self.whereabouts()}: it returned {shown(code)}")
        if return_code(code) != 0:
            self.remark(f"returned {shown(code)}, which counts as success")


def _step(step: StepView) -> dict[str, object]:
    partition = None if step.step_id is None else step.partition
    return {"job_id": step.job_id, "sluid": step.sluid, "partition": partition}
