"""A monthly budget of GPU hours for each user."""

import math
import time

from spur.api import ErrorCode, JobView, Plugin, Refusal, hookimpl


class GpuBudget(Plugin):
    """Its state has, for each uid, the last month with a charge and the hours used in it."""

    config_keys = ("GpuBudgetHours", "GpuBudgetExempt")

    @hookimpl
    def check_config(self) -> list[str]:
        try:
            if 0 <= self._budget_hours < math.inf:
                return []
        except ValueError:
            pass
        return ["gpu-budget: GpuBudgetHours must be a number of hours"]

    @hookimpl
    def admit_job(self, job: JobView) -> None:
        exempt = self.config.plugin_settings.get("gpubudgetexempt", "").split(",")
        if not job.gpus or job.user.name in exempt:
            return
        left = max(0, self._budget_hours - self._used_hours(job, job.submitted_at))
        if job.gpus * (job.time_limit_min or 0) / 60 > left:
            detail = (
                f"you have {left:,.1f} GPU hours left this month: ask for fewer GPUs or less time"
            )
            raise Refusal(ErrorCode.POLICY, detail)

    @hookimpl
    def job_ended(self, job: JobView) -> None:
        if job.gpus and job.started_at and job.ended_at and job.outcome != "NODE_FAIL":
            hours = job.gpus * (job.ended_at - job.started_at) / 3600
            used = self._used_hours(job, job.ended_at) + hours
            self.state[str(job.user.uid)] = {"month": _month(job.ended_at), "hours": used}

    @property
    def _budget_hours(self) -> float:
        return float(self.config.plugin_settings.get("gpubudgethours", ""))

    def _used_hours(self, job: JobView, when: float) -> float:
        account = self.state.get(str(job.user.uid))
        return float(account["hours"]) if account and account["month"] == _month(when) else 0


def _month(when: float) -> str:
    return time.strftime("%Y-%m", time.gmtime(when))
