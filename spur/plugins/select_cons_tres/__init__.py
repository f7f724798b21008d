"""`select/cons_tres`: places jobs on cores, memory and whole devices. The work is done in csrc/."""

from collections.abc import Collection, Sequence
from weakref import WeakKeyDictionary

from spur.api import ClusterView, Config, Demand, Plugin, Share, hookimpl
from spur.plugins.select_cons_tres.mirror import Mirror


class ConsTres(Plugin):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._mirrors: WeakKeyDictionary[ClusterView, Mirror] = WeakKeyDictionary()

    @hookimpl
    def nodes_changed(self, cluster: ClusterView, changed: Collection[int]) -> None:
        if mirror := self._mirrors.get(cluster):
            mirror.update(changed)

    @hookimpl
    def select_nodes(
        self, demand: Demand, candidates: int, cluster: ClusterView
    ) -> Sequence[Share]:
        if not (mirror := self._mirrors.get(cluster)):
            mirror = self._mirrors[cluster] = Mirror(cluster)
        return mirror.place(demand, candidates)
