"""The values that options take. Parsers raise ValueError saying what fits."""

import datetime
import re
import signal
import time

from spur.host.calls import JobRef
from spur.host.records import BATCH_STEP
from spur.host.specs import WarningSignal

_JOB_REF = re.compile(r"([0-9]{1,10})(?:\+([0-9]{1,4}))?(?:\.([0-9]{1,9}|batch))?")
_FROM_NOW = re.compile(r"now(?:([+-][0-9]{1,9})\s*(s|m|h|d|w|second|minute|hour|day|week)?s?)?")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NAMED_TIMES = {"midnight": "00:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
_DATE_FORMATS = ("%Y-%m-%d", "%Y-%m-%dt%H:%M", "%Y-%m-%dt%H:%M:%S", "%m/%d/%y", "%m/%d/%y-%H:%M")


def parse_job_ref(text: str) -> JobRef:
    if not (match := _JOB_REF.fullmatch(text.strip())) or not int(match[1]):
        raise ValueError("expected a job id such as 7, 7+1 or 7.0")
    step_id = None if match[3] is None else BATCH_STEP if match[3] == "batch" else int(match[3])
    return JobRef(int(match[1]), None if match[2] is None else int(match[2]), step_id)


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


def parse_moment(text: str) -> float:
    """Unix seconds. A time of day that has passed means tomorrow's."""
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
            moment += datetime.timedelta(days=moment < now)
        return moment.timestamp()
    raise ValueError("expected now+1hour, 16:00 or 2030-01-31T16:00")
