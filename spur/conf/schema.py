"""How the keys of one kind of line become fields, and what is said of those that do not."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from spur.conf.lines import Pair, Report
from spur.conf.model import Severity

_OFF = ("", "0", "no", "none", "off", "false", "unlimited", "infinite", "all", "(null)")


class Key(NamedTuple):
    """A key that Spur honours. `parse` raises ValueError or Unsupported."""

    name: str
    field: str
    parse: Callable[[str], Any] = str
    unit: str = ""


class Unsupported(Exception):
    """A value that Slurm takes and Spur does not honour. `fallback` is used in its place."""

    def __init__(self, severity: Severity, fix: str, fallback: object = None) -> None:
        self.severity, self.fix, self.fallback = severity, fix, fallback


class Unhonoured(NamedTuple):
    """Keys that Spur knows and does not honour, for one reason."""

    names: str
    severity: Severity
    fix: str
    harmless: tuple[str, ...] = _OFF
    """Values that ask for nothing, so that Spur already does as they say."""


def ignored(names: str, why: str = "Spur lacks this feature") -> Unhonoured:
    return Unhonoured(names, Severity.NOTICE, f"{why}: remove it")


def unsafe(names: str) -> Unhonoured:
    fix = "ignoring it would grant access or drop isolation or a limit: remove it to run without"
    return Unhonoured(names, Severity.UNSAFE, fix)


def choice(*allowed: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.upper() not in allowed:
            raise ValueError(f"expected one of {', '.join(allowed)}")
        return text.upper()

    return parse


def words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


class Schema:
    def __init__(self, keys: Iterable[Key], unhonoured: Iterable[Unhonoured] = ()) -> None:
        self.keys = {key.name.lower(): key for key in keys}
        listed = [(name, group) for group in unhonoured for name in group.names.split()]
        self.unhonoured = {name.lower(): group for name, group in listed}
        self.spellings: Mapping[str, str] = {
            name.lower(): name for name in (*(k.name for k in self.keys.values()), *dict(listed))
        }

    def fields(self, pairs: Iterable[Pair], report: Report) -> Iterator[tuple[str, Any]]:
        """The field and value of each honoured pair. Every other pair is reported."""
        for pair in pairs:
            if key := self.keys.get(pair.name):
                try:
                    yield key.field, key.parse(pair.value)
                except ValueError as error:
                    report.error(pair, f"{pair} is not valid", str(error))
                except Unsupported as verdict:
                    report.add(verdict.severity, pair, f"{pair} is not honoured", verdict.fix)
                    if verdict.fallback is not None:
                        yield key.field, verdict.fallback
            elif group := self.unhonoured.get(pair.name):
                if pair.value.lower().rpartition("/")[2] not in group.harmless:
                    message = f"{self.spellings[pair.name]} is not honoured"
                    report.add(group.severity, pair, message, group.fix)
            else:
                self.report_unknown(pair, report)

    def report_unknown(self, pair: Pair, report: Report) -> None:
        severity, fix = Severity.NOTICE, "remove it"
        # Guessing is slow, and a file with this many faults needs no more hints.
        candidates = self.spellings if len(report.findings) < 1000 else ()
        for guess in difflib.get_close_matches(pair.name[:64], candidates, 1, 0.85):
            fix = f"did you mean {self.spellings[guess]}?"
            if guess in self.unhonoured:
                severity = self.unhonoured[guess].severity
        report.add(severity, pair, f"{pair.key[:64]} is not a known key", fix)
