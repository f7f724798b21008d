"""Who holds which cores, memory and devices. It follows from the rows, and checks placements."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from spur.host.core.state import State
from spur.host.core.transitions import BrokenInvariant
from spur.host.hooks import Hooks
from spur.host.placement import ClusterView, Demand, Share, Usage
from spur.host.records import Action, Job, Node


class Ledger:
    def __init__(self, nodes: Sequence[Node], hooks: Hooks, *, counts_memory: bool) -> None:
        configs, devices = [node.config for node in nodes], [node.devices for node in nodes]
        self._hooks, self._counts_memory = hooks, counts_memory
        self._usage = [Usage()] * len(nodes)
        self._unannounced: set[int] = set()
        self._view = ClusterView(configs, devices, self._usage)
        self.index = self._view.index
        self.shares_on: list[dict[int, Share]] = [{} for _ in nodes]
        """For each node, the shares by job id."""
        self._holds: Counter[int] = Counter()
        self.held = 0
        """Nodes that an action keeps new jobs off."""
        self.touched: set[int] = set()
        """Nodes whose jobs or holds have changed, until someone clears this."""
        self.has_more_room = False

    def follow(self, state: State) -> None:
        state.jobs.watch(self._follow_job)
        state.actions.watch(self._follow_action)

    def mask(self, names: Iterable[str]) -> int:
        bits = bytearray(len(self._usage) // 8 + 1)
        for index in self._indexes(names):
            bits[index >> 3] |= 1 << (index & 7)
        return int.from_bytes(bits, "little")

    def place_together(
        self, needs: Sequence[tuple[Demand, Sequence[int]]]
    ) -> list[Sequence[Share]] | None:
        """Shares for every demand, each on the first of its sets of nodes with room, or None."""
        placed: list[Sequence[Share]] = []
        try:
            for demand, alternatives in needs:
                found = (self.place(demand, nodes) for nodes in alternatives if nodes)
                if not (shares := next(filter(None, found), None)):
                    return None
                if len(placed) == len(needs) - 1:
                    return [*placed, shares]
                self.book(shares, taken=True)
                placed.append(shares)
            return placed
        finally:
            for shares in placed:
                self.book(shares, taken=False)

    def place(self, demand: Demand, candidates: int) -> Sequence[Share]:
        """Shares that are free and meet the demand, or none. Raises PluginFault."""
        if self._unannounced:
            self._hooks.nodes_changed(self._view, self._unannounced)
            self._unannounced = set()
        shares = self._hooks.select_nodes(demand, candidates, self._view)
        if shares and (flaw := self._flaw(demand, candidates, shares)):
            raise self._hooks.fault("select_nodes", flaw)
        return shares

    def book(self, shares: Iterable[Share], *, taken: bool) -> None:
        for share in shares:
            if (index := self.index.get(share.node)) is None:
                continue
            cores, memory_mib, devices = self._usage[index]
            if taken and (cores & share.core_set or devices & share.devices):
                raise BrokenInvariant(f"a core or device of {share.node} is given out twice")
            if self._counts_memory:
                memory_mib += share.memory_mib if taken else -share.memory_mib
            self._usage[index] = Usage(cores ^ share.core_set, memory_mib, devices ^ share.devices)
            self._unannounced.add(index)

    def _indexes(self, names: Iterable[str]) -> list[int]:
        """Records may still name nodes that have left the configuration."""
        return [index for index in map(self.index.get, names) if index is not None]

    def _follow_job(self, old: Job | None, new: Job | None) -> None:
        before = old.allocation if old and old.holds_resources else ()
        now = new.allocation if new and new.holds_resources else ()
        if old and new and before is now and old.phase is new.phase:
            return
        self.touched.update(self._indexes(share.node for share in (*before, *now)))
        if before is now:
            return
        if old and before:
            self.book(before, taken=False)
            self.has_more_room = True
            for index in self._indexes(share.node for share in before):
                del self.shares_on[index][old.id]
        if new and now:
            self.book(now, taken=True)
            for share in now:
                if share.node in self.index:
                    self.shares_on[self.index[share.node]][new.id] = share

    def _follow_action(self, old: Action | None, new: Action | None) -> None:
        for action, change in ((new, 1), (old, -1)):
            if action and action.holds_nodes and action.ended_job:
                for index in self._indexes(share.node for share in action.ended_job.shares):
                    self._holds[index] += change
                    self.touched.add(index)
                    if self._holds[index]:
                        self.held |= 1 << index
                    else:
                        self.held &= ~(1 << index)
                        self.has_more_room = True

    def _flaw(self, demand: Demand, candidates: int, shares: Collection[Share]) -> str | None:
        names = {share.node for share in shares}
        if len(names) != len(shares) or not demand.min_nodes <= len(shares) <= demand.max_nodes:
            return "the wrong number of distinct nodes"
        if not names.issuperset(demand.required_nodes):
            return "a required node is left out"
        tasks = devices = 0
        for share in shares:
            index = self.index.get(share.node)
            if index is None or not candidates >> index & 1:
                return f"{share.node} is not a candidate"
            suitable = 0
            if demand.devices.name:
                suitable = demand.devices.suitable(self._view.devices[index]) & share.devices
            if flaw := self._flaw_on_node(demand, share, index, suitable.bit_count()):
                return f"{flaw} on {share.node}"
            tasks, devices = tasks + share.tasks, devices + suitable.bit_count()
        if tasks < demand.tasks or devices < demand.devices.per_job:
            return "too few tasks or devices in all"
        return None

    def _flaw_on_node(self, demand: Demand, share: Share, index: int, devices: int) -> str | None:
        node, used, cores = self._view.nodes[index], self._usage[index], share.core_set
        if cores >> node.cores or cores & used.cores:
            return "cores that are not free"
        if share.devices >> len(self._view.devices[index]) or share.devices & used.devices:
            return "devices that are not free"
        if used.memory_mib + share.memory_mib > node.memory_mib:
            return "memory that is not free"
        needed_cpus = max(1, share.tasks) * demand.cpus_per_task
        if not needed_cpus <= share.cpus <= cores.bit_count() * node.cpus_per_core:
            return "too few cores"
        needed_mib = max(demand.memory_per_node_mib, demand.memory_per_cpu_mib * needed_cpus)
        if share.memory_mib < needed_mib or devices < demand.devices.per_node:
            return "too little memory or too few devices"
        return None
