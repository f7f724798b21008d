"""spur hook check: read a hook, and then play every story on it."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

import click
import msgspec

from spur.conf.text import printable
from spur.testing.conformance import Verdict, play_gates, play_switch
from spur.testing.findings import UNSETTABLE, Finding, distinct, placed
from spur.testing.scenarios import GATE_SCENARIOS, SWITCH_SCENARIOS, Scenario
from spur.tool.dry_run.reading import Reading
from spur.tool.dry_run.stand_ins import note_unused
from spur.tool.dry_run.subject import Subject
from spur.tool.dry_run.trial import DoesNotLoad, Trial
from spur.tool.output import Unusable, print_json, print_touched


class _Check:
    def __init__(self, subject: Subject, options: Sequence[str]) -> None:
        self._subject, self._options = subject, options
        self.findings: list[Finding] = []
        self.played: list[str] = []
        self.notes: list[str] = []
        self.touched: dict[str, str] = {}
        self.counts: dict[str, int] = {}
        self._stubs_run: set[str] = set()

    def run(self) -> None:
        """Raises Unusable if it has found nothing only because it could try so little."""
        subject = self._subject
        work = partial(play_gates, subject.config, subject.plugin, subject.user, self._options)
        is_gate = subject.kind == "job_submit"
        first = (
            Trial(subject.around, work, Verdict) if is_gate else self._start(SWITCH_SCENARIOS[0])
        )
        reading = Reading(subject) if subject.script else None
        self.findings += reading.findings() if reading else []
        try:
            verdict = self._collect(
                first, *(GATE_SCENARIOS if is_gate else [SWITCH_SCENARIOS[0].name])
            )
        except DoesNotLoad as error:
            file, line, message = placed(str(error), str(subject.script or subject.plugin))
            story = ("The controller starts, or is reconfigured.", "It refuses the hook.")
            self.findings.insert(
                0, Finding("does not load", file, line, message, story, "Mend this.")
            )
            return
        if reading and not is_gate and not verdict.blocks:
            self.findings += reading.retries_without_blocking()
        if is_gate:
            self._count_refusals(verdict)
        if verdict.obstacle or any(each.kind == "hang" for each in verdict.findings):
            self.notes.append(self._why_it_stops(verdict))
        elif not is_gate:
            self._play_the_rest()
        note_unused(subject.around.stubs, self._stubs_run)
        if verdict.obstacle and not self.findings:
            raise Unusable(printable(self.notes[-1]))

    def _count_refusals(self, verdict: Verdict) -> None:
        refused = sum(verdict.refusals.values())
        self.counts = {"submissions": verdict.submissions, "refused": refused}
        if not verdict.obstacle:
            self.notes.append(f"Refused: {refused} of {verdict.submissions} submissions.")
            self.notes += [f"  {n}: {cause}" for cause, n in list(verdict.refusals.items())[:3]]

    def _play_the_rest(self) -> None:
        at_once = 1 if self._subject.around.is_live else 2 * len(os.sched_getaffinity(0))
        waiting, running = list(SWITCH_SCENARIOS[1:]), list[tuple[Trial[Verdict], str]]()
        while waiting or running:
            while waiting and len(running) < at_once:
                running.append((self._start(scenario := waiting.pop(0)), scenario.name))
            try:
                self._collect(*running.pop(0))
            except DoesNotLoad as error:
                raise Unusable(f"it has stopped loading: {error}") from None

    def _start(self, scenario: Scenario) -> Trial[Verdict]:
        subject = self._subject
        work = partial(
            play_switch, subject.config, subject.plugin, scenario, subject.user, self._options
        )
        return Trial(subject.around, work, Verdict)

    def _collect(self, trial: Trial[Verdict], *names: str) -> Verdict:
        verdict = trial.answer()
        self.findings += filter(self._is_news, verdict.findings)
        self._stubs_run.update(trial.stubs_run)
        self.played += names
        self.touched = self.touched or trial.touched
        return verdict

    def _is_news(self, finding: Finding) -> bool:
        """Reading the script says more about a wrong field than running it does."""
        return finding.kind != UNSETTABLE or not any(
            (each.file, each.line) == (finding.file, finding.line)
            and each.kind in ("unknown field", "read-only field")
            for each in self.findings
        )

    def _why_it_stops(self, verdict: Verdict) -> str:
        if verdict.findings:
            return "The other stories need this mended first."
        return f"Too little could be checked: {verdict.obstacle}."


def check_hook(subject: Subject, options: Sequence[str], *, wants_json: bool) -> int:
    if not subject.kind:
        raise Unusable(
            f"{subject.plugin} has no switch or job_submit hook: see spur.testing.conformance"
        )
    (check := _Check(subject, options)).run()
    findings = distinct(check.findings)
    if wants_json:
        report = {"plugin": subject.plugin, "kind": subject.kind, "scenarios": check.played}
        listed = [msgspec.structs.asdict(each) for each in findings]
        found = {"findings": listed, "notes": check.notes, "files": check.touched}
        print_json(report | check.counts | found)
    else:
        for line in _lines(subject, check, findings):
            click.echo(printable(line))
        print_touched(check.touched)
    return 1 if findings else 0


def _lines(subject: Subject, check: _Check, findings: Sequence[Finding]) -> Iterator[str]:
    for finding in findings:
        shown = msgspec.structs.replace(finding, message=printable(finding.message))
        yield from (*str(shown).split("\n"), "")
    count = f"{len(findings) or 'no'} finding{'s' * (len(findings) != 1)}"
    stories = f"{len(check.played)} scenario{'s' * (len(check.played) != 1)}"
    yield f"{subject.description}: {count} in {stories}."
    yield from check.notes
