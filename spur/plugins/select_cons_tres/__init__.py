"""`select/cons_tres`: places jobs on cores, memory and devices. The work is done in csrc/."""

from collections.abc import Collection, Sequence
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from spur.api import ClusterView, Config, Demand, Plugin, Share, hookimpl
from spur.plugins.select_cons_tres.mirror import Mirror
from spur.plugins.select_cons_tres.translation import Translator


class ConsTres(Plugin):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._mirrors: WeakKeyDictionary[ClusterView, Mirror] = WeakKeyDictionary()
        self._translator: Translator | None = None

    @hookimpl
    def nodes_changed(self, cluster: ClusterView, changed: Collection[int]) -> None:
        self._mirror_of(cluster).update(changed)

    @hookimpl
    def select_nodes(
        self, demand: Demand, candidates: int, cluster: ClusterView
    ) -> Sequence[Share]:
        return self._mirror_of(cluster).place(demand, candidates)

    def _mirror_of(self, cluster: ClusterView) -> Mirror:
        if not (mirror := self._mirrors.get(cluster)):
            if not self._translator or self._translator.nodes is not cluster.nodes:
                self._translator = Translator(cluster)
            mirror = self._mirrors[cluster] = Mirror(cluster, self._translator)
        return mirror


class Linear(ConsTres):
    """`select/linear`: every job gets whole nodes."""

    @hookimpl
    def select_nodes(
        self, demand: Demand, candidates: int, cluster: ClusterView
    ) -> Sequence[Share]:
        return super().select_nodes(replace(demand, exclusive=True), candidates, cluster)
