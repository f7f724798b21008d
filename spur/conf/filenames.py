"""The `%j` patterns in the names of input and output files."""

import re
from collections.abc import Mapping

NO_ARRAY_TASK = 0xFFFFFFFE

_PATTERN = re.compile(r"%([0-9]{0,9})(.)", re.DOTALL)
_MAX_PADDING = 10
_PATH_MAX = 4096


def job_fields(
    job_id: int, sluid: str, name: str, user: str, array_place: tuple[int, int] | None
) -> dict[str, int | str]:
    """The values that a job's own steps agree on, with those of the batch step."""
    array_id, task = array_place or (job_id, NO_ARRAY_TASK)
    fields: dict[str, int | str] = {"j": job_id, "A": array_id, "J": job_id, "a": task}
    return fields | {"b": task % 10, "S": sluid, "x": name, "u": user, "s": "batch"}


def expand(pattern: str, fields: Mapping[str, int | str]) -> str:
    """A backslash anywhere turns patterns off. Letters that are not in `fields` stay as written."""
    if "\\" in pattern:
        return re.sub(r"\\(.?)", r"\1", pattern, flags=re.DOTALL)

    name, *pieces = _PATTERN.split(pattern)
    for digits, letter, text in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if len(name) > _PATH_MAX:  # No file can have it, and it must not grow without bound.
            break
        found = "%" if digits + letter == "%" else fields.get(letter, f"%{digits}{letter}")
        width = min(int(digits or 0), _MAX_PADDING)
        name += (found if isinstance(found, str) else f"{found:0{width}}") + text
    return name
