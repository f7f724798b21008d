"""spur hook run: one job through a hook."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import click

from spur.conf.model import Value
from spur.conf.text import printable
from spur.host.calls import Refused, Submitted
from spur.host.errors import error_text
from spur.host.hook_calls import GATES, Ending
from spur.testing.scenarios import Move, Player
from spur.testing.timeline import Entry, WatchedLab
from spur.tool.call_display import as_json, as_lines, brief, changed_fields
from spur.tool.dry_run.stand_ins import note_unused
from spur.tool.dry_run.subject import Subject
from spur.tool.dry_run.trial import DoesNotLoad, Trial
from spur.tool.output import print_json, print_touched


class _Story(Value, frozen=True):
    entries: list[Entry]
    answer: Submitted | Refused | None = None


def run_one_job(subject: Subject, options: Sequence[str], *, wants_json: bool) -> None:
    trial = Trial(subject.around, partial(_play, subject, options), _Story)
    try:
        story = trial.answer()
    except DoesNotLoad as error:
        raise click.ClickException(f"it does not load: {printable(str(error))}") from None
    note_unused(subject.around.stubs, trial.stubs_run)
    changes = dict(_changes(story.entries))
    if wants_json:
        print_json(_as_json(subject, story, changes) | {"files": trial.touched})
        return
    where = "for real" if subject.around.is_live else "in a sandbox with no network"
    click.echo(f"{subject.description}. It runs {where}.\n")
    seen: dict[int, Any] = {}
    for entry in story.entries:
        click.echo("\n".join(_lines(entry, seen)))
    if story.answer:
        click.echo("\n" + "\n".join(map(printable, _verdict(story, changes))))
    print_touched(trial.touched)


def _play(subject: Subject, options: Sequence[str]) -> _Story:
    with closing(WatchedLab(subject.config, now=time.time())) as lab:
        if subject.kind != "job_submit":
            Player(lab, subject.user, options).play([Move.SUBMIT, Move.FINISH])
            return _Story(lab.entries)
        lab.narrate(Move.SUBMIT.value)
        request = Player(lab, subject.user, options or ["--wrap=true"]).submission(
            needs_network=False
        )
        return _Story(lab.entries, lab.exchange(request, subject.user))


def _changes(entries: Sequence[Entry]) -> Iterator[tuple[str, tuple[Any, Any]]]:
    for record in (e.record for e in entries if e.record and e.record.call.hook in GATES):
        part = record.input["request"].get("origin", {}).get("component")
        for name, change in changed_fields(record, record.output).items():
            yield name + f" (component {part})" * (part is not None), change


def _lines(entry: Entry, seen: dict[int, Any]) -> Iterator[str]:
    clock = click.style(f"{entry.at_s:5.0f} s", dim=True)
    if entry.record:
        first, *rest = as_lines(entry.record, seen, has_time=False)
        yield f"{clock}  {first}"
        yield from (f"{'':9}{line}" for line in rest)
    elif entry.kind == "cluster":
        yield f"{clock}  {click.style('=> ' + printable(entry.text), 'yellow')}"
    else:
        yield f"{clock}  {entry.text}"


def _verdict(story: _Story, changes: Mapping[str, tuple[Any, Any]]) -> Iterator[str]:
    assert story.answer
    yield f"Verdict: {_outcome(story)}"
    yield from (f"The user is told: {line}" for line in story.answer.messages)
    yield "Changed fields:" if changes else "No field is changed."
    for name, (before, after) in changes.items():
        if before is not None:
            yield f"- {name} = {brief(before)}"
        if after is not None:
            yield f"+ {name} = {brief(after)}"


def _outcome(story: _Story) -> str:
    if not isinstance(answer := story.answer, Refused):
        return "accepted"
    has_passed = all(e.record.result.ending is Ending.SUCCEEDED for e in story.entries if e.record)
    who = "passed by the hook, and then refused by the cluster" if has_passed else "refused"
    return f"{who}: {error_text(answer.code)}" + f" ({answer.detail})" * bool(answer.detail)


def _as_json(
    subject: Subject, story: _Story, changes: Mapping[str, tuple[Any, Any]]
) -> dict[str, Any]:
    timeline = [
        {"at_s": e.at_s, "kind": e.kind} | (as_json(e.record) if e.record else {"text": e.text})
        for e in story.entries
    ]
    report = {"plugin": subject.plugin, "kind": subject.kind, "timeline": timeline}
    if not story.answer:
        return report
    return report | {
        "accepted": isinstance(story.answer, Submitted),
        "verdict": _outcome(story),
        "messages": story.answer.messages,
        "changes": {name: {"from": old, "to": new} for name, (old, new) in changes.items()},
    }
