"""Subjects and variables as Slurm gives them, since sites' mail scripts parse both."""

import time

from spur.api import JobView, format_duration, printable
from spur.plugins.prep_script.variables import Variables, on_controller

_TYPES = {
    "BEGIN": "Began",
    "END": "Ended",
    "FAIL": "Failed",
    "INVALID_DEPEND": "Invalid dependency",
    "REQUEUE": "Requeued",
    "TIME_LIMIT": "Reached time limit",
    **{f"TIME_LIMIT_{n}": f"Reached {n}% of time limit" for n in (50, 80, 90)},
}


def compose(job: JobView, event: str) -> tuple[str, Variables]:
    own: Variables = {"MAIL_TYPE": _TYPES[event], "STATE": job.outcome or job.state}
    if event == "BEGIN":
        own["QUEUED_TIME"] = _elapsed(job.submitted_at, job.started_at)
        facts = f"Queued time {own['QUEUED_TIME']}"
    else:
        own["RUN_TIME"] = _elapsed(job.started_at, job.ended_at)
        facts = f"Run time {own['RUN_TIME']}"
    if event in ("END", "FAIL"):
        own |= {"EXIT_CODE_MAX": job.status >> 8, "TERM_SIGNAL_MAX": job.status & 127 or None}
        facts += f", {job.outcome}, ExitCode {job.status >> 8}"
    subject = f"Slurm Job_id={job.id} Name={printable(job.name or '')} {_TYPES[event]}, {facts}"
    return subject, on_controller(job, None) | {f"SLURM_JOB_{k}": v for k, v in own.items()}


def _elapsed(since: float | None, until: float | None) -> str:
    return format_duration(max(0, int((until or time.time()) - since)) if since else 0)
