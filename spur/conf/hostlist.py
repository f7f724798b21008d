"""Host lists such as `gpu[01-04,07],r[1-2]n[0-3]`."""

import itertools
import math
import re
from collections.abc import Iterable

MAX_HOSTS = 250_000
MAX_NAME_LENGTH = 255

# Atomic groups, here and elsewhere, as Python before 3.11.5 mishandles a group with `++`.
_EXPRESSION = re.compile(r"(?>[^\s,\[\]]++|\[[^\[\]]*+\])+|[\[\]]")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_DIGITS = re.compile(r"([0-9]+)")


def expand(text: str, most: int = MAX_HOSTS) -> list[str]:
    """Every name in `text`, in order. Raises ValueError, before any work, past the limits."""
    names: list[str] = []
    for expression in _EXPRESSION.findall(text):
        if expression in "[]":
            raise ValueError("unbalanced brackets in host list")
        pieces = _BRACKETS.split(expression)
        literals, choices = pieces[::2], [_padded_ranges(piece) for piece in pieces[1::2]]
        widest = (max(max(width, len(str(r[-1]))) for r, width in choice) for choice in choices)
        if sum(map(len, literals)) + sum(widest) > MAX_NAME_LENGTH:
            raise ValueError(f"a host name is longer than {MAX_NAME_LENGTH} characters")
        count = math.prod(sum(len(r) for r, _ in choice) for choice in choices)
        if len(names) + count > most:
            raise ValueError(f"a host list may name at most {most:,} hosts")
        columns = [
            [f"{number:0{width}}{suffix}" for numbers, width in choice for number in numbers]
            for choice, suffix in zip(choices, literals[1:], strict=True)
        ]
        names += map("".join, itertools.product(literals[:1], *columns))
    return names


def compress(names: Iterable[str]) -> str:
    """The host list that expands to `names`, in the order given."""
    if len(names := list(names)) == 1:
        return names[0]
    parts = []
    for (prefix, numbered), run in itertools.groupby(names, key=_stem):
        members = list(run)
        if numbered and len(members) > 1:
            parts.append(f"{prefix}[{_join_ranges(name[len(prefix) :] for name in members)}]")
        else:
            parts += members
    return ",".join(parts)


def natural_order(name: str) -> list[str | tuple[int, str]]:
    """A sort key that puts n2 before n10."""
    pieces = _DIGITS.split(name)
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(pieces)]


def expand_numbers(text: str) -> list[int]:
    """`0-2,5` or `[0-2,5]` as numbers."""
    return [int(number) for number in expand(f"[{text.strip('[]')}]")]


def compress_numbers(numbers: Iterable[int]) -> str:
    return _join_ranges(map(str, numbers))


def _padded_ranges(text: str) -> list[tuple[range, int]]:
    ranges = []
    for item in text.split(","):
        match = _RANGE.fullmatch(item)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"invalid range {item[:40]!r}")
        ranges.append((range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])))
    return ranges


def _stem(name: str) -> tuple[str, bool]:
    prefix = name.rstrip("0123456789")
    return prefix, 0 < len(name) - len(prefix) <= 18


def _join_ranges(numbers: Iterable[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == f"{int(runs[-1][1]) + 1:0{len(runs[-1][0])}}":
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
