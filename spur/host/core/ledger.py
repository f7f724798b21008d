"""Places jobs beside what is held on each node, through the selector, and checks its answers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from spur.conf.model import NodeConfig, Value
from spur.host.core.constraints import Choice
from spur.host.core.usage import ALONE, Tenancy, flaw_of, usage_of
from spur.host.devices import Device
from spur.host.hooks import Hooks
from spur.host.placement import ClusterView, Demand, Share, Usage
from spur.host.scheduling import Holding

_SEVERAL_USERS = -1
_MOST_ORDERS = 3


class Need(Value, frozen=True):
    """All that it takes to place one component."""

    demand: Demand
    choices: Sequence[Choice]
    partition: str = ""
    tenancy: Tenancy = ALONE
    is_private: bool = False
    uid: int = 0
    job_id: int = 0

    def holding(self, node: int, share: Share, until: float = 0) -> Holding:
        shares_cores = self.tenancy.jobs_per_core > 1
        who = self.partition, self.uid, shares_cores, self.is_private
        return Holding(self.job_id, node, share, share.core_set, until, *who)


class Hardware:
    """The nodes by index. All ledgers share it."""

    def __init__(self, nodes: Iterable[NodeConfig], devices: Iterable[Sequence[Device]]) -> None:
        self.nodes, self.devices = list(nodes), list(devices)
        self.index = {node.name: index for index, node in enumerate(self.nodes)}

    def mask(self, names: Iterable[str]) -> int:
        return mask_of(self.indexes(names))

    def indexes(self, names: Iterable[str]) -> list[int]:
        """Records may still name nodes that have left the configuration."""
        return [index for index in map(self.index.get, names) if index is not None]


def mask_of(indexes: Collection[int]) -> int:
    if len(indexes) <= 8:
        return sum([1 << index for index in set(indexes)])
    bits = bytearray(max(indexes) // 8 + 1)
    for index in indexes:
        bits[index >> 3] |= 1 << (index & 7)
    return int.from_bytes(bits, "little")


class _Lens(NamedTuple):
    """The cluster as jobs of one tenancy see it."""

    view: ClusterView
    usage: list[Usage]
    outdated: set[int]


class Ledger:
    def __init__(self, hardware: Hardware, hooks: Hooks, *, counts_memory: bool) -> None:
        self._hardware, self._hooks, self._counts_memory = hardware, hooks, counts_memory
        self._moments: dict[int, Sequence[Collection[Holding]]] = {}
        self._lenses: dict[Tenancy, _Lens] = {}
        self._owners: _Owners | None = None
        """Kept only once a job has wanted other users off its nodes."""

    def set_node(self, node: int, moments: Sequence[Collection[Holding]]) -> None:
        self._moments[node] = moments
        for lens in self._lenses.values():
            lens.outdated.add(node)
        if self._owners:
            self._owners.outdated.add(node)

    def watch_owners(self) -> None:
        self._owners = self._owners or _Owners(self._moments)

    def barred(self, need: Need) -> int:
        """The nodes that are, or would have to be, for one user's jobs only."""
        if need.is_private:
            self.watch_owners()
        return self._owners.barred(need) if self._owners else 0

    def announce(self) -> None:
        for tenancy in self._lenses or [ALONE]:
            self._view(tenancy)

    def place(
        self, needs: Sequence[Need], among: int, again: Sequence[Sequence[Share]] = ()
    ) -> list[Sequence[Share]] | None:
        """Shares for every need, or None. With `again`, only those. Raises PluginFault."""
        if len(needs) == 1:
            shares = self._place(needs[0], among, again[0] if again else None)
            return [shares] if shares else None
        for apart in (False,) if again else (True, False):  # Slurm's scripts expect them apart.
            order = list(range(len(needs)))
            for _ in range(1 if again else _MOST_ORDERS):
                placed = self._place_in_turn(needs, order, among, again, apart)
                if len(placed) == len(needs):
                    return [placed[number] for number in range(len(needs))]
                if not placed:
                    return None
                order.insert(0, order.pop(len(placed)))  # The others may have taken what it needs.
        return None

    def _place_in_turn(
        self,
        needs: Sequence[Need],
        order: list[int],
        among: int,
        again: Sequence[Sequence[Share]],
        apart: bool,
    ) -> dict[int, Sequence[Share]]:
        """Until one does not fit."""
        placed: dict[int, Sequence[Share]] = {}
        before: dict[int, Sequence[Collection[Holding]]] = {}
        try:
            for number in order:
                need = needs[number]
                if not (shares := self._place(need, among, again[number] if again else None)):
                    break
                placed[number] = shares
                for share in shares if len(placed) < len(needs) else ():
                    node = self._hardware.index[share.node]
                    moments, holding = self._moments[node], need.holding(node, share)
                    before.setdefault(node, moments)
                    among &= ~(apart << node)
                    self.set_node(node, [[*each, holding] for each in moments or [()]])
            return placed
        finally:
            for node, moments in before.items():
                self.set_node(node, moments)

    def _place(self, need: Need, among: int, again: Sequence[Share] | None) -> Sequence[Share]:
        if need.is_private or self._owners:
            among &= ~self.barred(need)
        if again:
            view, sets = self._view(need.tenancy), (c.nodes & among for c in need.choices)
            return again if any(not flaw_of(need.demand, again, n, view) for n in sets) else ()
        for tenancy in (ALONE,) if need.tenancy is ALONE else _emptiest_cores_first(need.tenancy):
            for choice in need.choices:
                if not (nodes := choice.nodes & among):
                    continue
                if choice.quotas:
                    shares = self._select_counted(need.demand, choice, nodes, tenancy)
                else:
                    shares = self._select(need.demand, nodes, tenancy)
                if shares:
                    return shares
        return ()

    def _select_counted(
        self, demand: Demand, choice: Choice, nodes: int, tenancy: Tenancy
    ) -> Sequence[Share]:
        """Nodes picked for a count may not suit the rest of the job. Those that meet all do."""
        if shares := self._select(
            self._with_quotas(demand, choice, nodes, tenancy), nodes, tenancy
        ):
            return shares
        least = max(demand.min_nodes, sum(count for _, count in choice.quotas))
        for matching, _ in choice.quotas:
            nodes &= matching
        return self._select(replace(demand, min_nodes=least), nodes, tenancy) if nodes else ()

    def _select(self, demand: Demand, nodes: int, tenancy: Tenancy) -> Sequence[Share]:
        if demand.min_nodes > demand.max_nodes:
            return ()
        view = self._view(tenancy)
        shares = self._hooks.select_nodes(demand, nodes, view)
        if shares and (flaw := flaw_of(demand, shares, nodes, view)):
            raise self._hooks.fault("select_nodes", flaw)
        return shares

    def _with_quotas(self, demand: Demand, choice: Choice, nodes: int, tenancy: Tenancy) -> Demand:
        """Pick the nodes for each counted feature, and require them."""
        required, mask = list(demand.required_nodes), self._hardware.mask
        counted = 0
        for matching, count in sorted(choice.quotas, key=lambda quota: quota[0].bit_count()):
            named = [name for name in required if mask([name]) & matching & ~counted][:count]
            if left := count - len(named):
                free = nodes & matching & ~mask(required)
                parts = (part_of(demand, left, evenly=evenly) for evenly in (True, False))
                found = next(filter(None, (self._select(p, free, tenancy) for p in parts)), ())
                if not found:
                    return replace(demand, max_nodes=0)
                required += (picked := [share.node for share in found])
                named += picked
            counted |= mask(named)
        least = max(demand.min_nodes, len(required))
        return replace(demand, required_nodes=tuple(required), min_nodes=least)

    def _view(self, tenancy: Tenancy) -> ClusterView:
        hardware = self._hardware
        if not (lens := self._lenses.get(tenancy)):
            usage = [Usage()] * len(hardware.nodes)
            view = ClusterView(hardware.nodes, hardware.devices, usage, hardware.index)
            lens = self._lenses[tenancy] = _Lens(view, usage, set(self._moments))
        if lens.outdated:
            for node in lens.outdated:
                moments, config = self._moments[node], hardware.nodes[node]
                lens.usage[node] = usage_of(moments, config, tenancy, self._counts_memory)
            self._hooks.nodes_changed(lens.view, lens.outdated)
            lens.outdated.clear()
        return lens.view


def part_of(demand: Demand, nodes: int, *, evenly: bool) -> Demand:
    """So many nodes that each hold the least that one must, or an even part of the job."""
    parts = demand.min_nodes if evenly or demand.max_nodes == 1 else 0
    shared_by = max([each.tasks_sharing for each in demand.devices], default=1)
    even_tasks = -(-demand.tasks // parts // shared_by) * shared_by if parts else 0
    tasks = max(demand.min_tasks_per_node, even_tasks)
    devices = tuple(
        replace(d, per_job=0, per_node=max(d.per_node, -(-d.per_job // (parts or d.per_job or 1))))
        for d in demand.devices
    )
    sizes = dict.fromkeys(("min_nodes", "wanted_nodes", "max_nodes"), nodes)
    sizes |= dict.fromkeys(("min_tasks_per_node", "max_tasks_per_node"), tasks)
    return replace(demand, tasks=0, devices=devices, required_nodes=(), contiguous=False, **sizes)


def _emptiest_cores_first(tenancy: Tenancy) -> Iterator[Tenancy]:
    """Each step needs a view of its own, so past four jobs a core they double."""
    level = 1
    while level < tenancy.jobs_per_core:
        alone = tenancy._replace(jobs_per_core=level)
        yield ALONE if alone[1:] == ALONE[1:] else alone
        level += 1 if level < 4 else level
    yield tenancy


class _Owners:
    """Which nodes have jobs of one user only."""

    def __init__(self, moments: dict[int, Sequence[Collection[Holding]]]) -> None:
        self._moments, self.outdated = moments, set(moments)
        self._owner_of: dict[int, int] = {}
        self._nodes_of: defaultdict[int, int] = defaultdict(int)
        self._occupied = self._private = 0

    def barred(self, need: Need) -> int:
        while self.outdated:
            self._update(self.outdated.pop())
        return (self._occupied if need.is_private else self._private) & ~self._nodes_of[need.uid]

    def _update(self, node: int) -> None:
        holdings, bit = [each for moment in self._moments[node] for each in moment], 1 << node
        if (owner := self._owner_of.pop(node, None)) is not None:
            self._nodes_of[owner] &= ~bit
            self._occupied &= ~bit
            self._private &= ~bit
        if uids := {holding.uid for holding in holdings}:
            owner = self._owner_of[node] = uids.pop() if len(uids) == 1 else _SEVERAL_USERS
            self._nodes_of[owner] |= bit
            self._occupied |= bit
            self._private |= bit * any(holding.is_private for holding in holdings)
