"""`--dependency`, as users write it and as they are shown it."""

import re
from collections.abc import Iterator, Sequence

from spur.host.errors import ErrorCode, Refusal
from spur.host.records import Dependency

MAX_DEPENDENCIES = 4096

_KINDS = ("after", "afterany", "afterburstbuffer", "aftercorr", "afternotok", "afterok")
_TARGET = re.compile(r"([0-9]{1,10})(?:_([0-9]{1,9}|\*))?(?:\+([0-9]{1,7}))?")
_STATE = re.compile(r"\((?:unfulfilled|failed)\)")


def parse(text: str) -> tuple[list[Dependency], bool]:
    """The dependencies, and whether any one will do. Raises Refusal."""
    text = _STATE.sub("", "".join(text.lower().split()))
    if "," in text and "?" in text:
        raise Refusal(ErrorCode.DEPENDENCY, "dependencies are joined by `,` or by `?`, not both")
    clauses = () if text in ("0", "(null)") else filter(None, re.split("[,?]", text))
    found = list(dict.fromkeys(each for clause in clauses for each in _of_clause(clause)))
    if len(found) > MAX_DEPENDENCIES:
        raise Refusal(ErrorCode.DEPENDENCY, f"a job may have {MAX_DEPENDENCIES:,} dependencies")
    return found, "?" in text


def show(awaits: Sequence[Dependency], any_will_do: bool) -> str:
    return ("?" if any_will_do else ",").join(map(_shown, awaits))


def _of_clause(clause: str) -> Iterator[Dependency]:
    if clause == "singleton":
        yield Dependency(clause)
        return
    kind, *targets = ("afterany:" * clause[0].isdecimal() + clause).split(":")
    if kind not in _KINDS or not targets:
        raise Refusal(ErrorCode.DEPENDENCY, f"expected TYPE:JOB or singleton, not {clause[:40]!r}")
    for target in targets:
        if not (match := _TARGET.fullmatch(target)) or (match[3] and kind != "after"):
            raise Refusal(ErrorCode.DEPENDENCY, f"{kind} cannot wait for {target[:40]!r}")
        task = None if match[2] in (None, "*") else int(match[2])
        yield Dependency(kind, int(match[1]), task, delay_min=int(match[3] or 0))


def _shown(each: Dependency) -> str:
    task = "_*" * each.is_array if each.task is None else f"_{each.task}"
    target = f":{each.job_id}{task}" * bool(each.job_id) + f"+{each.delay_min}" * bool(
        each.delay_min
    )
    return f"{each.kind}{target}({'failed' if each.has_failed else 'unfulfilled'})"
