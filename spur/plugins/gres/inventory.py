"""A node's GPUs: slurm.conf says how many, and gres.conf where they are."""

from collections import Counter
from functools import lru_cache

from spur.api import Device, GresRecord, parse_gres

GPU = "gpu"


@lru_cache(1024)
def gpus(gres: str, records: tuple[GresRecord, ...], cores_per_socket: int) -> tuple[Device, ...]:
    """In gres.conf's order, which gives their indexes. Those that it leaves out come last."""
    wanted: Counter[str | None] = Counter()
    for item in parse_gres(gres):
        if item.name == GPU:
            wanted[item.type] += item.count

    devices = []
    for record in (record for record in records if record.name == GPU):
        sockets = sum({1 << core // cores_per_socket for core in record.cores})
        for file in record.files or [""] * min(record.count or 1, wanted.total()):
            kinds = [record.type, None] if record.type else list(wanted)
            if fitting := [kind for kind in kinds if wanted[kind]]:
                wanted[fitting[0]] -= 1
                devices.append(Device(GPU, record.type or fitting[0], sockets, file, record.flags))
    return (*devices, *(Device(GPU, kind) for kind in wanted.elements()))
