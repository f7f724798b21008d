"""A node's devices: slurm.conf says how many, and gres.conf or AutoDetect where they are."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from spur.api import (
    SLICE_NAMES,
    Config,
    Device,
    GresCount,
    GresRecord,
    Survey,
    compress_numbers,
    parse_gres,
)
from spur.plugins.gres.matching import GPU, Unit, single_units, with_detected

_CLUSTER_WIDE = ("countonly", "explicit", "one_sharing", "all_sharing")


class Layout(NamedTuple):
    sockets: int
    cores_per_socket: int
    reserved_cores_per_gpu: int


def cluster_wide_flags(config: Config) -> frozenset[tuple[str, str]]:
    """These flags hold for a name on every node, if any line has them."""
    records = {record for applying in set(config.gres_records.values()) for record in applying}
    return frozenset((r.name, flag) for r in records for flag in r.flags if flag in _CLUSTER_WIDE)


@lru_cache(4096)
def devices_of(
    gres: str,
    layout: Layout,
    survey: Survey,
    known_names: tuple[str, ...],
    shared_flags: frozenset[tuple[str, str]],
) -> tuple[Device, ...]:
    items = [each for each in parse_gres(gres) if each.name in known_names and each.count]
    names = dict.fromkeys(each.name for each in items)
    devices: list[Device] = []
    for name in sorted(names, key=lambda name: name != GPU):
        own = [each for each in items if each.name == name]
        records = [each for each in survey.records if each.name == name]
        flags = {flag for each in records for flag in each.flags}
        flags |= {flag for owner, flag in shared_flags if owner == name}
        is_detected = survey.detected is not None and (
            name == GPU or any(each.name == name for each in survey.detected)
        )
        if name in SLICE_NAMES:
            found = _slices(own, records, devices, flags)
        elif "countonly" in flags or not (
            name == GPU or is_detected or any(r.files for r in records)
        ):
            found = _counters(own, records)
        else:
            units = list(
                single_units(records, survey.absent_files, sum(each.count for each in own))
            )
            if is_detected:
                units = with_detected(units, [d for d in survey.detected or () if d.name == name])
            is_listed = is_detected or any(each.files or each.count for each in records)
            found = _whole_devices(own, units, layout, is_listed=is_listed)
        rules = {"is_consumed": own[0].is_consumed, "is_explicit": "explicit" in flags}
        devices += [replace(each, **rules) for each in found]
    return tuple(devices)


def _whole_devices(
    items: Sequence[GresCount], units: Sequence[Unit], layout: Layout, *, is_listed: bool
) -> list[Device]:
    """In the order of `units`. Those that it lacks come last, and any surplus is left out."""
    name, wanted = items[0].name, Counter[str | None]()
    for item in items:
        wanted[item.type] += item.count
    total, used, strangers = wanted.total(), list[tuple[int, Unit, str | None]](), list[str]()
    for place, unit in enumerate(units):
        if kinds := [kind for kind in wanted if wanted[kind] and unit.is_of_type(kind)]:
            wanted[kind := max(kinds, key=lambda each: len(each or ""))] -= 1
            used.append((place, unit, kind or unit.record.type))
        elif not any(map(unit.is_of_type, wanted)):
            strangers.append(unit.record.type or "")

    reserved = layout.reserved_cores_per_gpu * (name == GPU)
    places = (
        [place for place, _, _ in used]
        if all(u.number is None for u in units)
        else [u.number or 0 for _, u, _ in used]
    )
    devices = [_device(unit, kind, layout, reserved, places) for _, unit, kind in used]
    devices += [Device(name, kind, is_missing=is_listed) for kind in wanted.elements()]
    if (present := sum(not each.is_missing for each in devices)) < total:
        problem = _too_few(name, present, total)
        if strangers and wanted.total():
            problem = f"gres/{name} type ({strangers[0]}) reported but not configured; {problem}"
        devices = [replace(each, problem=problem) if each.is_missing else each for each in devices]
    return devices


def _device(
    unit: Unit, kind: str | None, layout: Layout, reserved: int, places: list[int]
) -> Device:
    """`places` has the position of each of the node's devices in a list of links."""
    record, size = unit.record, layout.cores_per_socket
    near = {core // size for core in record.cores}
    problem = unit.problem
    if not unit.is_detected and len(near) * size != len(set(record.cores)):
        first, cores = min(near), compress_numbers(sorted(set(record.cores)))
        problem = (
            f"gres/{record.name} GRES core specification {cores} doesn't match socket boundaries."
            f" (Socket {first} is cores {first * size}-{first * size + size - 1})"
        )
    sockets = (
        sum(1 << each for each in near) if max(near, default=0) < min(layout.sockets, 64) else 0
    )
    links = record.links and tuple(
        max(0, record.links[at]) if at < len(record.links) else 0 for at in places
    )
    return Device(
        record.name,
        kind,
        sockets,
        record.files,
        links=links if any(links) else (),
        reserved_cores=reserved * bool(sockets),
        number=unit.driver_number,
        uuid=record.uuid,
        flags=record.flags,
        is_missing=unit.is_missing,
        problem=problem,
    )


def _counters(items: Sequence[GresCount], records: Sequence[GresRecord]) -> list[Device]:
    devices = []
    for item in items:
        own = [each for each in records if item.type is None or each.type in (None, item.type)]
        listed = sum(each.count or len(each.files) or 1 for each in own)
        is_short = listed < item.count and any(each.count for each in own)
        problem = _too_few(item.name, listed, item.count) * is_short
        devices.append(Device(item.name, item.type, capacity=item.count, problem=problem))
    return devices


def _slices(
    items: Sequence[GresCount],
    records: Sequence[GresRecord],
    devices: Sequence[Device],
    flags: Collection[str],
) -> list[Device]:
    name, total = items[0].name, sum(item.count for item in items)
    gpus = {i: each for i, each in enumerate(devices) if each.name == GPU and each.capacity is None}
    counts: Counter[int] = Counter()
    for record in records:
        named = [i for i, gpu in gpus.items() if not set(gpu.files).isdisjoint(record.files)]
        counts.update(dict(_spread(record.count or len(named), named)))
    listed = counts.total()
    if not any(record.files for record in records) or not any(gpu.files for gpu in gpus.values()):
        for item in items:
            counts.update(
                dict(_spread(item.count, [i for i in gpus if item.type in (None, gpus[i].type)]))
            )
        listed = min(counts.total(), sum(record.count or 0 for record in records) or total)
    one_at_a_time = "one_sharing" in flags or (name == "mps" and "all_sharing" not in flags)
    problem, slices, left = _too_few(name, listed, total) * (listed < total), [], total
    for index, gpu in gpus.items():
        if capacity := min(counts[index], left):
            left -= capacity
            shape = {"capacity": capacity, "part_of": index, "one_at_a_time": one_at_a_time}
            slices.append(
                replace(gpu, name=name, links=(), problem=gpu.problem or problem, **shape)
            )
    return slices or [Device(name, capacity=total, is_missing=True, problem=problem)]


def _spread(count: int, places: Sequence[int]) -> Iterator[tuple[int, int]]:
    """As in Slurm, the last get the extras."""
    for done, place in enumerate(places):
        yield place, (share := count // (len(places) - done))
        count -= share


def _too_few(name: str, found: int, configured: int) -> str:
    return f"gres/{name} count reported lower than configured ({found} < {configured})"
