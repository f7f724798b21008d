"""The variables that show steps and tasks their GPUs."""

from collections.abc import Sequence

from spur.api import ENVIRONMENT_FLAGS, Chosen, Device
from spur.plugins.gres.matching import GPU

Variables = dict[str, str | None]

_CUDA, _ROCR = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_VENDOR_VARIABLES = {
    "nvidia_gpu_env": _CUDA,
    "amd_gpu_env": _ROCR,
    "intel_gpu_env": "ZE_AFFINITY_MASK",
    "opencl_env": "GPU_DEVICE_ORDINAL",
}


def of_step(devices: Sequence[Device], chosen: Chosen, is_batch: bool) -> Variables:
    """What a step inherited is removed where it has no GPU. A node with none leaves all alone."""
    if not (variables := of_task(devices, chosen)):
        return {}
    if is_batch:
        variables["SLURM_JOB_GPUS"] = variables.pop("SLURM_STEP_GPUS")
    shards = sum(count for index, count in chosen.items() if devices[index].name == "shard")
    counts = {"SLURM_GPUS_ON_NODE": len(_gpus(devices, chosen)), "SLURM_SHARDS_ON_NODE": shards}
    return variables | {name: str(count) if count else None for name, count in counts.items()}


def of_task(devices: Sequence[Device], chosen: Chosen) -> Variables:
    if not (gpus := [each for each in devices if each.name == GPU and each.capacity is None]):
        return {}
    indexes = _gpus(devices, chosen)
    mps = [
        100 * n // (devices[i].capacity or 1) for i, n in chosen.items() if devices[i].name == "mps"
    ]
    variables: Variables = {"SLURM_STEP_GPUS": ",".join(map(str, indexes)) or None}
    if any(each.name == "mps" for each in devices):
        variables["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = str(max(1, min(mps))) if mps else None
    for flag, name in _VENDOR_VARIABLES.items():
        if any(_sets(gpu, flag) for gpu in gpus):
            own = [i for i in indexes if _sets(devices[i], flag) and (not mps or name == _CUDA)]
            variables[name] = ",".join(_address(devices[i], i, name) for i in own) or None
    return variables


def _gpus(devices: Sequence[Device], chosen: Chosen) -> list[int]:
    """Those that it has whole, or slices of."""
    wholes = {index if (whole := devices[index].part_of) is None else whole for index in chosen}
    return sorted(i for i in wholes if devices[i].name == GPU and devices[i].capacity is None)


def _sets(gpu: Device, flag: str) -> bool:
    return flag in gpu.flags or set(gpu.flags).isdisjoint(ENVIRONMENT_FLAGS)


def _address(gpu: Device, index: int, variable: str) -> str:
    if gpu.uuid and "env_uuid" in gpu.flags and variable in (_CUDA, _ROCR):
        return gpu.uuid
    return str(index if gpu.number is None else gpu.number)
