"""Devices in Slurm's notation, one entry for each name and type."""

from collections import defaultdict
from collections.abc import Sequence

from spur.api import Device, compress_numbers, members


def installed(devices: Sequence[Device]) -> str:
    """`gpu:a100:4(S:0-1)`"""
    entries = []
    for kind, indexes in _by_kind(devices).items():
        sockets = sorted({socket for i in indexes for socket in members(devices[i].sockets)})
        entries.append(
            f"{kind}:{len(indexes)}" + f"(S:{compress_numbers(sockets)})" * bool(sockets)
        )
    return ",".join(entries)


def in_use(devices: Sequence[Device], chosen: int, *, with_unused: bool) -> str:
    """`gpu:a100:2(IDX:0-1)`"""
    entries = []
    for kind, indexes in _by_kind(devices).items():
        used = [index for index in indexes if chosen >> index & 1]
        if used or with_unused:
            entries.append(f"{kind}:{len(used)}(IDX:{compress_numbers(used) or 'N/A'})")
    return ",".join(entries)


def _by_kind(devices: Sequence[Device]) -> dict[str, list[int]]:
    kinds = defaultdict(list)
    for index, device in enumerate(devices):
        kinds[f"{device.name}:{device.type}" if device.type else device.name].append(index)
    return kinds
