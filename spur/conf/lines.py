"""The syntax that Slurm's files share: `Key=Value` pairs, comments, continuations and Include."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from spur.conf.model import Finding, Severity

MAX_TOTAL_CHARACTERS = 64 << 20
MAX_FILES = 10_000
MAX_INCLUDE_DEPTH = 16

_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"include\s+([^=\s].*)", re.IGNORECASE)
_KEY = re.compile(r"([A-Za-z][\w./-]*+)\s*+=(\s*+)")
_VALUE = re.compile(r'((?>"[^"]*+"|[^\s"]++)*)\s*')


class Pair(NamedTuple):
    key: str
    value: str
    file: str
    line: int

    @property
    def name(self) -> str:
        return self.key.lower()

    def __str__(self) -> str:
        return f"{self.key}={self.value if len(self.value) <= 60 else self.value[:57] + '...'}"


@dataclass
class Report:
    """Everything found so far. A notice that many lines earn is made once, for the first."""

    findings: list[Finding] = field(default_factory=list)
    _noted: set[str] = field(default_factory=set)

    def add(self, severity: Severity, where: Pair, message: str, fix: str) -> None:
        if severity is Severity.ERROR or message not in self._noted:
            self._noted.add(message)
            self.findings.append(Finding(severity, where.file, where.line, message, fix))

    def error(self, where: Pair, message: str, fix: str) -> None:
        self.add(Severity.ERROR, where, message, fix)


class LineReader:
    """Yields the pairs of each line of a file and of the files it includes."""

    def __init__(self, main: Path, keys: Container[str], report: Report) -> None:
        self._main, self._keys, self._report = main, keys, report
        self._characters_left, self._files_left = MAX_TOTAL_CHARACTERS, MAX_FILES
        self.cluster_name = ""

    def __iter__(self) -> Iterator[list[Pair]]:
        return self._read(self._main, Pair("", "", str(self._main), 0), ())

    def _read(self, path: Path, origin: Pair, parents: tuple[Path, ...]) -> Iterator[list[Pair]]:
        try:
            text = self._text(path, parents)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            self._report.error(origin, f"cannot read {path}: {cause}", "correct the path or file")
            return
        for number, line in _logical_lines(text):
            where = Pair("", "", str(path), number)
            if include := _INCLUDE.fullmatch(line):
                name = include[1].strip('"').replace("%c", self.cluster_name)
                yield from self._read(self._main.parent / name, where, (*parents, path))
            elif pairs := self._pairs(line, where):
                yield pairs

    def _text(self, path: Path, parents: tuple[Path, ...]) -> str:
        self._files_left -= 1
        if path in parents:
            raise ValueError("it includes itself")
        if len(parents) > MAX_INCLUDE_DEPTH or self._files_left < 0:
            raise ValueError(f"Include is limited to {MAX_INCLUDE_DEPTH} levels, {MAX_FILES} files")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(self._characters_left + 1)
        if len(text) > self._characters_left:
            raise ValueError(f"the configuration is larger than {MAX_TOTAL_CHARACTERS >> 20} MiB")
        self._characters_left -= len(text)
        if "\0" in text:
            raise ValueError("it is not UTF-8 text (saved as UTF-16?)")
        return text

    def _pairs(self, line: str, where: Pair) -> list[Pair]:
        pairs, position = [], 0
        while position < len(line):
            if not (key := _KEY.match(line, position)):
                stray = line[position:].split()[0][:40]
                fix = "write Key=Value, with no spaces in a list and closed quotes around text"
                self._report.error(where, f"unexpected {stray!r}", fix)
                break
            value, position = "", key.end()
            following = _KEY.match(line, position)
            is_empty = key[2] and following and following[1].lower() in self._keys
            if not is_empty and (match := _VALUE.match(line, position)):
                value, position = match[1].replace('"', ""), match.end()
            pairs.append(where._replace(key=key[1], value=value))
            if "\ufffd" in value:
                self._report.error(where, f"{key[1]} is not UTF-8 text", "save the file as UTF-8")
        return pairs


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    pieces: list[str] = []
    for number, physical in enumerate([*text.split("\n"), ""], 1):
        line = _COMMENT.sub("", physical).replace("\\#", "#").rstrip()
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield number - len(pieces) + 1, "".join(pieces).strip()
            pieces.clear()
