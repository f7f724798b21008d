"""AMD GPUs from the topology that the kernel's KFD driver shows in sysfs."""

import contextlib
from collections import Counter
from pathlib import Path

from spur.api import FoundDevice
from spur.plugins.gres.detection import pci

_XGMI = 11


def gpus(root: Path) -> list[FoundDevice]:
    """ROCm numbers them in the order of the topology's nodes, of which the CPUs have no SIMDs."""
    topology = root / "sys/class/kfd/kfd/topology/nodes"
    folders = {int(each.name): each for each in pci.entries(topology, "amdgpu")}
    nodes = {}
    for number in sorted(folders):
        # A container is shown all the host's GPUs, and may read only its own.
        with contextlib.suppress(PermissionError):
            nodes[number] = _properties(folders[number])
    cards = {number: facts for number, facts in nodes.items() if facts.get("simd_count")}
    found = []
    for number, facts in cards.items():
        links = map(_properties, (folders[number] / "io_links").glob("*"))
        peers = Counter(link["node_to"] for link in links if link.get("type") == _XGMI)
        place, render = facts["location_id"], f"renderD{facts['drm_render_minor']}"
        address = f"{facts.get('domain', 0):04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.0"
        model = root / "sys/bus/pci/devices" / address / "product_name"
        version = facts.get("gfx_target_version", 0)
        target = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
        found.append(
            FoundDevice(
                (f"/dev/dri/{render}",),
                pci.type_of(model.read_text() if model.exists() else "") or target,
                cpus=pci.cpus_near(root, address),
                links=tuple(-1 if other == number else peers[other] for other in cards),
                uuid=f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else "",
                flags=("amd_gpu_env",),
            )
        )
    return found


def _properties(folder: Path) -> dict[str, int]:
    lines = (line.split() for line in (folder / "properties").read_text().splitlines())
    return {words[0]: int(words[1]) for words in lines if len(words) == 2}
