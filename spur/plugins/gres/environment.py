"""The variables that show a step its GPUs."""

import re
from collections.abc import Sequence

from spur.api import Device, members
from spur.plugins.gres.inventory import GPU

_VENDOR_VARIABLES = {
    "nvidia_gpu_env": "CUDA_VISIBLE_DEVICES",
    "amd_gpu_env": "ROCR_VISIBLE_DEVICES",
    "intel_gpu_env": "ZE_AFFINITY_MASK",
    "opencl_env": "GPU_DEVICE_ORDINAL",
}
_NUMBERED_BY_DRIVER = re.compile(r"/dev/nvidia([0-9]+)")


def variables(devices: Sequence[Device], chosen: int, is_batch: bool) -> dict[str, str | None]:
    """What a step inherited is removed where it has no GPU. A node with none leaves all alone."""
    if not (gpus := [device for device in devices if device.name == GPU]):
        return {}
    indexes = [index for index in members(chosen) if devices[index].name == GPU]
    flags = {flag for gpu in gpus for flag in gpu.flags} or _VENDOR_VARIABLES.keys()
    visible = ",".join(_driver_number(devices[index], index) for index in indexes) or None
    return {name: visible for flag, name in _VENDOR_VARIABLES.items() if flag in flags} | {
        "SLURM_GPUS_ON_NODE": str(len(indexes)) if indexes else None,
        "SLURM_JOB_GPUS" if is_batch else "SLURM_STEP_GPUS": ",".join(map(str, indexes)) or None,
    }


def _driver_number(device: Device, index: int) -> str:
    """Nothing hides the other GPUs, so with `File=/dev/nvidia[2-3]` the first is CUDA's 2."""
    match = _NUMBERED_BY_DRIVER.fullmatch(device.file)
    return match[1] if match else str(index)
