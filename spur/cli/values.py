"""The values that options take. Parsers raise ValueError saying what fits."""

import datetime
import re
import signal
import time

from spur.conf import task_ranges
from spur.host.calls import JobRef
from spur.host.records import BATCH_STEP
from spur.host.sluid import format_sluid, parse_sluid
from spur.host.specs import WarningSignal

_JOB_REF = re.compile(
    r"(?:(s\w{13})|([0-9]{1,10})(?:\+([0-9]{1,4})|_([0-9]+|\*|\[[^][%]*(?:%[0-9]+)?]))?)"
    r"(?:\.([0-9]{1,9}|batch))?",
    re.ASCII,
)
_LISTED_REF = re.compile(r"(?>\[[^][]*+]|[^,\s])+")
_FROM_NOW = re.compile(r"now(?:([+-][0-9]{1,9})\s*(s|m|h|d|w|second|minute|hour|day|week)?s?)?")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NAMED_TIMES = {"midnight": "00:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
_DATE_FORMATS = ("%Y-%m-%d", "%Y-%m-%dt%H:%M", "%Y-%m-%dt%H:%M:%S", "%m/%d/%y", "%m/%d/%y-%H:%M")


def parse_job_ref(text: str) -> JobRef:
    match = _JOB_REF.fullmatch(text.strip())
    sluid, job_id, component, tasks, step = match.groups() if match else ("", "0", "", "", "")
    ref = JobRef(
        int(job_id or 0),
        int(component) if component else None,
        BATCH_STEP if step == "batch" else int(step) if step else None,
        task_ranges.parse(tasks.partition("%")[0]) if tasks and tasks != "*" else "",
        parse_sluid(sluid or "") or 0,
    )
    if not ref.id and not ref.sluid:
        raise ValueError("expected a job id such as 7, 7+1, 7_[1-3] or 7.0")
    return ref


def job_words(text: str) -> list[str]:
    """The ids in a list. Commas between brackets part an array's tasks."""
    return _LISTED_REF.findall(text)


def format_job_ref(ref: JobRef) -> str:
    text = format_sluid(ref.sluid) if ref.sluid and not ref.id else str(ref.id)
    text += f"+{ref.component}" * (ref.component is not None)
    text += f"_{ref.tasks}" if ref.tasks.isdecimal() else f"_[{ref.tasks}]" * bool(ref.tasks)
    step = "batch" if ref.step_id == BATCH_STEP else ref.step_id
    return text + f".{step}" * (step is not None)


def parse_signal(text: str) -> int:
    if text.isdecimal() and len(text) < 3 and 0 < int(text) < signal.NSIG:
        return int(text)
    if found := signal.Signals.__members__.get("SIG" + text.upper().removeprefix("SIG")):
        return found.value
    raise ValueError("expected a signal's name or number")


def parse_warning(text: str) -> WarningSignal:
    if not (match := re.fullmatch(r"(B:)?(\w+)(?:@([0-9]{1,5}))?", text, re.IGNORECASE)):
        raise ValueError("expected [B:]SIGNAL[@SECONDS]")
    return WarningSignal(parse_signal(match[2]), int(match[3] or 60), batch_only=bool(match[1]))


def parse_moment(text: str, *, past: bool = False) -> float:
    """Unix seconds. A time of day that has passed means tomorrow's, unless `past`."""
    text, now = text.lower(), datetime.datetime.now()
    if match := _FROM_NOW.fullmatch(text):
        return time.time() + int(match[1] or 0) * _UNIT_SECONDS[(match[2] or "s")[0]]
    if text in ("today", "tomorrow"):
        text = str(now.date() + datetime.timedelta(days=text == "tomorrow"))
    for form in (*_CLOCK_FORMATS, *_DATE_FORMATS):
        try:
            moment = datetime.datetime.strptime(_NAMED_TIMES.get(text, text).replace(" ", ""), form)
        except ValueError:
            continue
        if form in _CLOCK_FORMATS:
            moment = datetime.datetime.combine(now.date(), moment.time())
            moment += datetime.timedelta(days=moment < now and not past)
        return moment.timestamp()
    raise ValueError("expected now+1hour, 16:00 or 2030-01-31T16:00")
