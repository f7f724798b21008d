"""`switch/python` and `job_submit/python`: hooks as plain functions in a file beside slurm.conf."""

from collections.abc import Mapping
from typing import Any

from spur.api import JobRequest, JobView, PartitionView, ScriptError, StepView, User, hookimpl
from spur.plugins.python_scripts.script import PythonScript


class SwitchPython(PythonScript):
    script_name = "switch.py"
    hooks = (
        *("switch_job_start", "switch_job_complete"),
        *("switch_block_job_complete", "switch_setup_special_steps"),
        *("switch_step_preinit", "switch_step_init", "switch_step_postfini"),
    )

    @hookimpl
    def switch_job_start(self, job: JobView) -> Any:
        return self.call("switch_job_start", job=job)

    @hookimpl
    def switch_job_complete(self, job: JobView, jobinfo: Any) -> Any:
        return self.call("switch_job_complete", job=job, jobinfo=jobinfo)

    @hookimpl
    def switch_block_job_complete(self) -> Any:
        return self.call("switch_block_job_complete")

    @hookimpl
    def switch_setup_special_steps(self) -> Any:
        return self.call("switch_setup_special_steps")

    @hookimpl
    def switch_step_preinit(self, step: StepView, stepinfo: Any) -> Any:
        return self.call("switch_step_preinit", step=step, stepinfo=stepinfo)

    @hookimpl
    def switch_step_init(self, step: StepView, stepinfo: Any) -> Any:
        return self.call("switch_step_init", step=step, stepinfo=stepinfo)

    @hookimpl
    def switch_step_postfini(self, step: StepView, stepinfo: Any) -> Any:
        return self.call("switch_step_postfini", step=step, stepinfo=stepinfo)


class JobSubmitPython(PythonScript):
    script_name = "job_submit.py"
    hooks = ("job_submit", "job_modify")

    def load_script(self, source: bytes, path: str) -> Mapping[str, int]:
        if not (defined := super().load_script(source, path)):
            raise ScriptError(f"{path} defines neither job_submit nor job_modify")
        return defined

    @hookimpl
    def job_submit(
        self, request: JobRequest, user: User, partitions: dict[str, PartitionView]
    ) -> Any:
        return self.call("job_submit", request=request, user=user, partitions=partitions)

    @hookimpl
    def job_modify(
        self, request: JobRequest, job: JobView, user: User, partitions: dict[str, PartitionView]
    ) -> Any:
        return self.call("job_modify", request=request, job=job, user=user, partitions=partitions)
