"""NVIDIA GPUs from the driver's files in /proc. They do not tell of MIG or NVLink."""

from pathlib import Path

from spur.api import FoundDevice
from spur.plugins.gres.detection import pci


def gpus(root: Path) -> list[FoundDevice]:
    found = []
    for folder in pci.entries(root / "proc/driver/nvidia/gpus", "nvidia"):
        facts = facts_in(folder / "information")
        if facts.get("GPU Excluded") == "Yes":  # CUDA gives it no number.
            continue
        uuid = facts.get("GPU UUID", "")
        found.append(
            FoundDevice(
                (f"/dev/nvidia{facts['Device Minor']}",),
                pci.type_of(facts.get("Model", "")),
                cpus=pci.cpus_near(root, folder.name),
                uuid="" if "?" in uuid else uuid,  # As it is until the GPU has been used.
                flags=("nvidia_gpu_env",),
            )
        )
    return found


def facts_in(file: Path) -> dict[str, str]:
    lines = (line.partition(":") for line in file.read_text().splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}
