"""NVIDIA GPUs through NVIDIA's own library, with their NVLinks and MIG instances."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spur.api import FoundDevice
from spur.plugins.gres.detection import pci
from spur.plugins.gres.detection.nvidia import facts_in


def gpus(root: Path) -> list[FoundDevice]:
    """Raises OSError."""
    try:
        import pynvml
    except ImportError:
        raise OSError("it needs `pip install 'spur-wlm[nvidia]'`, or AutoDetect=nvidia") from None
    try:
        pynvml.nvmlInit()
        try:
            return list(_Library(pynvml, root).gpus())
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise OSError(f"NVML: {error}") from None


class _Library:
    def __init__(self, pynvml: Any, root: Path) -> None:
        self._nvml, self._root = pynvml, root

    def gpus(self) -> Iterator[FoundDevice]:
        nvml = self._nvml
        handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        cards = dict(
            sorted(
                ((_address(nvml.nvmlDeviceGetPciInfo(h)), h) for h in handles), key=lambda c: c[0]
            )
        )
        # Instances have no numbers, and would shift those of the whole GPUs.
        has_instances = any(map(self._is_split, cards.values()))
        flags = ("nvidia_gpu_env", *["env_uuid"] * has_instances)
        for address, handle in cards.items():
            minor, cpus = nvml.nvmlDeviceGetMinorNumber(handle), pci.cpus_near(self._root, address)
            is_split, peers = self._is_split(handle), self._peers(handle)
            links = tuple(-1 if other == address else peers[other] for other in cards)
            for each in self._instances(handle) if is_split else [handle]:
                yield FoundDevice(
                    (f"/dev/nvidia{minor}", *(self._capabilities(minor, each) if is_split else ())),
                    pci.type_of(nvml.nvmlDeviceGetName(each)),
                    cpus=cpus,
                    links=() if has_instances else links,
                    uuid=nvml.nvmlDeviceGetUUID(each),
                    flags=flags,
                )

    def _is_split(self, handle: Any) -> bool:
        try:
            return bool(self._nvml.nvmlDeviceGetMigMode(handle)[0])
        except (self._nvml.NVMLError_NotSupported, self._nvml.NVMLError_FunctionNotFound):
            return False  # The GPU or the driver is older than MIG.

    def _instances(self, handle: Any) -> Iterator[Any]:
        for index in range(self._nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with contextlib.suppress(self._nvml.NVMLError_NotFound):
                yield self._nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)

    def _capabilities(self, minor: int, instance: Any) -> Iterator[str]:
        folder = self._root / f"proc/driver/nvidia/capabilities/gpu{minor}/mig"
        folder /= f"gi{self._nvml.nvmlDeviceGetGpuInstanceId(instance)}"
        for each in (folder, folder / f"ci{self._nvml.nvmlDeviceGetComputeInstanceId(instance)}"):
            yield f"/dev/nvidia-caps/nvidia-cap{facts_in(each / 'access')['DeviceFileMinor']}"

    def _peers(self, handle: Any) -> Counter[str]:
        """How many links lead to each address. A GPU refuses the numbers of links that it lacks."""
        nvml, peers = self._nvml, Counter[str]()
        for link in range(nvml.NVML_NVLINK_MAX_LINKS):
            with contextlib.suppress(nvml.NVMLError):
                if nvml.nvmlDeviceGetNvLinkState(handle, link):
                    peers[_address(nvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link))] += 1
        return peers


def _address(info: Any) -> str:
    return f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}.0"
