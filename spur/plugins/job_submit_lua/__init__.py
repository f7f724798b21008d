"""`job_submit/lua`: translates between job_submit.lua and the gates."""

import logging
from collections.abc import Mapping
from typing import Any

from spur.api import JobRequest, JobView, PartitionView, Refusal, ScriptGuide, User, hookimpl
from spur.lua.job_info import job_record
from spur.lua.plugin import LuaPlugin
from spur.lua.script import LuaError, Script, return_code, shown
from spur.plugins.job_submit_lua.guide import describe_script
from spur.plugins.job_submit_lua.job_desc import JobDesc
from spur.plugins.job_submit_lua.part_list import partition_fields

_HOOKS = ("job_submit", "job_modify")


class JobSubmitLua(LuaPlugin):
    script_name = "job_submit.lua"
    log_prefix = "lua: "

    def new_script(self) -> Script:
        script = Script(self.config, self.log, self._tell, floats=True)
        self._desc = desc = JobDesc(script, self.log, self.remark)
        self._partitions: dict[str, PartitionView] | None = None
        own = script.run_own(__name__, "records.lua", script.to_lua(desc.callbacks()))
        self._job_desc, self._read_only, self._set_partitions, self._part_list = own
        return script

    def load_script(self, source: bytes, path: str) -> Mapping[str, int]:
        self.script.load(source, path)
        defined = self.script.functions(_HOOKS)
        if missing := [f"slurm_{hook}" for hook in _HOOKS if hook not in defined]:
            raise LuaError(f"{path} does not define {' and '.join(missing)}")
        return defined

    def script_guide(self) -> ScriptGuide:
        return describe_script(self.new_script())

    @hookimpl
    def job_submit(
        self, request: JobRequest, user: User, partitions: dict[str, PartitionView]
    ) -> None:
        self._call(b"slurm_job_submit", request, user, self._listed(partitions))

    @hookimpl
    def job_modify(
        self, request: JobRequest, job: JobView, user: User, partitions: dict[str, PartitionView]
    ) -> None:
        job_rec = self._read_only(self.script.to_lua(job_record(job)))
        self._call(b"slurm_job_modify", request, user, job_rec, self._listed(partitions))

    def _call(self, function: bytes, request: JobRequest, user: User, *records: object) -> None:
        self._desc.describe(request, user)
        answer, _ = self.script.call(function, self._job_desc, *records, float(user.uid))
        if code := return_code(answer):
            raise Refusal(code)
        if code is None:
            self.remark(
                f"{function.decode()} returned {shown(answer)}, which accepts", logging.INFO
            )

    def _listed(self, partitions: dict[str, PartitionView]) -> Any:
        if partitions != self._partitions:
            fields = {name: partition_fields(each) for name, each in partitions.items()}
            self._set_partitions(self.script.to_lua(fields))
            self._partitions = partitions
        return self._part_list()

    def _tell(self, message: str) -> None:
        self._desc.request.tell(message)
