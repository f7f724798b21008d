"""Sets of an array's tasks, as text such as `1-9:2,20`. Its ranges ascend and do not overlap."""

import itertools
import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

MAX_TEXT_LENGTH = 32 << 10
MAX_TASK = 4_000_000

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")
_MOST_LISTED = 10_000
_MOST_SHOWN = 1000
_NONE = range(0)


def parse(text: str) -> str:
    """From ranges in any order, with or without brackets. Raises ValueError."""
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"a list of tasks may be {MAX_TEXT_LENGTH:,} characters long")
    given = sorted(ranges("".join(text.split()).strip("[]")), key=lambda each: each.start)
    if not given or max(each[-1] for each in given) > MAX_TASK:
        raise ValueError(f"expected tasks from 0 to {MAX_TASK:,}, such as 0-9 or 1,5,10-20:2")
    if any(first[-1] >= second[0] for first, second in itertools.pairwise(given)):
        given = _one_by_one(given)
    return _text(given)


def ranges(text: str) -> Iterator[range]:
    for item in text.split(",") if text else ():
        match = _RANGE.fullmatch(item)
        if not match or int(match[1]) > (last := int(match[2] or match[1])):
            raise ValueError(f"{item[:40]!r} is not a range of tasks")
        yield range(int(match[1]), last + 1, int(match[3] or 1))


def tasks(text: str) -> Iterator[int]:
    return itertools.chain.from_iterable(ranges(text))


def count(text: str) -> int:
    return sum(map(len, ranges(text)))


def has(ascending: Sequence[range], task: int) -> bool:
    index = bisect_left(ascending, task, key=lambda each: each[-1])
    return index < len(ascending) and task in ascending[index]


def first_and_rest(text: str) -> tuple[str, str]:
    head, _, tail = text.partition(",")
    (first,) = ranges(head)
    return str(first[0]), ",".join(filter(None, (_text([first[1:]]), tail)))


def shown(text: str) -> str:
    """Few of the tools that read these know steps."""
    is_listed = ":" in text and count(text) <= _MOST_SHOWN
    return _text(_one_by_one(ranges(text))) if is_listed else text


def common(text: str, wanted: str) -> str:
    return _text(shared for _, shared, _ in _cuts(text, wanted))


def without(text: str, unwanted: str) -> str:
    """Raises ValueError if that would take too many ranges."""
    kept: list[range] = []
    for before, shared, among in _cuts(text, unwanted):
        kept.append(before)
        if shared and len(shared) < len(among):
            if len(kept) + len(shared) > _MOST_LISTED:
                raise ValueError(f"that would leave over {_MOST_LISTED:,} ranges of tasks")
            places = [-1, *map(among.index, shared), len(among)]
            kept += [among[low + 1 : high] for low, high in itertools.pairwise(places)]
        elif not shared:
            kept.append(among)
    return _text(kept)


def _cuts(text: str, wanted: str) -> Iterator[tuple[range, range, range]]:
    """In order: tasks before a wanted range, the wanted ones, and all within that range's ends."""
    spans = _listed(wanted)
    for rest in _listed(text):
        at = bisect_left(spans, rest.start, key=lambda each: each[-1])
        while rest and at < len(spans) and (span := spans[at]).start <= rest[-1]:
            low, high = bisect_left(rest, span.start), bisect_left(rest, span[-1] + 1)
            yield rest[:low], _shared(rest[low:high], span), rest[low:high]
            rest, at = rest[high:], at + 1
        yield rest, _NONE, _NONE


def _shared(among: range, span: range) -> range:
    """Solves among[i] = span.start modulo span.step."""
    divisor = math.gcd(among.step, span.step)
    turns, remainder = divmod(span.start - among.start, divisor)
    period = span.step // divisor
    first = turns * pow(among.step // divisor, -1, period) % period
    return _NONE if remainder else among[first::period]


@lru_cache(16)
def _listed(text: str) -> list[range]:
    return list(ranges(text))


def _one_by_one(given: Iterable[range]) -> list[range]:
    if sum(map(len, given := list(given))) > _MOST_LISTED:
        raise ValueError(f"ranges that interleave may have {_MOST_LISTED:,} tasks")
    return [range(task, task + 1) for task in sorted(set(itertools.chain(*given)))]


def _text(given: Iterable[range]) -> str:
    joined: list[range] = []
    for each in filter(None, given):
        for piece in [each] if each.step == 1 or len(each) > 2 else [range(n, n + 1) for n in each]:
            if joined and joined[-1].step == piece.step == 1 and joined[-1].stop == piece.start:
                piece = range(joined.pop().start, piece.stop)
            joined.append(piece)
    return ",".join(
        f"{each[0]}" + f"-{each[-1]}" * (len(each) > 1) + f":{each.step}" * (each.step > 1)
        for each in joined
    )
