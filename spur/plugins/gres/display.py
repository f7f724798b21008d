"""Devices in Slurm's notation, one entry for each name and type."""

from collections import defaultdict
from collections.abc import Sequence

from spur.api import Chosen, Device, compress_numbers, members
from spur.plugins.gres.matching import GPU


def installed(devices: Sequence[Device]) -> str:
    """`gpu:a100:4(S:0-1),bw:4G`"""
    entries = []
    for kind, indexes in _by_kind(devices).items():
        sockets = sorted({socket for i in indexes for socket in members(devices[i].sockets)})
        count = _scaled(sum(devices[i].capacity or 1 for i in indexes))
        kept = ":no_consume" * (not devices[indexes[0]].is_consumed)
        entries.append(f"{kind}{kept}:{count}" + f"(S:{compress_numbers(sockets)})" * bool(sockets))
    return ",".join(entries)


def in_use(devices: Sequence[Device], chosen: Chosen) -> str:
    """`gpu:1(IDX:0),shard:3(-/2,1/2,2/2),bw:0`, for a node."""
    entries = []
    for kind, indexes in _by_kind(devices).items():
        first, detail = devices[indexes[0]], ""
        if first.part_of is not None:
            detail = _slices(devices, indexes, chosen)
        elif first.capacity is None and (first.name == GPU or first.type or first.sockets):
            detail = _numbers(devices, indexes, chosen)
        entries.append(f"{kind}:{_consumed(devices, indexes, chosen)}{detail}")
    return ",".join(entries)


def held(devices: Sequence[Device], chosen: Chosen) -> str:
    """`gpu:a100:2(IDX:0-1),bw(CNT:1024)`, for a job."""
    entries = []
    for kind, indexes in _by_kind(devices, of_job=True).items():
        if not chosen.keys().isdisjoint(indexes):
            first, count = devices[indexes[0]], _consumed(devices, indexes, chosen)
            if first.part_of is not None:
                entries.append(f"{kind}:{count}{_slices(devices, indexes, chosen)}")
            elif first.capacity is None:
                entries.append(f"{kind}:{count}{_numbers(devices, indexes, chosen)}")
            else:
                entries.append(f"{kind}(CNT:{count})")
    return ",".join(entries)


def _by_kind(devices: Sequence[Device], *, of_job: bool = False) -> dict[str, list[int]]:
    """A job's slices are shown over all the GPUs, whatever their types."""
    kinds = defaultdict(list)
    for index, device in enumerate(devices):
        is_typed = device.type and not (of_job and device.part_of is not None)
        kinds[f"{device.name}:{device.type}" if is_typed else device.name].append(index)
    return kinds


def _consumed(devices: Sequence[Device], indexes: Sequence[int], chosen: Chosen) -> int:
    return sum(chosen.get(index, 0) for index in indexes if devices[index].is_consumed)


def _numbers(devices: Sequence[Device], indexes: Sequence[int], chosen: Chosen) -> str:
    alike = [index for index, each in enumerate(devices) if each.name == devices[indexes[0]].name]
    numbers = [alike.index(index) for index in indexes if index in chosen]
    return f"(IDX:{compress_numbers(numbers) or 'N/A'})"


def _slices(devices: Sequence[Device], indexes: Sequence[int], chosen: Chosen) -> str:
    used = ("-" if devices[i].part_of in chosen else chosen.get(i, 0) for i in indexes)
    return f"({','.join(f'{n}/{devices[i].capacity}' for n, i in zip(used, indexes, strict=True))})"


def _scaled(count: int) -> str:
    steps = min(((count & -count).bit_length() - 1) // 10, 5) if count else 0
    return f"{count >> 10 * steps}{' KMGTP'[steps]}".rstrip()
