"""Lines of gres.conf as single devices, and those beside what AutoDetect has found."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from spur.api import ENVIRONMENT_FLAGS, GresRecord, compress_numbers

GPU = "gpu"

_NUMBERED_BY_DRIVER = re.compile(r"/dev/nvidia([0-9]+)")


class Unit(NamedTuple):
    record: GresRecord
    number: int | None = None
    """Its place among those that were detected."""
    is_missing: bool = False
    problem: str = ""

    @property
    def is_detected(self) -> bool:
        return self.number is not None

    @property
    def driver_number(self) -> int | None:
        """Nothing hides the other GPUs, so with `File=/dev/nvidia[2-3]` the first is CUDA's 2."""
        match = _NUMBERED_BY_DRIVER.fullmatch(self.record.files[0]) if self.record.files else None
        return int(match[1]) if match and self.number is None else self.number

    def is_of_type(self, kind: str | None) -> bool:
        """A detected type is the vendor's whole name, of which a site gives a part."""
        own = self.record.type
        return not kind or not own or (kind in own if self.is_detected else kind == own)


def single_units(
    records: Sequence[GresRecord], absent: Collection[str], most: int
) -> Iterator[Unit]:
    """A line with no file and no count stands for all the `most` that there may be."""
    for record in records:
        if record.is_one_device:
            groups = [record.files]
        else:
            groups = [(file,) for file in record.files] or [()] * min(record.count or most, most)
        for files in groups:
            yield Unit(replace(record, files=files), is_missing=any(f in absent for f in files))


def with_detected(given: Sequence[Unit], detected: Sequence[GresRecord]) -> list[Unit]:
    """If gres.conf names files, only those are used, and what it says of them is checked."""
    found = [Unit(record, number) for number, record in enumerate(detected)]
    if not (named := {unit.record.files: unit for unit in given if unit.record.files}):
        lines = [unit.record for unit in given]
        return [
            _joined(unit, next((each for each in lines if unit.is_of_type(each.type)), unit.record))
            for unit in found
        ]
    units = [_joined(u, named.pop(u.record.files).record) for u in found if u.record.files in named]
    return units + [unit._replace(is_missing=True) for unit in named.values()]


def _joined(found: Unit, line: GresRecord) -> Unit:
    seen, problem = found.record, ""
    if not found.is_of_type(line.type):
        problem = f"Type={line.type}, and it is {seen.type}"
    elif line.cores and seen.cores and not set(seen.cores) <= set(line.cores):
        problem = (
            f"Cores={compress_numbers(line.cores)}, and it is near {compress_numbers(seen.cores)}"
        )
    elif line.links and seen.links and line.links != seen.links:
        problem = f"Links={_listed(line.links)}, and it has {_listed(seen.links)}"
    has_own = not set(line.flags).isdisjoint(ENVIRONMENT_FLAGS)
    kept = (flag for flag in seen.flags if not (has_own and flag in ENVIRONMENT_FLAGS))
    record = replace(
        seen,
        type=line.type or seen.type,
        cores=seen.cores or line.cores,
        links=seen.links or line.links,
        flags=tuple(dict.fromkeys((*line.flags, *kept))),
    )
    problem = problem and f"gres.conf gives {seen.files[0] if seen.files else seen.name} {problem}"
    return found._replace(record=record, problem=problem)


def _listed(links: Sequence[int]) -> str:
    return ",".join(map(str, links))
