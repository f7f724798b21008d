"""AutoDetect. Each method gives GPUs in the order in which their driver numbers them."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from spur.api import Config, FoundDevice
from spur.plugins.gres.detection import amd, nvidia, nvml, simulated

_ROOT = Path("/")


def detect(method: str, config: Config) -> Sequence[FoundDevice] | None:
    amd_gpus, nvidia_gpus = partial(amd.gpus, _ROOT), partial(nvidia.gpus, _ROOT)
    methods: dict[str, Callable[[], Sequence[FoundDevice]]] = {
        "amd": amd_gpus,
        "fake_gpus.conf": partial(simulated.gpus, Path(config.beside("fake_gpus.conf"))),
        "full": partial(_first_found, partial(nvml.gpus, _ROOT), nvidia_gpus, amd_gpus),
        "nvidia": nvidia_gpus,
        "nvml": partial(nvml.gpus, _ROOT),
        "rsmi": amd_gpus,
    }
    return methods[method]() if method in methods else None


def _first_found(*methods: Callable[[], Sequence[FoundDevice]]) -> Sequence[FoundDevice]:
    for method in methods:
        with contextlib.suppress(OSError):
            if found := method():
                return found
    return ()
