"""What the calls of a story say about the hook that made them."""

import re
from collections.abc import Iterable, Iterator, Sequence

from spur.conf.model import Value
from spur.host.hook_calls import GATES, CallRecord, Ending
from spur.host.runner.notes import Loaded
from spur.host.runner.output import ERROR_PREFIX
from spur.testing.timeline import Entry

SETUP, TEARDOWN = "switch_job_start", "switch_job_complete"
UNSETTABLE = "unknown or read-only field"
NEEDS_BLOCKING = (
    "Define the block function to return true. Without it nodes are not held, so nothing is retried"
    " and they drain."
)

_PLACED = re.compile(r"(?:\.\.\.)?([^\n]*?):(\d+): (.*)", re.DOTALL)
_KEY_BY_SLUID = "Key all that it makes by job.sluid"
_KINDS_OF_REMARKS = {": unrecognized field: ": UNSETTABLE, "storage": "jobinfo"}
_FIXES = {
    UNSETTABLE: "Correct its name, or remove the assignment, which does nothing.",
    "hang": "Bound every loop, and give every wait a time-out shorter than the hook's.",
    "error": "Mend this line, or catch the error and report a failure.",
    "unset field": "Allow for the field being unset.",
    "return value": "Return what the manual gives for this function, on every path.",
    "jobinfo": "Return only strings, numbers, booleans and plain tables of them.",
    "repeated setup": f"{_KEY_BY_SLUID}, and succeed if that is there already.",
    "repeated teardown": "Succeed if there is nothing left to undo.",
    "nil jobinfo": f"{_KEY_BY_SLUID}, so that a teardown needs no jobinfo, and may find nothing.",
    "other run": f"{_KEY_BY_SLUID}: jobs overlap, and a requeued job keeps its id.",
    "failure": "If it needs a service or a certain job, see --stub, --live and sbatch options.",
    "eagain": NEEDS_BLOCKING,
}


class Finding(Value, frozen=True):
    kind: str
    file: str
    line: int
    message: str
    story: tuple[str, ...]
    fix: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        story = "".join(f"\n    {sentence}" for sentence in self.story)
        return f"{place}: {self.kind}: {self.message}{story}\n    Fix: {self.fix}"


def placed(text: str, script: str, line: int = 0) -> tuple[str, int, str]:
    """The file, line and rest of a message. Lua keeps only the end of a long path."""
    if match := _PLACED.fullmatch(text):
        return script if script.endswith(match[1]) else match[1], int(match[2]), match[3]
    return script, line, text.removeprefix(f"{script}: ")


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """The first of those on each line, as later stories only repeat it."""
    firsts: dict[tuple[str, int, str], Finding] = {}
    for each in findings:
        shape = re.sub(r"s[0-9A-Z]{13}|\d+", "", each.message)
        firsts.setdefault((each.file, each.line, shape), each)
    return list(firsts.values())


def judge(
    entries: Sequence[Entry], script: Loaded, scenario: str, *, blocks: bool
) -> list[Finding]:
    findings, story, earlier = [], list[str](), list[CallRecord]()
    for index, entry in enumerate(entries):
        if entry.kind == "event":
            story.append(entry.text)
        if not (record := entry.record) or record.call.plugin != script.plugin:
            continue
        call = record.call
        is_last = all(
            not each.record or each.record.call.hook != call.hook for each in entries[index + 1 :]
        )
        told = (
            *story,
            f"{call.hook} is called{_circumstance(record, earlier)}.",
            *_aftermath(entries[index + 1 :]),
        )
        for kind, text in _faults(record, earlier, scenario, blocks, is_last):
            file, line, message = placed(
                text, script.path or script.plugin, script.hooks.get(call.hook, 0)
            )
            findings.append(Finding(kind, file, line, message, told, _FIXES[kind]))
        earlier.append(record)
    return findings


def _faults(
    record: CallRecord, earlier: Sequence[CallRecord], scenario: str, blocks: bool, is_last: bool
) -> Iterator[tuple[str, str]]:
    hook, result = record.call.hook, record.result
    remarks = [(_kind_of(remark), remark) for remark in result.remarks]
    yield from remarks
    if result.ending is Ending.SUCCEEDED or any(kind != UNSETTABLE for kind, _ in remarks):
        return
    if result.ending is Ending.REFUSED and hook in GATES:
        return
    if result.ending is Ending.TIMED_OUT:
        if result.message:  # Otherwise the story has killed it.
            yield "hang", result.message
    elif result.ending is Ending.AGAIN and hook == TEARDOWN:
        if not blocks:
            yield "eagain", "it asks to be called again, but teardowns do not hold their nodes"
        elif is_last:
            yield (
                _cause(record, earlier, scenario) or "failure",
                "it is still not done after its last retry",
            )
    elif result.ending is Ending.LOST and re.search("jobinfo|cannot be stored", result.message):
        yield "jobinfo", result.message
    elif result.ending is not Ending.EXITED or hook != TEARDOWN or result.code not in (0, 11):
        has_said_so = result.ending in (Ending.FAILED, Ending.AGAIN, Ending.REFUSED)
        kind = _cause(record, earlier, scenario) or ("failure" if has_said_so else "error")
        errors = [line for line in result.lines if line.startswith(ERROR_PREFIX)]
        last_words = "; ".join(dict.fromkeys((*errors[-1:], *result.lines[-1:] * has_said_so)))
        what = result.message or f"it {result.ending}"
        yield kind, f"{what} (it logged: {last_words})" if last_words else what


def _kind_of(remark: str) -> str:
    return next(
        (kind for sign, kind in _KINDS_OF_REMARKS.items() if sign in remark), "return value"
    )


def _cause(record: CallRecord, earlier: Sequence[CallRecord], scenario: str) -> str | None:
    """What sets this call apart from one of an ordinary job."""
    hook = record.call.hook
    if hook in (SETUP, TEARDOWN) and _is_repeat(record, earlier):
        return "repeated setup" if hook == SETUP else "repeated teardown"
    if hook == TEARDOWN and record.input.get("jobinfo") is None:
        return "nil jobinfo"
    if scenario in ("requeue", "two jobs at once"):
        return "other run"
    is_about_nil = re.search(r"nil|None", record.result.message)
    return "unset field" if is_about_nil and (hook in GATES or "unset" in scenario) else None


def _is_repeat(record: CallRecord, earlier: Sequence[CallRecord]) -> bool:
    call = record.call
    alike = (each for each in earlier if (each.call.run, each.call.hook) == (call.run, call.hook))
    return any(each.result.ending is Ending.SUCCEEDED for each in alike)


def _circumstance(record: CallRecord, earlier: Sequence[CallRecord]) -> str:
    if record.call.hook in (SETUP, TEARDOWN) and _is_repeat(record, earlier):
        return " a second time for the same run"
    return " with no jobinfo" * (
        record.call.hook == TEARDOWN and record.input.get("jobinfo") is None
    )


def _aftermath(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        if entry.kind != "cluster":
            return
        yield f"Then: {entry.text}."
