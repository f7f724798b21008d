"""The C selector's copy of one view of the cluster."""

from collections.abc import Iterable, Sequence
from typing import Any

from spur.api import ClusterView, Demand, Device, Share
from spur.plugins.select_cons_tres._selector import ffi, lib
from spur.plugins.select_cons_tres.translation import MOST, Translator


class Mirror:
    def __init__(self, cluster: ClusterView, translator: Translator) -> None:
        # Not the view itself, which is the weak key that this is kept under.
        self._nodes, self._devices, self._usage = cluster.nodes, cluster.devices, cluster.usage
        self._translator = translator
        if (pointer := lib.ct_new(len(cluster.nodes))) == ffi.NULL:
            raise MemoryError
        self._cluster = ffi.gc(pointer, lib.ct_free)
        self._shares = lib.ct_shares(pointer)
        self._described: list[Sequence[Device] | None] = [None] * len(cluster.nodes)
        self._mask, self._mask_bytes = 0, bytes(8 * (len(cluster.nodes) // 64 + 1))

    def update(self, nodes: Iterable[int]) -> None:
        for index in nodes:
            if self._described[index] is not (devices := self._devices[index]):
                shape = self._translator.shape(self._nodes[index], devices)
                if not lib.ct_describe(self._cluster, index, shape):
                    raise ValueError(f"{self._nodes[index].name} is not a node that can be used")
                self._described[index] = devices
            used = self._usage[index]
            size, amounts = (used.cores.bit_length() + 7) // 8, used.amounts
            lib.ct_update(
                self._cluster,
                index,
                used.cores.to_bytes(size, "little"),
                size,
                min(used.memory_mib, MOST),
                used.devices,
                amounts or ffi.NULL,
                len(amounts),
                used.allowed_cores,
            )

    def place(self, demand: Demand, candidates: int) -> list[Share]:
        if candidates != self._mask:
            self._mask_bytes = candidates.to_bytes(len(self._mask_bytes), "little")
            self._mask = candidates
        in_c, required, tasks_each = self._translator.demand(demand)
        mask = self._mask_bytes
        count = lib.ct_place(self._cluster, in_c, mask, len(mask), required, len(required))
        return [
            Share(
                self._nodes[share.node].name,
                share.tasks * tasks_each,
                share.cpus,
                ffi.unpack(share.cores, share.core_bytes),
                share.memory_mib,
                share.devices,
                self._amounts(share) if share.amounts else (),
            )
            for share in self._shares[0:count]
        ]

    def _amounts(self, share: Any) -> tuple[tuple[int, int], ...]:
        counts = enumerate(ffi.unpack(share.amounts, len(self._devices[share.node])))
        return tuple(
            (index, count) for index, count in counts if count and not share.devices >> index & 1
        )
