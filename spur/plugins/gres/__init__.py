"""`gres`: whole GPUs. It turns `Gres=` and `--gres` into devices and demands, and back."""

from collections.abc import Mapping, Sequence

from spur.api import Device, DeviceDemand, NodeConfig, Plugin, Resources, hookimpl
from spur.plugins.gres import display, environment, inventory, requests


class Gres(Plugin):
    @hookimpl
    def node_devices(self, node: NodeConfig) -> Sequence[Device]:
        if inventory.GPU not in self.config.gres_types:
            return ()
        records = self.config.gres_records.get(node.name, ())
        return inventory.gpus(node.gres, records, node.cores_per_socket)

    @hookimpl
    def device_demand(self, resources: Resources) -> DeviceDemand:
        return requests.gpu_demand(resources, self.config.gres_types)

    @hookimpl
    def describe_devices(self, devices: Sequence[Device], chosen: int | None, unused: bool) -> str:
        if chosen is None:
            return display.installed(devices)
        return display.in_use(devices, chosen, with_unused=unused)

    @hookimpl
    def device_environment(
        self, devices: Sequence[Device], chosen: int, is_batch: bool
    ) -> Mapping[str, str | None]:
        return environment.variables(devices, chosen, is_batch)
