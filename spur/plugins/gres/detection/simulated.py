"""GPUs that are only pretended, for trying a configuration on a machine without them."""

from pathlib import Path

from spur.api import FoundDevice, expand_hosts, expand_numbers

_FORM = "type|CPU count|CPUs|links|files[|UUID[|flags]]"


def gpus(file: Path) -> list[FoundDevice]:
    """One a line, in the form of Slurm's file of this name. Raises ValueError."""
    lines = (line.partition("#")[0].strip() for line in file.read_text("utf-8-sig").splitlines())
    found = []
    for number, line in enumerate(lines, start=1):
        try:
            found += [_gpu(line)] if line else []
        except ValueError:
            raise ValueError(f"{file}:{number}: expected {_FORM}") from None
    return found


def _gpu(line: str) -> FoundDevice:
    fields = ["" if (field := each.strip()) == "(null)" else field for each in line.split("|")]
    kind, _, cpus, links, files, uuid, flags = fields + [""] * min(2, 7 - len(fields))
    return FoundDevice(
        tuple(expand_hosts(files)),
        kind.lower() or None,
        cpus=tuple(expand_numbers(cpus)) if cpus else (),
        links=tuple(map(int, links.split(","))) if links else (),
        uuid=uuid,
        flags=tuple(filter(None, flags.lower().replace(" ", "").split(","))),
    )
