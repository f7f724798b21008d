"""`gres`: turns `Gres=`, gres.conf and `--gres` into devices and demands, and back."""

from collections.abc import Mapping, Sequence

from spur.api import (
    Chosen,
    Config,
    Device,
    DeviceDemand,
    FoundDevice,
    NodeConfig,
    PartitionConfig,
    Plugin,
    Resources,
    Survey,
    hookimpl,
)
from spur.plugins.gres import binding as bindings
from spur.plugins.gres import changes, display, environment, inventory, requests


class Gres(Plugin):
    _flags_of: tuple[Config, frozenset[tuple[str, str]]] | None = None

    @hookimpl
    def detect_devices(self, method: str) -> Sequence[FoundDevice] | None:
        from spur.plugins.gres import detection

        return detection.detect(method, self.config)

    @hookimpl
    def node_devices(self, node: NodeConfig, survey: Survey) -> Sequence[Device]:
        if not self._flags_of or self._flags_of[0] is not self.config:
            self._flags_of = self.config, inventory.cluster_wide_flags(self.config)
        layout = inventory.Layout(node.sockets, node.cores_per_socket, node.reserved_cores_per_gpu)
        return inventory.devices_of(
            node.gres, layout, survey, self.config.gres_types, self._flags_of[1]
        )

    @hookimpl
    def revalidate(
        self, before: Sequence[Device], after: Sequence[Device], chosen: Chosen
    ) -> Mapping[int, int]:
        return changes.new_places(before, after, chosen)

    @hookimpl
    def device_demands(
        self, resources: Resources, partition: PartitionConfig | None
    ) -> Sequence[DeviceDemand]:
        return requests.demands(resources, partition, self.config)

    @hookimpl
    def describe_devices(
        self, devices: Sequence[Device], chosen: Chosen | None, unused: bool
    ) -> str:
        if chosen is None:
            return display.installed(devices)
        return display.in_use(devices, chosen) if unused else display.held(devices, chosen)

    @hookimpl
    def device_environment(
        self, devices: Sequence[Device], chosen: Chosen, is_batch: bool
    ) -> Mapping[str, str | None]:
        return environment.of_step(devices, chosen, is_batch)

    @hookimpl
    def task_environment(
        self, devices: Sequence[Device], chosen: Chosen, binding: str, sockets: Sequence[int]
    ) -> Sequence[Mapping[str, str | None]]:
        bound = bindings.devices_of_tasks(devices, chosen, binding, sockets)
        return [environment.of_task(devices, each) for each in bound]
