"""Command lines as getopt_long reads them, from tables that also give the help texts."""

import itertools
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from spur.cli.session import Failure, Session
from spur.version import SLURM_RELEASE

MAX_OPTIONS = 4096

Values = dict[str, Any]
"""By option name; True for one that takes no value. The last to be given wins."""


class Option(NamedTuple):
    spelling: str
    """`-t --time=TIME`; `--nice[=N]` if the value is optional; `--new --old` for two names."""
    help: str = ""
    """Empty for an option of Slurm's that Spur knows only to refuse it by name."""
    parse: Callable[[str], Any] = str
    """Raises ValueError, or Failure where Slurm has words of its own."""
    variable: str = ""
    bare: Any = True
    """The value when none is given."""
    adds_up: bool = False
    """Each use adds to its value, which is a tuple or a number."""
    is_advice: bool = False
    """Spur warns that it does not honour it, and goes on."""


class _Entry(NamedTuple):
    option: Option
    name: str
    needs_value: bool
    takes_value: bool


def unsupported(spellings: str) -> list[Option]:
    """From `-a,--array= --reboot --x11[=]`, with an environment variable after any `$`."""
    pieces = (each.replace(",", " ").partition("$") for each in spellings.split())
    return [Option(spelling, variable=variable) for spelling, _, variable in pieces]


def advisory(spellings: str) -> list[Option]:
    """Without these a job is still correct, so a script that has them should still run."""
    return [option._replace(is_advice=True) for option in unsupported(spellings)]


def name_of(option: Option) -> str:
    words = option.spelling.partition("=")[0].rstrip("[").split()
    return next(word[2:] for word in words if word.startswith("--"))


def clusters_option(variable: str = "SLURM_CLUSTERS") -> Option:
    return Option("-M --clusters --cluster=NAME", "this cluster's name, or all", variable=variable)


def check_clusters(session: Session, values: Values) -> None:
    for name in filter(None, values.get("clusters", "").lower().split(",")):
        if name not in ("all", session.config.cluster_name):
            own = session.config.cluster_name
            raise Failure(f"No cluster {name[:64]!r} is known: this one is {own}")


def print_cluster(session: Session, values: Values) -> None:
    if "clusters" in values and values.keys().isdisjoint(("noheader", "json")):
        session.print(f"CLUSTER: {session.config.cluster_name}")


class Table:
    def __init__(
        self, command: str, operands: str, options: Iterable[Option], *, exit_code: int = 1
    ) -> None:
        self._command, self._operands, self._exit_code = command, operands, exit_code
        self.options = list(options)
        taken = {word for option in self.options for word in option.spelling.split()}
        self._help_options = [
            Option("--help" if "-h" in taken else "-h --help", "show this text"),
            Option("--usage", "list the options"),
            Option("-V --version", "show the version of Slurm that Spur answers to"),
        ]
        self._entries: dict[str, _Entry] = {}
        for option in (*self.options, *self._help_options):
            words = option.spelling.partition("=")[0].rstrip("[").split()
            name, takes_value = name_of(option), "=" in option.spelling
            entry = _Entry(option, name, takes_value and "[=" not in option.spelling, takes_value)
            self._entries |= dict.fromkeys(words, entry)
        self._by_variable = {e.option.variable: e for e in self._entries.values()}
        self._by_variable.pop("", None)

    def parse(self, words: Sequence[str], *, permute: bool = False) -> tuple[Values, list[str]]:
        """The options and the operands. Unless `permute`, the first operand ends the options."""
        values: Values = {}
        operands: list[str] = []
        rest, count = iter(words), itertools.count(1)
        for word in rest:
            if word == "--":
                break
            if word.startswith("-") and len(word) > 1:
                found = [self._long(word, rest)] if word[1] == "-" else self._short(word, rest)
                for entry, text in found:
                    if next(count) > MAX_OPTIONS:
                        raise Failure(f"a command takes at most {MAX_OPTIONS:,} options")
                    self._set(values, entry, text)
            else:
                operands.append(word)
                if not permute:
                    break
        return values, [*operands, *rest]

    def from_environment(self, session: Session) -> Values:
        values: Values = {}
        for variable in self._by_variable.keys() & session.environment.keys():
            entry, text = self._by_variable[variable], session.environment[variable]
            if text if entry.needs_value else text.lower() not in ("0", "no", "false"):
                try:
                    self._set(values, entry, text if entry.needs_value else None)
                except Failure:
                    session.error(f"the environment variable {variable} cannot be used")
                    raise
        return values

    def read(self, session: Session) -> tuple[Values, list[str]]:
        values, operands = self.parse(session.arguments, permute=True)
        check_clusters(session, values := self.from_environment(session) | values)
        return values, operands

    def print_help(self, session: Session, values: Values, more: str = "") -> bool:
        """Print what `--help`, `--usage` or `--version` asks for, if any does."""
        offered = (option for option in self.options if option.help)
        if "help" in values:
            session.print(f"Usage: {self._command} [OPTIONS] {self._operands}".rstrip())
            session.print("\n".join(map(_help_line, offered)) + more)
            session.print("\nHelp options:\n" + "\n".join(map(_help_line, self._help_options)))
        elif "usage" in values:
            names = " ".join(
                f"[{option.spelling.split()[-1].partition('=')[0].rstrip('[')}]"
                for option in offered
            )
            first = f"Usage: {self._command} "
            lines = textwrap.wrap(names, 79 - len(first), break_on_hyphens=False)
            lines += [self._operands] if self._operands else []
            session.print(first + f"\n{' ' * len(first)}".join(lines))
        elif "version" in values:
            session.print(f"slurm {SLURM_RELEASE}")
        return not values.keys().isdisjoint(("help", "usage", "version"))

    def _long(self, word: str, rest: Iterator[str]) -> tuple[_Entry, str | None]:
        name, has_value, text = word.partition("=")
        if not (entry := self._entries.get(name)):
            found = {self._entries[n].name: n for n in sorted(self._entries) if n.startswith(name)}
            if not found:
                raise self._misuse(f"unrecognized option '{word}'")
            if len(found) > 1:
                names = " ".join(f"'{each}'" for each in found.values())
                raise self._misuse(f"option '{word}' is ambiguous; possibilities: {names}")
            entry = self._entries[found.popitem()[1]]
        if has_value and not entry.takes_value:
            raise self._misuse(f"option '--{entry.name}' doesn't allow an argument")
        if has_value or not entry.needs_value:
            return entry, text if has_value else None
        if (following := next(rest, None)) is None:
            raise self._misuse(f"option '--{entry.name}' requires an argument")
        return entry, following

    def _short(self, word: str, rest: Iterator[str]) -> Iterator[tuple[_Entry, str | None]]:
        for end, letter in enumerate(word[1:], start=2):
            if not (entry := self._entries.get(f"-{letter}")):
                raise self._misuse(f"invalid option -- '{letter}'")
            if not entry.takes_value:
                yield entry, None
                continue
            text = word[end:] or (next(rest, None) if entry.needs_value else None)
            if text is None and entry.needs_value:
                raise self._misuse(f"option requires an argument -- '{letter}'")
            yield entry, text
            return

    def _set(self, values: Values, entry: _Entry, text: str | None) -> None:
        if not entry.option.help and not entry.option.is_advice:
            raise Failure(f"--{entry.name} is not supported by this version of Spur")
        try:
            value = entry.option.bare if text is None else entry.option.parse(text)
        except ValueError as error:
            raise Failure(
                f"Invalid --{entry.name} specification: {error}", self._exit_code
            ) from None
        # Taken out first, so that the order says which of two opposites came last.
        before = values.pop(entry.name, None)
        values[entry.name] = before + value if before and entry.option.adds_up else value

    def _misuse(self, problem: str) -> Failure:
        hint = f'Try "{self._command} --help" for more information'
        message = f"{self._command}: {problem[:500]}".replace("\n", "\\n")
        return Failure(f"{message}\n{hint}", self._exit_code, verbatim=True)


def _help_line(option: Option) -> str:
    spelling = option.spelling.replace(" ", ", ").removesuffix("[=]")
    return f"  {'' if spelling[1] != '-' else '    '}{spelling}".ljust(33) + f" {option.help}"
