"""Whether a job's devices are still there, after its node's have changed."""

from collections.abc import Sequence

from spur.api import Chosen, Device, ErrorCode, Refusal


def new_places(before: Sequence[Device], after: Sequence[Device], chosen: Chosen) -> dict[int, int]:
    """Raises Refusal, saying what has changed."""
    return {index: _place_of(index, before, after) for index in chosen}


def _place_of(index: int, before: Sequence[Device], after: Sequence[Device]) -> int:
    device = before[index]
    old, new = (
        [i for i, d in enumerate(each) if d.name == device.name] for each in (before, after)
    )
    had, has = (
        sum(each[i].capacity or 1 for i in own) for each, own in ((before, old), (after, new))
    )
    is_whole = device.capacity is None
    if has < had or (is_whole and has != had):
        raise _changed(f"gres/{device.name} count changed from {had} to {has}")

    alike = [i for i in new if (after[i].capacity is None) == is_whole]
    if device.part_of is not None:
        whole = _place_of(device.part_of, before, after)
        alike = [i for i in alike if after[i].part_of == whole]
    elif not is_whole:
        alike = [i for i in alike if after[i].type == device.type or len(old) == len(new) == 1]
    elif device.files and any(after[i].files or after[i].is_missing for i in new):
        alike = [i for i in alike if _is_same(after[i], device)]
    else:
        alike = [i for i in alike if i == new[old.index(index)]]

    label = " ".join((f"gres/{device.name}", *device.files[:1]))
    if not alike or after[alike[0]].is_missing:
        raise _changed(f"{label} is gone")
    now = after[alike[0]]
    if device.type and now.type != device.type:
        raise _changed(f"{label} changed its type from {device.type} to {now.type or 'none'}")
    if (now.capacity or 1) < (device.capacity or 1):
        raise _changed(f"{label} count changed from {device.capacity} to {now.capacity}")
    return alike[0]


def _is_same(one: Device, other: Device) -> bool:
    return one.uuid == other.uuid if one.uuid and other.uuid else one.files == other.files


def _changed(what: str) -> Refusal:
    return Refusal(ErrorCode.INVALID_GRES, what)
