"""What the holdings on a node leave for a job, and whether a placement keeps to that."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from spur.conf.model import NodeConfig
from spur.conf.units import MAX_COUNT, UNLIMITED
from spur.host.devices import Device, DeviceDemand, members
from spur.host.placement import ClusterView, Demand, Share, Usage
from spur.host.scheduling import Holding


class Tenancy(NamedTuple):
    """How one partition's jobs live together on a node."""

    partition: str = ""
    jobs_per_core: int = 1
    max_cpus_per_node: int = UNLIMITED
    max_cpus_per_socket: int = UNLIMITED


ALONE = Tenancy()


def usage_of(
    moments: Sequence[Collection[Holding]], node: NodeConfig, tenancy: Tenancy, counts_memory: bool
) -> Usage:
    """Whatever is in use at any of the moments."""
    cores = memory_mib = devices = 0
    amounts: dict[int, int] = {}
    for holdings in moments:
        mib, sums = 0, None
        for holding in holdings:
            share = holding.share
            cores, mib, devices = (
                cores | holding.cores,
                mib + share.memory_mib,
                devices | share.devices,
            )
            if share.amounts:
                sums = sums or Counter[int]()
                sums.update(dict(share.amounts))
        if sums:
            amounts |= {index: max(n, amounts.get(index, 0)) for index, n in sums.items()}
        memory_mib = max(memory_mib, mib)
    usage = Usage(
        cores, memory_mib * counts_memory, devices, tuple(amounts.items()) if amounts else ()
    )
    if tenancy is ALONE:
        return usage
    cores = own_cores = 0
    for taken, own in (_cores_in_use(holdings, tenancy) for holdings in moments):
        cores, own_cores = cores | taken, own_cores | own
    return _limited(replace(usage, cores=cores), own_cores, node, tenancy)


def flaw_of(demand: Demand, shares: Sequence[Share], among: int, view: ClusterView) -> str | None:
    """Why the shares are not free, or do not meet the demand."""
    names = {share.node for share in shares}
    if len(names) != len(shares) or not demand.min_nodes <= len(shares) <= demand.max_nodes:
        return "the wrong number of distinct nodes"
    if demand.required_nodes and not names.issuperset(demand.required_nodes):
        return "a required node is left out"
    tasks = 0
    for share in shares:
        index = view.index.get(share.node)
        if index is None or not among >> index & 1:
            return f"{share.node} is not a candidate"
        if flaw := _taken(share, view.nodes[index], view.devices[index], view.usage[index]):
            return f"{flaw} on {share.node}"
        cpus = (share.tasks or 1) * demand.cpus_per_task
        memory_mib = demand.memory_per_node_mib or demand.memory_per_cpu_mib * cpus
        if not 0 < cpus <= share.cpus or share.memory_mib < memory_mib:
            return f"too few CPUs or too little memory on {share.node}"
        tasks += share.tasks
    for wanted in demand.devices:
        total = 0
        for share in shares:
            suitable = _suitable(
                wanted.name, wanted.type, tuple(view.devices[view.index[share.node]])
            )
            count = (share.devices & suitable).bit_count()
            for index, amount in share.amounts:
                count += amount * (suitable >> index & 1)
            if count < wanted.on_a_node(share.tasks):
                return f"too few devices on {share.node}"
            total += count
        if total < wanted.per_job:
            return "too few devices in all"
    return "too few tasks in all" if tasks < demand.tasks else None


@lru_cache(1024)
def _suitable(name: str, kind: str | None, devices: Sequence[Device]) -> int:
    wanted = DeviceDemand(name, kind)
    return sum(1 << index for index, device in enumerate(devices) if wanted.suits(device))


def _cores_in_use(holdings: Collection[Holding], tenancy: Tenancy) -> tuple[int, int]:
    """Those that no more of the partition's jobs may have, and those that its jobs have."""
    taken = own = 0
    sharers: list[int] = []  # For each i, the cores that have over i jobs.
    for holding in holdings:
        is_own = holding.partition == tenancy.partition
        own |= holding.cores * is_own
        if not (is_own and holding.shares_cores):
            taken |= holding.cores
            continue
        rising = holding.cores
        for level, cores in enumerate(sharers):
            sharers[level], rising = cores | rising, cores & rising
        sharers += [rising] * bool(rising)
    return taken | sum(sharers[tenancy.jobs_per_core - 1 : tenancy.jobs_per_core]), own


def _limited(usage: Usage, own: int, node: NodeConfig, tenancy: Tenancy) -> Usage:
    """Free cores beyond the partition's limits count as in use."""
    cores, allowed = usage.cores, MAX_COUNT
    if tenancy.max_cpus_per_socket != UNLIMITED:
        for first in range(0, node.cores, node.cores_per_socket):
            socket = ((1 << node.cores_per_socket) - 1) << first
            left = tenancy.max_cpus_per_socket // node.cpus_per_core - (own & socket).bit_count()
            cores |= sum(1 << core for core in [*members(socket & ~cores & ~own)][max(0, left) :])
    if tenancy.max_cpus_per_node != UNLIMITED:
        allowed = tenancy.max_cpus_per_node // node.cpus_per_core - own.bit_count()
        if allowed <= 0 or tenancy.jobs_per_core > 1:  # Sharing its own cores adds none.
            cores |= sum(
                1 << core
                for core in [*members(~(-1 << node.cores | cores | own))][max(0, allowed) :]
            )
            allowed = MAX_COUNT
    return replace(usage, cores=cores, allowed_cores=allowed)


def _taken(share: Share, node: NodeConfig, devices: Sequence[Device], used: Usage) -> str | None:
    cores = share.core_set
    if cores >> node.cores or cores & used.cores or cores.bit_count() > used.allowed_cores:
        return "cores that are not free"
    if share.cpus > cores.bit_count() * node.cpus_per_core:
        return "too few cores"
    if not 0 <= share.memory_mib <= node.memory_mib - used.memory_mib:
        return "memory that is not free"
    if (last := share.devices.bit_length()) and (
        last > len(devices) or devices[last - 1].capacity is not None
    ):
        return "devices that do not exist"
    both = share.devices & used.devices
    is_twice = both and any(devices[index].is_consumed for index in members(both))
    if is_twice or ((share.amounts or used.amounts) and _is_overdrawn(share, devices, used)):
        return "devices that are not free"
    return None


def _is_overdrawn(share: Share, devices: Sequence[Device], used: Usage) -> bool:
    totals = Counter({index: count for index, count in used.amounts if index < len(devices)})
    for index, count in share.amounts:
        if not 0 <= index < len(devices) or count < 1:
            return True
        device = devices[index]
        totals[index] = count + totals[index] * device.is_consumed
        if totals[index] > (device.capacity or 0):
            return True
    sliced = [(devices[index].part_of, index) for index in totals]
    own = dict(share.amounts)
    in_turn = Counter(devices[index].name for index in totals if devices[index].one_at_a_time)
    return any(in_turn[devices[index].name] > 1 for index in own) or any(
        share.devices >> whole & 1
        or (index in own and (used.devices >> whole & 1 or sum(w == whole for w, _ in sliced) > 1))
        for whole, index in sliced
        if whole is not None
    )
