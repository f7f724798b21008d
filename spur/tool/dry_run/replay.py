"""spur hook replay: recorded calls through an edited script, and how the outcomes differ."""

import contextlib
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
import trio
from msgspec.structs import replace

from spur.conf.model import Value
from spur.conf.text import printable
from spur.host import calls
from spur.host.errors import error_text
from spur.host.hook_calls import (
    GATES,
    STEP_HOOKS,
    CallRecord,
    Ending,
    HookCall,
    HookResult,
    unpacked,
)
from spur.host.plugins import hook_plugins, load_plugins
from spur.host.runner.dispatcher import Dispatcher
from spur.host.runner.runner import HookRunner, Session
from spur.host.shell.reload import load_hooks
from spur.testing.findings import SETUP, TEARDOWN
from spur.tool.asking import ask
from spur.tool.call_display import brief, changed_fields
from spur.tool.dry_run.stand_ins import note_unused
from spur.tool.dry_run.subject import Subject
from spur.tool.dry_run.trial import DoesNotLoad, Trial
from spur.tool.output import Unusable, print_json, print_touched

MAX_FILE_BYTES = 512 << 20

_EXAMPLES = 3
_OTHER_VALUES = "returned other values in"
"""This is no difference, since a setup may well hand out another number each time."""
_LONG_RUN_CALLS = {"job_submit": 2000, "switch": 50}
_HOOKS = {"job_submit": GATES, "switch": (SETUP, TEARDOWN, *STEP_HOOKS)}


class _Exported(Value, frozen=True):
    """What `spur hook log --json` has of a call, beside the fields for people."""

    record: bytes


def replay(
    subject: Subject, job_id: int | None, last: int | None, file: Path | None, *, wants_json: bool
) -> int:
    if not subject.kind:
        raise Unusable(f"{subject.plugin} has no switch or job_submit hook")
    found = (
        _read(file)
        if file
        else ask(
            calls.RecallHooks(job_id, last or 1000, _HOOKS[subject.kind]), calls.RecordedCalls
        ).calls
    )
    chosen = _of_one_plugin(
        [each for each in found if each.call.hook in _HOOKS[subject.kind]], subject.plugin
    )
    records = [
        e
        for e in chosen
        if e.call.arguments and e.result.value != b"" and e.result.ending is not Ending.STOPPED
    ]
    if not records:
        raise Unusable(f"no {subject.kind} call that you may see is recorded there")
    trial = Trial(subject.around, partial(_make_calls, subject, records), list[HookResult])
    try:
        results = trial.answer()
    except DoesNotLoad as error:
        raise Unusable(f"it does not load: {printable(str(error))}") from None

    note_unused(subject.around.stubs, trial.stubs_run)
    groups = defaultdict(list)
    for record, result in zip(records, results, strict=True):
        if difference := _difference(record, result):
            groups[difference].append((record, result))
    other_values = groups.pop(_OTHER_VALUES, [])
    skipped = len(chosen) - len(records)
    if wants_json:
        listed = [_as_json(kind, *pair) for kind, pairs in groups.items() for pair in pairs]
        print_json(
            {
                "replayed": len(records),
                "skipped": skipped,
                "differences": listed,
                "other_values": [_as_json(_OTHER_VALUES, *pair) for pair in other_values],
                "files": trial.touched,
            }
        )
    else:
        for line in _lines(records, groups, other_values, skipped):
            click.echo(printable(line))
        print_touched(trial.touched)
    return 1 if groups else 0


def _read(file: Path) -> list[CallRecord]:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise Unusable(f"{file} is over {MAX_FILE_BYTES >> 20} MiB")
    try:
        exported = msgspec.json.decode(file.read_text("utf-8-sig"), type=list[_Exported])
        return [msgspec.msgpack.decode(each.record, type=CallRecord) for each in exported]
    except (ValueError, RecursionError) as error:
        raise Unusable(f"{file} is not the output of `spur hook log --json`: {error}") from None


def _of_one_plugin(records: list[CallRecord], wanted: str) -> list[CallRecord]:
    """Those of the script's own plugin or, for a port to another language, of the first."""
    plugins = dict.fromkeys(each.call.plugin for each in records)
    chosen = wanted if wanted in plugins else next(iter(plugins), "")
    return [each for each in records if each.call.plugin == chosen]


def _make_calls(subject: Subject, records: Sequence[CallRecord]) -> list[HookResult]:
    settings, is_gate = subject.config.hooks, subject.kind == "job_submit"
    timeout_s = settings.job_submit_timeout_s if is_gate else settings.switch_timeout_s
    made = [replace(each.call, plugin=subject.plugin, timeout_s=timeout_s) for each in records]
    is_long = len(made) >= _LONG_RUN_CALLS[subject.kind]

    async def make_all(advance: Callable[[int], None]) -> list[HookResult]:
        with contextlib.closing(HookRunner(subject.config)) as runner:
            await load_hooks(load_plugins(subject.config, hook_plugins(subject.config)), runner)
            return await (_through_gate if is_gate else _one_by_one)(runner, made, advance)

    with click.progressbar(
        length=len(made),
        label="Replaying",
        file=sys.stderr,
        hidden=not (is_long and sys.stderr.isatty()),
    ) as bar:
        return trio.run(make_all, bar.update)


async def _through_gate(
    runner: HookRunner, made: Sequence[HookCall], advance: Callable[[int], None]
) -> list[HookResult]:
    results: list[HookResult] = []

    def deliver(_: HookCall, result: HookResult) -> None:
        results.append(result)
        advance(1)
        if len(results) == len(made):
            tasks.cancel_scope.cancel()

    async with trio.open_nursery() as tasks:
        dispatcher = Dispatcher(runner, tasks, deliver)
        for number, call in enumerate(made):
            dispatcher.start(replace(call, run=number))
    return results


async def _one_by_one(
    runner: HookRunner, made: Sequence[HookCall], advance: Callable[[int], None]
) -> list[HookResult]:
    """Later calls of a run get the jobinfo of the new setup, which is what the sandbox holds."""
    results, jobinfos, steps = [], dict[int, bytes | None](), dict[object, Session]()
    for call in made:
        arguments = msgspec.msgpack.decode(call.arguments, type=dict[str, msgspec.Raw])
        for name in arguments.keys() & {"jobinfo", "stepinfo"}:
            if bytes(arguments[name]) != b"\xc0" and (jobinfo := jobinfos.get(call.run)):
                arguments[name] = msgspec.Raw(jobinfo)
        call = replace(call, arguments=msgspec.msgpack.encode(arguments))
        if call.hook in STEP_HOOKS:
            session = steps.setdefault(
                key := bytes(arguments["step"]), Session(runner, call.plugin)
            )
            results.append(await session.call(call))
            if call.hook == STEP_HOOKS[-1] or len(steps) > 256:
                steps.pop(key if call.hook == STEP_HOOKS[-1] else next(iter(steps))).close()
        else:
            results.append(await runner.run(call))
        if call.hook == SETUP:
            jobinfos[call.run] = results[-1].value
        advance(1)
    for session in steps.values():
        session.close()
    return results


def _difference(record: CallRecord, now: HookResult) -> str | None:
    """What the edit would have done, to end "this edit would have ..."."""
    then, is_gate = record.result, record.call.hook in GATES
    if now.ending is not then.ending:
        if now.ending is Ending.SUCCEEDED:
            return "accepted" if is_gate else "succeeded in"
        return (
            "refused" if now.ending is Ending.REFUSED else "failed on" if is_gate else "failed in"
        )
    if now.ending is Ending.REFUSED and now.code != then.code:
        return "given another error for"
    if (output := unpacked(now.value)) != record.output:
        if is_gate:
            return "set other fields in"
        is_alike = _shape(output) == _shape(record.output)
        return _OTHER_VALUES if is_alike else "returned something else in"
    return "said something else about" if now.told != then.told else None


def _shape(value: object) -> object:
    """Its keys and types."""
    if isinstance(value, dict):
        return dict, frozenset((key, _shape(item)) for key, item in value.items())
    return (list, frozenset(map(_shape, value))) if isinstance(value, list) else type(value)


def _lines(
    records: Sequence[CallRecord],
    groups: dict[str, list[tuple[CallRecord, HookResult]]],
    other_values: Sequence[tuple[CallRecord, HookResult]],
    skipped: int,
) -> Iterator[str]:
    hooks = {each.call.hook for each in records}
    noun = "submission" if hooks == {"job_submit"} else "request" if hooks <= set(GATES) else "call"
    whole = f"{len(records):,} {noun}{'s' * (len(records) > 1)}"
    for difference, pairs in sorted(groups.items(), key=lambda item: -len(item[1])):
        yield f"This edit would have {difference} {len(pairs):,} of the {whole}. For example:"
        yield from _examples(pairs)
    same = len(records) - sum(map(len, groups.values()))
    yield f"The other {same:,} come out as they did." if groups else f"No difference in {whole}."
    if other_values:
        yield f"In {len(other_values):,}, the keys and types are the same and only values differ:"
        yield from _examples(other_values)
    if skipped:
        yield f"{skipped:,} more were stopped or too large to record, and are left out."


def _examples(pairs: Sequence[tuple[CallRecord, HookResult]]) -> Iterator[str]:
    for record, result in pairs[:_EXAMPLES]:
        yield f"  {_about(record)}"
        yield f"    then: {_outcome(record, record.result)}"
        yield f"    now:  {_outcome(record, result)}"


def _about(record: CallRecord) -> str:
    given = record.input
    job = given.get("job") or given.get("request") or given["step"]
    user = (given.get("user") or job["user"])["name"]
    which = f"job {record.call.job_id}" if record.call.job_id else "a job"
    name = f" ({job['name']})" if "name" in job else ""
    return f"{record.call.hook} of {user}, for {which}{name}"


def _output(record: CallRecord, result: HookResult) -> Any:
    """Of a user's environment, only what the gate has changed."""
    output = unpacked(result.value)
    if output and record.call.hook in GATES:
        return {name: new for name, (_, new) in changed_fields(record, output).items()}
    return output


def _outcome(record: CallRecord, result: HookResult) -> str:
    parts = [result.ending + f" with {error_text(result.code)}" * (result.ending is Ending.REFUSED)]
    parts += [brief(_output(record, result))] if result.value else []
    return "; ".join(filter(None, (*parts, result.message, *(f'"{line}"' for line in result.told))))


def _as_json(difference: str, record: CallRecord, now: HookResult) -> dict[str, object]:
    def outcome(result: HookResult) -> dict[str, object]:
        facts = {"ending": result.ending.value, "code": result.code or None, "told": result.told}
        return {**facts, "message": result.message or None, "output": _output(record, result)}

    about = {
        "difference": re.sub(" (in|on|for|about)$", "", difference),
        "hook": record.call.hook,
        "job_id": record.call.job_id or None,
    }
    return {**about, "then": outcome(record.result), "now": outcome(now)}
