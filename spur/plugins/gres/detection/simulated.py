"""GPUs that are only pretended, for trying a configuration on a machine without them."""

from pathlib import Path

from spur.api import ENVIRONMENT_FLAGS, FoundDevice, expand_hosts, expand_numbers
from spur.plugins.gres.detection import pci

_FORM = "type|CPU count|CPUs|links|files[|UUID[|flags]]"
_FLAGS = (*ENVIRONMENT_FLAGS, "env_uuid")


def gpus(file: Path) -> list[FoundDevice]:
    """One a line, in the form of Slurm's file of this name. Raises ValueError."""
    try:
        lines = [line.partition("#")[0] for line in file.read_text("utf-8-sig").splitlines()]
    except UnicodeError:
        raise ValueError(f"{file} is not UTF-8 text") from None
    found = []
    for number, line in enumerate(lines, start=1):
        try:
            found += [_gpu(line)] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"{file}:{number}: {error}") from None
    return found


def _gpu(line: str) -> FoundDevice:
    fields = ["" if (field := each.strip()) == "(null)" else field for each in line.split("|")]
    try:
        kind, _, cpus, links, files, uuid, flags = fields + [""] * min(2, 7 - len(fields))
        gpu = FoundDevice(
            tuple(expand_hosts(files)),
            pci.type_of(kind),
            cpus=tuple(expand_numbers(cpus.replace(" ", ""))) if cpus else (),
            links=tuple(map(int, links.split(","))) if links else (),
            uuid=uuid,
            flags=tuple(flags.lower().replace(",", " ").split()),
        )
    except ValueError:
        raise ValueError(f"expected {_FORM}") from None
    if not gpu.files:
        raise ValueError(f"the GPU has no file; expected {_FORM}")
    if unknown := [flag for flag in gpu.flags if flag not in _FLAGS]:
        raise ValueError(f"expected flags among {', '.join(_FLAGS)}, not {unknown[0][:40]!r}")
    return gpu
