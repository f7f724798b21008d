"""Sets of an array's tasks, as text such as `1-9:2,20`. Its ranges ascend and do not overlap."""

import itertools
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

MAX_TEXT_LENGTH = 32 << 10
MAX_TASK = 4_000_000

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")
_MOST_LISTED = 50_000
_MOST_SHOWN = 1000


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


def flattened(text: str) -> str:
    """With no steps. Raises ValueError if that is too much."""
    return _text(_one_by_one(ranges(text))) if ":" in text else text


def shown(text: str) -> str:
    """Few of the tools that read these know steps."""
    return flattened(text) if ":" in text and count(text) <= _MOST_SHOWN else text


def split(text: str, wanted: str) -> tuple[str, str]:
    """Those of `text` that are wanted, and the others. Raises ValueError if that is too much."""
    inside, outside, spans = list[range](), list[range](), deque(ranges(flattened(wanted)))
    for rest in ranges(text):
        while rest and spans and spans[0].start <= rest[-1]:
            low, high = (bisect_left(rest, edge) for edge in (spans[0].start, spans[0].stop))
            outside.append(rest[:low])
            inside.append(rest[low:high])
            if rest := rest[high:]:
                spans.popleft()
        outside.append(rest)
    return _text(inside), _text(outside)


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
