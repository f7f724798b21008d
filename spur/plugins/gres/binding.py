"""`--tres-bind`: which of a step's devices on a node each task sees."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from spur.api import SLICE_NAMES, Chosen, Device, ErrorCode, Refusal, members

_CLAUSE = re.compile(r"gres/([\w-]+):(?:verbose,)?([a-z_]+?)(?:_gpu)?(?::(.*))?", re.ASCII)
_ENTRIES = {"map": r"([0-9]{1,3})", "mask": r"(?:0x)?([0-9a-f]{1,16})"}


class Way(NamedTuple):
    mode: str
    number: int = 0
    masks: Sequence[int] = ()
    ends: Sequence[int] = ()
    """The task after the last that has each mask."""


def parse_binding(text: str) -> dict[str, Way]:
    """By the devices' name. Raises ValueError."""
    ways = {}
    for clause in filter(None, text.lower().split("+")):
        if not (match := _CLAUSE.fullmatch(clause)):
            raise ValueError(f"expected a binding such as gres/gpu:closest, not {clause[:40]!r}")
        name, mode, rest = match.groups()
        if name in SLICE_NAMES and mode not in ("per_task", "none"):
            raise ValueError(f"{name} can only be bound per_task")
        ways[name] = _way(mode, rest)
    return ways


def devices_of_tasks(
    devices: Sequence[Device], chosen: Chosen, binding: str, sockets: Sequence[int]
) -> list[Chosen]:
    """Raises Refusal."""
    tasks = [dict(chosen) for _ in sockets]
    for name, way in parse_binding(binding).items():
        own = {
            index: count for index, count in sorted(chosen.items()) if devices[index].name == name
        }
        if own and way.mode != "none":
            dealt = _DEALERS[way.mode](way, devices, own, sockets)
            tasks = [
                {index: n for index, n in task.items() if index not in own} | dict(its_own)
                for task, its_own in zip(tasks, dealt, strict=True)
            ]
    return list(tasks)


def _way(mode: str, rest: str | None) -> Way:
    if mode in ("closest", "none") and rest is None:
        return Way(mode)
    if mode in ("per_task", "single") and re.fullmatch(r"[1-9][0-9]{0,18}", rest or ""):
        return Way(mode, int(rest or 0))
    if mode not in _ENTRIES or rest is None:
        raise ValueError("a binding is closest, map:LIST, mask:LIST, none, per_task:N or single:N")
    masks, repeats = [], []
    for entry in rest.split(",") if rest else ():
        if not (match := re.fullmatch(rf"{_ENTRIES[mode]}(?:\*([1-9][0-9]{{0,8}}))?", entry)):
            raise ValueError(f"{entry[:40]!r} is not an entry of a {mode} list")
        masks.append(1 << int(match[1]) if mode == "map" else int(match[1], 16))
        repeats.append(int(match[2] or 1))
    return Way(mode, 0, masks, list(itertools.accumulate(repeats))) if masks else Way("none")


def _is_near(device: Device, socket: int) -> bool:
    return not device.sockets or bool(device.sockets >> socket & 1)


def _closest(
    way: Way, devices: Sequence[Device], own: Chosen, sockets: Sequence[int]
) -> Iterator[Chosen]:
    for socket in sockets:
        yield {index: n for index, n in own.items() if _is_near(devices[index], socket)} or own


def _listed(
    way: Way, devices: Sequence[Device], own: Chosen, sockets: Sequence[int]
) -> Iterator[Chosen]:
    """Numbers count within the step's devices, so that none can name another job's."""
    indexes = list(own)
    for task in range(len(sockets)):
        mask = way.masks[bisect.bisect_right(way.ends, task % way.ends[-1])]
        if mask >> len(indexes):
            name, last = devices[indexes[0]].name, mask.bit_length() - 1
            detail = f"the binding names {name} {last}, and the step has 0 to {len(indexes) - 1}"
            raise Refusal(ErrorCode.INVALID_GRES, detail)
        yield {indexes[at]: own[indexes[at]] for at in members(mask)}


def _single(
    way: Way, devices: Sequence[Device], own: Chosen, sockets: Sequence[int]
) -> Iterator[Chosen]:
    users: Counter[int] = Counter()
    for socket in sockets:
        _, _, index = min(
            (users[i] // way.number, not _is_near(devices[i], socket), i) for i in own
        )
        users[index] += 1
        yield {index: own[index]}


def _per_task(
    way: Way, devices: Sequence[Device], own: Chosen, sockets: Sequence[int]
) -> Iterator[Chosen]:
    """Tasks share devices only once all are given out."""
    left, users = Counter[int](), Counter[int]()
    for socket in sockets:
        taken, wanted = Counter[int](), min(way.number, sum(own.values()))
        while missing := wanted - taken.total():
            left = +left or Counter(own) - taken
            *_, index = min(
                (left[i] < missing, not _is_near(devices[i], socket), users[i], i) for i in left
            )
            taken[index] += (count := min(missing, left[index]))
            left[index] -= count
            users[index] += 1
        yield taken


_DEALERS: dict[str, Callable[[Way, Sequence[Device], Chosen, Sequence[int]], Iterator[Chosen]]] = {
    "closest": _closest,
    "map": _listed,
    "mask": _listed,
    "per_task": _per_task,
    "single": _single,
}
